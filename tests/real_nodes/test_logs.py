"""A real kubelet with a mistyped flag, on a host that therefore never becomes a Node."""

import json
import re

import pytest

from capyard import places
from tests.real_nodes import clusters
from tests.real_nodes.servers import rack_of
from tests.real_nodes.test_ssh import OLD, generated
from tests.support.kube import condition

pytestmark = [pytest.mark.real_nodes, pytest.mark.e2e, pytest.mark.timeout(1500)]

TOKEN = "abcdef.0123456789abcdef"


def check_that_the_typo_shows(plane, kube, objects):
    config = objects["KubeadmControlPlane"]["spec"].setdefault("kubeadmConfigSpec", {})
    config["preKubeadmCommands"] = [f"echo joining with {TOKEN}"]
    init = config.setdefault("initConfiguration", {})
    init.setdefault("nodeRegistration", {})["kubeletExtraArgs"] = [{"name": "max-podz", "value": "50"}]
    init["timeouts"] = {"kubeletHealthCheckSeconds": 10}
    kube.apply(*(each for kind, each in objects.items() if kind != "MachineDeployment"))

    def failed():
        (machine,) = kube.list("Machine") or [{}]
        return condition(machine, "InfrastructureReady").get("reason") == "BootstrapFailed" and machine

    machine = kube.wait(failed, "the bootstrap to fail", clusters.SLOW)
    message = condition(machine, "InfrastructureReady")["message"]
    assert re.match(r"Bootstrap failed: .*unknown flag: --max-podz\n", message), message

    def logs(*flags):
        printed = plane.run("logs", "machine", machine["metadata"]["name"], "-n", kube.namespace, "-o", "json", *flags)
        return json.loads(printed.stdout)["machines"][0]

    found = logs("--since", "1h")
    assert "joining with [redacted]" in found["bootstrap"] and TOKEN not in json.dumps([found, machine])
    assert any("[kubelet-start]" in line for line in found["bootstrap"])
    assert any("unknown flag: --max-podz" in line for line in found["kubelet"])
    recent = logs("--since", "0s")
    assert recent["bootstrap"] == [] and len(recent["kubelet"]) < len(found["kubelet"])


def test_on_local(own_plane):
    own_plane.up()
    check_that_the_typo_shows(own_plane, own_plane.kube(), clusters.cluster("typo"))


def test_on_ssh(own_plane):
    own_plane.up()
    with rack_of(places.hosts(), {"only": OLD}) as rack:
        kube = own_plane.kube()
        kube.apply(rack.manifests())
        check_that_the_typo_shows(own_plane, kube, generated(own_plane, kube, rack))
