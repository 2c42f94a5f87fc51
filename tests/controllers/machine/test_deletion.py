import pytest

from capyard.api import keys
from capyard.controllers.machine.decide import decide
from capyard.controllers.machine.drain import Evict, HasNoEviction
from capyard.engine.observations import Unknown
from capyard.engine.steps import Delete, Patch, Repair
from capyard.kube.patches import merge_patch
from capyard.lifecycle.deletion_stages import Conclude
from tests.support.machines import (
    FINALIZER,
    INFRASTRUCTURE,
    ago,
    at,
    cluster,
    condition,
    config,
    control_plane_machine,
    host,
    machine,
    message,
    node,
    owner,
    pod,
    said,
    with_status,
)
from tests.support.objects import kept
from tests.support.views import NOW, crd_of, model_of, steps_of, view_of

GOING = {"deletionTimestamp": ago(0)}
CORDONED = node(spec={"unschedulable": True})
UNREACHABLE = node(ready="Unknown", spec={"unschedulable": True})
OUTAGE = Unknown("connection refused", NOW)
KINDS = (host("other"), config("other"))


def deleting(*done, **changes):
    old = {"v1beta1": {"conditions": [condition(each) for each in done]}}
    return merge_patch(machine(metadata=GOING, status={"nodeRef": {"name": "m"}, "deprecated": old}), changes)


def drained(**changes):
    return deleting("DrainingSucceeded", "VolumeDetachSucceeded", **changes)


def run(subject, *objects, workload=(CORDONED,), around=None, now=NOW, **options):
    around = [cluster(), control_plane_machine()] if around is None else around
    view = view_of(subject, *around, *objects, workload=workload, **options)
    return decide(model_of(subject), view, now, 0)


def draining(*workload, subject=None, objects=(), on=CORDONED, now=NOW):
    return run(subject or deleting(), host(), config(), *objects, workload=[on, *workload], now=now)


def stage(outcome):
    return said(outcome, "Deleting")[1]


def recorded(outcome):
    return [result.reason or result.status for step in outcome.steps for result in step.results.values()]


def deleted(outcome):
    return [step.obj.kind for step in steps_of(outcome, Delete)]


def evicted(outcome):
    return [step.pod.name for step in steps_of(outcome, Evict)]


def released(outcome):
    return [step.remove_finalizer for step in steps_of(outcome, Repair)] == [FINALIZER]


def test_the_host_goes_first_then_the_config_then_the_node_then_the_finalizer():
    assert deleted(run(drained(), host(), config())) == ["TestMachine"]
    assert deleted(run(drained(), host(metadata=GOING), config())) == []
    assert deleted(run(drained(), config(), *KINDS)) == ["TestConfig"]
    with_node = run(drained(), *KINDS)
    assert (deleted(with_node), released(with_node)) == (["Node"], False)
    assert [type(step) for step in run(drained(), *KINDS, workload=[]).steps] == [Repair]


def test_a_pre_drain_hook_comes_before_the_cordon():
    outcome = draining(subject=deleting(metadata={"annotations": {f"{keys.PRE_DRAIN_HOOK}/backup": ""}}), on=node())
    assert (stage(outcome), outcome.status.deletion.wait_for_pre_drain_hook_start_time) == (
        "WaitingForPreDrainHook",
        NOW,
    )
    assert "/backup" in message(outcome, "Deleting")
    assert not any("spec" in step.patch for step in outcome.steps)


def test_a_pre_terminate_hook_comes_after_the_drain_and_ends_it_for_good():
    hooked = {"annotations": {f"{keys.PRE_TERMINATE_HOOK}/backup": ""}}
    assert stage(draining(pod("a"), subject=deleting(metadata=hooked))) == "DrainingNode"
    waiting = draining(subject=drained(metadata=hooked))
    assert (stage(waiting), deleted(waiting)) == ("WaitingForPreTerminateHook", [])
    assert deleted(run(with_status(drained(), waiting), host(), workload=OUTAGE)) == ["TestMachine"]


def control_plane(**changes):
    body = {"apiVersion": "controlplane.cluster.x-k8s.io/v1", "kind": "TestPlane", "metadata": {"name": "p"}}
    ref = {"apiGroup": "controlplane.cluster.x-k8s.io", "kind": "TestPlane", "name": "p"}
    return [cluster(spec={"controlPlaneRef": ref}), body | changes]


