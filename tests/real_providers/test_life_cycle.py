"""Other people's providers, unchanged, through the life of four clusters. Each test goes on where the last one ended.

| Cluster | Providers |
| --- | --- |
| `web` | Hetzner with its own template, and the Helm add-on |
| `k3s` | k3s on Hetzner |
| `aws` | AWS with a pool |
| `sim` | Sim, in-cluster IPAM and cluster-autoscaler |
"""

import json
import os
from pathlib import Path

import pytest

from tests.real_providers import clusters
from tests.real_providers.world import made_from
from tests.support import restores
from tests.support.kube import is_true

pytestmark = pytest.mark.e2e

CLUSTERS = ["aws", "k3s", "sim", "web"]
OLD, NEW = "v1.34.3", "v1.34.4"
PATIENCE = 300
"""The providers look again after up to 30 s, at each of several steps."""
UPGRADED = {"aws": (6, 3), "k3s": (3, 1), "sim": (4, 2), "web": (4, 2)}
"""The hosts that have been made and destroyed after the upgrade. Only the deletion may change that."""
ADDRESSES = {"first": "127.0.2.10", "second": "127.0.2.11"}


@pytest.fixture(scope="module")
def world():
    if not (folder := os.environ.get("CAPYARD_TEST_PROVIDERS")):
        pytest.skip("CAPYARD_TEST_PROVIDERS does not name a folder of providers")
    if os.geteuid():
        pytest.skip("a network namespace for the providers needs root")
    with made_from(Path(folder)) as made:
        yield made


@pytest.fixture(scope="module")
def failures_at_start(request):
    return request.session.testsfailed


@pytest.fixture(autouse=True)
def _only_after_successes(request, failures_at_start):
    if request.session.testsfailed > failures_at_start:
        pytest.skip("an earlier step has failed")


def init_all(world, plane):
    programs = {"bootstrap-k3s": "k3s-bootstrap", "control-plane-k3s": "k3s-controlplane"}
    programs |= {"aws": "capa", "in-cluster": "ipam", "helm": "caaph"}
    plane.run(
        *("init", "-i", "aws,hetzner", "-b", "k3s", "-c", "k3s", "--ipam", "in-cluster", "--addon", "helm"),
        *(f"--program={name}={world.programs / file}" for name, file in programs.items()),
        *(f"--env=AWS_ENDPOINT_URL={world.aws_url}", "--env=AWS_EC2_METADATA_DISABLED=true"),
    )


def wait_for_nodes(kube, cluster, count, version):
    """Until the cluster is Available, with exactly so many Nodes, and capyard counts as many Machines."""
    workload = kube.workload(cluster)

    def reached():
        versions = [node["status"]["nodeInfo"]["kubeletVersion"].partition("+")[0] for node in workload.list("Node")]
        found = kube.get("Cluster", cluster)
        counted = sum(found["status"].get(part, {}).get("replicas", 0) for part in ("controlPlane", "workers"))
        return versions == [version] * count and counted == count and is_true(found, "Available")

    kube.wait(reached, f"{count} Nodes of {cluster} at {version}", PATIENCE)


def wait_for_hosts(world, kube, expected):
    kube.wait(lambda: world.hosts() == expected, f"the hosts {expected}", PATIENCE)


def addresses(kube):
    return {each["metadata"]["name"]: each["spec"]["address"] for each in kube.list("IPAddress")}


def greeting(kube):
    return kube.workload("web").get("ConfigMap", "greeting")["data"]


def check_nothing_is_amiss(world, plane):
    """Every cluster runs as it did after the upgrade, and neither `plan` nor `doctor` has anything to say."""
    kube = plane.kube()
    for cluster in CLUSTERS:
        kube.wait_for("Cluster", cluster, "Held", "False", timeout=PATIENCE)
        wait_for_nodes(kube, cluster, UPGRADED[cluster][0] - UPGRADED[cluster][1], NEW)
    kube.wait_for("HelmChartProxy", "greeting", "Ready")
    assert json.loads(plane.run("doctor", "-o", "json", check=False).stdout)["findings"] == []
    assert "provider's decision" not in plane.run("plan", "--exit-code").stdout
    assert (world.hosts(), addresses(kube)) == (UPGRADED, ADDRESSES)
    assert greeting(kube) == {"revision": "r2", "chart": "v1.1.0"}


def test_the_quick_start(world):
    plane = world.first
    world.shell(plane, "capyard up")
    plane.kube().create(clusters.HETZNER_LOGIN)
    world.shell(plane, "capyard init --infrastructure hetzner")
    world.shell(plane, "capyard generate cluster web --kubernetes-version v1.34.3 | capyard apply -f - --wait")
    assert world.hosts() == {"aws": (0, 0), "web": (1, 0)}


def test_init(world):
    world.second.up()
    for plane in world.first, world.second:
        init_all(world, plane)
        assert [is_true(each, "Available") for each in plane.kube().list("Deployment", namespace="")] == [True] * 6


