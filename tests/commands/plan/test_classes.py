"""Plans of edits to a class: what they foretell, through which patch and field, and for how many simulations."""

import asyncio
import json
from functools import cache

import pytest

from capyard.commands.plan import preview
from capyard.kube.objects import to_json
from capyard.kube.patches import merge_patch
from capyard.manifests import reading
from capyard.topology import applied
from tests.support import backups, plans
from tests.support import manifests as m
from tests.support import topologies as t

ZONE = {"name": "zone", "required": True, "schema": {"openAPIV3Schema": {"type": "string"}}}
ARGUMENTS = "/spec/template/spec/joinConfiguration/nodeRegistration/kubeletExtraArgs"


def cluster_class(template='["echo {{ .zone }}"]', **spec):
    patches = [t.worker_patch(template) | {"name": "greet"}] if template else None
    return t.cluster_class(variables=[ZONE], patches=patches, **spec)


@cache
def fleet():
    """Three clusters with a zone each. One is larger, and in another namespace."""
    clusters = [t.cluster(name, variables=[{"name": "zone", "value": name}]) for name in "abc"]
    far = {"classRef": {"namespace": "default"}, "workers": {"machineDeployments": [t.entry(replicas=4)]}}
    clusters[2] = merge_patch(clusters[2], {"metadata": {"namespace": "far"}, "spec": {"topology": far}})
    return t.grown({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "far"}}, cluster_class(), *clusters)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    def read(objects):
        (tmp_path / "input").write_text(plans.as_input(objects))
        return reading.read([tmp_path / "input"])

    def plan(*objects, saved=None, base=None):
        snapshot = backups.snapshot_of(saved or fleet())
        return to_json(asyncio.run(preview.of_apply_to_backup(snapshot, read(objects), None, base and read(base))))

    plan.simulated, simulate = [], preview.simulate
    monkeypatch.setattr(preview, "simulate", lambda x, *more: plan.simulated.append(x.key.name) or simulate(x, *more))
    return plan


def reasons(plan):
    return {
        (each["cluster"], each["action"], each["count"], x["field"], str(x["new"]), x["template"], *x["patches"])
        for each in plan["changes"]
        for x in each["reasons"]
    }


def test_a_patchs_edit_is_traced_in_every_cluster_and_twins_share_a_simulation(plan):
    found = plan(cluster_class('["echo {{ .zone }}!"]'))
    through = "KubeadmConfigTemplate k", "greet"
    assert reasons(found) == {
        (cluster, "replace", count, "spec.template.spec.preKubeadmCommands", f"['echo {cluster[-1]}!']", *through)
        for cluster, count in (("default/a", 1), ("default/b", 1), ("far/c", 4))
    }
    workers = [x for x in fleet() if x["kind"] == "Machine" and m.CONTROL_PLANE_LABEL not in x["metadata"]["labels"]]
    assert {name for each in found["changes"] for name in each["machines"]} == set(map(t.name_of, workers))
    assert (plan.simulated, found["warnings"], found["providerDecisions"]) == (["a", "c"], [], [])


def test_clusters_that_an_edit_treats_differently_are_no_twins(plan):
    found = plan(cluster_class('["echo {{ .zone }}{{ if eq .zone "b" }}!{{ end }}"]'))
    assert [each["cluster"] for each in found["changes"]] == ["default/b"]


def one_cluster():
    return [x for x in fleet() if x["metadata"].get("labels", {}).get(m.CLUSTER_LABEL, "a") == "a"]


def test_a_templates_edit_is_traced_to_its_field(plan):
    edited = merge_patch(t.templates()[1], {"spec": {"template": {"spec": {"kubeadmConfigSpec": {"verbosity": 3}}}}})
    edited["metadata"]["name"] = "next"
    cls = cluster_class(controlPlane={"templateRef": {"name": "next"}})
    assert reasons(plan(edited, cls, m.config_template("k", verbosity=4), saved=one_cluster())) == {
        ("default/a", "replace", 1, "spec.kubeadmConfigSpec.verbosity", "3", "KubeadmControlPlaneTemplate next"),
        ("default/a", "replace", 1, "spec.template.spec.verbosity", "4", "KubeadmConfigTemplate k"),
    }


@pytest.mark.e2e
def test_a_template_of_hosts_is_traced_for_the_control_plane_too(plan):
    found = plan(m.machine_template("k", bootSeconds=2), saved=one_cluster())
    assert [each["owner"]["kind"] for each in found["changes"]] == ["KubeadmControlPlane", "MachineDeployment"]
    assert reasons(found) == {
        ("default/a", "replace", 1, "spec.template.spec.bootSeconds", "2", "SimMachineTemplate k")
    }


def test_a_dropped_patch_is_found_in_a_dump_of_upstreams_objects(plan):
    bare = {"metadata": {"managedFields": None, "annotations": {applied.ANNOTATION: None}}}
    saved = [merge_patch(obj, bare) for obj in one_cluster()]
    assert [each[-3:] for each in reasons(plan(cluster_class(None), saved=saved, base=[cluster_class()]))] == [
        ("None", "KubeadmConfigTemplate k", "greet")
    ]


def test_a_broken_patch_and_an_unstable_input_are_named(plan):
    found = plans.warnings(
        plan(cluster_class("{{ fail .builtin.machineDeployment.bootstrap.configRef.name }}"), saved=one_cluster())
    )
    assert "greet" in found["blocked"]
    assert "greet reads builtin.machineDeployment.bootstrap.configRef.name" in found["unstable-input"]


@pytest.mark.e2e
def test_a_class_that_names_its_templates_at_v1beta1_is_planned_with_its_patches(plan):
    def old_class(value):
        old = m.BOOTSTRAP.replace("v1beta2", "v1beta1")
        patch = t.worker_patch(json.dumps({"v": value}), ARGUMENTS, old) | {"name": "verbose"}
        return t.cluster_class(worker={"bootstrap": {"templateRef": {"apiVersion": old}}}, patches=[patch])

    current = t.worker_patch(json.dumps([{"name": "v", "value": "1"}]), ARGUMENTS)
    saved = t.grown(t.cluster_class(patches=[current]), t.cluster())
    saved = [obj | {"spec": old_class("1")["spec"]} if obj["kind"] == "ClusterClass" else obj for obj in saved]
    unchanged = plan(old_class("1"), saved=saved)
    assert (unchanged["changes"], unchanged["warnings"]) == ([], [])
    field = "spec.template.spec.joinConfiguration.nodeRegistration.kubeletExtraArgs.v"
    assert reasons(plan(old_class("2"), saved=saved)) == {
        ("default/c", "replace", 1, field, "2", "KubeadmConfigTemplate k", "verbose")
    }