@pytest.mark.parametrize(
    "around",
    [
        [cluster(metadata=GOING), control_plane_machine()],
        [*control_plane(metadata={"name": "p", **GOING}), control_plane_machine()],
        [cluster(), control_plane_machine(metadata=GOING)],
    ],
    ids=["cluster going", "control plane going", "no control-plane machine"],
)
def test_the_node_is_left_alone_when_its_cluster_will_not_live_on(around):
    subject = deleting(metadata={"annotations": {keys.PRE_DRAIN_HOOK: ""}})
    assert deleted(run(subject, host(), around=around, workload=[node(), pod("a")])) == ["TestMachine"]
    assert released(run(subject, *KINDS, around=around))
    hooked = deleting(metadata={"annotations": {keys.PRE_TERMINATE_HOOK: ""}})
    assert stage(run(hooked, host(), around=around)) == "WaitingForPreTerminateHook"


def test_with_no_cluster_a_machine_leaves_its_host_behind_whatever_the_control_planes_hook():
    subject = deleting(metadata={"annotations": {keys.CONTROL_PLANE_CLEANUP_HOOK: ""}})
    owned = kept(host(), subject, True)
    (disown,) = steps_of(run(subject, owned, around=[]))
    assert (disown.obj.kind, disown.owners) == ("TestMachine", [])
    outcome = run(subject, merge_patch(owned, {"metadata": {"ownerReferences": None}}), *KINDS, around=[])
    assert (deleted(outcome), released(outcome)) == ([], True)


def test_the_control_planes_hook_is_ignored_once_nobody_is_left_to_release_it():
    subject = deleting(metadata={"annotations": {keys.CONTROL_PLANE_CLEANUP_HOOK: ""}})
    live, _ = control_plane()
    assert stage(run(subject, host(), around=[live])) == "WaitingForPreTerminateHook"
    for around in ([merge_patch(live, {"metadata": GOING})], [cluster()]):
        assert deleted(run(subject, host(), around=around)) == ["TestMachine"]


@pytest.mark.parametrize("is_readable", [True, False])
def test_a_managed_control_plane_needs_no_machines_for_a_drain(is_readable):
    around = control_plane(status={"externalManagedControlPlane": True})
    unreadable = [] if is_readable else [around[1]["kind"]]
    outcome = run(deleting(), host(), around=around, workload=[CORDONED, pod("a")], unreadable=unreadable)
    assert evicted(outcome) == ["a"]


@pytest.mark.parametrize(
    "owners",
    [[owner("Machine", "other")], [owner("MachinePool", "p")], [owner("Machine", "m", uid="dead")]],
)
def test_an_object_that_is_somebody_elses_is_neither_deleted_nor_awaited(owners):
    outcome = run(deleting(spec={"providerID": None}), host(metadata={"ownerReferences": owners}))
    assert (deleted(outcome), released(outcome)) == ([], True)


def test_a_template_named_by_mistake_is_not_deleted():
    subject = deleting(spec={"providerID": None, "infrastructureRef": {"kind": "TestMachineTemplate"}})
    outcome = run(subject, host(kind="TestMachineTemplate", metadata={"ownerReferences": None}))
    assert (deleted(outcome), released(outcome)) == ([], True)


def test_a_clone_that_the_machine_has_yet_to_take_over_is_its_own():
    subject = drained(metadata={"ownerReferences": [owner("MachineSet", "s")]})
    clone = host(metadata={"ownerReferences": [owner("MachineSet", "s", controller=None)]})
    assert deleted(run(subject, clone)) == ["TestMachine"]


def test_kinds_that_are_not_installed_hold_nothing_up():
    assert released(run(deleting(), workload=[]))


def test_an_unreadable_kind_is_awaited_only_if_it_may_hold_a_host():
    crd = merge_patch(crd_of(f"{INFRASTRUCTURE}/v1", "TestMachine"), {"metadata": {"labels": None}})
    assert stage(run(drained(), crd)) == "WaitingForInfrastructureDeletion"
    assert released(run(drained(spec={"providerID": None}), crd))


def test_foreign_finalizers_are_named():
    assert "a.example/x" in message(run(drained(), host(metadata={**GOING, "finalizers": ["a.example/x"]})), "Deleting")
    outcome = run(drained(metadata={"finalizers": ["b.example/y"]}), *KINDS, workload=[])
    assert (stage(outcome), outcome.steps) == ("DeletionCompleted", [])
    assert "b.example/y" in message(outcome, "Deleting")


