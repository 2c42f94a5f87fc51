"""The objects that a topology gives."""

import asyncio
import pickle

import pytest

from capyard.api import keys
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from capyard.topology import desired
from capyard.topology.blueprint import Blueprint
from capyard.topology.sandbox import Rejected
from tests.support import manifests as m
from tests.support import topologies as t
from tests.support.views import model_of, stored

ROLLOUT = {"strategy": {"type": "OnDelete"}}


class Copying:
    """Passes values as a worker process does."""

    async def run(self, account, function, *arguments):
        return pickle.loads(pickle.dumps(function(*arguments)))


def blueprint_of(cls, cluster, contract="v1beta2"):
    cls, by_kind = model_of(cls), {each["kind"]: stored(each) for each in t.templates()}
    templates = {ref: by_kind[ref.kind] for ref in cls.template_refs().values()}
    return Blueprint.of(model_of(cluster), cls, templates, contract)


def render(cls, cluster=None, contract="v1beta2", seed="uid"):
    return asyncio.run(desired.render_new(blueprint_of(cls, cluster or t.cluster(), contract), Copying(), seed=seed))


def of_kind(rendered, kind):
    return [each for each in rendered.objects() if each["kind"] == kind]


def test_an_entry_overrides_its_class_field_by_field_but_takes_rollout_and_checks_whole():
    offered = {
        "metadata": {"labels": {"a": "class", "b": "class"}},
        "deletion": {"nodeDrainTimeoutSeconds": 9, "nodeDeletionTimeoutSeconds": 9},
        "rollout": ROLLOUT,
        "healthCheck": t.CHECKS | {"remediation": {"maxInFlight": 2}},
    }
    chosen = {
        "metadata": {"labels": {"b": "entry"}, "annotations": {keys.DEFER_UPGRADE: ""}},
        "deletion": {"nodeDrainTimeoutSeconds": 0},
        "rollout": {"after": "2040-01-01T00:00:00Z"},
        "healthCheck": {"checks": {"nodeStartupTimeoutSeconds": 0}},
    }
    rendered = render(t.cluster_class(worker=offered), t.cluster(deployments=[t.entry(replicas=0, **chosen)]))
    (deployment,), (check,) = of_kind(rendered, "MachineDeployment"), of_kind(rendered, "MachineHealthCheck")
    spec, metadata = deployment["spec"], deployment["spec"]["template"]["metadata"]
    assert (metadata["labels"]["a"], metadata["labels"]["b"], metadata.get("annotations")) == ("class", "entry", None)
    assert spec["template"]["spec"]["deletion"] == {"nodeDrainTimeoutSeconds": 0, "nodeDeletionTimeoutSeconds": 9}
    assert (spec["replicas"], spec["rollout"], spec["remediation"]) == (0, chosen["rollout"], {"maxInFlight": 2})
    assert (check["spec"]["checks"], check["spec"].get("remediation")) == (chosen["healthCheck"]["checks"], None)


def test_a_control_plane_on_the_older_contract_gets_its_fields():
    rendered = render(t.cluster_class(controlPlane={"deletion": {"nodeDrainTimeoutSeconds": 90}}), contract="v1beta1")
    machines = of_kind(rendered, "KubeadmControlPlane")[0]["spec"]["machineTemplate"]
    assert machines.keys() == {"metadata", "infrastructureRef", "nodeDrainTimeout"}
    assert (machines["nodeDrainTimeout"], machines["infrastructureRef"]["apiVersion"]) == ("1m30s", m.SIM)


def test_a_patch_cannot_change_what_the_topology_sets():
    selector = {"apiVersion": m.CONTROL_PLANE, "kind": "KubeadmControlPlaneTemplate"}
    changes = [
        {"op": "add", "path": "/spec/template/spec/version", "value": "v0.0.1"},
        {"op": "replace", "path": "/spec/template/metadata/labels", "value": {"mine": "x"}},
    ]
    definition = {"selector": selector | {"matchResources": {"controlPlane": True}}, "jsonPatches": changes}
    rendered = render(t.cluster_class(patches=[{"name": "p", "definitions": [definition]}]))
    (control_plane,) = of_kind(rendered, "KubeadmControlPlane")
    assert control_plane["spec"]["version"] == m.VERSION
    assert control_plane["metadata"]["labels"] == {"mine": "x", keys.CLUSTER_NAME: "c", keys.TOPOLOGY_OWNED: ""}
    assert {(each.patch, each.uid) for each in rendered.writes} == {("p", "controlPlane")}


def test_only_the_defaults_of_variables_are_written_to_the_topology():
    schema = {"type": "object", "default": {}, "properties": {"n": {"type": "integer", "default": 1}}}
    cls = t.cluster_class(variables=[{"name": "v", "required": False, "schema": {"openAPIV3Schema": schema}}])
    given, filled = ({"overrides": [{"name": "v", "value": value}]} for value in ({}, {"n": 1}))
    patch = render(cls, t.cluster(deployments=[t.entry("a"), t.entry("b", variables=given)])).cluster_patch
    assert patch["spec"]["topology"] == {
        "variables": filled["overrides"],
        "workers": {"machineDeployments": [t.entry("a"), t.entry("b", variables=filled)]},
    }


def test_names_follow_from_the_seed_and_fit_a_label():
    cls = t.cluster_class(worker={"naming": {"template": "{{ .machineDeployment.topologyName }}-{{ .cluster.name }}"}})
    first, again, other = (
        [t.name_of(each) for each in render(cls, t.cluster("c" * 63), seed=seed).objects()] for seed in "aab"
    )
    assert first == again
    assert set(first).isdisjoint(other)
    assert {len(name) for name in first} == {63}
    assert len(set(first)) == len(first)
    assert t.name_of(of_kind(render(cls), "MachineDeployment")[0]) == "a-c"


@pytest.mark.parametrize(("template", "says"), [("{{ .nothing }}", "fails"), ("A_{{ .random }}", "cannot be")])
def test_a_bad_naming_template_is_named(template, says):
    with pytest.raises(Rejected, match=rf"machineDeployments\[a\].*{says}"):
        render(t.cluster_class(worker={"naming": {"template": template}}))


def test_what_restores_and_upgrades_put_on_a_cluster_is_no_input():
    passing = {"labels": {"velero.io/restore-name": "x"}, "annotations": {keys.UPGRADE_STEP: "v1", keys.RESUME: "x"}}
    plain, restored, labelled = (
        blueprint_of(t.cluster_class(), merge_patch(t.cluster(), {"metadata": metadata}))
        for metadata in ({}, passing, {"labels": {"a": "b"}})
    )
    assert plain == restored != labelled
    assert dig(labelled.metadata, "labels", "a") == "b"
