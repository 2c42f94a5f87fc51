"""Seeing a fleet: `get clusters`, `get machines`, `logs` and `--wait`, run as a user runs them."""

import json
import re
import subprocess
import time
from urllib.request import urlopen

import pytest

from capyard.kube import yaml
from capyard.plane.ports import free_ports
from tests.support import manifests as m
from tests.support.fleet import as_user, mistyped
from tests.support.kube import names, wait_until
from tests.support.upstream import dev_cluster, wait_until_running

READING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}


def rows(result, noun="clusters"):
    return {row["name"]: row for row in json.loads(result.stdout)[noun]}


def test_a_mistyped_kubelet_flag_shows_everywhere_and_ends_the_wait(plane, kube, tmp_path):
    def capyard(*arguments, **options):
        return plane.run(*arguments, "-n", kube.namespace, **options)

    kube.apply(m.sim_cluster(workers=1), m.cluster("idle", paused=True))
    m.wait_until_complete(kube)
    with plane.start("get", "clusters", "c", "-n", kube.namespace, "-w", "-o", "json", stdout=subprocess.PIPE) as watch:
        try:
            first = json.loads(watch.stdout.readline())
            typo = m.deployment(replicas=1, template={"spec": {"bootstrap": {"configRef": {"name": "typo"}}}})
            waited = capyard("apply", "-f", "-", "--wait", stdin=yaml.dump_all([mistyped("typo"), typo]), check=False)
            failed = next(row for row in map(json.loads, watch.stdout) if row["health"] == "Failed")
        finally:
            watch.terminate()
    assert (first["event"], first["versions"], first["lastBackup"]) == ("added", [m.VERSION], None)
    assert waited.returncode == 1
    assert re.search(r"will not end by itself:\n  Machine .*unknown flag: --max-podz", waited.stderr)

    capyard("backup", tmp_path / "read-only", "--kubeconfig", as_user(plane, kube, tmp_path / "reader", READING))
    capyard("backup", tmp_path / "recorded", "--cluster", "c")
    titles, of_c, of_idle = capyard("get", "clusters").stdout.splitlines()
    assert " ".join(titles.split()) == "NAME HEALTH VERSION CONTROL WORKERS ROLLOUT PAUSED EXPIRY BACKUP AGE CAUSE"
    assert re.fullmatch(rf"c +Failed +{m.VERSION} +1/1 +1/1 +rolling 1/2 +- +364d +\d+s .*--max-podz", of_c)
    assert re.match(r"idle +Paused .* paused +- +never ", of_idle)

    name = failed["cause"]["name"]
    assert re.search(r"kubeadm join failed(.|\n)*kubelet log.*\n.*--max-podz", capyard("logs", "machine", name).stdout)
    warned = kube.wait(lambda: kube.list("Event", fields=f"type=Warning,involvedObject.name={name}"))
    assert [(event["reason"], "--max-podz" in event["message"]) for event in warned] == [("BootstrapFailed", True)]
    logged = capyard("logs", "--cluster", "c", "--since", "10m").stdout
    assert re.search(rf"WARNING .*{name}: Bootstrap failed.*--max-podz", logged) and "/idle" not in logged


@pytest.mark.e2e
def test_selections_forms_and_mistakes(plane, kube, tmp_path):
    def capyard(*arguments, **options):
        return plane.run(*arguments, "-n", kube.namespace, **options)

    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)
    kube.patch("Cluster", "c", {"metadata": {"labels": {"only": kube.namespace}}})
    chosen = ("-A", "-l", f"only={kube.namespace}")
    assert plane.run("get", "clusters", *chosen, "-o", "name").stdout == "cluster.cluster.x-k8s.io/c\n"
    assert list(rows(plane.run("describe", "cluster", *chosen, "-o", "json"))) == ["c"]
    machines = rows(capyard("get", "machines", "--cluster", "c", "-o", "json"), "machines")
    assert {name: row["health"] for name, row in machines.items()} == dict.fromkeys(
        names(kube.list("Machine")), "Healthy"
    )
    soonest = json.loads(capyard("get", "certificates", "-o", "json").stdout)["certificates"][0]["expires"]
    assert (
        yaml.load(capyard("get", "cluster", "c", "-o", "yaml").stdout.encode(), "")["clusters"][0]["firstExpiry"]
        == soonest
    )

    clusters_only = READING | {"resources": ["clusters"]}
    limited = plane.run("get", "clusters", "--kubeconfig", as_user(plane, kube, tmp_path / "viewer", clusters_only))
    assert re.search(r"\nc +Healthy .* unknown ", limited.stdout)
    for arguments, status, phrase in (
        (("get", "clusters", "-l", "a b("), 2, "-l: cannot parse"),
        (("get", "clusters", "-A"), 2, "either -n or -A"),
        (("get", "clusters", "d"), 1, "There is no Cluster d"),
        (("logs", "machine", "c-md"), 1, "There is no Machine c-md"),
        (("logs", "machine"), 2, "Name a Machine"),
    ):
        refused = capyard(*arguments, check=False)
        assert (refused.returncode, phrase in refused.stderr) == (status, True), refused.stderr

    kube.patch("Cluster", "c", {"spec": {"paused": True}})
    waited = capyard("apply", "-f", "-", "--wait", stdin=yaml.dump(m.deployment(replicas=2)), check=False)
    assert waited.returncode == 1 and "It is paused by spec.paused" in waited.stderr


@pytest.mark.e2e
def test_the_embedded_plane_serves_metrics_once_it_is_asked_to(own_plane, tmp_path):
    own_plane.up("--diagnostics-listen", f"127.0.0.1:{free_ports(1)[0]}")
    own_plane.kube().apply(m.sim_cluster(workers=1), mistyped())

    def metrics():
        with urlopen(own_plane.status()["metrics"]) as answer:
            return answer.read().decode()

    wait_until(lambda: 'capyard_cluster_stuck_machines{cluster="c",namespace="default"} 1.0' in metrics())
    own_plane.run("backup", tmp_path / "backup", "-A")
    wait_until(lambda: time.time() - float(re.search(r"last_backup_timestamp_seconds\{.*\} (\S+)", metrics())[1]) < 600)
    own_plane.up("--diagnostics-listen", "")
    assert own_plane.status()["metrics"] is None


@pytest.mark.e2e
def test_upstreams_clusters_have_rows_and_causes_too(upstream, tmp_path):
    kube = upstream.kube()

    def row():
        return rows(upstream.run("get", "clusters", "-o", "json"))["c"]

    kube.apply(dev_cluster(workers=1))
    wait_until_running(kube, 2)
    upstream.run("backup", tmp_path / "backup", "-A")
    healthy = wait_until(lambda: (found := row())["health"] == "Healthy" and found, explain=lambda: str(row()))
    assert (healthy["versions"], healthy["workers"]["ready"]) == ([m.VERSION], 1)
    assert healthy["firstExpiry"] and healthy["lastBackup"]
    assert {each["health"] for each in rows(upstream.run("get", "machines", "-o", "json"), "machines").values()} == {
        "Healthy"
    }

    kube.patch("MachineDeployment", "c-md", {"spec": {"template": {"spec": {"infrastructureRef": {"name": "nope"}}}}})
    stuck = wait_until(lambda: (found := row())["health"] == "Failed" and found, explain=lambda: str(row()))
    assert stuck["cause"]["kind"] == "MachineDeployment" and "does not exist" in stuck["cause"]["message"]
    assert "Root cause: MachineDeployment c-md" in upstream.run("describe", "cluster", "c").stdout
