"""Years in the life of a real cluster: an upgrade under load, then dead hosts."""

import os
import signal
import ssl
import threading
import time
from contextlib import contextmanager
from http.client import HTTPException

import pytest
from cryptography import x509

from capyard.kube import pki
from capyard.kube.patches import merge_patch
from tests.real_nodes import clusters
from tests.real_nodes.clusters import BUSYBOX, SLOW
from tests.real_nodes.traces import first_process
from tests.support import manifests as m
from tests.support import plans
from tests.support.kube import Kube, Refused, is_true, names

pytestmark = [pytest.mark.real_nodes, pytest.mark.e2e, pytest.mark.timeout(3600)]

OLD, NEW, SAN = "v1.33.4", "v1.34.3", "api.example.test"


def guarded_deployment():
    labels = {"app": "web"}
    container = {"name": "web", "image": BUSYBOX, "args": ["sleep", "1d"]}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 1}}
    selector = {"selector": {"matchLabels": labels}}
    budget = {"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return [
        m.manifest("apps/v1", "Deployment", "web", {"replicas": 3, "template": pod, **selector}),
        m.manifest("policy/v1", "PodDisruptionBudget", "web", budget | selector),
    ]


def serving_pods(workload):
    pods = workload.list("Pod", labels="app=web")
    return sum(is_true(pod, "Ready") and "deletionTimestamp" not in pod["metadata"] for pod in pods)


@contextmanager
def polled(workload, what):
    """Yields the number of serving Pods at each answer. Prints the longest time without one."""
    counts, times, done = [], [time.monotonic()], threading.Event()

    def poll():
        client = Kube(workload.config)
        while not done.wait(0.2):
            try:
                counts.append(serving_pods(client))
            except (Refused, OSError, HTTPException):
                continue
            times.append(time.monotonic())

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield counts
    finally:
        done.set()
        thread.join()
        longest = max(after - before for before, after in zip(times, [*times[1:], time.monotonic()], strict=True))
        print(f"{what}: {times[-1] - times[0]:.0f} s, longest time without an answer from the API: {longest:.1f} s")


def replace_all_of(kube, gone):
    kube.wait(lambda: not gone & set(names(kube.list("Machine"))), f"{gone} to be replaced", 2 * SLOW)
    nodes = clusters.ready_nodes(kube, "years", 5)
    kube.wait_for("KubeadmControlPlane", "years-control-plane", "EtcdClusterHealthy", timeout=SLOW)
    return nodes


def test_a_cluster_is_upgraded_and_gains_a_name_under_load_and_then_heals(plane, kube):
    kube.apply(*clusters.cluster("years", control_planes=3, workers=2, version=OLD).values())
    original = set(names(clusters.ready_nodes(kube, "years", 5)))
    workload, ca = kube.workload("years"), kube.secret("years-ca")
    workload.apply(guarded_deployment())
    workload.wait(lambda: serving_pods(workload) == 3, timeout=SLOW)

    newer = clusters.cluster("years", control_planes=3, workers=2, version=NEW)
    config = {"clusterConfiguration": {"apiServer": {"certSANs": [SAN]}}}
    upgrade = [merge_patch(newer["KubeadmControlPlane"], {"spec": {"kubeadmConfigSpec": config}})]
    upgrade.append(newer["MachineDeployment"])
    expected = plans.Expectation(plane, kube, upgrade)
    assert expected.plan["summary"] == {"create": 0, "replace": 5, "delete": 0, "update": 0}
    with polled(workload, "Upgrade") as counts:
        kube.apply(upgrade)
        nodes = replace_all_of(kube, original)
    expected.check_upgrade(OLD, NEW)
    assert min(counts) >= 2
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes} == {NEW}
    assert workload.request("GET", "/version")["gitVersion"] == NEW
    assert kube.secret("years-ca") == ca
    endpoint = kube.get("Cluster", "years")["spec"]["controlPlaneEndpoint"]
    for _ in range(6):
        served = pki.certificate(ssl.get_server_certificate((endpoint["host"], endpoint["port"])).encode())
        assert x509.DNSName(SAN) in served.extensions.get_extension_for_class(x509.SubjectAlternativeName).value

    silent = {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 10}]}
    check = {"clusterName": "years", "selector": {"matchLabels": {m.CLUSTER_LABEL: "years"}}, "checks": silent}
    kube.apply(m.manifest(m.CORE, "MachineHealthCheck", "years", check))
    killed = {
        names(kube.list("Machine", labels=role))[0] for role in (m.CONTROL_PLANE_LABEL, f"!{m.CONTROL_PLANE_LABEL}")
    }
    survivors = set(names(nodes)) - killed
    with polled(workload, "Healing"):
        for name in killed:
            os.kill(first_process(plane.hosts, name), signal.SIGKILL)
        assert survivors < set(names(replace_all_of(kube, killed)))
    workload.wait(lambda: serving_pods(workload) == 3, timeout=SLOW)