def test_create(world):
    kube = world.first.kube()
    subnet = world.aws.ask("ec2", "DescribeSubnets").findtext(".//{*}subnetId")
    objects = [*clusters.on_aws(subnet), *clusters.k3s_on_hetzner(), *clusters.on_sim()]
    objects.append(clusters.add_on(world.charts_url, "1.0.0"))
    world.first.run("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    kube.patch("Cluster", "web", {"metadata": {"labels": {"greeted": "true"}}})
    kube.apply(clusters.claim("first", kube.get("SimCluster", "sim")))
    # The provider makes no instance until it knows a load balancer's name, even if it is to have none.
    kube.wait(lambda: kube.get("AWSCluster", "aws")["status"]["ready"], "AWS's network", PATIENCE)
    kube.patch_status("AWSCluster", "aws", {"networkStatus": {"apiServerElb": {"dnsName": "127.0.0.1"}}})
    for cluster, count, version in ("sim", 1, OLD), ("aws", 2, OLD), ("k3s", 1, NEW):
        wait_for_nodes(kube, cluster, count, version)
    kube.wait(lambda: greeting(kube) == {"revision": "r1", "chart": "v1.0.0"} and addresses(kube))
    assert world.hosts() == {"aws": (2, 0), "k3s": (1, 0), "sim": (1, 0), "web": (1, 0)}


def test_scale(world):
    plane, kube = world.first, world.first.kube()
    for cluster, replicas in ("aws", 2), ("k3s", 1), ("web", 1):
        plane.run("scale", "cluster", cluster, "--replicas", replicas)
    kube.apply(clusters.claim("second", kube.get("SimCluster", "sim")))
    kube.workload("sim").create(clusters.workload())
    with world.autoscaler(plane, "sim"):
        wait_for_nodes(kube, "sim", 2, OLD)
    wait_for_nodes(kube, "aws", 3, OLD)
    wait_for_nodes(kube, "web", 2, OLD)
    kube.wait_for("MachineDeployment", "k3s-md", "Available")
    assert (world.hosts(), addresses(kube)) == ({"aws": (3, 0), "k3s": (2, 0), "sim": (2, 0), "web": (2, 0)}, ADDRESSES)


def test_upgrade(world):
    plane, kube = world.first, world.first.kube()
    generate = ("generate", "cluster", "web", "-i", "hetzner", "--worker-machine-count", 1)
    manifests = plane.run(*generate, "--kubernetes-version", NEW).stdout
    assert plane.run("plan", "-f", "-", "--max-disruption", 1, stdin=manifests, check=False).returncode
    plane.run("plan", "-f", "-", "--max-disruption", 2, stdin=manifests)
    plane.run("apply", "-f", "-", stdin=manifests)
    for cluster, version in ("aws", NEW), ("sim", NEW), ("k3s", f"{NEW}+k3s1"):
        plane.run("upgrade", "cluster", cluster, "--to", version)
    kube.apply(clusters.add_on(world.charts_url, "1.1.0"))

    # moto has no instance refresh, so this replaces the pool's instances as AWS would.
    kube.wait(lambda: kube.get("MachinePool", "aws-pool")["spec"]["template"]["spec"]["version"] == NEW, "", PATIENCE)
    for provider_id in kube.get("MachinePool", "aws-pool")["spec"]["providerIDList"]:
        instance = {"InstanceId": provider_id.rpartition("/")[2], "ShouldDecrementDesiredCapacity": "false"}
        world.aws.ask("autoscaling", "TerminateInstanceInAutoScalingGroup", **instance)
    kube.patch("AWSMachinePool", "aws-pool", {"metadata": {"annotations": {"example.com/look-again": ""}}})
    wait_for_hosts(world, kube, UPGRADED)


def test_plan_and_doctor(world):
    check_nothing_is_amiss(world, world.first)


def test_a_drill(world):
    world.first.run("backup", backup := world.scratch / "backup.tar.gz")
    drill = world.second.run("restore", backup, "--drill", "--timeout", "5m")
    assert drill.stdout.count("would come back complete") == len(CLUSTERS)
    for cluster in CLUSTERS:
        world.second.run("delete", "cluster", cluster, "--keep-hosts")
    assert world.second.kube().list("Machine") == []
    check_nothing_is_amiss(world, world.first)


def test_move(world):
    world.first.run("move", "--to-kubeconfig", world.second.kubeconfig, "--timeout", "5m")
    assert world.first.kube().list("Cluster") == []
    check_nothing_is_amiss(world, world.second)


def test_an_ownerless_restore(world):
    """The second plane is lost, and its objects come back on the first as Velero brings them."""
    kube = world.first.kube()
    there = {restores.address(obj) for obj in restores.everything(kube)}
    saved = [obj for obj in restores.everything(world.second.kube()) if restores.address(obj) not in there]
    world.second.run("down")
    restores.restore(kube, restores.in_veleros_order(saved))
    for cluster in CLUSTERS:
        restores.held(kube, "--take-over", name=cluster)
    assert world.hosts() == UPGRADED
    world.first.run("resume", "cluster", "-A", "--take-over", "--timeout", "5m")
    kube.apply(clusters.claim(name, kube.get("SimCluster", "sim")) for name in ADDRESSES)
    check_nothing_is_amiss(world, world.first)


def test_the_autoscaler_scales_down(world):
    kube = world.first.kube()
    kube.workload("sim").delete("Deployment", "work")
    with world.autoscaler(world.first, "sim"):
        wait_for_nodes(kube, "sim", 1, NEW)
    assert world.hosts() == UPGRADED | {"sim": (4, 3)}


def test_foreground_deletion(world):
    kube = world.first.kube()
    for cluster in CLUSTERS:
        kube.delete("Cluster", cluster, "Foreground")
    kube.wait(lambda: not kube.list("Cluster"), "the Clusters to go", PATIENCE)
    assert world.hosts() == {cluster: (made, made) for cluster, (made, _) in UPGRADED.items()}
    assert not any(world.hetzner.made.values())
    assert world.aws.ask("ec2", "DescribeVpcs").findall(".//{*}isDefault[.='false']") == []
    kube.wait(lambda: not addresses(kube) and not kube.list("HelmReleaseProxy"))
