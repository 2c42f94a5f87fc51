"""The objects around a KubeadmConfig, a spec with every field set, and cloud-config read as cloud-init reads it."""

import base64
from functools import cache

import jinja2
import yaml

from capyard.controllers.bootstrap.controller import decide
from capyard.controllers.bootstrap.data import WriteData
from capyard.kube import pki
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support.views import NOW, model_of, steps_of, view_of

TOKEN = "abcdef.0123456789abcdef"
DISCOVERY = {"token": TOKEN, "apiServerEndpoint": "127.0.0.1:6443", "caCertHashes": ["sha256:" + "0" * 64]}
JOINING = {"joinConfiguration": {"discovery": {"bootstrapToken": DISCOVERY}}}


def owned_by(kind, name, api_version=m.CORE, uid=None):
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid or f"uid-{kind}-{name}"}]


def secret(name, data, type_="cluster.x-k8s.io/secret", labelled=True, **metadata):
    encoded = {key: base64.b64encode(v.encode() if isinstance(v, str) else v).decode() for key, v in data.items()}
    metadata = {"name": name, "labels": {m.CLUSTER_LABEL: "c"} if labelled else {}, **metadata}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_, "data": encoded}


def authority(name="ca"):
    return _authority(name)


@cache
def _authority(name):
    return pki.new_ca(name, algorithm="ECDSA-P256")


def key_secret(purpose, **options):
    return secret(f"c-{purpose}", {"tls.crt": authority(purpose).cert, "tls.key": authority(purpose).key}, **options)


def key_secrets():
    return [key_secret(purpose) for purpose in ("ca", "etcd", "proxy", "sa")]


def cluster(has_run=False, control_plane=False, **spec):
    """Its stamp, not its status, says whether it has run."""
    body = m.cluster("c", control_plane, **({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}} | spec))
    body["metadata"]["annotations"] = {"capyard.dev/seen-uid-Cluster-c": "c/0123" if has_run else "c"}
    return body | {"status": {"initialization": {"infrastructureProvisioned": True}}}


def machine(name="a", control_plane=False, **spec):
    return m.standalone_machine(name, control_plane=control_plane, **spec)[2]


def config(spec=None, name="a", owner="Machine", **status):
    metadata = {"labels": {m.CLUSTER_LABEL: "c"}, "ownerReferences": owned_by(owner, name) if owner else []}
    return m.manifest(m.BOOTSTRAP, "KubeadmConfig", name, spec or {}, **metadata) | {"status": status}


def data_secret(name="a", value="data"):
    return secret(name, {"value": value}, ownerReferences=owned_by("KubeadmConfig", name, m.BOOTSTRAP))


def outcome_of(subject, *objects, now=NOW, **world):
    return decide(model_of(subject), view_of(subject, *objects, **world), now, 0)


def data_for(role, spec, *objects, version=m.VERSION, around=None):
    """The text of the data for `init`, `control-plane` or `worker`, discovery having been filled in."""
    if role != "init":
        spec = merge_patch(JOINING, spec)
    if role == "control-plane":
        spec = merge_patch({"joinConfiguration": {"controlPlane": {}}}, spec)
    owner = machine(control_plane=role != "worker", version=version)
    outcome = outcome_of(config(spec), owner, around or cluster(has_run=role != "init"), *key_secrets(), *objects)
    steps = steps_of(outcome, WriteData)
    assert steps, outcome.status.conditions
    return steps[0].encoded().decode()


