"""A restore into a second plane while the first still runs."""

import pytest

from tests.support import manifests as m
from tests.support import restores as r
from tests.support.kube import names
from tests.support.plane import beside

pytestmark = pytest.mark.e2e


@pytest.fixture
def second(plane):
    with beside(plane) as second:
        yield second


def test_only_one_plane_manages_a_cluster_through_a_drill_and_a_takeover(plane, kube, second):
    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)
    kube.settle(1)
    site, saved, there = m.site_of(plane, kube), r.in_veleros_order(r.everything(kube)), second.kube(kube.namespace)
    ledger, flags = site.ledger(), ("cluster", "c", "-n", kube.namespace)
    there.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": kube.namespace}})

    r.restore(there, saved)
    r.held(there, "Another manager is live", reason="AnotherManager")
    there.scale("MachineDeployment", "c-md", 5)
    there.wait_for("MachineDeployment", "c-md", "StepWithheld")
    assert second.run("resume", *flags, check=False).returncode == 1
    there.delete("Cluster", "c")
    r.held(there, "No host of Cluster c is destroyed", "--keep-hosts")
    second.run("delete", *flags, "--keep-hosts", "--wait", "--yes")
    there.wait(lambda: not r.everything(there))
    assert site.ledger() == ledger
    kube.wait_for("Cluster", "c", "Held", "False")

    r.restore(there, saved)
    r.held(there, reason="AnotherManager")
    second.run("resume", *flags, "--yes")
    r.held(kube, reason="Replaced")
    kube.scale("MachineDeployment", "c-md", 5)
    kube.wait_for("MachineDeployment", "c-md", "StepWithheld")
    there.scale("MachineDeployment", "c-md", 2)
    m.wait_until_complete(there)
    kube.delete("Cluster", "c")
    r.held(kube, "No host of Cluster c is destroyed")
    plane.run("delete", *flags, "--keep-hosts", "--wait", "--yes")
    assert sorted(site.hosts_with("host-created")) == sorted(site.living_hosts()) == names(there.list("Machine"))
    assert len(site.living_hosts()) == 3

    second.run("delete", *flags, "--wait", "--yes")
    assert not site.living_hosts()
