"""In-place updates, with the real controllers and an extension in the in-memory world."""

import asyncio
import random
from functools import wraps
from itertools import count

import pytest

from capyard.api import keys
from capyard.extensions import Extension, hooks
from capyard.kube.objects import dig
from capyard.simulator import clock
from tests.controllers.test_worker_stories import CHECK, tell
from tests.support import backups, extensions
from tests.support import manifests as m
from tests.support.in_place import FILES, NEXT, cluster, fleet_of, name_of

KCP, MD = ("KubeadmControlPlane", "c-cp"), ("MachineDeployment", "c-md")


def story(test):
    """Runs an async test on the virtual clock."""

    @wraps(test)
    def run(**arguments):
        tell(lambda: test(**arguments))

    return run


async def until(predicate):
    async with asyncio.timeout(600):
        while not predicate():
            await asyncio.sleep(0.5)


def hosts_changed(fleet):
    return fleet.ledger["host-created"], fleet.ledger["host-destroyed"]


@story
async def test_without_a_surge_every_host_is_kept_and_workers_wait_for_the_control_plane():
    async with fleet_of(cluster()) as fleet:
        await fleet.upgrade()
        fleet.assert_upgraded()
        assert ["-cp-" in name for name in fleet.updater.done] == [True] * 3 + [False] * 2
        writes = []
        fleet.after_write = writes.append
        fleet.crash()
        await asyncio.sleep(700)
        assert not writes


@story
async def test_with_a_surge_one_new_machine_makes_room_as_upstream():
    async with fleet_of(cluster(workers=3, control_plane={}, deployment={})) as fleet:
        await fleet.upgrade()
        fleet.assert_upgraded(replaced=2)


@story
async def test_a_machine_in_mid_update_says_so_and_counts_as_unavailable():
    async with fleet_of(cluster(control_planes=1)) as fleet:
        fleet.updater.is_stuck = True
        await fleet.edit_workers(60, version="v1.34.0")
        (machine,) = fleet.updating()
        assert machine["status"]["phase"] == "Updating"
        assert machine["metadata"]["annotations"][keys.PENDING_HOOKS] == "UpdateMachine"
        said = [fleet.says("Machine", name_of(machine), each) for each in ("Updating", "UpToDate", "Ready")]
        assert [each["reason"] for each in said] == ["InPlaceUpdating", "Updating", "NotReady"]
        assert all("downloading" in each["message"] for each in (*said, fleet.says(*MD, "RollingOut")))
        status = fleet.objects(MD[0])[MD[1]]["status"]
        assert [status[each] for each in ("replicas", "availableReplicas", "upToDateReplicas")] == [2, 1, 0]
        fleet.updater.fails = True
        await asyncio.sleep(60)
        failed = fleet.says("Machine", name_of(machine), "Updating")
        assert failed["reason"] == "InPlaceUpdateFailed" and "the disk is full" in failed["message"]
        fleet.updater.fails = fleet.updater.is_stuck = False
        await fleet.delete("Machine", name_of(machine), 120)
        assert hosts_changed(fleet) == (1, 1) and fleet.says(*MD, "RollingOut")["status"] == "False"


@pytest.mark.parametrize(
    "cause", ["partly accepted", *(pytest.param(each, marks=pytest.mark.e2e) for each in ("rollout.after", "refused"))]
)
@story
async def test_machines_are_replaced_for_what_the_extension_cannot_do(cause):
    async with fleet_of(cluster(workers=1)) as fleet:
        fleet.updater.accepts = cause != "refused"
        more = {"preKubeadmCommands": ["true"]} if cause == "partly accepted" else {}
        if cause == "rollout.after":
            for parent in (KCP, MD):
                await fleet.patch(*parent, {"spec": {"rollout": {"after": clock.now().strftime("%FT%TZ")}}})
        await backups.apply(fleet.world, [m.config_template("new", files=FILES, **more)])
        await fleet.edit_control_plane(kubeadmConfigSpec={"files": FILES, **more})
        await fleet.edit_workers(bootstrap={"configRef": {"name": "new"}})
        await fleet.settle()
        assert hosts_changed(fleet) == (4, 4) and not fleet.updater.requests


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("down", "connection refused"),
        ("absent", "does not exist"),
        pytest.param("doubled", "only one handler", marks=pytest.mark.e2e),
    ],
)
@story
async def test_nothing_rolls_while_the_extension_cannot_be_asked(trouble, words):
    async with fleet_of(cluster(control_plane={}, deployment={})) as fleet:
        second = Extension("second")
        for hook in (hooks.CAN_UPDATE_MACHINE, hooks.CAN_UPDATE_MACHINE_SET):
            second.on(hook, name=hook.name.lower())(lambda request: None)
        if trouble == "down":
            extensions.stop(fleet.world, "updater")
        elif trouble == "absent":
            await fleet.delete("ExtensionConfig", "updater")
        else:
            await extensions.install(fleet.world, second)
        await fleet.upgrade()
        assert hosts_changed(fleet) == (0, 0) and not fleet.updating()
        assert all(words in fleet.says(*parent, "RollingOut")["message"] for parent in (KCP, MD))
        if trouble == "doubled":
            await fleet.patch("Cluster", "c", {"metadata": {"annotations": {keys.SKIP_EXTENSIONS: "second"}}})
        elif trouble == "absent":
            await extensions.install(fleet.world, fleet.updater.extension)
        extensions.serve(fleet.world, fleet.updater.extension)
        await asyncio.sleep(10)
        await fleet.settle()
        fleet.assert_upgraded(replaced=2)


