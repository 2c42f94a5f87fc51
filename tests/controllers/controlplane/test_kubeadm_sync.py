from capyard.engine.steps import Patch
from capyard.kube import yaml
from tests.support.control_planes import FakeControlPlane, created, said
from tests.support.views import steps_of

OLD = {
    "apiVersion": "kubeadm.k8s.io/v1beta3",
    "kind": "ClusterConfiguration",
    "kubernetesVersion": "v1.30.0",
    "imageRepository": "mirror.test",
    "networking": {"podSubnet": "10.0.0.0/16"},
    "apiServer": {"extraArgs": {"gone": "1"}, "timeoutForControlPlane": "4m0s"},
}


def config_map(document, **metadata):
    metadata |= {"name": "kubeadm-config", "namespace": "kube-system"}
    return {"kind": "ConfigMap", "metadata": metadata, "data": {"ClusterConfiguration": yaml.dump(document)}}


def patches(outcome, name):
    return [step.patch for step in steps_of(outcome, Patch) if step.obj.name == name]


def configured(*inside, **configuration):
    cp = FakeControlPlane.of("a", kubeadmConfigSpec={"clusterConfiguration": configuration})
    cp["a"].config, cp.inside = cp.spec["kubeadmConfigSpec"], list(inside)
    return cp


def test_a_rollout_rewrites_kubeadm_config_in_the_new_format_and_keeps_what_is_not_in_the_spec():
    cp = configured(config_map(OLD), scheduler={"extraArgs": [{"name": "v", "value": "2"}]})
    cp["a"].version = "v1.33.0"
    (patch,) = patches(outcome := cp.decide(), "kubeadm-config")
    document = yaml.load(patch["data"]["ClusterConfiguration"].encode(), "kubeadm-config")
    assert document == {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": "v1.34.3",
        "imageRepository": "mirror.test",
        "networking": OLD["networking"],
        "featureGates": {"ControlPlaneKubeletLocalMode": True},
        "scheduler": {"extraArgs": [{"name": "v", "value": "2"}]},
    }
    assert len(created(outcome, "ClusterRoleBinding")) == 2
    cp.inside = [config_map(document)]
    assert patches(cp.decide(), "kubeadm-config") == []


def test_plain_scaling_corrects_kubeadm_config_only_once_a_rollout_has_touched_it():
    cp = configured(config_map(OLD))
    cp.spec["replicas"] = 3
    assert patches(cp.decide(), "kubeadm-config") == []
    cp.inside = [config_map(OLD, annotations={"capyard.dev/kept": ""})]
    assert len(patches(cp.decide(), "kubeadm-config")) == 1


def test_no_rollout_starts_on_a_kubeadm_config_that_cannot_be_read():
    cp = configured(config_map("text"))
    cp["a"].version = "v1.33.0"
    assert created(outcome := cp.decide()) == []
    assert "kubeadm-config holds no ClusterConfiguration" in said(outcome, "RollingOut").message


def test_an_empty_kubeadm_config_is_filled_from_the_spec():
    cp = configured(config_map({}) | {"data": {"ClusterConfiguration": ""}})
    cp["a"].version = "v1.33.0"
    (patch,) = patches(cp.decide(), "kubeadm-config")
    assert "kubernetesVersion: v1.34.3" in patch["data"]["ClusterConfiguration"]
