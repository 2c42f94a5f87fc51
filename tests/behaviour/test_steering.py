"""`upgrade cluster`, `rollout` and `scale` on real API servers: capyard's plane, and upstream's."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from capyard.api.upgrade import ANNOTATION
from tests.support import manifests as m
from tests.support import plans
from tests.support import topologies as t
from tests.support.kube import names
from tests.support.upstream import DEV, dev_cluster, wait_until_running

pytestmark = pytest.mark.e2e

FAR = "v1.36.1"


def versions(kube):
    return {machine["spec"]["version"] for machine in kube.list("Machine")}


def steer_workers(run, kube, workers):
    """Scales, pauses, restarts and rolls back a deployment of one Machine. Each wait must last to the end."""
    first = names(kube.list("Machine"))
    assert "1 to create" in run("scale", workers, "--replicas", 2, "--dry-run").stderr
    assert names(kube.list("Machine")) == first
    run("scale", workers, "--replicas", 2, "--wait")
    before = set(names(kube.list("Machine")))
    assert len(before) == 3
    run("rollout", "pause", workers)
    assert "is paused" in run("rollout", "restart", workers, check=False).stderr
    run("alpha", "rollout", "resume", workers, "--yes")
    restarted = json.loads(run("rollout", "restart", workers, "--wait", "-o", "json").stdout)
    assert restarted["plan"]["summary"]["replace"] == len(before - set(names(kube.list("Machine")))) == 2
    assert json.loads(run("rollout", "status", "cluster", "--watch=false", "-o", "json").stdout)["rollouts"]
    assert "rolled out" in run("rollout", "status", workers).stdout


@pytest.mark.parametrize("has_class", [False, True])
def test_an_upgrade_goes_on_without_its_command_and_through_a_crash(plane, kube, has_class):
    def run(*arguments, **options):
        result = plane.run(*arguments, "-n", kube.namespace, **options)
        print(*arguments, f"\n{result.stderr}{result.stdout}")
        return result

    objects = [*t.templates(), t.cluster_class(), t.cluster()] if has_class else m.sim_cluster(workers=1)
    run("apply", "-f", "-", "--wait", stdin=plans.as_input(objects))
    steer_workers(run, kube, f"md/{names(kube.list('MachineDeployment'))[0]}")

    assert (
        "Machines: 0 to create, 4 to replace" in run("upgrade", "cluster", "c", "--to", FAR, "--via", "v1.35.2").stderr
    )
    plane.restart("controllers")
    run("rollout", "status", "cluster/c")
    assert versions(kube) == {FAR}
    assert ANNOTATION not in kube.get("Cluster", "c")["metadata"]["annotations"]
    assert "already" in run("upgrade", "cluster", "--all", "--to", FAR).stdout
    assert run("rollout", "undo", "kcp", "--all", check=False).returncode in (1, 2)
    run("upgrade", "cluster", "c", "--to", "v1.36.2", "--wait", "--yes")
    assert versions(kube) == {"v1.36.2"}


def test_on_upstream_the_command_takes_the_steps_and_a_second_run_goes_on(upstream):
    def run(*arguments, **options):
        result = upstream.run(*arguments, **options)
        print(*arguments, f"\n{result.stderr}{result.stdout}")
        return result

    kube = upstream.kube()
    kube.apply(dev_cluster(workers=1))
    wait_until_running(kube, 2)
    run("rollout", "status", "cluster/c")
    steer_workers(run, kube, "md/c-md")

    upgrade = ["upgrade", "cluster", "c", "--to", FAR]
    with upstream.start(*upgrade, "--via", "v1.35.2", stderr=subprocess.DEVNULL) as first:
        try:
            kube.wait(lambda: "v1.35.2" in versions(kube))
        finally:
            first.send_signal(signal.SIGKILL)
    assert "UpgradeUnfinished" in run("doctor", "-o", "json", check=False).stdout
    assert "v1.34.3 -> v1.35.2" in run(*upgrade, "--wait", timeout=400).stderr
    assert versions(kube) == {FAR}
    assert "would be configured" in run("rollout", "undo", "md/c-md", "--dry-run").stderr


def test_on_upstream_a_classs_edit_is_planned_and_its_topology_is_scaled(upstream):
    def cluster_class(word):
        patches = [t.worker_patch(f'["echo {word}"]') | {"name": "greet"}]
        text = json.dumps(t.cluster_class(patches=patches, workers={"machinePools": None}))
        return json.loads(text.replace(m.SIM, DEV).replace('"Sim', '"Dev'))

    def plan(word):
        return json.loads(upstream.run("plan", "-f", "-", "-o", "json", stdin=json.dumps(cluster_class(word))).stdout)

    kube, (hosts, _, _, site, *_) = upstream.kube(), dev_cluster()
    hosts["metadata"]["name"] = "k"
    site = m.manifest(DEV, "DevClusterTemplate", "k", {"template": {"spec": site["spec"]}})
    kube.apply(hosts, site, [each for each in t.templates() if "Kubeadm" in each["kind"]], cluster_class("old"))
    kube.wait(lambda: kube.apply(t.cluster()))
    wait_until_running(kube, 2)
    upstream.run("rollout", "status", "cluster/c")
    unchanged, edited, before = plan("old"), plan("new"), kube.list("Machine")
    assert (unchanged["changes"], unchanged["warnings"], edited["warnings"]) == ([], [], [])
    assert [(each["patches"], each["new"]) for each in edited["changes"][0]["reasons"]] == [(["greet"], ["echo new"])]
    kube.apply(cluster_class("new"))
    kube.wait(lambda: plans.happened(before, kube.list("Machine")) == plans.counts(edited))
    upstream.run("scale", "cluster/c", "--replicas", 0, "--wait")
    assert len(kube.list("Machine")) == 1


def test_on_a_terminal_a_fleets_upgrade_asks_first_and_reaches_only_the_selected_clusters(plane, kube):
    def upgrade(answer):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        words = ["upgrade", "cluster", "-A", "-l", f"wave={kube.namespace}", "--to", "v1.35.0", "--wait"]
        with plane.start(*words, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL) as process:
            os.close(theirs)
            said = b""
            with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
                while chunk := terminal.read(4096):
                    said += chunk
        return process.returncode, said.decode()

    kube.apply(*(m.sim_cluster(name, workers=None) for name in "abc"))
    for name in "abc":
        m.wait_until_complete(kube, name)
    for name in "ab":
        kube.patch("Cluster", name, {"metadata": {"labels": {"wave": kube.namespace}}})
    status, said = upgrade(b"n\n")
    assert (status, "Upgrade, and replace or delete 2 Machines?" in said, versions(kube)) == (1, True, {m.VERSION})
    assert upgrade(b"y\n")[0] == 0
    found = {each["spec"]["clusterName"]: each["spec"]["version"] for each in kube.list("Machine")}
    assert found == {"a": "v1.35.0", "b": "v1.35.0", "c": m.VERSION}
