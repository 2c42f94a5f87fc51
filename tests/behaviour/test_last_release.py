"""A plane that the last release made, with that release's own code, passes to this one."""

import shutil
import subprocess
from pathlib import Path

import pytest

from capyard import __version__
from tests.support import old_cluster
from tests.support.kube import condition
from tests.support.manifests import sim_cluster, site_of, wait_until_complete
from tests.support.needs import skip_or_fail
from tests.support.plane import PROGRAM, Plane
from tests.support.teardown import refusal

FIRST_RELEASE, LAST_RELEASE = "b77c634", "d0b3eaf"


@pytest.fixture(params=[pytest.param(FIRST_RELEASE, marks=pytest.mark.e2e), LAST_RELEASE])
def last_release(own_plane, tmp_path, request):
    """The same home, driven by the old program."""
    archive = subprocess.run(
        ["git", "-C", Path(__file__).parents[2], "archive", request.param, "src"], capture_output=True, check=False
    )
    if archive.returncode:
        skip_or_fail(f"this checkout has no commit {request.param}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return Plane(own_plane.home.parent, program=("env", f"PYTHONPATH={tmp_path / 'src'}", *PROGRAM))


def substance(kube):
    return {
        obj["metadata"]["uid"]: (obj["kind"], obj["metadata"].get("generation"), obj.get("spec"), obj.get("data"))
        for obj in kube.cluster_api_objects() + kube.list("Secret")
    }


def custody(kube):
    """A hold, however brief, would leave its time in the condition."""
    cluster = kube.get("Cluster", "c")
    annotations = cluster["metadata"]["annotations"]
    return condition(cluster, "Held"), {key: value for key, value in annotations.items() if "/manager-" not in key}


def record(kube):
    metadata = kube.get("Cluster", "c")["metadata"]
    return metadata["annotations"].get(f"capyard.dev/manager-{metadata['uid']}", "")


def test_a_running_plane_upgrades_in_place_and_no_machine_notices(own_plane, last_release):
    plane = own_plane
    assert last_release.run("--version").stdout.strip() not in ("", __version__)
    last_release.up()
    kube = plane.kube()
    kube.apply(old_cluster.converted())
    old_cluster.wait_until_complete(kube)
    site, kubeconfig = site_of(plane, kube), plane.kubeconfig.read_bytes()
    before = substance(kube), custody(kube), site.living_hosts()
    assert custody(kube)[0]["status"] == "False"

    assert "Restarting the plane" in plane.up().stderr

    assert "belongs to Machine" in refusal(kube, "SimMachine", min(site.living_hosts()))

    machines = kube.list("cluster.x-k8s.io/v1beta1/Machine")
    assert [machine["status"]["infrastructureReady"] for machine in machines] == [True] * 3
    kube.apply(old_cluster.objects())
    old_cluster.wait_until_complete(kube)
    kube.wait(lambda: record(kube).startswith("owned/"), "the cluster to be owned")
    assert (substance(kube), custody(kube), site.living_hosts()) == before
    assert plane.kubeconfig.read_bytes() == kubeconfig

    # The old program would drop fields and versions that it does not know, so it starts no controller.
    assert "Upgrade capyard" in last_release.run("up", check=False).stderr
    plane.up()

    kube.scale("MachineDeployment", "c-md", 2)
    kube.scale("KubeadmControlPlane", "c-cp", 3)
    old_cluster.wait_until_complete(kube, machines=6)
    assert (len(site.hosts_with("host-created")), site.hosts_with("host-destroyed")) == (6, [])
    kube.delete("ClusterResourceSet", "addon")
    kube.delete("ConfigMap", "addon")
    plane.run("delete", "cluster", "c", "--yes", "--wait")
    kube.wait(lambda: substance(kube) == {})
    assert site.living_hosts() == set()


@pytest.mark.e2e
def test_a_copy_of_its_home_is_another_plane_and_the_home_itself_can_be_purged(own_plane, last_release):
    last_release.up()
    kube = own_plane.kube()
    kube.apply(sim_cluster(workers=None))
    wait_until_complete(kube)
    site, copy = site_of(own_plane, kube), Plane(own_plane.home.parent, "copy")
    hosts = site.living_hosts()
    last_release.run("down")
    shutil.copytree(own_plane.home, copy.home, ignore=shutil.ignore_patterns("run"))
    last_release.up()
    try:
        purged = copy.run("down", "--purge", "--force")
    finally:
        copy.purge()
    assert ("another plane manages it" in purged.stdout + purged.stderr, site.living_hosts()) == (True, hosts)

    own_plane.run("down", "--purge", "--force")
    assert site.living_hosts() == set()
