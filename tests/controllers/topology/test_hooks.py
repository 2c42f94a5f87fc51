"""Lifecycle hooks, with the real controllers and extensions in memory."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from capyard.api import hooks, keys
from capyard.extensions import Extension, Refusal
from capyard.kube.core import Namespace
from capyard.kube.objects import Key
from tests.support import extensions as e
from tests.support import topologies as t

START, MIDDLE, END = "v1.32.1", "v1.33.2", "v1.34.3"
CLASS = t.cluster_class(workers={"machinePools": None}, kubernetesVersions=[START, MIDDLE, END])


@asynccontextmanager
async def extended(*extensions, cls=CLASS, namespace="default", **spec):
    """The extensions, the class and the Cluster are applied in the same instant."""
    async with t.plane() as plane:
        await asyncio.sleep(1)
        await plane.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}, namespace="", wait=0
        )
        for each in extensions:
            await e.install(plane.world, each, **spec)
        await plane.apply(*t.templates(), cls, t.cluster(version=START), namespace=namespace)
        yield plane


def message(plane, name="c"):
    return plane.condition(name=name)["message"]


def annotations(plane):
    return plane.one("Cluster")["metadata"]["annotations"]


def versions(plane):
    machines = plane.all("Machine")
    is_control_plane = [keys.CONTROL_PLANE in each["metadata"]["labels"] for each in machines]
    found = [
        {m["spec"]["version"] for m, is_it in zip(machines, is_control_plane, strict=True) if is_it == x}
        for x in (1, 0)
    ]
    return tuple("+".join(sorted(each)) for each in found)


async def follow_advice(plane, name="c"):
    key, value = re.search(
        r"kubectl annotate cluster \S+ -n default (\S+)=(\S+) --overwrite", message(plane, name)
    ).groups()
    await plane.patch(t.cluster(name), {"metadata": {"annotations": {key: value}}})


def payload(request):
    ends = ("from_kubernetes_version", "to_kubernetes_version", "kubernetes_version")
    plans = request.control_plane_upgrades, request.workers_upgrades
    return *filter(None, (getattr(request, each, None) for each in ends)), *(
        [x.version for x in plan] for plan in plans
    )


def test_every_hook_blocks_in_its_turn_with_upstreams_payload_and_message():
    chain = [
        ("BeforeClusterUpgrade", (START, END, [MIDDLE, END], [END]), (START, START)),
        ("BeforeControlPlaneUpgrade", (START, MIDDLE, [MIDDLE, END], [END]), (START, START)),
        ("AfterControlPlaneUpgrade", (MIDDLE, [END], [END]), (MIDDLE, START)),
        ("BeforeControlPlaneUpgrade", (MIDDLE, END, [END], [END]), (MIDDLE, START)),
        ("AfterControlPlaneUpgrade", (END, [], [END]), (END, START)),
        ("BeforeWorkersUpgrade", (START, END, [], [END]), (END, START)),
        ("AfterWorkersUpgrade", (END, [], []), (END, END)),
        ("AfterClusterUpgrade", (END, [], []), (END, END)),
    ]
    blockable = hooks.LIFECYCLE - {"AfterControlPlaneInitialized"}
    witness = e.Witness(blocking=blockable)

    async def release(hook):
        witness.blocking = blockable - {hook}
        await asyncio.sleep(90)

    async def story():
        async with extended(witness, settings={"team": "a"}) as plane:
            assert (
                message(plane) == "Following hooks are blocking Cluster topology creation: BeforeClusterCreate: not yet"
            )
            assert not plane.all("SimCluster")
            assert 5 <= len(witness.requests) <= 7  # Once in retryAfterSeconds.
            request = witness.requests[0][1]
            assert (request.settings, request.cluster.name, request.cluster.status.conditions) == (
                {"team": "a"},
                "c",
                (),
            )
            await release("BeforeClusterCreate")
            assert plane.is_settled()
            assert keys.PENDING_HOOKS not in annotations(plane)

            await plane.apply(t.cluster(version=END))
            for hook, sent, running in chain:
                blocking = f"Cluster is upgrading to {END}\n  * Following hooks are blocking upgrade: {hook}: not yet"
                assert message(plane).startswith(blocking)
                assert (witness.called[-1], payload(witness.requests[-1][1]), versions(plane)) == (hook, sent, running)
                if hook == "BeforeWorkersUpgrade":
                    pending = "AfterClusterUpgrade,AfterWorkersUpgrade,BeforeWorkersUpgrade"
                    assert (annotations(plane)[keys.PENDING_HOOKS], annotations(plane)[keys.UPGRADE_STEP]) == (
                        pending,
                        END,
                    )
                await release(hook)
            assert plane.is_settled()
            assert not {keys.PENDING_HOOKS, keys.UPGRADE_STEP} & annotations(plane).keys()

            at_rest = plane.requests.total(), len(witness.requests)
            await asyncio.sleep(700)
            assert (plane.requests.total(), len(witness.requests)) == at_rest

            await plane.delete(t.cluster())
            assert (
                message(plane)
                == "Cluster is deleting. Following hooks are blocking delete: BeforeClusterDelete: not yet"
            )
            assert (plane.condition("Deleting")["reason"], len(plane.all("Machine"))) == (
                "WaitingForBeforeDeleteHook",
                2,
            )
            await release("BeforeClusterDelete")
            assert not plane.all("Cluster")
        upgrade = [hook for hook, _, _ in chain]
        assert witness.called == [
            "BeforeClusterCreate",
            "AfterControlPlaneInitialized",
            *upgrade,
            "BeforeClusterDelete",
        ]

    t.tell(story)


@pytest.mark.e2e
def test_a_crash_after_any_call_or_mark_skips_no_hook_and_calls_none_out_of_turn():
    witness = e.Witness()

    async def story():
        async with extended(witness) as plane:
            crashes, seen = asyncio.Event(), set()

            def crash_once(sign):
                if sign not in seen:
                    seen.add(sign)
                    plane.crash()
                    crashes.set()

            async def answer(path, body):
                response = await witness.answer(path, body)
                if "discovery" not in path:
                    crash_once(witness.called[-1])
                return response

            def on_write(change):
                if change.new and change.new["kind"] == "Cluster":
                    crash_once(change.new["metadata"]["annotations"].get(keys.PENDING_HOOKS))

            plane.world.extensions.serving[e.url_of("ext")] = answer
            plane.world.server.observers.append(on_write)
            await plane.apply(t.cluster(version=MIDDLE), wait=0)
            for _ in range(60):
                await asyncio.sleep(3)
                if crashes.is_set():
                    crashes.clear()
                    plane.start()
            assert (plane.is_settled(), versions(plane)) == (True, (MIDDLE, MIDDLE))
            assert len(seen) >= 10
        stages = ("ControlPlane", "Workers")
        inner = [f"{when}{stage}Upgrade" for stage in stages for when in ("Before", "After")]
        assert witness.called[2:] == ["BeforeClusterUpgrade", *inner, "AfterClusterUpgrade"]
        after = {request.kubernetes_version for hook, request in witness.requests[2:] if hook.startswith("After")}
        assert after == {MIDDLE}

    t.tell(story)


def test_an_annotation_or_a_refusal_blocks_an_upgrade_and_the_lowest_retry_counts():
    slow, quick, refusing, calls = Extension("a-slow"), Extension("b-quick"), [True], []
    slow.on(hooks.BEFORE_CLUSTER_UPGRADE, name="h")(lambda _: hooks.RetryResponse(retry_after_seconds=900, message="a"))

    @quick.on(hooks.BEFORE_CLUSTER_UPGRADE, optional=True)
    def check(request):
        calls.append(request)
        if refusing:
            raise Refusal("no quota")
        return hooks.RetryResponse(retry_after_seconds=20, message="b")

    async def story():
        async with extended(slow, quick) as plane:
            key = f"{keys.BEFORE_UPGRADE_HOOK}/mine"
            await plane.patch(
                t.cluster(), {"metadata": {"annotations": {key: ""}}, "spec": {"topology": {"version": MIDDLE}}}
            )
            assert f"blocking upgrade: BeforeClusterUpgrade: annotation {key} is set" in message(plane)
            assert not calls
            await plane.patch(t.cluster(), {"metadata": {"annotations": {key: None}}})
            assert plane.condition()["reason"] == "ReconcileFailed"
            assert 'handler "check.b-quick": got failure response with message: no quota' in message(plane)
            refusing.clear()
            await asyncio.sleep(20)
            calls.clear()
            await asyncio.sleep(63)
            assert "blocking upgrade: BeforeClusterUpgrade: a, b" in message(plane)
            assert (len(calls), versions(plane)) == (3, (START, START))

    t.tell(story)


@pytest.mark.parametrize("trouble", ["absent", *e.slow("down", "down, but optional")])
def test_a_hook_whose_extension_is_down_or_absent_waits_until_the_user_gives_it_up(trouble):
    async def story():
        async with extended(e.Witness(optional="optional" in trouble)) as plane:
            if trouble == "absent":
                await plane.delete(e.manifest("ext"), wait=1)
            e.stop(plane.world, "ext")
            await plane.delete(t.cluster(), wait=120)
            if "optional" not in trouble:
                assert ("connection refused" if trouble == "down" else "does not exist") in message(plane)
                assert len(plane.all("Machine")) == 2
                await follow_advice(plane)
            assert not plane.all("Cluster")

    t.tell(story)


@pytest.mark.parametrize("how", ["foreground", "namespace", "every object"])
def test_nothing_is_drained_or_destroyed_before_the_delete_hook_however_the_deletion_is_asked_for(how):
    witness = e.Witness(blocking=["BeforeClusterDelete"])

    async def story():
        async with extended(witness, namespace="team") as plane:
            ledger, secrets = list(plane.world.hosts.ledger), plane.names("Secret")
            if how == "namespace":
                await plane.world.api().delete(Namespace.KIND, Key("", "team"))
            else:
                await plane.delete(
                    plane.one("Cluster"), wait=0, propagation="Foreground" if how == "foreground" else "Background"
                )
            for kind in ("MachineDeployment", "Machine") if how == "every object" else ():
                for each in plane.all(kind):
                    await plane.delete(each, wait=0)
            await asyncio.sleep(120)
            assert witness.called[-1] == "BeforeClusterDelete"
            assert plane.world.hosts.ledger == ledger
            assert plane.names("Secret") >= {each for each in secrets if each.endswith(("-kubeconfig", "-ca"))}
            witness.blocking.clear()
            await asyncio.sleep(300)
            assert (plane.all("Cluster"), plane.all("Machine"), plane.world.hosts.sites) == ([], [], {})

    t.tell(story)


def test_a_dead_or_hanging_extension_delays_no_other_cluster():
    hanging = Extension("hanging")

    @hanging.on(hooks.BEFORE_CLUSTER_CREATE, timeout=30)
    async def hang(request):
        if request.cluster.name != "c":
            await asyncio.sleep(3600)

    async def story():
        async with t.plane() as plane:
            await plane.apply(e.manifest("never-answered"), wait=1)
            await e.install(plane.world, hanging)
            await plane.apply(*t.templates(), CLASS, *(t.cluster(f"x{n}", version=START) for n in range(20)), wait=2)
            await plane.apply(t.cluster(version=START), wait=25)
            assert plane.is_settled()
            await asyncio.sleep(10)
            assert "no answer in time" in message(plane, "x0")

    t.tell(story)


def test_hooks_follow_the_namespace_selector():
    witness = e.Witness(blocking=["BeforeClusterDelete"])

    async def story():
        async with extended(witness, namespaceSelector={"matchLabels": {"hooks": "on"}}) as plane:
            assert (plane.is_settled(), witness.called) == (True, [])
            for label, is_remembered in (("on", True), ("off", False)):
                await plane.world.api().patch(
                    Namespace.KIND, Key("", "default"), {"metadata": {"labels": {"hooks": label}}}
                )
                await asyncio.sleep(2)
                assert (keys.EXTENSIONS in annotations(plane)) is is_remembered

    t.tell(story)


@pytest.mark.e2e
def test_an_extension_plans_an_upgrade_and_nothing_moves_while_it_is_down():
    planner, asked = Extension("ext"), []

    @planner.on(hooks.GENERATE_UPGRADE_PLAN)
    def plan(request):
        asked.append((request.from_control_plane_kubernetes_version, request.from_workers_kubernetes_version))
        later = [[hooks.UpgradeStep(version=x) for x in (MIDDLE, END) if x > since] for since in asked[-1]]
        return hooks.UpgradePlanResponse(control_plane_upgrades=later[0], workers_upgrades=later[1])

    async def story():
        cls = t.cluster_class(upgrade={"external": {"generateUpgradePlanExtension": "plan.ext"}})
        async with extended(planner, cls=cls) as plane:
            e.stop(plane.world, "ext")
            await plane.apply(t.cluster(version=END))
            assert (versions(plane), "connection refused" in message(plane)) == ((START, START), True)
            e.serve(plane.world, planner)
            await asyncio.sleep(300)
            assert (plane.is_settled(), versions(plane)) == (True, (END, END))
            assert asked == [(START, START), (MIDDLE, START), (MIDDLE, MIDDLE), (END, MIDDLE)]

    t.tell(story)
