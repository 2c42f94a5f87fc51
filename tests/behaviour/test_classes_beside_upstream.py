"""Classes are admitted and rendered as upstream's real webhooks and controller do it.

The providers' kinds have CRDs with no schema and no controller, so no host is made and no address is dialled.
"""

import json
import re

import pytest

from capyard.api import keys
from capyard.commands import render
from capyard.kube import yaml
from capyard.manifests import reading
from tests.support import manifests as m
from tests.support import topologies
from tests.support.generated import differences
from tests.support.kube import Refused, condition
from tests.support.published_classes import definitions, published_classes
from tests.topology.admission.cases import CLASS, CLASSES, CLUSTERS, values, variable
from tests.topology.patches.cases import FAILING, RENDERED, VALUES

pytestmark = pytest.mark.e2e

RANDOM = re.compile(r"-[bcdfghjklmnpqrstvwxz2456789]{5}\b")
SET_BY_OTHER_CONTROLLERS = (keys.REVISION, "cluster.x-k8s.io/conversion-data")


@pytest.fixture
def theirs(upstream_programs):
    gates = ("--gates", "ReconcilerRateLimiting=false,KubeadmBootstrapFormatIgnition=true")
    with upstream_programs.managers(only=("core", "bootstrap", "controlplane"), flags=gates) as started:
        yield started


def install(kube, crds):
    kube.apply(crds)
    for crd in crds:
        kind = f"{crd['spec']['group']}/{crd['spec']['versions'][0]['name']}/{crd['spec']['names']['kind']}"
        kube.wait(lambda kind=kind: kube.list(kind) is not None)


def create_leniently(kube, obj):
    """Some published classes have unknown fields, which the server then drops."""
    kube.request("POST", kube.path(f"{obj['apiVersion']}/{obj['kind']}"), obj)


def reconciled(kube, name):
    def verdict():
        found = condition(kube.get("Cluster", name), "TopologyReconciled")
        return found.get("reason") in ("ReconcileSucceeded", "ReconcileFailed", "ClusterUpgrading") and found

    return kube.wait(verdict, f"the topology of {name}", 120)


def comparable(obj):
    """The object's identity and its content, without the random parts of names."""
    metadata = obj["metadata"]
    annotations = {
        key: value for key, value in metadata.get("annotations", {}).items() if key not in SET_BY_OTHER_CONTROLLERS
    }
    content = {
        "name": metadata["name"],
        "labels": metadata["labels"],
        "annotations": annotations,
        "spec": obj.get("spec"),
    }
    content = json.loads(RANDOM.sub("-xxxxx", json.dumps(content)))
    return (obj["kind"], content["name"], *sorted(content["labels"].items())), content


def rendering_differences(kube, rendered):
    """Ours pass through the same server in a dry run, so that both sides have its defaults."""
    _, *made = rendered
    ours = dict(comparable(kube.create(obj, dry_run=True)) for obj in made)
    kinds = {f"{obj['apiVersion']}/{obj['kind']}" for obj in made}
    kinds |= {f"{m.CORE}/{kind}" for kind in ("MachineDeployment", "MachinePool", "MachineHealthCheck")}
    stored = dict(comparable(obj) for kind in kinds for obj in kube.list(kind, keys.TOPOLOGY_OWNED))
    assert len(ours) == len(made) > 1
    return differences({str(key): each for key, each in ours.items()}, {str(key): each for key, each in stored.items()})


def test_every_published_class_gives_the_same_objects(theirs, shared_data, tmp_path):
    published, found = published_classes(shared_data), {}
    crds = definitions([obj for objects in published.values() for obj in objects])
    install(theirs.kube(), crds)
    for namespace, objects in published.items():
        kube = theirs.kube(namespace)
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        for obj in objects:
            create_leniently(kube, obj)
    for namespace, objects in published.items():
        kube, file = theirs.kube(namespace), tmp_path / f"{namespace}.yaml"
        file.write_text(yaml.dump_all([*crds, *objects]))
        verdict = reconciled(kube, objects[-1]["metadata"]["name"])
        try:
            rendered = render.render(reading.read([file]), None).objects
        except reading.Rejected as rejected:
            # vSphere's classes give their workers `files: []`, which the schema refuses on both sides.
            assert "spec.template.spec.files" in str(rejected)
            empty = m.manifest(m.BOOTSTRAP, "KubeadmConfigTemplate", "a", {"template": {"spec": {"files": []}}})
            with pytest.raises(Refused, match="at least 1 items"):
                kube.apply(empty, dry_run=True)
            found[namespace] = kube.list("MachineDeployment")
        else:
            found[namespace] = rendering_differences(kube, rendered) if verdict["status"] == "True" else verdict
    assert len(found) > 15
    assert not any(found.values()), "\n".join(f"{name}: {each}" for name, each in found.items() if each)


def test_go_templates_give_the_values_that_the_tests_of_ours_expect(theirs):
    def patch(name, enabled_if, sources):
        selector = {
            "apiVersion": m.SIM,
            "kind": "SimClusterTemplate",
            "matchResources": {"infrastructureCluster": True},
        }
        changes = [
            {"op": "add", "path": f"/spec/template/spec/f{index}", "valueFrom": {"template": source}}
            for index, source in enumerate(sources)
        ]
        return {"name": name, "enabledIf": enabled_if, "definitions": [{"selector": selector, "jsonPatches": changes}]}

    cases = {"c": list(RENDERED)} | {f"failing-{index}": [source] for index, source in enumerate(FAILING)}
    cls = topologies.cluster_class(
        variables=[variable(name, **{"x-kubernetes-preserve-unknown-fields": True}) for name in VALUES],
        patches=[patch(name, f'{{{{ eq .builtin.cluster.name "{name}" }}}}', each) for name, each in cases.items()],
    )
    kube = theirs.kube()
    install(kube, definitions(topologies.templates()))
    kube.apply(topologies.templates(), cls)
    for name in cases:  # An apply would drop the null.
        kube.create(topologies.cluster(name, deployments=[], variables=values(**VALUES)))

    assert reconciled(kube, "c")["status"] == "True", reconciled(kube, "c")
    (site,) = kube.list(f"{m.SIM}/SimCluster", f"{keys.CLUSTER_NAME}=c")
    given = {source: site["spec"].get(f"f{index}") for index, source in enumerate(RENDERED)}
    assert [cases[name] for name in cases if "failed to generate patches" not in reconciled(kube, name)["message"]] == [
        cases["c"]
    ]
    assert {source: value for source, value in given.items() if value != RENDERED[source]} == {}


def test_the_same_classes_and_clusters_are_refused(theirs):
    def is_refused(obj):
        try:
            kube.create(obj, dry_run=True)
        except Refused:
            return True
        return False

    kube = theirs.kube()
    install(kube, definitions(topologies.templates()))
    kube.apply(topologies.templates(), CLASS)
    kube.wait_for("ClusterClass", "k", "VariablesReady")
    others = [f"{field}: {obj['spec']}" for obj, field in (*CLASSES, *CLUSTERS) if is_refused(obj) != bool(field)]
    assert not others, "\n".join(others)