@pytest.mark.parametrize("subject", [deleting(), deleting(status=None)], ids=["status kept", "status lost"])
def test_an_unreachable_cluster_keeps_the_host_and_names_the_way_out(subject):
    for now in (NOW, at(86400)):
        outcome = run(subject, host(), workload=OUTAGE, now=now)
        assert (stage(outcome), outcome.steps) == ("DrainingNode", [])
        assert "connection refused" in message(outcome, "Deleting")
        assert "exclude-node-draining" in message(outcome, "Deleting")
        subject = with_status(subject, outcome)


def test_a_machine_that_never_had_a_node_goes_although_the_cluster_is_unreachable():
    searched = run(machine(), host(), workload=[])
    waited = run(with_status(machine(), searched), host(), workload=OUTAGE, now=at(3600))
    assert deleted(run(with_status(deleting(), waited), host(), workload=OUTAGE, now=at(3600))) == ["TestMachine"]


def test_a_missing_kubeconfig_is_awaited_only_briefly():
    around = [
        cluster(status={"conditions": [condition("RemoteConnectionProbe", "False", age=0)]}),
        control_plane_machine(),
    ]
    early = run(deleting(), host(), around=around, workload=None)
    assert (early.steps, early.wake_at) == ([], at(20))
    late = run(deleting(), host(), around=around, workload=None, now=at(20))
    assert recorded(late) == ["DrainingFailed", "VolumeDetachFailed"]


@pytest.mark.parametrize(("timeout", "seconds", "ends"), [(None, 9, False), (None, 10, True), (0, 86400, False)])
def test_a_node_that_cannot_be_deleted_is_given_up_after_the_timeout(timeout, seconds, ends):
    gone = [condition("InfrastructureReady", "False", age=0)]
    subject = drained(
        metadata={"deletionTimestamp": ago(600)},
        spec={"deletion": {"nodeDeletionTimeoutSeconds": timeout}},
        status={"conditions": gone},
    )
    assert released(run(subject, *KINDS, workload=OUTAGE, now=at(seconds))) is ends
    assert released(run(subject, *KINDS, now=at(seconds), last_failure="Cannot delete Node m: forbidden")) is ends
    assert deleted(run(subject, *KINDS, now=at(seconds))) == ["Node"]


def test_the_node_is_cordoned_before_any_eviction():
    [step] = draining(pod("a"), on=node()).steps
    assert (type(step), step.patch) == (Patch, {"spec": {"unschedulable": True}})


def test_the_end_of_each_stage_is_recorded_before_the_host_goes():
    writes = [(step.event, [each.type for each in step.results.values()]) for step in draining().steps]
    assert writes == [
        ("SuccessfulDrainNode", ["DrainingSucceeded", "VolumeDetachSucceeded"]),
        ("NodeVolumesDetached", []),
    ]
    assert [step.event for step in draining(VOLUME, ATTACHMENT).steps] == ["SuccessfulDrainNode"]
    assert [step.event for step in draining(subject=deleting("DrainingSucceeded")).steps] == ["NodeVolumesDetached"]


def test_mirror_daemon_and_labelled_pods_stay():
    def daemon(name, of, **changes):
        return pod(name, metadata={"ownerReferences": [owner("DaemonSet", of, "apps/v1")]}, **changes)

    outcome = draining(
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}},
        daemon("daemon", "agent"),
        daemon("ended-daemon", "agent", status={"phase": "Failed"}),
        daemon("orphan", "gone"),
        pod("mirror", metadata={"annotations": {"kubernetes.io/config.mirror": "x"}}),
        pod("skipped", metadata={"labels": {"cluster.x-k8s.io/drain": "Skip"}}),
        pod("elsewhere", spec={"nodeName": "other"}),
        pod("plain"),
    )
    assert evicted(outcome) == ["ended-daemon", "orphan", "plain"]


def test_a_blocked_drain_names_the_pod_the_budget_and_the_way_out():
    def budget(name, selector, allowed):
        spec, status = {"selector": selector}, {"disruptionsAllowed": allowed}
        return {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": name},
            "spec": spec,
            "status": status,
        }

    web = {"matchLabels": {"app": "web"}}
    budgets = [budget("tight", web, 0), budget("loose", web, 1), budget("of-none", None, 0)]
    outcome = draining(pod("a", metadata={"labels": {"app": "web"}}), *budgets)
    assert "* Pod ns/a: cannot evict pod as it would violate the pod's disruption budget." in message(
        outcome, "Deleting"
    )
    assert "The disruption budget tight needs" in message(outcome, "Deleting")
    assert "PodDisruptionBudget ns/tight allows no disruption" in message(outcome, "Deleting")
    assert "nodeDrainTimeoutSeconds" in message(outcome, "Deleting")
    assert (evicted(outcome), outcome.wake_at) == (["a"], at(5))


