"""External patches: an extension that is down, absent or upgraded replaces no Machine by itself."""

import asyncio
import json
import random
import re
from contextlib import asynccontextmanager

import pytest

from capyard.api import hooks, keys
from capyard.api.clusterclass import ClassVariable, ValueSchema, VariableSchema
from capyard.extensions import Extension, Refusal
from tests.support import extensions as e
from tests.support import restores
from tests.support import topologies as t

POLL = 700


def says(word):
    return e.greeter(lambda variables: word)


@asynccontextmanager
async def patched(extension, cls=None, cluster=None):
    async with t.plane() as plane:
        await e.install(plane.world, extension)
        await plane.apply(*t.templates(), cls or e.patched_class(), cluster or t.cluster())
        yield plane


def commands(plane):
    workers = (each["spec"].get("preKubeadmCommands") for each in plane.all("KubeadmConfig", "a"))
    return sorted({command for each in workers for command in each or ["nothing"]})


def message(plane):
    return plane.condition()["message"]


def scaled(replicas, **labels):
    cluster = t.cluster(deployments=[t.entry(replicas=replicas)])
    cluster["metadata"]["labels"] = labels
    return cluster


async def accept(plane, value=None):
    value = value or re.search(rf"{keys.ACCEPT_PATCHES}=(\w+)", message(plane))[1]
    await plane.patch(t.cluster(), {"metadata": {"annotations": {keys.ACCEPT_PATCHES: value}}})


@pytest.mark.parametrize("trouble", ["down", *e.slow("absent")])
def test_an_outage_changes_nothing_although_the_failure_policy_is_ignore(trouble):
    extension = Extension("ext")

    @extension.on(hooks.GENERATE_PATCHES, optional=True)
    def greet(request):
        (uid,) = (each.uid for each in request.items if each.object["kind"] == "KubeadmConfigTemplate")
        operations = [
            {"op": "add", "path": f"/spec/template/spec/{each}KubeadmCommands", "value": ["echo hi"]}
            for each in ("pre", "post")
        ]
        order.shuffle(operations)  # As libraries for Go do.
        patch = hooks.ItemPatch(uid=uid, patch_type=hooks.JSON_PATCH, patch=json.dumps(operations).encode())
        return hooks.PatchesResponse(items=(patch,))

    order = random.Random(1)

    async def story():
        async with patched(extension) as plane:
            machines, writes = plane.names("Machine"), plane.requests.total()
            await asyncio.sleep(3 * POLL if trouble == "down" else 0)
            assert (commands(plane), plane.requests.total()) == (["echo hi"], writes)
            e.stop(plane.world, "ext")
            if trouble == "absent":
                await plane.delete(e.manifest("ext"))
            await plane.apply(scaled(1, poke="1"))
            assert ("connection refused" if trouble == "down" else "ExtensionConfig ext does not exist") in message(
                plane
            )
            e.serve(plane.world, extension)
            await plane.apply(e.manifest("ext"))
            assert (plane.is_settled(), plane.names("Machine")) == (True, machines)

    t.tell(story)


@pytest.mark.parametrize("then", ["a restart", "a label", *e.slow("time passes", "a scale-up", "new workers")])
def test_an_upgraded_extension_waits_for_acceptance(then):
    async def story():
        async with patched(says("old")) as plane:
            machines = plane.names("Machine")
            e.serve(plane.world, says("new"))
            if then == "a restart":
                await plane.stop()
                plane.start()
            edited = {"a label": scaled(1, a="b"), "a scale-up": scaled(2)}
            edited["new workers"] = t.cluster(deployments=[t.entry(), t.entry("b")])
            await plane.apply(edited.get(then, t.cluster()), wait=POLL if then == "time passes" else 60)
            assert 'greet.ext of patch "p" has changed its answer for machineDeployments[a].bootstrap' in message(plane)
            assert (commands(plane), plane.names("Machine")) == (["echo old"], machines)
            await accept(plane)
            assert (plane.is_settled(), commands(plane)) == (True, ["echo new"])

    t.tell(story)


