"""`capyard plan` under the role that it prints, which writes nothing and reads no Secret."""

import json

import pytest

from capyard.kube import yaml
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import plans
from tests.support import topologies as t

pytestmark = pytest.mark.e2e


@pytest.fixture
def gate(plane, kube, tmp_path):
    """A kubeconfig of the printed account."""
    kube.apply(plane.run("plan", "--print-role", "-n", kube.namespace).stdout)
    token = kube.request("POST", f"{kube.path('ServiceAccount', 'capyard-plan')}/token", {})["status"]["token"]
    (config,) = (document.value for document in yaml.load_all(plane.kubeconfig.read_bytes(), "kubeconfig"))
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "gate").write_text(json.dumps(config))
    return tmp_path / "gate"


def test_the_role_gets_an_admins_plans_and_a_sync_does_what_they_say(plane, kube, gate, tmp_path):
    def secret(value):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": value}}

    def plan(new, base=None):
        flags = ["plan", "-n", kube.namespace, "-o", "json"]
        for flag, objects in (("-f", new), ("--base", base)):
            if objects is not None:
                (tmp_path / flag).write_text(plans.as_input(objects))
                flags += [flag, tmp_path / flag]
        admin, gated = (plane.run(*flags, *more, check=False) for more in ((), ("--kubeconfig", gate)))
        assert gated.stdout, gated.stderr
        assert (gated.returncode, json.loads(gated.stdout)) == (admin.returncode, json.loads(admin.stdout))
        return json.loads(gated.stdout)

    commands = m.control_plane(kubeadmConfigSpec={"preKubeadmCommands": ["true"]})
    others = [obj for obj in m.sim_cluster() if obj["kind"] != "KubeadmControlPlane"]
    old = [*others, commands, m.deployment(name="more", replicas=1), secret("old")]
    kube.apply(old, manager="kustomize-controller")
    m.wait_until_complete(kube)

    rules = plane.run("kubectl", "--kubeconfig", gate, "--", "auth", "can-i", "--list").stdout.splitlines()
    assert not [
        x
        for x in rules
        if "secrets" in x
        or ("selfsubject" not in x and any(v in x for v in ("create", "patch", "update", "delete", "[*]")))
    ]

    assert plan(None)["changes"] == []
    assert plan([*m.sim_cluster(version="v1.35.0"), *m.sim_cluster("d")])["summary"]["replace"] == 3
    assert "cannot skip a minor" in plan([m.control_plane(version="v1.37.0")])["refused"][0]
    assert "replicaz" in plan([merge_patch(m.deployment(), {"spec": {"replicaz": 1}})])["refused"][0]
    assert plan([], old)["summary"]["delete"] == 4

    new, before = [*m.sim_cluster(), secret("new")], kube.list("Machine")
    synced = plan(new, old)
    assert plans.counts(synced) == {("c-cp", "replace"): 1, ("more", "delete"): 1}
    kube.apply(new, manager="kustomize-controller")
    kube.delete("MachineDeployment", "more")
    kube.wait(lambda: plans.happened(before, kube.list("Machine")) == plans.counts(synced))


def test_the_role_gets_an_admins_plan_of_a_classs_edit_and_it_comes_true(plane, kube, gate):
    def run(command, objects, *flags):
        return plane.run(command, "-f", "-", "-n", kube.namespace, *flags, stdin=plans.as_input(objects), check=False)

    def cluster_class(word, **spec):
        return t.cluster_class(patches=[t.worker_patch(f'["echo {word} {{{{ .builtin.cluster.name }}}}"]')], **spec)

    assert (
        run("apply", [*t.templates(), cluster_class("old"), t.cluster("a"), t.cluster("b")], "--wait").returncode == 0
    )
    for objects in ([cluster_class("old", kubernetesVersions=["v1.20.0"])], [cluster_class("new")]):
        admin, gated = (json.loads(run("plan", objects, "-o", "json", *x).stdout) for x in ((), ("--kubeconfig", gate)))
        assert (gated, bool(gated["refused"])) == (admin, objects != [cluster_class("new")])
    before = kube.list("Machine")
    assert [each["reasons"][0]["new"] for each in gated["changes"]] == [["echo new a"], ["echo new b"]]
    run("apply", [cluster_class("new")])
    kube.wait(lambda: plans.happened(before, kube.list("Machine")) == plans.counts(gated))


def test_apply_names_what_its_input_has_lost(plane, kube):
    def apply(objects):
        return plane.run("apply", "-f", "-", "-n", kube.namespace, stdin=plans.as_input(objects)).stderr

    assert "warning" not in apply(m.sim_cluster(workers=0))
    assert f"MachineDeployment {kube.namespace}/c-md: `capyard apply` wrote it" in apply(m.sim_cluster(workers=None))
    assert kube.find("MachineDeployment", "c-md")
