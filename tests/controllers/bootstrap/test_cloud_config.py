"""What the bootstrap data says."""

import base64
import copy
import gzip
import json

import msgspec
import pytest
import yaml

from capyard.api.bootstrap import KubeadmConfigSpec
from capyard.api.openapi import schema_of
from capyard.controllers.bootstrap import jinja_yaml
from capyard.controllers.bootstrap.controller import decide
from capyard.controllers.bootstrap.data import WriteData
from capyard.kube.patches import merge_patch
from capyard.lifecycle import kubeadm
from tests.support import bootstrap as b
from tests.support import manifests as m
from tests.support.views import NOW, model_of, steps_of, view_of

OLD = "v1.30.9"
SENTINEL = "echo success > /run/cluster-api/bootstrap-success.complete"


def parsed(role, spec, *objects, **options):
    return yaml.safe_load(b.data_for(role, spec, *b.sources(), *objects, **options))


def leaves(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    if children is None:
        return [path]
    return [leaf for key, child in children for leaf in leaves(child, (*path, key))]


def dotted(path):
    return ".".join(part for part in path if isinstance(part, str))


def fields_of(schema, path=()):
    schema = schema.get("items", schema)
    if "items" in schema:
        return fields_of(schema, path)
    if "properties" not in schema:
        return {dotted(path)}
    return {field for name, child in schema["properties"].items() for field in fields_of(child, (*path, name))}


def altered(spec, path):
    spec = section = json.loads(json.dumps(spec))
    for part in path[:-1]:
        section = section[part]
    value = section[path[-1]]
    if isinstance(value, str):
        section[path[-1]] = value.replace("-01-01T", "-02-02T") if "-01-01T" in value else value + "x"
    else:
        section[path[-1]] = not value if isinstance(value, bool) else value + 1
    return spec


def fields_without_effect(version):
    """Those whose change leaves the data of both `init` and a join as it was."""

    world = [b.machine(control_plane=True, version=version), *b.key_secrets(), *b.sources()]
    views = {role: view_of(b.cluster(has_run=role == "join"), *world) for role in ("init", "join")}

    def data(spec, role):
        spec = merge_patch({"joinConfiguration": {"controlPlane": {}}}, spec)
        (step,) = steps_of(decide(model_of(b.config(spec)), views[role], NOW, 0), WriteData)
        return step.body

    ignored = set()
    for spec in (b.EVERY_FIELD, b.THEIR_ALTERNATIVES):
        before = {role: data(spec, role) for role in ("init", "join")}
        for path in {dotted(path): path for path in leaves(spec)}.values():
            role = "join" if path[0] == "joinConfiguration" else "init"
            if data(altered(spec, path), role) == before[role]:
                ignored.add(dotted(path))
    return ignored


def test_the_specs_under_test_set_every_field_of_the_model():
    used = {dotted(path) for spec in (b.EVERY_FIELD, b.THEIR_ALTERNATIVES) for path in leaves(spec)}
    unused = {
        field
        for field in fields_of(schema_of(KubeadmConfigSpec))
        if not any(f"{each}.".startswith(f"{field}.") for each in used)
    }
    assert unused == {
        "format",
        "ignition.containerLinuxConfig.additionalConfig",
        "ignition.containerLinuxConfig.strict",
    }


def test_every_field_reaches_the_data():
    assert fields_without_effect(m.VERSION) == set()


def test_what_v1beta3_cannot_be_told_is_named_and_nothing_else_is_dropped():
    named = kubeadm.left_out(msgspec.convert(b.EVERY_FIELD, KubeadmConfigSpec), OLD)
    ignored = fields_without_effect(OLD)
    assert all(any(field.startswith(each) for field in ignored) for each in named)
    assert {field for field in ignored if not field.startswith(tuple(named))} == {
        # These shape the keys that capyard generates.
        "clusterConfiguration.caCertificateValidityPeriodDays",
        "clusterConfiguration.encryptionAlgorithm",
        # Admission keeps it equal to init's, which every host reads from the ClusterConfiguration.
        "joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
    }


def test_the_host_settings_are_in_cloud_inits_words():
    data = parsed("init", b.EVERY_FIELD)
    files = b.files_of(data)
    assert [files[path] for path in ("/a", "/b", "/c", "/d")] == [
        {"path": "/a", "owner": "ops:ops", "permissions": "0600", "append": True, "content": "a: b\n"},
        {"path": "/b", "content": "from a Secret\n"},
        {"path": "/c", "encoding": "base64", "content": "YQ==\n"},
        {"path": "/d", "content": "7\n"},
    ]
    del data["write_files"]
    assert data == {
        "bootcmd": ["echo boot"],
        "runcmd": ["echo pre", f"kubeadm init --config /run/kubeadm/kubeadm.yaml --v 0 && {SENTINEL}", "echo post"],
        "ntp": {"enabled": False, "servers": ["time.example.com"]},
        "users": [
            {"name": "ops", "gecos": "Ops", "homedir": "/ops", "shell": "/bin/sh", "primary_group": "ops"}
            | {"groups": "adm, docker", "sudo": "ALL=(ALL) NOPASSWD:ALL", "inactive": True, "passwd": "$6$x"}
            | {"lock_passwd": False, "ssh_authorized_keys": ["ssh-ed25519 AAAA ops"]},
            {"name": "guest", "passwd": "from a Secret", "sudo": False},
        ],
        "disk_setup": {
            "/dev/sdb": {"table_type": "gpt", "layout": True, "overwrite": False},
            "/dev/sdc": {"layout": [[50, 83], [20, "8e"], 30]},
        },
        "fs_setup": [
            {"device": "/dev/sdb", "filesystem": "ext4", "label": "etcd", "partition": 1, "overwrite": True}
            | {"replace_fs": "ntfs", "extra_opts": ["-E", "lazy_itable_init=1"]}
        ],
        "mounts": [["LABEL=etcd", "/d"]],
    }


def test_v1beta4_has_lists_of_flags_and_durations():
    documents = b.kubeadm_documents(parsed("init", b.EVERY_FIELD))
    cluster, init = documents["ClusterConfiguration"], documents["InitConfiguration"]
    assert {cluster["apiVersion"], init["apiVersion"]} == {"kubeadm.k8s.io/v1beta4"}
    assert cluster["scheduler"]["extraArgs"] == [{"name": "v", "value": "1"}, {"name": "empty", "value": ""}]
    assert (cluster["certificateValidityPeriod"], cluster["caCertificateValidityPeriod"]) == ("720h0m0s", "7200h0m0s")
    assert [init["timeouts"][name] for name in ("etcdAPICall", "tlsBootstrap", "discovery")] == ["4m0s", "1h1m1s", "0s"]
    assert init["bootstrapTokens"][0]["ttl"] == "59s"


def test_v1beta3_has_maps_of_flags_and_its_own_places_for_two_timeouts():
    cluster = b.kubeadm_documents(parsed("init", b.EVERY_FIELD, version=OLD))["ClusterConfiguration"]
    join = b.kubeadm_documents(parsed("control-plane", b.EVERY_FIELD, version=OLD))["JoinConfiguration"]
    assert {cluster["apiVersion"], join["apiVersion"]} == {"kubeadm.k8s.io/v1beta3"}
    assert cluster["etcd"]["local"]["extraArgs"] == {"e": "1", "empty": ""}
    assert join["nodeRegistration"]["kubeletExtraArgs"] == {"max-pods": "1", "empty": ""}
    assert (cluster["apiServer"]["timeoutForControlPlane"], join["discovery"]["timeout"]) == ("4m0s", "1h1m1s")
    assert "timeouts" not in join


@pytest.mark.parametrize(
    ("version", "api"), [("v1.22.0", "3"), ("1.30.14", "3"), ("v1.31.0-rc.1", "4"), ("v2.0.0", "4")]
)
def test_the_format_changes_with_1_31(version, api):
    assert kubeadm.api_version(version) == f"kubeadm.k8s.io/v1beta{api}"


def test_the_name_networks_and_version_come_from_the_cluster_and_the_machine():
    network = {"serviceDomain": "k8s.local", "pods": {"cidrBlocks": ["10.0.0.0/16", "fd00::/56"]}}
    around = b.cluster(clusterNetwork=network, controlPlaneEndpoint={"host": "::1", "port": 443})
    cluster = b.kubeadm_documents(parsed("init", {}, around=around, version="1.33.1"))["ClusterConfiguration"]
    assert cluster["networking"] == {"dnsDomain": "k8s.local", "podSubnet": "10.0.0.0/16,fd00::/56"}
    assert [cluster[name] for name in ("clusterName", "kubernetesVersion", "controlPlaneEndpoint")] == [
        "c",
        "v1.33.1",
        "[::1]:443",
    ]


@pytest.mark.parametrize(("taints", "written"), [(None, None), ([], [])])
def test_no_taints_differs_from_kubeadms_default_taints(taints, written):
    spec = merge_patch({}, {"initConfiguration": {"nodeRegistration": {"name": "n", "taints": taints}}})
    assert b.kubeadm_documents(parsed("init", spec))["InitConfiguration"]["nodeRegistration"]["taints"] == written


def test_a_worker_gets_no_keys_and_joins_tainted_once():
    taint = {"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"}
    for spec in ({}, {"joinConfiguration": {"nodeRegistration": {"taints": [taint]}}}):
        data = parsed("worker", spec)
        assert list(b.files_of(data)) == ["/run/kubeadm/kubeadm-join-config.yaml", "/run/cluster-api/placeholder"]
        assert b.kubeadm_documents(data)["JoinConfiguration"]["nodeRegistration"]["taints"] == [taint]


@pytest.mark.parametrize("role", ["init", "control-plane"])
def test_with_an_external_etcd_a_host_gets_its_client_pair_and_never_its_cas_key(role):
    files = b.files_of(parsed(role, {"clusterConfiguration": b.THEIR_ALTERNATIVES["clusterConfiguration"]}))
    client = b.authority("apiserver-etcd-client")
    assert [files[path]["content"].encode() for path in ("/e/ca", "/e/crt", "/e/key")] == [
        b.authority("etcd").cert,
        client.cert,
        client.key,
    ]
    assert b.authority("etcd").key.decode() not in [file["content"] for file in files.values()]
    assert {file["permissions"] for path, file in files.items() if path.endswith("key")} == {"0600"}


def test_a_discovery_kubeconfig_becomes_a_file_that_kubeadm_is_pointed_at():
    kubeconfig = {
        "cluster": {"server": "https://a", "certificateAuthorityData": "Y2E="},
        "user": {"exec": {"command": "login"}},
    }
    discovery = {"bootstrapToken": None, "file": {"kubeConfigPath": "/k", "kubeConfig": kubeconfig}}
    data = parsed("worker", {"joinConfiguration": {"discovery": discovery}})
    assert b.kubeadm_documents(data)["JoinConfiguration"]["discovery"] == {"file": {"kubeConfigPath": "/k"}}
    written = yaml.safe_load(b.files_of(data)["/k"]["content"])
    assert written["clusters"][0]["cluster"] == {"server": "https://a", "certificate-authority-data": "Y2E="}
    assert written["users"][0]["user"] == {
        "exec": {"command": "login", "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    }


@pytest.mark.parametrize(("encoding", "written"), [("", "base64"), ("gzip", "gzip+base64")])
def test_bytes_that_are_not_text_arrive_intact(encoding, written):
    content = gzip.compress(b"payload")
    file = {"path": "/z", "encoding": encoding, "contentFrom": {"secret": {"name": "z", "key": "z"}}}
    entry = b.files_of(parsed("worker", {"files": [file]}, b.secret("z", {"z": content})))["/z"]
    assert (entry["encoding"], base64.b64decode(entry["content"])) == (written, content)


@pytest.mark.parametrize(("version", "text"), [("1.33.1", "v1.33.1\n"), ("1.33", "v1.33.0\n"), ("", "none\n")])
def test_a_template_knows_the_control_planes_version_if_there_is_one(version, text):
    content = "{{ if .controlPlane }}{{ .controlPlane.version }}{{ else }}none{{ end }}"
    spec = {"files": [{"path": "/v", "contentFormat": "Template", "content": content}]}
    around = b.cluster(has_run=True, control_plane=bool(version))
    assert b.files_of(parsed("worker", spec, m.control_plane(version=version), around=around))["/v"]["content"] == text


def test_the_data_means_what_upstreams_does(shared_data):
    """Each KubeadmConfig of a cluster that upstream made, against the Secret that upstream made from it."""
    objects = [yaml.safe_load(path.read_text()) for path in (shared_data / "backups/clusterctl").iterdir()]
    by_name = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    configs = [obj for obj in objects if obj["kind"] == "KubeadmConfig"]
    assert len(configs) == 5
    for config in configs:
        name = config["metadata"]["name"]
        theirs = yaml.safe_load(base64.b64decode(by_name["Secret", name]["data"]["value"]))
        owner = by_name["Machine", name]
        joins_as = "control-plane" if m.CONTROL_PLANE_LABEL in owner["metadata"]["labels"] else "worker"
        role = "init" if "InitConfiguration" in b.kubeadm_documents(theirs) else joins_as
        around = b.cluster(role != "init", clusterNetwork=by_name["Cluster", "c"]["spec"]["clusterNetwork"])
        node_files = b.secret("node-files", {"conf": "from a Secret\n"})
        ours = parsed(role, config["spec"], node_files, version=owner["spec"]["version"], around=around)
        assert meaning(ours) == meaning(theirs)


def meaning(cloud_config):
    """Without the keys themselves, the placeholder's words, and spacing."""
    result = copy.deepcopy(cloud_config)
    for file in result["write_files"]:
        if file["path"].startswith(("/etc/kubernetes/pki/", "/run/cluster-api/")):
            del file["content"]
        elif file["path"].startswith("/run/kubeadm/"):
            file["content"] = b.kubeadm_documents(cloud_config)
    return result | {"runcmd": [command.split() for command in result["runcmd"]]}


def test_it_is_a_jinja_template_of_a_cloud_config():
    assert jinja_yaml.dump_cloud_config({"runcmd": ["a"]}).startswith("## template: jinja\n#cloud-config\n")