def rule(name, behavior="Drain", order=None, **spec):
    spec.setdefault("pods", [{"selector": {"matchLabels": {"app": name}}}])
    return {
        "kind": "MachineDrainRule",
        "metadata": {"name": name},
        "spec": {"drain": {"behavior": behavior, "order": order}, **spec},
    }


def app(name, **changes):
    return merge_patch(pod(name, metadata={"labels": {"app": name}}), changes)


def test_a_lower_order_is_gone_before_the_next_begins():
    rules = [rule("early", order=-1), rule("late", order=1), rule("job", "WaitCompleted")]

    def next_of(*pods):
        return evicted(draining(*pods, app("late"), objects=rules))

    assert next_of(app("early"), app("plain")) == ["early"]
    assert next_of(app("early", metadata=GOING), app("plain")) == []
    assert next_of(app("plain"), app("job")) == ["plain"]
    assert next_of(app("job")) == []
    assert next_of(app("job", status={"phase": "Succeeded"})) == ["late"]
    waiting = draining(app("early", metadata=GOING), app("plain"), app("job"), app("late"), objects=rules)
    assert message(waiting, "Deleting").splitlines()[1:4] == [
        "* Pod ns/early: deletionTimestamp set, but still not removed from the Node",
        "After above Pods have been removed from the Node, the following Pods will be evicted: ns/late, ns/plain",
        "After above Pods have been removed from the Node, waiting for the following Pods to complete without "
        "eviction: ns/job",
    ]


def test_the_first_rule_by_name_that_matches_machine_cluster_and_namespace_wins():
    elsewhere = {"matchLabels": {"where": "else"}}
    here = {"kind": "Namespace", "metadata": {"name": "ns", "labels": {"where": "here"}}}
    misses = [
        rule("a", "Skip", pods=[], machines=[{"selector": elsewhere}]),
        rule("b", "Skip", pods=[], machines=[{"clusterSelector": elsewhere}]),
        rule("c", "Skip", pods=[{"namespaceSelector": elsewhere}]),
    ]
    hit = rule("d", "Skip", pods=[{"namespaceSelector": {"matchLabels": {"where": "here"}}}])
    assert evicted(draining(here, pod("p"), objects=misses)) == ["p"]
    assert evicted(draining(here, pod("p"), objects=[rule("e", pods=[]), hit])) == []


def test_a_pods_label_outranks_a_rule():
    outcome = draining(app("a", metadata={"labels": {"cluster.x-k8s.io/drain": "wait-completed"}}), objects=[rule("a")])
    assert (evicted(outcome), "waiting for completion" in message(outcome, "Deleting")) == ([], True)


def test_pods_on_an_unreachable_node_get_a_second_and_are_then_ignored():
    assert [step.grace_seconds for step in steps_of(draining(pod("a"), on=UNREACHABLE), Evict)] == [1]
    stuck = pod("a", metadata=GOING)
    assert draining(stuck, on=UNREACHABLE).wake_at == at(2)
    assert steps_of(draining(stuck, on=UNREACHABLE, now=at(2)), Conclude)
    assert not steps_of(draining(stuck, now=at(3600)), Conclude)


def test_the_drain_timeout_counts_from_the_start_of_the_drain():
    subject = deleting(metadata={"deletionTimestamp": ago(600)}, spec={"deletion": {"nodeDrainTimeoutSeconds": 60}})
    subject = with_status(subject, draining(pod("a"), subject=subject))
    early = draining(pod("a"), subject=subject, now=at(59))
    assert (evicted(early), early.wake_at) == (["a"], at(60))
    assert recorded(draining(pod("a"), subject=subject, now=at(60))) == ["DrainingFailed", "True"]


def test_annotations_skip_the_drain_and_the_wait_for_volumes():
    skips = [
        "machine.cluster.x-k8s.io/exclude-node-draining",
        "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach",
    ]
    subject = deleting(metadata={"annotations": dict.fromkeys(skips, "")})
    assert deleted(run(subject, host(), workload=OUTAGE)) == ["TestMachine"]


VOLUME = {
    "kind": "PersistentVolume",
    "metadata": {"name": "pv"},
    "spec": {"csi": {"driver": "d", "volumeHandle": "h"}, "claimRef": {"namespace": "ns", "name": "data"}},
}
ATTACHMENT = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "VolumeAttachment",
    "metadata": {"name": "va"},
    "spec": {"nodeName": "m", "source": {"persistentVolumeName": "pv"}},
    "status": {"attached": True},
}
ATTACHED = {"status": {"volumesAttached": [{"name": "kubernetes.io/csi/d^h"}]}}