@pytest.mark.e2e
@story
async def test_scaling_goes_on_while_the_extension_is_down():
    async with fleet_of(cluster(control_planes=5)) as fleet:
        extensions.stop(fleet.world, "updater")
        await fleet.edit_control_plane(kubeadmConfigSpec={"files": FILES})
        await fleet.edit_workers(10, version="v1.34.0")
        await fleet.edit_control_plane(replicas=3)
        await fleet.patch(*MD, {"spec": {"replicas": 3}})
        await fleet.settle()
        assert hosts_changed(fleet) == (1, 2)


@story
async def test_an_extension_that_changes_its_mind_replaces_no_worker():
    async with fleet_of(cluster(control_planes=1)) as fleet:
        await fleet.edit_workers(version="v1.34.0")
        await until(fleet.updating)
        fleet.updater.accepts = False
        fleet.crash()
        await asyncio.sleep(200)
        assert hosts_changed(fleet) == (0, 0) and "no longer accepts" in fleet.says(*MD, "RollingOut")["message"]


@pytest.mark.e2e
@story
async def test_a_second_edit_and_a_rollback_in_mid_update_keep_every_host():
    async with fleet_of(cluster(workers=3)) as fleet:
        for version in ("v1.34.0", "v1.34.1", m.VERSION):
            await fleet.edit_control_plane(version=version)
            await fleet.edit_workers(25, version=version)
        await fleet.settle()
        assert hosts_changed(fleet) == (0, 0) and not fleet.updating() and not fleet.ledger["quorum-lost"]
        assert {host.kubelet.version for host in fleet.site.cluster.hosts.values()} == {m.VERSION}
        assert fleet.updater.done


@story
async def test_no_member_is_stopped_or_removed_while_etcd_needs_it():
    async with fleet_of([*cluster(workers=0), CHECK]) as fleet:
        extension = fleet.updater
        extension.is_stuck = True
        await fleet.edit_control_plane(30, version=NEXT)
        (updating,) = map(name_of, fleet.updating())
        with fleet.site.change() as site:
            site.set_power(next(name for name in site.hosts if name != updating), on=False)
        await until(lambda: "lose quorum" in fleet.says("Machine", updating, "Updating")["message"])
        extension.is_stuck = False
        await asyncio.sleep(400)
        assert hosts_changed(fleet) == (1, 1) and not fleet.ledger["quorum-lost"] and not fleet.updating()
        assert {each["spec"]["version"] for each in fleet.objects("Machine").values()} == {NEXT}


@story
async def test_a_healthy_member_that_is_deleted_waits_for_the_update_of_another():
    async with fleet_of(cluster(workers=0)) as fleet:
        fleet.updater.is_stuck = True
        await fleet.edit_control_plane(30, version=NEXT)
        other = next(name for name in fleet.objects("Machine") if name != name_of(fleet.updating()[0]))
        await fleet.delete("Machine", other, 100)
        assert not fleet.ledger["member-removed"]
        fleet.updater.is_stuck = False
        await asyncio.sleep(400)
        assert hosts_changed(fleet) == (1, 1) and not fleet.ledger["quorum-lost"] and not fleet.updating()


@story
async def test_a_worker_that_does_not_come_back_is_remediated():
    async with fleet_of([*cluster(control_planes=1), CHECK]) as fleet:
        await fleet.edit_workers(version="v1.34.0")
        await until(lambda: fleet.ledger["host-stopped"])
        fleet.updater.is_stuck = True
        await until(lambda: fleet.ledger["host-destroyed"])
        fleet.updater.is_stuck = False
        await asyncio.sleep(200)
        assert hosts_changed(fleet) == (1, 1) and fleet.says(*MD, "RollingOut")["status"] == "False"