@pytest.mark.e2e
def test_an_acceptance_counts_once_and_a_rollback_needs_none():
    async def story():
        async with patched(says("1")) as plane:
            e.serve(plane.world, says("2"))
            await accept(plane, "release-2")
            assert commands(plane) == ["echo 2"]
            e.serve(plane.world, says("3"))
            await plane.apply(scaled(1, poke="1"))
            assert (commands(plane), plane.is_settled()) == (["echo 2"], False)
            e.serve(plane.world, says("2"))
            await plane.apply(scaled(1, poke="2"))
            assert plane.is_settled()

    t.tell(story)


def test_an_answer_that_follows_the_clusters_labels_or_the_settings_needs_no_acceptance():
    extension = Extension("ext")

    @extension.patch
    def greet(template):
        zone = template.variables["builtin"]["cluster"]["metadata"]["labels"].get("zone")
        if template.kind == "KubeadmConfigTemplate":
            template.spec["preKubeadmCommands"] = [f"echo {zone} {template.settings.get('tier')}"]

    async def story():
        async with patched(extension) as plane:
            await plane.apply(scaled(1, zone="b"))
            assert commands(plane) == ["echo b None"]
            await plane.apply(e.manifest("ext", settings={"tier": "gold"}))
            assert commands(plane) == ["echo b gold"]
            await plane.apply(e.patched_class(settings={"tier": "iron"}))
            assert (plane.is_settled(), commands(plane)) == (True, ["echo b iron"])

    t.tell(story)


def defining(**defaults):
    extension = e.greeter(lambda variables: " ".join(variables[name] for name in defaults))
    schemas = {
        name: VariableSchema(open_api_v3_schema=ValueSchema(type="string", default=x)) for name, x in defaults.items()
    }
    variables = tuple(ClassVariable(name=name, required=False, schema=each) for name, each in schemas.items())
    extension.on(hooks.DISCOVER_VARIABLES, name="variables")(lambda _: hooks.VariablesResponse(variables=variables))
    return extension


def test_a_users_value_of_a_discovered_variable_rolls_but_a_new_default_waits():
    async def story():
        cls = e.patched_class(discoverVariablesExtension="variables.ext")
        async with patched(defining(word="hello"), cls) as plane:
            assert commands(plane) == ["echo hello"]
            await plane.apply(t.cluster(variables=[{"name": "word", "value": "bye"}]))
            assert commands(plane) == ["echo bye"]
            e.serve(plane.world, defining(word="hello", whom="all"))
            await asyncio.sleep(2 * POLL)
            assert (commands(plane), "has changed its answer" in message(plane)) == (["echo bye"], True)
            await accept(plane)
            assert commands(plane) == ["echo bye all"]

    t.tell(story)


def test_a_validator_sees_the_patched_templates_and_its_refusal_creates_nothing():
    extension, seen = says("hi"), []

    @extension.on(hooks.VALIDATE_TOPOLOGY)
    def check(request):
        seen.extend(each.object for each in request.items)
        raise Refusal("too few workers")

    async def story():
        async with patched(extension, e.patched_class(validateTopologyExtension="check.ext")) as plane:
            assert ("too few workers" in message(plane), plane.all("SimCluster")) == (True, [])
            assert "echo hi" in str(seen)
            await plane.apply(e.patched_class(validateTopologyExtension="chek.ext"))
            assert "has no ValidateTopology handler named chek.ext. It has check.ext" in message(plane)

    t.tell(story)


@pytest.mark.parametrize("word", ["new", *e.slow("old")])
def test_a_cluster_from_git_has_no_record_and_waits_only_if_the_patches_differ_from_its_objects(word):
    async def story():
        async with patched(says("old")) as plane:
            machines, world = plane.names("Machine"), plane.world
            await plane.stop()
            found = (each for each in world.server.everything() if each["metadata"].get("namespace") == "default")
            parts = [restores.as_restored(each) for each in found if each["kind"] not in ("Event", "Cluster")]
        async with t.plane(hosts=world.hosts, seed=1) as plane:
            plane.world.plane = world.plane
            await plane.stop()
            plane.start()
            await e.install(plane.world, says(word))
            await plane.create(*restores.in_veleros_order(parts), wait=1)
            await plane.apply(t.cluster(), wait=200)
            assert (plane.names("Machine"), plane.is_settled()) == (machines, word == "old"), message(plane)
            if word == "new":
                assert "came with no record of what greet.ext answered" in message(plane)
                await accept(plane)
                assert commands(plane) == ["echo new"]

    t.tell(story)
