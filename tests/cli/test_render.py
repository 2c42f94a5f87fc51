import json
import re
from pathlib import Path

import pytest

from capyard.kube import yaml
from capyard.kube.objects import dig
from tests.support.published_classes import definitions, published_classes
from tests.support.topologies import cluster, cluster_class, templates, worker_patch
from tests.topology.admission.cases import values, variable

GUIDE = Path(__file__).parents[2] / "docs/guides/cluster-classes.md"


@pytest.fixture
def render(capyard, tmp_path):
    def run(*objects, flags=("-o", "json")):
        (tmp_path / "in.yaml").write_text(yaml.dump_all(objects))
        done = capyard("render", "-f", tmp_path / "in.yaml", *flags)
        done.objects = {each["kind"]: each for each in json.loads(done.out)["items"]} if flags and done.out else {}
        return done

    return run


def shipped(capyard, provider):
    text = capyard("generate", "cluster", "demo", "-i", provider, "--flavor", "topology").out
    return [document.value for document in yaml.load_all(text.encode(), "generated")]


@pytest.mark.parametrize("prefix", ["Sim", "Local", "SSH"])
def test_each_provider_ships_a_class_that_renders(capyard, render, monkeypatch, prefix):
    monkeypatch.setenv("CONTROL_PLANE_ENDPOINT_HOST", "api.test")
    done = render(*shipped(capyard, prefix.lower()))
    assert (done.status, done.err) == (0, "")
    assert done.objects.keys() == {
        "Cluster",
        "KubeadmControlPlane",
        "MachineDeployment",
        "KubeadmConfigTemplate",
        f"{prefix}Cluster",
        f"{prefix}MachineTemplate",
    }
    assert dig(done.objects[f"{prefix}Cluster"], "spec", "controlPlaneEndpoint", "host") == (
        "api.test" if prefix == "SSH" else None
    )


def test_the_example_of_the_guide_renders_its_default_and_refuses_what_it_says(capyard, render):
    demo, cls, *rest = shipped(capyard, "sim")
    for name, added in yaml.load(re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.S)[1].encode(), "guide").items():
        cls["spec"][name] += added
    joining = dig(
        render(demo, cls, *rest).objects["KubeadmConfigTemplate"], "spec", "template", "spec", "joinConfiguration"
    )
    assert joining["nodeRegistration"]["kubeletExtraArgs"] == [{"name": "max-pods", "value": "110"}]
    demo["spec"]["topology"]["variables"] += values(maxPods=115)
    refused = render(demo, cls, *rest)
    assert (refused.status, refused.out) == (2, "")
    assert re.search(r"cluster.yaml:\d+: (.*)", GUIDE.read_text())[1] in refused.err


def test_the_output_depends_neither_on_the_order_of_the_input_nor_on_the_run(render):
    objects = [cluster(), cluster_class(), *templates()]
    assert render(*objects, flags=()).out == render(*reversed(objects), flags=()).out != ""


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([cluster_class(), *templates()], "no Cluster with a spec.topology"),
        ([cluster()], "spec.topology.classRef: ClusterClass default/k is neither in the input"),
        (
            [cluster(), cluster_class(), *templates()[1:]],
            "spec.infrastructure.templateRef: SimClusterTemplate default/k",
        ),
        ([cluster(), cluster_class(pathces=[]), *templates()], "spec.pathces: unknown field"),
        (
            [cluster(), cluster_class(patches=[worker_patch("{{ now }}")]), *templates()],
            "function 'now' not defined (in patch",
        ),
        (
            [cluster(), cluster_class(patches=[worker_patch("a", "/spec/a/b")]), *templates()],
            "the template has no /spec/a",
        ),
        (
            [cluster(), cluster_class(patches=[worker_patch("a")]), *templates()],
            "KubeadmConfigTemplate would be refused",
        ),
        (
            [cluster(), cluster_class(variables=[variable(required=True)]), *templates()],
            'required variable "v" must be set',
        ),
        (
            [
                cluster(),
                cluster_class(patches=[{"name": "p", "external": {"generatePatchesExtension": "a.b"}}]),
                *templates(),
            ],
            '"p" is external',
        ),
    ],
)
def test_bad_input_is_named_and_nothing_is_printed(render, objects, message):
    done = render(*objects)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_published_classes_render_the_same_after_convert(shared_data, capyard, render, tmp_path):
    published = published_classes(shared_data)
    for name in ("aws-cluster-template-simple-clusterclass", "gcp-default", "turtles-aws-rke2"):
        objects = [*definitions(published[name]), *published[name]]
        before = render(*objects)
        converted = yaml.load_all(capyard("convert", "-f", tmp_path / "in.yaml").out.encode(), "converted")
        assert render(*(document.value for document in converted)).objects == before.objects != {}
