"""Backups, restores, moves, audits and plans of clusters that have runtime extensions."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from capyard.api import keys
from capyard.commands.plan import preview
from capyard.commands.transfer.restore import Purpose
from capyard.doctor import audit
from capyard.kube.objects import to_json
from capyard.simulator import clock
from capyard.snapshot.scope import Scope
from tests.support import extensions as e
from tests.support import plans
from tests.support import topologies as t
from tests.support.transfer import in_lab, settle

NEXT = "v1.34.9"


def witness(word="old"):
    return e.greeter(lambda variables: word, e.Witness())


def ca_secret(ca):
    metadata = {"name": "ca", "namespace": "ext-system"}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "data": {"ca.crt": base64.b64encode(ca).decode()},
    }


async def register(plane, extension, ca=b"first"):
    e.serve(plane.world, extension)
    config = e.manifest("ext")
    config["metadata"]["annotations"] = {keys.INJECT_CA: "ext-system/ca"}
    await plane.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ext-system"}}])
    await plane.apply([ca_secret(ca), config], "ext-system")


async def source_with(lab, extension):
    plane = await lab.plane()
    await register(plane, extension)
    await plane.apply([e.manifest("unrelated", namespaceSelector={"matchLabels": {"a": "b"}})])
    await plane.apply([*t.templates()[:-1], e.patched_class(), t.cluster()])
    await settle()
    assert plane.condition("TopologyReconciled")["status"] == "True"
    return plane


def outside(snapshot):
    return sorted(str(each) for each in snapshot.objects if each.head.namespace != "default")


def findings(snapshot):
    return {each.code.text: each for each in audit.examine(snapshot, Scope("default"), clock.now()).findings}


def waiting(plane):
    return plane.condition("TopologyReconciled")["message"]


def asking(extension, asked=None):
    def ask(server, path, body, seconds):
        if asked is not None:
            asked.add(path.split("/")[-2])
        with ThreadPoolExecutor() as pool:
            return pool.submit(asyncio.run, extension.answer(path, body)).result()

    return ask


def plan_of(snapshot, ask=None):
    with ThreadPoolExecutor() as pool:  # A plan has a world and a clock of its own.
        return to_json(pool.submit(asyncio.run, preview.of_state(snapshot, ask=ask)).result())


@pytest.mark.e2e
@in_lab
async def test_a_backup_brings_the_extension_and_an_upgraded_one_replaces_nothing_after_the_restore(lab):
    source = await source_with(lab, witness())
    backup = await source.backup()
    assert outside(backup) == outside(await source.backup(Scope("default", "c")))
    assert (outside(backup), findings(backup)) == (["ExtensionConfig ext", "Secret ext-system/ca"], {})
    assert "ExtensionConfig unrelated" in outside(await source.backup(Scope()))
    source.stop()

    target, events = await lab.plane(), lab.events()
    await lab.restore(backup, target)
    assert any("ExtensionConfig ext comes along, but its server does not" in each for each in lab.warnings)
    await settle()
    assert "connection refused" in waiting(target)
    assert "connection refused" in findings(await target.backup())["ExtensionDown"].message

    e.serve(target.world, upgraded := witness("new"))
    await settle()
    assert "has changed its answer" in waiting(target)
    assert list(findings(await target.backup())) == ["ExtensionChanged"]
    assert (lab.events(), upgraded.called) == (events, [])

    accepted = {"metadata": {"annotations": {keys.ACCEPT_PATCHES: "v2"}}, "spec": {"paused": True}}
    await target.patch("Cluster", "c", accepted)
    assert plan_of(await target.backup(), asking(upgraded))["summary"]["replace"] == 1


@in_lab
async def test_a_move_keeps_the_targets_own_extension_and_calls_no_hook(lab):
    source = await source_with(lab, here := witness())
    target, events = await lab.plane(), lab.events()
    await register(target, there := witness(), ca=b"second")
    await lab.move(source, target)
    await settle()
    assert (target.manages(), waiting(target), lab.events()) == (True, "", events)
    assert (here.called, there.called) == (["BeforeClusterCreate", "AfterControlPlaneInitialized"], [])
    for plane, ca in ((source, b"first"), (target, b"second")):
        config = e.stored_config(plane.world, "ext")
        assert base64.b64decode(config["spec"]["clientConfig"]["caBundle"]) == ca
        assert keys.PAUSED not in config["metadata"]["annotations"]


@in_lab
async def test_a_backup_with_no_extension_config_skips_no_hook(lab):
    source = await source_with(lab, witness())
    backup = await source.backup()
    namespaced = replace(backup, objects=[each for each in backup.objects if each.head.namespace == "default"])
    assert "It needs ExtensionConfig ext, which does not exist" in findings(namespaced)["ExtensionMissing"].message
    source.stop()
    target, events = await lab.plane(), lab.events()
    await lab.restore(namespaced, target)
    await settle()
    await target.delete("Cluster", "c")
    await settle()
    assert "BeforeClusterDelete waits, because ExtensionConfig ext" in waiting(target)
    assert lab.events() == events
    await register(target, later := witness())
    await settle()
    assert (later.called, target.find("Cluster", "c")) == (["BeforeClusterDelete"], None)


@in_lab
async def test_a_copy_on_a_plane_that_does_not_own_the_cluster_calls_no_hook(lab):
    source = await source_with(lab, witness())
    copy = await lab.plane()
    e.serve(copy.world, there := witness())
    await lab.restore(await source.backup(), copy, purpose=Purpose.DRILL)
    await copy.patch("Cluster", "c", {"spec": {"paused": False, "topology": {"version": NEXT}}})
    await settle()
    await copy.delete("Cluster", "c")
    await settle()
    assert there.called == []
    assert keys.OK_TO_DELETE not in copy.find("Cluster", "c")["metadata"]["annotations"]


@in_lab
async def test_a_plan_names_the_hooks_calls_none_and_says_what_it_cannot_know_offline(lab):
    source = await source_with(lab, extension := witness())
    await source.patch("Cluster", "c", {"spec": {"paused": True, "topology": {"version": NEXT}}})
    snapshot, calls, asked = await source.backup(), len(extension.requests), set()
    live, offline = plan_of(snapshot, asking(extension, asked)), plan_of(snapshot)
    assert (live["summary"]["replace"], asked, len(extension.requests)) == (2, {"generatepatches"}, calls)
    named = plans.warnings(live)["lifecycle-hook"]
    assert "called: BeforeClusterUpgrade (beforeclusterupgrade.ext), BeforeControlPlaneUpgrade (" in named
    assert "AfterClusterUpgrade (afterclusterupgrade.ext). The plan has called none" in named
    assert "cannot know what greet.ext answers to GeneratePatches" in plans.warnings(offline)["extension"]
