"""MachineDeployments and MachineSets on Sim."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support import manifests as m
from tests.support.kube import condition, is_true, names

REVISION = "machinedeployment.clusters.x-k8s.io/revision"


def workers(kube):
    return kube.list("Machine", labels="pool")


def edit_template(kube, **template):
    kube.patch("MachineDeployment", "c-md", {"spec": {"template": template}})


def use_template(kube, name, **host_spec):
    kube.apply(m.machine_template(name, **host_spec))
    edit_template(kube, spec={"infrastructureRef": {"name": name}})


def test_a_standalone_set_scales_and_gives_up_the_annotated_machine_first(plane, kube):
    kube.apply(m.sim_cluster(workers=None), m.machine_set(replicas=3))
    m.wait_until_complete(kube)
    *kept, chosen = names(workers(kube))
    kube.patch("Machine", chosen, {"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": ""}}})
    kube.scale("MachineSet", "c-ms", 2)
    m.wait_until_complete(kube)
    assert names(workers(kube)) == kept
    assert m.site_of(plane, kube).hosts_with("host-destroyed") == [chosen]
    assert chosen not in names(kube.workload("c").list("Node"))


def test_a_crash_in_mid_scale_up_makes_no_extra_machine_or_clone(plane, kube):
    kube.apply(m.sim_cluster(workers=0))
    m.wait_until_complete(kube)
    pid = plane.pid("controllers")
    kube.scale("MachineDeployment", "c-md", 20)
    kube.wait(lambda: len(kube.list("KubeadmConfig")) > 1)
    assert pid == plane.pid("controllers")
    plane.restart("controllers")
    m.wait_until_complete(kube)
    assert names(kube.list("Machine")) == names(kube.list("SimMachine")) == names(kube.list("KubeadmConfig"))
    assert len(m.site_of(plane, kube).hosts_with("host-created")) == 21


def test_a_rolling_update_keeps_its_bounds_names_its_cause_and_cleans_up(plane, kube):
    kube.apply(m.sim_cluster(workers=3))
    m.wait_until_complete(kube)
    old = set(names(workers(kube)))
    use_template(kube, "next")
    m.wait_until_complete(kube)
    kube.wait(lambda: len(kube.list("MachineSet")) == 1)

    assert old.isdisjoint(names(workers(kube)))
    assert kube.get("MachineDeployment", "c-md")["metadata"]["annotations"][REVISION] == "2"
    assert any("spec.template.spec.infrastructureRef" in event["message"] for event in kube.list("Event"))
    alive, counts = 0, []
    for entry in m.site_of(plane, kube).ledger():
        alive += {"host-created": 1, "host-destroyed": -1}.get(entry.event, 0)
        counts.append(alive)
    after_creation = counts[counts.index(4) :]
    assert (min(after_creation), max(after_creation)) == (4, 5)


def test_a_bad_template_costs_no_old_machine_and_going_back_reuses_the_set(plane, kube):
    kube.apply(m.sim_cluster(workers=2))
    m.wait_until_complete(kube)
    old, (old_set,) = names(workers(kube)), names(kube.list("MachineSet"))
    use_template(kube, "broken", failBootstrap=True)
    kube.wait(
        lambda: "Bootstrap failed" in condition(kube.get("MachineDeployment", "c-md"), "MachinesReady")["message"]
    )
    deployment = kube.get("MachineDeployment", "c-md")
    assert "to SimMachineTemplate broken" in condition(deployment, "RollingOut")["message"]
    assert is_true(deployment, "Available")

    use_template(kube, "c-md")
    m.wait_until_complete(kube)
    kube.wait(lambda: names(kube.list("MachineSet")) == [old_set])
    assert names(workers(kube)) == old
    annotations = kube.get("MachineSet", old_set)["metadata"]["annotations"]
    assert (annotations[REVISION], annotations[f"{REVISION}-history"]) == ("3", "1")


@pytest.mark.e2e
def test_on_delete_replaces_only_what_is_deleted(kube):
    kube.apply(m.sim_cluster(workers=None), m.deployment(rollout={"strategy": {"type": "OnDelete"}}))
    m.wait_until_complete(kube)
    first, second = names(workers(kube))
    use_template(kube, "next")
    kube.wait_for("Machine", first, "UpToDate", "False")
    kube.wait(lambda: len(kube.list("MachineSet")) == 2)
    kube.settle(1)
    assert names(workers(kube)) == [first, second]

    kube.delete("Machine", first)
    kube.wait(lambda: kube.get("MachineDeployment", "c-md")["status"]["upToDateReplicas"] == 1)
    assert len(workers(kube)) == 2
    assert second in names(workers(kube))


def test_metadata_and_timeouts_come_and_go_in_place_and_spare_other_writers(kube):
    kube.apply(m.sim_cluster(workers=None), m.deployment(replicas=1, template={"metadata": {"labels": {"old": "x"}}}))
    m.wait_until_complete(kube)
    (name,) = names(workers(kube))
    kube.patch("Machine", name, {"metadata": {"labels": {"mine": "y"}}})
    metadata = {"labels": {"old": None, "new": "x"}, "annotations": {"note": "n"}}
    edit_template(kube, metadata=metadata, spec={"deletion": {"nodeDrainTimeoutSeconds": 7}})

    def seen(kind):
        found = kube.get(kind, name)["metadata"]
        return {"old", "new", "mine", "note"} & {*found["labels"], *found.get("annotations", ())}

    kube.wait(lambda: seen("Machine") == {"new", "mine", "note"})
    assert seen("SimMachine") == seen("KubeadmConfig") == {"new", "note"}
    assert kube.get("Machine", name)["spec"]["deletion"] == {
        "nodeDrainTimeoutSeconds": 7,
        "nodeDeletionTimeoutSeconds": 10,
    }

    edit_template(kube, metadata={"annotations": None}, spec={"deletion": None})
    kube.wait(lambda: seen("Machine") == {"new", "mine"})
    assert kube.get("Machine", name)["spec"]["deletion"] == {"nodeDeletionTimeoutSeconds": 10}
    managers = {entry["manager"] for entry in kube.get("Machine", name)["metadata"]["managedFields"]}
    assert "capi-machineset" in managers


def test_orphan_deletion_leaves_the_workers_running(plane, kube):
    kube.apply(m.sim_cluster(workers=2))
    m.wait_until_complete(kube)
    before = names(workers(kube))
    kube.delete("MachineDeployment", "c-md", "Orphan")
    kube.wait_gone("MachineDeployment", "c-md")
    (machine_set,) = kube.list("MachineSet")
    assert "deletionTimestamp" not in machine_set["metadata"]

    kube.apply(m.deployment())
    m.wait_until_complete(kube)
    assert names(workers(kube)) == before
    assert not m.site_of(plane, kube).hosts_with("host-destroyed")


@pytest.mark.e2e
def test_pause_percentages_rollout_after_naming_taints_and_preflight(plane, kube):
    pace = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "0%", "maxUnavailable": "50%"}}
    settings = {"machineNaming": {"template": "w-{{ .random }}"}, "deletion": {"order": "Oldest"}}
    kube.apply(m.sim_cluster(workers=None), m.deployment(rollout={"strategy": pace}, **settings))
    m.wait_until_complete(kube)
    old, site = names(workers(kube)), m.site_of(plane, kube)
    assert {name[:2] for name in old} == {"w-"}

    after = f"{datetime.now(UTC) + timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"
    taint = {"key": "dedicated", "effect": "NoSchedule", "propagation": "Always"}
    paused = {"paused": True, "rollout": {"after": after}, "template": {"spec": {"taints": [taint]}}}
    kube.patch("MachineDeployment", "c-md", {"spec": paused})
    kube.wait(lambda: "spec.paused" in condition(kube.get("MachineDeployment", "c-md"), "RollingOut")["message"])
    kube.wait(
        lambda: [each["key"] for each in kube.workload("c").get("Node", old[0])["spec"]["taints"]] == ["dedicated"]
    )
    assert names(workers(kube)) == old

    kube.patch("MachineDeployment", "c-md", {"spec": {"paused": False}})
    m.wait_until_complete(kube)
    events = [entry.event for entry in site.ledger() if entry.event in ("host-created", "host-destroyed")]
    assert events[3:] == ["host-destroyed", "host-created"] * 2

    edit_template(kube, spec={"version": "v1.35.0"})
    kube.wait(
        lambda: "KubernetesVersionSkew" in condition(kube.get("MachineDeployment", "c-md"), "RollingOut")["message"]
    )
    assert len(site.hosts_with("host-created")) == 5
