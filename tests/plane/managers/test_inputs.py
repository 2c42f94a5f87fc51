"""What a Deployment's Pod is given, and which Deployments are refused."""

import msgspec
import pytest

from capyard.errors import BadInput, Failure
from capyard.kube.core import Secret
from capyard.plane.home import Home
from capyard.plane.managers import checks, inputs
from capyard.plane.managers.deployments import ConfigMap, Container, Deployment, Service, TokenFile
from capyard.plane.managers.installer import Installer

STORED = {
    (Secret, "s"): {"token": b"hunter22", "tls.crt": b"public"},
    (ConfigMap, "c"): {"A": b"a", "LD_PRELOAD": b"x"},
}
FROM_SECRET = {"name": "T", "valueFrom": {"secretKeyRef": {"name": "s", "key": "token"}}}
MANAGER = {"name": "manager", "image": "127.0.0.1:1/acme:v1"}


def manifest(pod=None, **container):
    spec = {"template": {"spec": {"containers": [MANAGER | container]} | (pod or {})}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d", "namespace": "n"}, "spec": spec}


def collect(pod=None, **container):
    return inputs.collect(msgspec.convert(manifest(pod, **container), Deployment), lambda *key: STORED.get(key))


def test_variables_are_filled_in_as_the_kubelet_does():
    env = [
        FROM_SECRET,
        {"name": "B", "value": "$(A)-$(T)-$$(A)-$(LATER)"},
        {"name": "LATER", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
        {"name": "ABSENT", "valueFrom": {"secretKeyRef": {"name": "s", "key": "no", "optional": True}}},
        {"name": "MEMORY", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}},
    ]
    pod = collect(env=env, envFrom=[{"configMapRef": {"name": "c"}}], resources={"limits": {"memory": "1Gi"}})
    texts = {name: value.text for name, value in pod.variables["manager"].items()}
    assert texts == {"A": "a", "T": "hunter22", "B": "a-hunter22-$(A)-$(LATER)", "LATER": "n", "MEMORY": "1024"}
    assert pod.secrets == {b"hunter22"} and "hunter22" not in repr(pod)


def test_a_projected_volume_has_the_files_of_all_its_sources():
    sources = [
        {"secret": {"name": "s", "items": [{"key": "token", "path": "a/b"}]}},
        {"configMap": {"name": "absent", "optional": True}},
        {"serviceAccountToken": {"path": "t", "audience": "cloud"}},
    ]
    pod = collect(
        {"volumes": [{"name": "v", "projected": {"sources": sources}}]}, volumeMounts=[{"name": "v", "mountPath": "/v"}]
    )
    assert pod.volumes == {"v": {"a/b": b"hunter22", "t": TokenFile(path="t", audience="cloud")}}


def test_readiness_waits_for_the_webhooks_port_and_not_for_the_skipped_proxys():
    proxy = {"name": "kube-rbac-proxy", "ports": [{"containerPort": 8443}]}
    manager = MANAGER | {"ports": [{"name": "hooks", "containerPort": 9443}]}
    pod = msgspec.convert(manifest({"containers": [proxy, manager]}), Deployment).pod
    ports = [{"port": 443, "targetPort": "hooks"}, {"port": 443, "targetPort": 8443}, {"port": 8080}]
    assert pod.webhook_ports(msgspec.convert({"spec": {"ports": [each]}}, Service) for each in ports) == {9443}


def test_a_missing_input_is_named():
    with pytest.raises(Failure, match="Secret n/absent does not exist"):
        collect(envFrom=[{"secretRef": {"name": "absent"}}])


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (manifest({"containers": [MANAGER, {"name": "agent"}]}), "it has manager, agent"),
        (manifest({"initContainers": [{"name": "mesh", "restartPolicy": "Always"}]}), "container mesh is a sidecar"),
        (
            manifest({"volumes": [{"name": "v", "hostPath": {}}]}, volumeMounts=[{"name": "v", "mountPath": "/v"}]),
            "mounts the volume v, which is not",
        ),
        (manifest(securityContext={"privileged": True}), "container manager is privileged"),
        (manifest(env=[FROM_SECRET, {"name": "U", "value": "x$(T)"}], args=["--url=$(U)"]), r"arguments, as \$\(U\)"),
        (manifest(envFrom=[{"secretRef": {"name": "s"}}], args=["$(token)"]), r"arguments, as \$\(token\)"),
        (manifest(args="--one"), r"Deployment d: Expected `array.*containers\[0\].args"),
        (manifest() | {"kind": "DaemonSet"}, "DaemonSet d: only Deployments run"),
    ],
)
async def test_what_cannot_run_is_refused_by_name_before_any_pull_or_write(tmp_path, obj, message):
    with pytest.raises(BadInput, match=message):
        await Installer(Home(tmp_path)).prepare({"infrastructure-acme": [obj]})
    assert not list(tmp_path.iterdir())


async def test_a_program_for_nothing_is_refused(tmp_path):
    proxied = manifest({"containers": [{"name": "kube-rbac-proxy"}, MANAGER]})
    with pytest.raises(BadInput, match=r"--program amce names nothing.*infrastructure-acme, d/manager\.$"):
        await Installer(Home(tmp_path), ["amce=/bin/sh"]).prepare({"infrastructure-acme": [proxied]})


@pytest.mark.parametrize(
    ("edit", "is_other_code"),
    [
        ({"args": ["--v=4"], "env": [{"name": "REGION", "value": "x"}]}, False),
        ({"volumeMounts": [{"name": "v", "mountPath": "/etc/ssl/certs/own.crt"}]}, False),
        ({"image": "other"}, True),
        ({"command": ["/bin/sh"]}, True),
        ({"args": ["-c", "id"]}, True),
        ({"env": [{"name": "LD_PRELOAD", "value": "/v/x.so"}]}, True),
        ({"volumeMounts": [{"name": "v", "mountPath": "/tmp/../usr/lib/python3"}]}, True),
    ],
)
def test_settings_may_be_edited_but_not_the_code(edit, is_other_code):
    before, after = (checks.code_digest(msgspec.convert(each, Container)) for each in (MANAGER, MANAGER | edit))
    assert (before != after) == is_other_code