def rendered(text, **meta_data):
    """What cloud-init makes of the data: Jinja first, and then YAML."""
    header, _, body = text.partition("\n")
    assert header == "## template: jinja"
    template = jinja2.Template(body, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return yaml.safe_load(template.render(ds={"meta_data": meta_data}) + "\n")


def files_of(cloud_config):
    return {entry["path"]: entry for entry in cloud_config["write_files"]}


def kubeadm_documents(cloud_config):
    (content,) = (entry["content"] for entry in cloud_config["write_files"] if "/run/kubeadm/" in entry["path"])
    return {document["kind"]: document for document in yaml.safe_load_all(content)}


def _every_field():
    def args(name):
        return [{"name": name, "value": "1"}, {"name": "empty", "value": ""}]

    selector = {"name": "n", "key": "k", "optional": True}
    envs = [
        {"name": "A", "value": "on"},
        {"name": "B", "valueFrom": {"configMapKeyRef": selector}},
        {"name": "C", "valueFrom": {"secretKeyRef": selector}},
        {"name": "D", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}}},
        {"name": "E", "valueFrom": {"fileKeyRef": {"volumeName": "v", "path": "p", "key": "k", "optional": True}}},
        {
            "name": "F",
            "valueFrom": {"resourceFieldRef": {"containerName": "c", "resource": "limits.cpu", "divisor": "1m"}},
        },
    ]
    volume = {"name": "v", "hostPath": "/h", "mountPath": "/m", "pathType": "Directory", "readOnly": True}
    component = {"extraArgs": args("v"), "extraEnvs": envs, "extraVolumes": [volume]}
    image = {"imageRepository": "registry.example.com", "imageTag": "v1.2.3"}
    endpoint = {"advertiseAddress": "192.0.2.7", "bindPort": 7443}
    waits = ("controlPlaneComponentHealthCheck", "kubeletHealthCheck", "kubernetesAPICall", "etcdAPICall")
    node = {
        "nodeRegistration": {
            "name": "node",
            "criSocket": "unix:///run/containerd/containerd.sock",
            "taints": [{"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": "2030-01-01T00:00:00Z"}],
            "kubeletExtraArgs": args("max-pods"),
            "ignorePreflightErrors": ["Swap"],
            "imagePullPolicy": "Never",
            "imagePullSerial": False,
        },
        "skipPhases": ["preflight"],
        "patches": {"directory": "/etc/patches"},
        "timeouts": {f"{name}Seconds": 240 for name in waits} | {"tlsBootstrapSeconds": 3661, "discoverySeconds": 0},
    }
    token = {"token": TOKEN, "description": "d", "usages": ["signing", "authentication"]}
    source = {"secret": {"name": "extra", "key": "text"}}
    stacked = {
        "clusterConfiguration": {
            "apiServer": component | {"certSANs": ["api.example.com"]},
            "controllerManager": component,
            "scheduler": component,
            "etcd": {
                "local": image
                | {"dataDir": "/d", "extraArgs": args("e"), "extraEnvs": envs}
                | {"serverCertSANs": ["s.example.com"], "peerCertSANs": ["p.example.com"]}
            },
            "dns": image,
            "controlPlaneEndpoint": "api.example.com:443",
            "imageRepository": "registry.example.com",
            "featureGates": {"RootlessControlPlane": False},
            "certificatesDir": "/pki",
            "certificateValidityPeriodDays": 30,
            "caCertificateValidityPeriodDays": 300,
            "encryptionAlgorithm": "RSA-3072",
        },
        "initConfiguration": node
        | {
            "bootstrapTokens": [
                token | {"ttlSeconds": 59, "groups": ["system:bootstrappers:a"]},
                token | {"expires": "2040-01-01T00:00:00Z"},
            ],
            "localAPIEndpoint": endpoint,
        },
        "joinConfiguration": node
        | {
            "discovery": {"bootstrapToken": DISCOVERY | {"unsafeSkipCAVerification": True}, "tlsBootstrapToken": TOKEN},
            "controlPlane": {"localAPIEndpoint": endpoint},
            "caCertPath": "/pki/ca.crt",
        },
        "files": [
            {"path": "/a", "owner": "ops:ops", "permissions": "0600", "content": "a: b", "append": True},
            {"path": "/b", "contentFrom": source},
            {"path": "/c", "content": "YQ==", "encoding": "base64"},
            {"path": "/d", "content": '{{ printf "%d" 7 }}\n', "contentFormat": "Template"},
        ],
        "users": [
            {"name": "ops", "gecos": "Ops", "homeDir": "/ops", "shell": "/bin/sh", "primaryGroup": "ops"}
            | {"groups": "adm, docker", "sudo": "ALL=(ALL) NOPASSWD:ALL", "inactive": True, "passwd": "$6$x"}
            | {"lockPassword": False, "sshAuthorizedKeys": ["ssh-ed25519 AAAA ops\n"]},
            {"name": "guest", "passwdFrom": source, "sudo": "False"},
        ],
        "ntp": {"enabled": False, "servers": ["time.example.com"]},
        "diskSetup": {
            "partitions": [
                {"device": "/dev/sdb", "tableType": "gpt", "layout": True, "overwrite": False},
                {
                    "device": "/dev/sdc",
                    "diskLayout": [
                        {"percentage": 50, "partitionType": "Linux"},
                        {"percentage": 20, "partitionType": "LVM"},
                        {"percentage": 30},
                    ],
                },
            ],
            "filesystems": [
                {"device": "/dev/sdb", "filesystem": "ext4", "label": "etcd", "partition": "1", "overwrite": True}
                | {"replaceFS": "ntfs", "extraOpts": ["-E", "lazy_itable_init=1"]}
            ],
        },
        "mounts": [["LABEL=etcd", "/d"]],
        "bootCommands": ["echo boot"],
        "preKubeadmCommands": ["echo pre"],
        "postKubeadmCommands": ["echo post"],
        "verbosity": 0,
    }
    external = {"endpoints": ["https://192.0.2.8:2379"], "caFile": "/e/ca", "certFile": "/e/crt", "keyFile": "/e/key"}
    connection = {"server": "https://api.example.com", "tlsServerName": "n", "certificateAuthorityData": "Y2E="}
    plugin = {"command": "login", "args": ["-v"], "env": [{"name": "A", "value": "b"}], "provideClusterInfo": True}
    kubeconfig = {
        "cluster": connection | {"insecureSkipTLSVerify": True, "proxyURL": "http://proxy.example.com"},
        "user": {"exec": plugin | {"apiVersion": "v1"}, "authProvider": {"name": "oidc", "config": {"a": "b"}}},
    }
    others = {
        "clusterConfiguration": {"etcd": {"external": external}},
        "joinConfiguration": {"discovery": {"file": {"kubeConfigPath": "/discovery", "kubeConfig": kubeconfig}}},
    }
    return stacked, others


EVERY_FIELD, THEIR_ALTERNATIVES = _every_field()
"""Between them they set every field: the second has those that exclude some of the first."""


def sources():
    """The Secrets that those two specs need."""
    extra = {"text": "from a Secret\n", "textx": "another"}
    return [
        secret("extra", extra, "Opaque", False),
        secret("extrax", {"text": "x"}),
        key_secret("apiserver-etcd-client"),
    ]
