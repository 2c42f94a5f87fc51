"""`capyard upgrade cluster -f`."""

import json

import pytest

from capyard.kube import yaml
from tests.support import manifests as m
from tests.support import pools
from tests.support import topologies as t

FILE = """\
# Production. v1.34.3 since März.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: c}
spec:
  controlPlaneRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, name: cp}
---
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata:
    name: cp
spec:
    version:   "v1.34.3"   # Keep in step.

---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: md}
spec:
  clusterName: c
  template:
    spec:
      version: 'v1.34.3'
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "c.yaml"


@pytest.fixture
def upgrade(capyard, file):
    return lambda to, *flags: capyard("upgrade", "cluster", "c", "--to", to, "-f", file, *flags)


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_each_run_edits_one_step_and_no_other_byte(upgrade, file, encoding, line_end):
    def saved(control_plane, workers):
        text = FILE.replace('"v1.34.3"', f'"{control_plane}"').replace("'v1.34.3'", f"'{workers}'")
        return text.replace("\n", line_end).encode(encoding)

    file.write_bytes(saved("v1.34.3", "v1.34.3"))
    file.chmod(0o640)
    assert "would be edited" in upgrade("v1.36.1", "--dry-run").out
    assert "run the same command again" in upgrade("v1.36.1", "--via", "v1.35.4").err
    assert file.read_bytes() == saved("v1.35.4", "v1.34.3")
    assert json.loads(upgrade("v1.36.1", "--via", "v1.35.4", "-o", "json").out)["results"][0]["left"] == []
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (saved("v1.36.1", "v1.36.1"), 0o640)
    assert "already" in upgrade("v1.36.1").err


def test_a_pinned_template_is_copied_and_pools_wait_for_the_next_run(upgrade, file):
    objects = [x for x in m.sim_cluster() if x != m.machine_template("c-md")] + pools.sim_pool()
    file.write_text(yaml.dump_all([*objects, m.machine_template("c-md", image="node:v1.34.3")]).rstrip())
    assert "That image must exist" in upgrade("v1.35.0").err
    found = {
        (x.value["kind"], x.value["metadata"]["name"]): x.value["spec"] for x in yaml.load_all(file.read_bytes(), "")
    }
    images = [found["SimMachineTemplate", name]["template"]["spec"]["image"] for name in ("c-md", "c-md-v1-35-0")]
    assert images == ["node:v1.34.3", "node:v1.35.0"]
    assert found["MachineDeployment", "c-md"]["template"]["spec"]["infrastructureRef"]["name"] == "c-md-v1-35-0"
    assert found["MachinePool", "c-mp"]["template"]["spec"]["version"] == m.VERSION


@pytest.mark.parametrize(("listed", "version"), [(None, "v1.35.0"), ([m.VERSION, "v1.35.2", "v1.36.1"], "v1.36.1")])
def test_a_topology_skips_ahead_only_if_its_class_knows_the_way(upgrade, file, listed, version):
    items = [t.cluster_class(kubernetesVersions=listed), t.cluster()]
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent="\t"))
    assert upgrade("v1.36.1").status == 0
    assert json.loads(file.read_text())["items"][1] == t.cluster(version=version)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FILE.replace('"v1.34.3"', "&v v1.34.3\n    other: *v"), "anchor"),
        (FILE.replace("    name: cp", "    name: other"), "no KubeadmControlPlane cp"),
        (FILE + "---\n" + FILE, "more than once"),
        (FILE + "\tx: [", "c.yaml:"),
    ],
)
def test_what_cannot_be_edited_safely_is_left_alone(upgrade, file, text, words):
    file.write_text(text)
    result = upgrade("v1.35.0")
    assert (result.status, words in result.err, file.read_text()) == (2, True, text)
