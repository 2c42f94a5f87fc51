"""Runtime extensions on a real plane: the example, and upstream's test extension."""

import base64
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from capyard.api import keys
from capyard.kube.https import LOOPBACK_PORTS
from tests.support import extensions as e
from tests.support import foreign, loopback, plans
from tests.support import manifests as m
from tests.support import topologies as t
from tests.support.kube import condition, names
from tests.support.upstream import DEV

pytestmark = pytest.mark.e2e

EXAMPLE = Path(__file__).parents[2] / "examples/extension.py"
START, MIDDLE, END = "v1.32.8", "v1.33.12", "v1.34.8"


@contextmanager
def started(*command, log, **options):
    with log.open("w") as file, subprocess.Popen(list(map(str, command)), stderr=file, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def says(kube, text):
    kube.wait(lambda: text in condition(kube.get("Cluster", "c"), "TopologyReconciled").get("message", ""), text, 120)


def test_the_example_patches_a_cluster_shows_in_a_plan_and_holds_a_foreground_deletion(own_plane, tmp_path):
    own_plane.up()
    kube = own_plane.kube()
    with loopback.closed_port() as port:
        flags = ("--listen", f"127.0.0.1:{port}", "--cert-dir", tmp_path / "tls")
    with started(
        sys.executable, EXAMPLE, "serve", "--apply", *flags, env=own_plane.env(), log=tmp_path / "log"
    ) as served:
        kube.wait_for("ExtensionConfig", "example", "Discovered")
        old = kube.get("runtime.cluster.x-k8s.io/v1alpha1/ExtensionConfig", "example")["status"]
        assert (old["conditions"][0]["status"], names_of(old["handlers"])) == (
            "True",
            ["greet.example", "wait-for-backup.example"],
        )

        plain = t.cluster_class(workers={"machinePools": None})
        kube.apply(*t.templates(), plain, t.cluster())
        kube.wait_for("Cluster", "c", "Available")
        patched = e.patched_class(generatePatchesExtension="greet.example")
        assert plans.ask(own_plane, "default", [patched])["summary"]["replace"] == 1
        kube.apply(patched)
        kube.wait(
            lambda: (
                [("Welcome to c" in str(each["spec"])) for each in kube.list("KubeadmConfig", keys.DEPLOYMENT_NAME)]
                == [True]
            )
        )
        kube.settle()
        assert own_plane.run("doctor").returncode == 0
        own_plane.run("backup", tmp_path / "backup.tar.gz")
        offline = own_plane.run("plan", "--from", tmp_path / "backup.tar.gz", "-o", "json").stdout
        assert "cannot know what greet.example answers" in plans.warnings(json.loads(offline))["extension"]

        machines = names(kube.list("Machine"))
        kube.delete("Cluster", "c", "Foreground")
        says(kube, "Following hooks are blocking delete: BeforeClusterDelete: annotate the Cluster")
        kube.settle()
        assert names(each for each in kube.list("Machine") if not each["metadata"].get("deletionTimestamp")) == machines
        kube.patch("Cluster", "c", {"metadata": {"annotations": {"example.com/backed-up": "yes"}}})
        kube.wait(
            lambda: not kube.list("Cluster") and not kube.list("Machine") and not kube.list("Secret"), timeout=120
        )
        served.terminate()
        assert served.wait() == 0
    assert "ExtensionDown" in kube.wait(
        lambda: (found := own_plane.run("doctor", "-A", check=False)).returncode and found.stdout, timeout=90
    )


def names_of(handlers):
    return [each["name"] for each in handlers]


@pytest.fixture
def with_upstreams_extension(upstream_programs, own_plane, tmp_path):
    """It is registered as upstream's tests do it: by a Service, with its CA from a Secret."""
    own_plane.up()
    kube, identity = own_plane.kube(), loopback.leaf("ext.default.svc", "server")
    (tmp_path / "tls.crt").write_bytes(identity.cert)
    (tmp_path / "tls.key").write_bytes(identity.key)
    settings = {"extensionConfigName": "ext", "defaultAllHandlersToBlocking": "true", "disableInPlaceUpdates": "true"}
    config = e.manifest("ext", clientConfig={"service": {"namespace": "default", "name": "ext"}}, settings=settings)
    config["metadata"] = {"name": "ext", "annotations": {keys.INJECT_CA: "default/ext"}}
    service = m.manifest(
        "v1", "Service", "ext", {"ports": [{"port": 443}]}, annotations={LOOPBACK_PORTS: '{"443": 9443}'}
    )
    ca = {"ca.crt": base64.b64encode(loopback.authority().cert).decode()}
    kube.apply(config, service, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ext"}, "data": ca})
    program = Path(os.environ["CAPYARD_TEST_UPSTREAM"], "extension")
    flags = ("--webhook-cert-dir", tmp_path, "--diagnostics-address", "0")
    with started(program, *flags, env={"KUBECONFIG": str(own_plane.kubeconfig)}, log=tmp_path / "log"):
        assert len(kube.wait_for("ExtensionConfig", "ext", "Discovered")["status"]["handlers"]) == 16
        yield kube


def test_upstreams_extension_blocks_each_stage_of_a_clusters_life(with_upstreams_extension):
    kube, responses = with_upstreams_extension, "c-ext-test-extension-hookresponses"

    def calls():
        recorded = (kube.find("ConfigMap", responses) or {}).get("data", {})
        return {key.removesuffix("-actualResponseStatus") for key in recorded if key.endswith("-actualResponseStatus")}

    def release(call, what, running):
        """The extension names a call after its hook and its versions."""
        kube.wait(lambda: call in calls(), call, 90)
        says(kube, f"Following hooks are blocking {what}: {call.partition('-')[0]}")
        assert calls() - {"AfterControlPlaneInitialized"} == {*released, call}
        assert sorted(each["spec"]["version"] for each in kube.list("Machine")) == sorted(running)
        kube.patch("ConfigMap", responses, {"data": {f"{call}-preloadedResponse": '{"Status": "Success"}'}})
        released.append(call)

    released = []
    planned = {"external": {"generateUpgradePlanExtension": "generate-upgrade-plan.ext"}}
    kube.apply(*t.templates(), t.cluster_class(upgrade=planned), t.cluster(version=START))
    release("BeforeClusterCreate", "Cluster topology creation", [])
    kube.wait(lambda: "AfterControlPlaneInitialized" in calls())
    kube.wait_for("Cluster", "c", "Available")
    kube.apply(t.cluster(version=END))
    for call, running in (
        (f"BeforeClusterUpgrade-{START}-{END}", [START, START]),
        (f"BeforeControlPlaneUpgrade-{START}-{MIDDLE}", [START, START]),
        (f"AfterControlPlaneUpgrade-{MIDDLE}", [MIDDLE, START]),
        (f"BeforeControlPlaneUpgrade-{MIDDLE}-{END}", [MIDDLE, START]),
        (f"AfterControlPlaneUpgrade-{END}", [END, START]),
        (f"BeforeWorkersUpgrade-{START}-{END}", [END, START]),
        (f"AfterWorkersUpgrade-{END}", [END, END]),
        (f"AfterClusterUpgrade-{END}", [END, END]),
    ):
        release(call, "upgrade", running)
    kube.wait_for("Cluster", "c", "TopologyReconciled")
    kube.delete("Cluster", "c")
    release("BeforeClusterDelete", "delete", [END, END])
    kube.wait_gone("Cluster", "c")


def test_upstreams_extension_defines_variables_and_patches_templates(with_upstreams_extension):
    """It patches only the kinds of upstream's development provider, which need not run for that."""
    kube = with_upstreams_extension
    for kind in ("DevCluster", "DevClusterTemplate", "DevMachine", "DevMachineTemplate"):
        foreign.install(kube, DEV, kind, "v1beta2")
    handlers = {
        "generatePatchesExtension": "generate-patches.ext",
        "validateTopologyExtension": "validate-topology.ext",
    }
    cls = e.patched_class(**handlers, discoverVariablesExtension="discover-variables.ext")
    objects = json.loads(json.dumps([*t.templates()[:-1], cls]).replace('"Sim', '"Dev').replace(m.SIM, DEV))
    for each in objects:
        if each["kind"].startswith("Dev"):
            each["spec"] = {"template": {"spec": {"backend": {"docker": {}}}}}
    kube.apply(*objects)
    assert "imageRepository" in names_of(kube.wait_for("ClusterClass", "k", "VariablesReady")["status"]["variables"])
    kube.patch("ExtensionConfig", "ext", {"spec": {"settings": {"defaultAllHandlersToBlocking": None}}})
    values = {"imageRepository": "mine", "kubeadmControlPlaneMaxSurge": "1", "preKubeadmCommands": ["echo hi"]}
    kube.apply(t.cluster(variables=[{"name": name, "value": value} for name, value in values.items()]))
    kube.wait_for("Cluster", "c", "TopologyReconciled")
    (site,), (control_plane,) = kube.list(f"{DEV}/DevCluster"), kube.list("KubeadmControlPlane")
    assert site["spec"]["backend"]["docker"]["loadBalancer"]["imageRepository"] == "mine"
    assert control_plane["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"] == ["echo hi"]
    for number in range(5):  # Each asks again, and the operations come in another order each time.
        kube.patch("Cluster", "c", {"metadata": {"labels": {"poke": str(number)}}})
        kube.settle()
        assert condition(kube.get("Cluster", "c"), "TopologyReconciled")["status"] == "True"