@pytest.mark.e2e
@story
async def test_a_field_that_the_new_template_drops_goes_even_after_a_restore():
    async with fleet_of(cluster()) as fleet:
        await fleet.upgrade()
        await fleet.restore(fleet.backup(), random.Random(0))
        await asyncio.sleep(200)
        await fleet.edit_control_plane(kubeadmConfigSpec=None)
        await fleet.edit_workers(300, bootstrap={"configRef": {"name": "c-md"}})
        assert hosts_changed(fleet) == (0, 0)
        assert not any("files" in each["spec"] for each in fleet.objects("KubeadmConfig").values())
        assert all(goals[-1] == (NEXT, None) for goals in fleet.updater.done.values())


@story
async def test_a_crash_after_every_write_loses_no_machine_and_skips_no_hook():
    async with fleet_of(cluster()) as fleet:
        fleet.after_write = lambda change: is_of_the_update(change) and fleet.crash()
        await fleet.upgrade()
        fleet.assert_upgraded()
        assert fleet.crashes > 40


def is_of_the_update(change):
    """Whether a write changes more than a status."""
    return dig(change.old, "spec") != dig(change.new, "spec") or (
        dig(change.old, "metadata", "annotations") != dig(change.new, "metadata", "annotations")
    )


async def backups_of_an_upgrade(fleet, write):
    """Stops the plane after so many writes of an upgrade. Returns a backup from after each, or None if it has fewer."""
    taken = []

    def take(change):
        if is_of_the_update(change) and len(taken) < write:
            taken.append(fleet.backup())
            if len(taken) == write:
                fleet.stop()

    fleet.after_write = take
    await fleet.upgrade()
    return taken if len(taken) == write else None


@pytest.mark.e2e
@pytest.mark.timeout(1800)
def test_a_restore_after_any_write_loses_no_machine_and_skips_no_hook():
    @story
    async def restore_after(write):
        async with fleet_of(cluster()) as fleet:
            if taken := await backups_of_an_upgrade(fleet, write):
                await fleet.restore(taken[-1], random.Random(write))
                await asyncio.sleep(600)
                fleet.assert_upgraded()
                restored.append(write)

    restored = []
    for write in count(1):
        restore_after(write=write)
        if write not in restored:
            break
    assert restored[-1] > 35


@pytest.mark.parametrize("older", ["Machine", "KubeadmConfig"])
@pytest.mark.e2e
@story
async def test_a_backup_whose_objects_differ_in_age_skips_no_hook(older):
    async with fleet_of(cluster(workers=0)) as fleet:
        before, fleet.updater.is_stuck = fleet.backup(), True
        await fleet.edit_control_plane(30, kubeadmConfigSpec={"files": FILES})
        mixed = [each for each in fleet.backup() if each["kind"] != older]
        await fleet.restore([*mixed, *(each for each in before if each["kind"] == older)], random.Random(0))
        fleet.updater.is_stuck = False
        await asyncio.sleep(500)
        assert hosts_changed(fleet) == (0, 0) and not fleet.updating()
        assert list(fleet.updater.done.values()) == [[(m.VERSION, FILES)]] * 3


@pytest.mark.e2e
@story
async def test_a_host_is_not_updated_for_ever_if_its_config_is_changed_back():
    async with fleet_of(cluster(workers=0)) as fleet:
        await fleet.edit_control_plane(kubeadmConfigSpec={"files": FILES})
        await fleet.settle()
        calls = len(fleet.updater.requests)
        await fleet.patch("KubeadmConfig", next(iter(fleet.updater.done)), {"spec": {"files": None}}, 30)
        assert len(fleet.updater.requests) == calls and "still differs" in fleet.says(*KCP, "RollingOut")["message"]


@story
async def test_a_held_copy_updates_nothing():
    async with fleet_of(cluster()) as fleet:
        fleet.updater.is_stuck = True
        await fleet.upgrade()
        (machine,) = fleet.updating()
        await fleet.restore(fleet.backup(), random.Random(0), as_the_owner=False)
        calls, fleet.updater.is_stuck = len(fleet.updater.requests), False
        await asyncio.sleep(400)
        assert fleet.says("Cluster", "c", "Held")["status"] == "True"
        assert len(fleet.updater.requests) == calls and list(map(name_of, fleet.updating())) == [name_of(machine)]


@pytest.mark.e2e
@story
async def test_an_edit_between_a_crash_and_the_restart_reaches_no_host_unasked():
    async with fleet_of(cluster(workers=0)) as fleet:
        fleet.after_write = lambda change: fleet.updating() and fleet.stop()
        await fleet.edit_control_plane(30, kubeadmConfigSpec={"files": FILES})
        assert keys.PENDING_HOOKS not in fleet.updating()[0]["metadata"]["annotations"]
        fleet.after_write = lambda change: None
        await fleet.edit_control_plane(kubeadmConfigSpec={"preKubeadmCommands": ["true"]})
        fleet.start()
        await fleet.settle()
        assert hosts_changed(fleet) == (3, 3) and not fleet.updater.requests
