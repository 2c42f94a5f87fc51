"""Classes on a real plane, where their templates and rules run in worker processes."""

import pytest

from capyard.api import keys
from capyard.kube import yaml
from capyard.kube.objects import dig
from tests.support import manifests as m
from tests.support.kube import Refused
from tests.support.topologies import cluster, cluster_class, templates, worker_patch
from tests.topology.admission.cases import TEXT, ruled, values, variable


def commands(kube):
    """Those of the workers' bootstrap template."""
    for deployment in kube.list("MachineDeployment"):
        template = kube.find(
            "KubeadmConfigTemplate", dig(deployment, "spec", "template", "spec", "bootstrap", "configRef", "name")
        )
        return dig(template, "spec", "template", "spec", "preKubeadmCommands")
    return None


def test_apply_takes_a_class_and_its_cluster_together_even_to_rename_a_variable(plane, kube):
    def apply(name, value, check=True):
        variables = [
            variable(name, required=True, **ruled("self.startsWith('echo')", **TEXT)),
            variable("d", **TEXT, default="a"),
        ]
        cls = cluster_class(variables=variables, patches=[worker_patch(f"[{{{{ .{name} }}}}]")])
        text = yaml.dump_all([cluster(variables=values(**{name: value})), cls, *templates()])
        return plane.run("apply", "-n", kube.namespace, "-f", "-", stdin=text, check=check)

    refused = apply("old", "rm", check=False)
    assert 'spec.topology.variables[0].value: Invalid value: "rm": failed rule' in refused.stderr
    assert kube.list("ClusterClass") == []

    apply("old", "echo 1")
    assert kube.get("Cluster", "c")["spec"]["topology"]["variables"] == values(old="echo 1", d="a")
    kube.wait(lambda: commands(kube) == ["echo 1"], "the workers' template")
    status = kube.wait_for("ClusterClass", "k", "VariablesReady")["status"]
    assert [each["name"] for each in status["variables"]] == ["d", "old"]
    assert [owner["kind"] for owner in kube.get("SimClusterTemplate", "k")["metadata"]["ownerReferences"]] == [
        "ClusterClass"
    ]
    with pytest.raises(Refused, match=rf"spec.variables\[old\].*used by Cluster\(s\) {kube.namespace}/c"):
        kube.patch("ClusterClass", "k", {"spec": {"variables": None, "patches": None}})
    with pytest.raises(Refused, match="cannot be deleted because it is used"):
        kube.delete("ClusterClass", "k")

    apply("new", "echo 2")
    kube.wait(lambda: commands(kube) == ["echo 2"], "the workers' new template")
    assert keys.APPLIED_WITH not in kube.get("ClusterClass", "k")["metadata"].get("annotations", {})
    assert {line.split()[-1] for line in apply("new", "echo 2").stdout.splitlines()} == {"unchanged"}


@pytest.mark.e2e
def test_the_class_that_ships_with_sim_makes_a_cluster(plane, kube):
    flags = ("-i", "sim", "--flavor", "topology", "--worker-machine-count", "1", "-n", kube.namespace)
    plane.run("apply", "--wait", "-f", "-", stdin=plane.run("generate", "cluster", "c", *flags).stdout)
    assert len(kube.list("Machine")) == 2


@pytest.mark.e2e
def test_a_v1beta1_class_and_topology_are_defaulted_checked_and_patched(kube):
    def ref(api_version, kind):
        return {"ref": {"apiVersion": api_version.replace("beta2", "beta1"), "kind": kind, "name": "k"}}

    old, hosts = m.CORE.replace("beta2", "beta1"), ref(m.SIM, "SimMachineTemplate")
    bootstrap = ref(m.BOOTSTRAP, "KubeadmConfigTemplate")
    spec = {
        "infrastructure": ref(m.SIM, "SimClusterTemplate"),
        "controlPlane": ref(m.CONTROL_PLANE, "KubeadmControlPlaneTemplate") | {"machineInfrastructure": hosts},
        "workers": {
            "machineDeployments": [{"class": "w", "template": {"bootstrap": bootstrap, "infrastructure": hosts}}]
        },
        "variables": [variable(**TEXT, default="echo")],
        "patches": [worker_patch("[{{ .v }}]", api_version=bootstrap["ref"]["apiVersion"])],
    }
    topology = {"class": "k", "version": "1.34.3", "workers": {"machineDeployments": [{"class": "w", "name": "a"}]}}
    kube.apply(templates(), m.manifest(old, "ClusterClass", "k", spec))
    with pytest.raises(Refused, match="must be of type string"):
        kube.create(m.manifest(old, "Cluster", "c", {"topology": topology | {"variables": values(v=1)}}))
    assert kube.create(m.manifest(old, "Cluster", "c", {"topology": topology}))["spec"]["topology"][
        "variables"
    ] == values(v="echo")
    kube.wait(lambda: commands(kube) == ["echo"], "the workers' template")
    kube.wait_for("Cluster", "c", "Available")
    kube.wait_for("ClusterClass", "k", "RefVersionsUpToDate", "False")
