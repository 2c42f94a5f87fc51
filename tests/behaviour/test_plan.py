"""`capyard plan` and the question that `apply` asks, on the real plane."""

import json
import os
import pty
import random
from contextlib import suppress

import pytest

from tests.support import manifests as m
from tests.support import plans, restores
from tests.support.kube import is_true, names
from tests.support.upstream import dev_cluster, wait_until_running

NEW = "v1.35.0"


def at_rest(kube):
    def pools_are_complete():
        counters = ("replicas", "availableReplicas", "upToDateReplicas")
        return all(
            pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
            and {pool["status"][counter] for counter in counters} == {pool["spec"]["replicas"]}
            for pool in kube.list("MachinePool")
        )

    for _ in range(2):  # A status can be complete just before a child reports the next change.
        m.wait_until_complete(kube)
        kube.wait(pools_are_complete)
        kube.settle(1)


def apply(plane, kube, objects):
    plane.run("apply", "-f", "-", "-n", kube.namespace, stdin=plans.as_input(objects))
    at_rest(kube)


def versions(kube):
    return {obj["metadata"]["uid"]: obj["metadata"]["resourceVersion"] for obj in restores.everything(kube)}


def on_a_terminal(plane, *arguments, answer=""):
    """The exit status, and all that was shown."""
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal:  # noqa: PTH123
        with plane.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            terminal.write(f"{answer}\n".encode())
            shown = b""
            with suppress(OSError):  # Linux's way to say that the other end has closed.
                while more := terminal.read(4096):
                    shown += more
        return process.returncode, shown.decode()


def test_an_upgrade_is_foretold_exactly_and_planning_writes_nothing(plane, kube):
    kube.apply(m.sim_cluster())
    at_rest(kube)
    kube.wait(lambda: kube.list("Machine", m.CONTROL_PLANE_LABEL)[0]["status"]["certificatesExpiryDate"])
    site, upgraded = m.site_of(plane, kube), m.sim_cluster(version=NEW)
    before = versions(kube), site.ledger()
    expected = plans.Expectation(plane, kube, upgraded)
    skipping = plans.as_input(m.sim_cluster(version="v1.37.0"))
    refusal = plane.run("plan", "-f", "-", "-n", kube.namespace, stdin=skipping, check=False)
    assert (versions(kube), site.ledger()) == before
    assert refusal.returncode == 2
    assert "cannot skip a minor version" in refusal.stderr

    kube.apply(upgraded)
    at_rest(kube)
    expected.check_upgrade(m.VERSION, NEW)


@pytest.mark.e2e
def test_apply_on_a_terminal_asks_only_before_it_disrupts(plane, kube, tmp_path):
    def scale(replicas, *flags, answer=""):
        (tmp_path / "md.json").write_text(json.dumps(m.deployment(replicas=replicas)))
        result = on_a_terminal(plane, "apply", "-f", tmp_path / "md.json", "-n", kube.namespace, *flags, answer=answer)
        m.wait_until_complete(kube)
        return *result, kube.get("MachineDeployment", "c-md")["spec"]["replicas"]

    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)
    status, shown, replicas = scale(2)
    assert (status, "create 1 Machine" in shown, "[y/N]" in shown, replicas) == (0, True, False, 2)
    status, shown, replicas = scale(1)
    assert (status, "replace or delete 1 Machine? [y/N]" in shown, replicas) == (1, True, 2)
    status, shown, replicas = scale(1, answer="y")
    assert (status, "delete 1 Machine" in shown, replicas) == (0, True, 1)
    status, shown, replicas = scale(0, "--yes")
    assert (status, "Machines:" in shown, replicas) == (0, False, 0)


@pytest.mark.e2e
@pytest.mark.parametrize("seed", [2, 6])
def test_what_happens_after_random_edits_is_what_was_planned(plane, kube, seed):
    edits = plans.Edits(random.Random(seed))
    apply(plane, kube, edits.objects)
    site, done = m.site_of(plane, kube), []
    for _ in range(3):
        objects, old = edits.next(), site.living_hosts()
        expected = plans.Expectation(plane, kube, objects)
        apply(plane, kube, objects)
        expected.check()
        summary, new = expected.plan["summary"], site.living_hosts()
        assert len(new - old) == summary["create"] + summary["replace"]
        assert len(old - new) == summary["delete"] + summary["replace"]
        done += expected.plan["changes"]
    assert done


@pytest.mark.e2e
def test_with_no_file_the_plan_is_what_follows_a_pause_or_a_hold(plane, kube):
    kube.apply(m.sim_cluster())
    at_rest(kube)
    kube.patch("Cluster", "c", {"spec": {"paused": True}})
    kube.wait_for("MachineDeployment", "c-md", "Paused")
    kube.scale("MachineDeployment", "c-md", 3)
    expected = plans.Expectation(plane, kube, None)
    assert plans.counts(expected.plan) == {("c-md", "create"): 1}
    kube.patch("Cluster", "c", {"spec": {"paused": False}})
    at_rest(kube)
    expected.check()

    saved, lost = restores.everything(kube), names(kube.list("Machine"))[-1]
    restores.lose(kube)
    restores.restore(kube, restores.in_veleros_order(obj for obj in saved if obj["metadata"]["name"] != lost))
    restores.held_for_good(kube, lost)
    expected = plans.Expectation(plane, kube, None)
    assert plans.counts(expected.plan) == {("c-md", "create"): 1}
    assert lost in plans.warnings(expected.plan)["held"]
    assert "c-md: create 1 Machine" in plane.run("resume", "cluster", "c", "-n", kube.namespace).stdout
    at_rest(kube)
    expected.check()


@pytest.mark.e2e
def test_upstream_does_what_was_planned(upstream):
    def has_ended():
        machines = kube.list("Machine")
        return len(machines) == 3 and all(is_true(each, "UpToDate") and is_true(each, "Ready") for each in machines)

    kube = upstream.kube()
    kube.apply(dev_cluster(workers=1))
    wait_until_running(kube, machines=2)
    assert upstream.run("plan", "--exit-code").stdout == "No changes.\n"
    even = m.manifest(m.CONTROL_PLANE, "KubeadmControlPlane", "c-cp", {"replicas": 2})
    refusal = upstream.run("plan", "-f", "-", stdin=plans.as_input([even]), check=False)
    assert (refusal.returncode, "even number" in refusal.stderr) == (2, True), refusal.stderr

    changed = json.loads(json.dumps(dev_cluster(workers=2)).replace(m.VERSION, "v1.34.4"))
    old, expected = set(names(kube.list("Machine"))), plans.Expectation(upstream, kube, changed)
    assert expected.plan["summary"] == {"create": 1, "replace": 2, "delete": 0, "update": 0}
    assert not expected.plan["warnings"]
    kube.apply(changed)
    kube.wait(lambda: old.isdisjoint(names(kube.list("Machine"))) and has_ended(), timeout=400)
    expected.check()