@pytest.mark.parametrize(("on", "extra"), [(merge_patch(CORDONED, ATTACHED), []), (CORDONED, [ATTACHMENT])])
def test_volumes_are_awaited_unless_a_pod_that_stays_claims_them(on, extra):
    subject = deleting("DrainingSucceeded")
    waiting = draining(VOLUME, *extra, subject=subject, on=on)
    assert (stage(waiting), steps_of(waiting, Conclude)) == ("WaitingForVolumeDetach", [])
    assert "PersistentVolumeClaim ns/data" in message(waiting, "Deleting")
    claim = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
    stays = pod("a", metadata={"labels": {"cluster.x-k8s.io/drain": "skip"}}, spec=claim)
    assert steps_of(draining(VOLUME, *extra, stays, subject=subject, on=on), Conclude)


def test_volumes_of_an_unreachable_node_are_not_awaited():
    assert deleted(draining(VOLUME, subject=drained(), on=merge_patch(UNREACHABLE, ATTACHED))) == ["TestMachine"]


def test_a_pre_drain_hook_still_holds_once_the_node_is_gone():
    hooked = deleting(metadata={"annotations": {f"{keys.PRE_DRAIN_HOOK}/mine": ""}})
    outcome = run(hooked, host(), config(), workload=[])
    assert (stage(outcome), deleted(outcome)) == ("WaitingForPreDrainHook", [])


def booting(**changes):
    """Deleted before its provider ID had been copied, and before it had a Node."""
    searched = {"conditions": [condition("NodeReady", "Unknown", "NodeDoesNotExist")]}
    return merge_patch(machine(metadata=GOING, spec={"providerID": None}, status=searched), changes)


@pytest.mark.parametrize("metadata", [{}, GOING], ids=["host stays", "host going"])
def test_the_provider_id_of_a_booting_host_is_recorded_before_the_host_goes(metadata):
    record, *_ = steps_of(run(booting(), host(metadata=metadata, status=None), workload=[]))
    assert record.patch == {"spec": {"providerID": "test://m"}}


@pytest.mark.parametrize(
    ("provider_id", "changes", "goes"),
    [
        (None, {}, True),
        ("test://m", {"spec": {"providerID": None}}, True),
        ("test://m", {"spec": {"providerID": "test://other"}}, False),
        (None, {"spec": {"providerID": "test://cp"}}, False),
        (None, {"metadata": {"annotations": {keys.NODE_MACHINE: "other"}}}, False),
        (None, {"metadata": {"annotations": {keys.NODE_OWNER_NAME: "m"}}}, False),
        (None, {"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}}, False),
    ],
)
def test_with_no_provider_id_to_match_a_node_of_the_machines_name_goes_unless_it_is_anothers(
    provider_id, changes, goes
):
    outcome = run(booting(spec={"providerID": provider_id}), *KINDS, workload=[node(**changes)])
    assert (deleted(outcome), released(outcome)) == (["Node"] * goes, not goes)


def test_a_node_that_may_have_joined_during_an_outage_is_waited_for_until_the_timeout():
    subject = booting(spec={"providerID": "test://m"})
    waiting = run(subject, *KINDS, workload=OUTAGE)
    assert (stage(waiting), released(waiting)) == ("DeletingNode", False)
    assert released(run(with_status(subject, waiting), *KINDS, workload=OUTAGE, now=waiting.wake_at))


def test_a_node_that_joins_too_late_to_be_drained_stays_tainted():
    taint = {"key": keys.UNINITIALIZED_TAINT, "effect": "NoSchedule"}
    waiting = {"deletion": {"waitForPreTerminateHookStartTime": ago(5)}}
    subject = deleting(metadata={"annotations": {keys.PRE_TERMINATE_HOOK: ""}}, status=waiting)
    (patch,) = steps_of(run(subject, host(), workload=[node(spec={"taints": [taint]})]))
    assert "spec" not in patch.patch


@pytest.mark.parametrize(("has_none", "evictions"), [(None, ["a"]), (True, [])])
def test_a_drain_ends_if_the_cluster_turns_out_to_have_no_eviction_api(has_none, evictions):
    outcome = run(deleting(), host(), config(), workload=[CORDONED, pod("a")], observed={HasNoEviction: has_none})
    assert (evicted(outcome), bool(steps_of(outcome, Conclude))) == (evictions, not evictions)
