"""`down --purge --force` on a plane that holds a cluster's objects, IDs and all, but does not manage it."""

import pytest

from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support.plane import Plane
from tests.support.restores import everything, held, in_veleros_order, restore

PAUSED = {"spec": {"paused": True}}


@pytest.mark.e2e
def test_only_the_plane_that_manages_a_cluster_destroys_its_hosts_in_a_purge(own_plane):
    first, second = own_plane, Plane(own_plane.home.parent, "second")

    def purge(plane):
        return plane.run("down", "--purge", "--force").stderr

    first.up()
    kube = first.kube()
    kube.apply(m.sim_cluster(workers=1))
    m.wait_until_complete(kube)
    kube.settle()
    site, saved = m.site_of(first, kube), in_veleros_order(everything(kube))
    hosts = site.living_hosts()
    try:
        second.up()
        restore(second.kube(), [merge_patch(obj, PAUSED) if obj["kind"] == "Cluster" else obj for obj in saved])
        assert "Leaving the hosts of SimCluster default/c running" in purge(second)

        second.up()
        restore(second.kube(), saved)
        second.kube().delete("Cluster", "c", "Foreground")
        held(second.kube(), "--keep-hosts", reason="AnotherManager")
        assert "because another plane manages them" in purge(second)
        assert site.living_hosts() == hosts

        # Its Cluster is removed by force, so only the mark can tell it.
        second.up()
        copy = second.kube()
        restore(copy, saved)
        copy.wait(lambda: "capyard.dev/spared" in copy.get("SimCluster", "c")["metadata"].get("annotations", {}))
        copy.patch("SimCluster", "c", {"metadata": {"finalizers": ["example.com/keep"]}})
        copy.delete("Cluster", "c")
        copy.patch("Cluster", "c", {"metadata": {"finalizers": None}})
        assert "because another plane manages them" in purge(second)
        assert site.living_hosts() == hosts

        # It is down when it is replaced, so only the workload cluster can tell it.
        first.run("down")
        second.up()
        restore(second.kube(), saved)
        second.kube().wait_for("Cluster", "c", "Held", "False")
        m.wait_until_complete(second.kube())
        assert "because another plane manages them" in purge(first)
        assert site.living_hosts() == hosts

        assert "Destroying the hosts" in purge(second)
        assert not site.living_hosts()
    finally:
        second.purge()
