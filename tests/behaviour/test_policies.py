"""Maintenance windows and waves, through the commands, on real planes."""

import json

import pytest

from tests.support import manifests as m
from tests.support import plans
from tests.support.plane import beside
from tests.support.policies import CANARY_FIRST, FOR_YEARS, policy

pytestmark = pytest.mark.e2e

NEXT = "v1.34.9"


def workers(kube, cluster):
    found = kube.list("Machine", labels=f"cluster.x-k8s.io/deployment-name={cluster}-md")
    return sorted(each["spec"]["version"] for each in found)


def test_a_change_waits_through_a_restore_and_a_move_and_then_goes_in_waves(own_plane, tmp_path):
    def run(*arguments, objects=None, on=own_plane, **options):
        result = on.run(*arguments, stdin=objects and plans.as_input(objects), **options)
        print("$ capyard", *arguments, f"\n{result.stderr}{result.stdout}")
        return result

    own_plane.up()
    kube, clusters = own_plane.kube(), ("canary", "prod")
    run("apply", "-f", "-", "--wait", objects=[obj for name in clusters for obj in m.sim_cluster(name, workers=1)])
    kube.patch("Cluster", "canary", {"metadata": {"labels": {"stage": "canary"}}})
    governing = policy(waves=CANARY_FIRST, soakSeconds=3600, settleSeconds=0, freezes=FOR_YEARS)
    change = [*(m.deployment(name, 1, NEXT) for name in clusters), governing]

    assert "spec.timeZone" in run("apply", "-f", "-", objects=[policy(timeZone="Berlin")], check=False).stderr
    turns = json.loads(run("plan", "-f", "-", "-o", "json", objects=change).stdout)["turns"]
    assert [turn["notBefore"] for turn in turns] == ["2090-01-01T00:00:00Z", "2090-01-01T01:00:00Z"]
    waited = run("apply", "-f", "-", "--wait", "--timeout", "3s", objects=change, check=False)
    assert (waited.returncode, "a change waits for its turn" in waited.stderr) == (1, True)
    run("scale", "md/prod-md", "--replicas", 2, "--wait")
    assert workers(kube, "prod") == [m.VERSION] * 2
    assert "pending" in run("get", "clusters").stdout
    assert "freeze" in run("describe", "cluster", "canary").stdout
    run("kubectl", "--", "get", "rolloutpolicies,releases")
    run("doctor")

    run("backup", tmp_path / "backup.tar.gz")
    run("delete", "cluster", "prod", "--keep-hosts", "--yes")
    run("restore", tmp_path / "backup.tar.gz", "--cluster", "prod", "--take-over", "--yes")
    kube.wait_for("Cluster", "prod", "RolloutPending", reason="Wave")
    with beside(own_plane) as other:
        run("move", "--to-kubeconfig", other.kubeconfig)
        kube = other.kube()
        kube.wait_for("Cluster", "canary", "RolloutPending", reason="Freeze")
        run("rollout", "release", "cluster/canary", "--wait", on=other)
        assert (workers(kube, "canary"), workers(kube, "prod")) == ([NEXT], [m.VERSION] * 2)
        run("apply", "-f", "-", objects=[policy(waves=CANARY_FIRST, settleSeconds=0)], on=other)
        run("rollout", "status", "cluster/prod", on=other)
        assert workers(kube, "prod") == [NEXT] * 2
