"""Bootstrap data in the format ignition."""

import json
import os
import random
import subprocess
from pathlib import Path

import msgspec
import pytest
import yaml

from capyard.api.bootstrap import ContainerLinuxConfig
from capyard.api.ignition import reading, translation
from capyard.controllers.bootstrap import tokens
from capyard.kube.core import Secret
from capyard.kube.patches import merge_patch
from capyard.providers.sim.model import ignition as sim_ignition
from capyard.simulator.provider import WorldSim
from tests.controllers.test_worker_stories import operating, reason_of, tell
from tests.support import bootstrap as b
from tests.support import ignition as i
from tests.support import manifests as m
from tests.support import pools
from tests.support.kube import condition
from tests.support.upstream import dev_cluster

IGNITION = {"format": "ignition"}
NAMED_BY_A_COMMAND = {
    "joinConfiguration": {"nodeRegistration": {"name": "${COREOS_EC2_HOSTNAME}"}},
    "preKubeadmCommands": ["envsubst < /etc/kubeadm.yml > /etc/kubeadm.tmp", "mv /etc/kubeadm.tmp /etc/kubeadm.yml"],
}


def made(spec, role="worker"):
    return json.loads(b.data_for(role, IGNITION | spec))


def parse(text, strict=False):
    return reading.parse(ContainerLinuxConfig(additional_config=text, strict=strict))


@pytest.mark.parametrize(("role", "action"), [("init", "init"), ("control-plane", "join"), ("worker", "join")])
def test_a_unit_runs_kubeadm_between_the_users_commands(role, action):
    files, script = sim_ignition.read(b.data_for(role, i.RICH).encode())
    steps = ["set -e", "echo 'a: b' # {{ c }}", f"kubeadm {action} --config /etc/kubeadm.yml --v 3", "echo post"]
    assert [line for line in script.splitlines() if line in steps] == steps
    assert f"kind: {action.title()}Configuration" in files["/etc/kubeadm.yml"].decode()
    assert ("/etc/kubernetes/pki/ca.key" in files) == (role != "worker")
    assert (files["/a"], files["/b"], files["/opt/c"]) == (b"a: b\n  c\n", b"\xff\0\xfe", b"\xff\0\xfe")


def test_a_scalar_means_what_its_field_needs():
    config = made(i.RICH)
    assert [i.files_of(config)[f"/opt/{name}"]["mode"] for name in "abcd"] == [0o755, 0o644, 0o600, 0]
    assert b'REBOOT_STRATEGY="off"' in i.content_of(i.files_of(config)["/etc/coreos/update.conf"])
    assert {"name": "update-engine.service", "mask": True} in config["systemd"]["units"]
    assert config["passwd"]["users"][-1]["groups"] == ["wheel", "100"]
    assert [each["sizeMiB"] for each in config["storage"]["disks"][1]["partitions"]] == [1536, 0]


def test_a_mapping_can_merge_another():
    _, second = parse("storage: {files: [&a {path: /a, mode: 1}, {<<: *a, path: /b}]}").config.storage.files
    assert (second.path, second.mode) == ("/b", 1)


def test_users_text_stays_text():
    rng = random.Random(0)
    for _ in range(20):
        text = "".join(rng.choices([*"\n\r\t'\"#:-%+,\\ é{}[]&*!|>", "{{ a }}", "a"], k=30)) + "\n"
        config = made({"files": [{"path": f"/{text}", "content": text}], "users": [{"name": "a", "gecos": text}]})
        assert i.content_of(i.files_of(config)[f"/{text}"]).decode() == text
        assert config["passwd"]["users"] == [{"name": "a", "gecos": text}]


def test_a_mount_has_the_name_and_the_device_that_systemd_needs():
    units = i.units_of(made({"mounts": [["LABEL=a", "/mnt/my-disk/"], ["/dev/sdb", "/100%"]]}))
    assert "What=/dev/disk/by-label/a\n" in units["mnt-my\\x2ddisk.mount"]
    assert "What=/dev/sdb\nWhere=/100%%\n" in units["100\\x25.mount"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"mounts": [["a"]]}, "spec.mounts[0] needs"),
        ({"mounts": [["a", "/b", "c\n[Service]"]]}, "spec.mounts[0] cannot have a control character"),
        ({"users": [{"name": "../a", "sudo": "ALL"}]}, "spec.users[0].name"),
        ({"files": [{"path": "a"}]}, "must be an absolute path"),
        ({"files": [{"path": "/a", "permissions": "rw"}]}, "(/a) needs its permissions in octal"),
        ({"files": [{"path": "/a", "encoding": "base64", "content": "*"}]}, "is not base64"),
        ({"diskSetup": {"filesystems": [{"device": "/a", "filesystem": "ext3"}]}}, "filesystems[0]: Ignition can"),
        (i.with_additional("storage: {links: [{path: a}]}"), "additionalConfig: storage.links[0].path"),
    ],
)
def test_what_ignition_cannot_do_is_reported_with_its_field(spec, words):
    config = b.config(merge_patch(b.JOINING, IGNITION | spec))
    outcome = b.outcome_of(config, b.machine(), b.cluster(has_run=True), *b.key_secrets())
    assert not outcome.steps and words in outcome.status.conditions[0].message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: [", "is not valid YAML at line"),
        ("a: \0", "control character"),
        ("text", "line 1 must have a mapping"),
        ("[" * 200, "nested more than"),
        ("&a {<<: *a}", "can merge only"),
        (f"a: &a [{'x,' * 999}]\nb: &b {{groups: *a}}\npasswd: {{users: [{'*b,' * 999}]}}", "too large"),
        ("systemd: {}\nsystemd: {}", "line 2 must have a new field's name"),
        ("storage: {files: [{path: /a, mode: '0644'}]}", "storage.files[0].mode: line 1 must have a whole number"),
        ("storage: {files: [{path: /a, contents: {local: a}}]}", "storage.files[0].contents.local"),
        ("storage: {files: [{path: /a, contents: {remote: {url: 'ftp://u:secret@a'}}}]}", "remote.url: must be a URL"),
        ("storage: {disks: [{device: /a, partitions: [{size: 1KiB}]}]}", "partitions[0].size"),
        ("systemd: {units: [{name: a}]}", "systemd.units[0].name: must end in"),
        ('systemd: {units: [{name: a.service, contents: "[Unit]\\nsecret\\n"}]}', "contents: line 2"),
        ("etcd: {name: a}", "etcd: capyard does not support"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_in_additional_config_names_its_place_and_no_value(text, words):
    (error,) = parse(text).errors
    assert words in str(error) and "secret" not in str(error)


@pytest.mark.parametrize("text", ["# nothing", "variant: flatcar", "storage: {files: [{path: /a}]}"])
def test_strict_turns_warnings_into_errors(text):
    assert not parse(text).errors and parse(text).warnings == parse(text, strict=True).errors != ()


def test_damaged_additional_config_is_refused_or_translated():
    rng, accepted = random.Random(0), 0
    for _ in range(150):
        at = rng.randrange(len(i.ADDITIONAL))
        parsed = parse(i.ADDITIONAL[:at] + rng.choice(["", "~", "[]", "{}", "-1", "*text"]) + i.ADDITIONAL[at + 3 :])
        if not parsed.errors:
            accepted += bool(json.dumps(translation.to_ignition(parsed.config)))
    assert 0 < accepted < 150


def test_a_pools_token_is_found_in_its_data():
    secret = b.secret("a", {"value": b.data_for("worker", IGNITION), "format": "ignition"})
    assert tokens.in_data(msgspec.convert(secret, Secret)) == [b.TOKEN]


def using(spec, objects):
    places = {
        "KubeadmControlPlane": {"kubeadmConfigSpec": spec},
        "KubeadmConfigTemplate": {"template": {"spec": spec}},
        "KubeadmConfig": spec,
    }
    return [merge_patch(obj, {"spec": places[obj["kind"]]}) if obj["kind"] in places else obj for obj in objects]


def test_sim_boots_a_control_plane_workers_and_a_pool_from_ignition():
    async def story():
        async with operating(
            *using(i.RICH | NAMED_BY_A_COMMAND, [*m.sim_cluster(control_planes=3), *pools.sim_pool(replicas=1)])
        ) as op:
            assert len(op.worker_nodes()) == 3
            assert [reason_of(each, "Ready") for each in op.world.server.objects("cluster.x-k8s.io", "Machine")] == [
                "Ready"
            ] * 6

    tell(story)


def test_a_provider_whose_hosts_cannot_run_ignition_makes_none_and_says_why(monkeypatch):
    monkeypatch.setattr(WorldSim, "bootstrap_formats", ("cloud-config",))

    async def story():
        async with operating(*using(IGNITION, m.sim_cluster(workers=0))) as op:
            (machine,) = op.world.server.objects("cluster.x-k8s.io", "Machine")
            assert "hosts can run only cloud-config" in condition(machine, "InfrastructureReady")["message"]
            assert not op.site.cluster.hosts

    tell(story)


def test_sim_runs_no_kubeadm_whose_unit_is_masked():
    masked = i.with_additional("systemd: {units: [{name: kubeadm.service, mask: true}]}")
    assert "kubeadm join" not in sim_ignition.read(b.data_for("worker", masked).encode())[1]


def meaning(value, name=""):
    """The config without empty parts, comments and blank lines. Keys and tokens differ from cluster to cluster."""
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if isinstance(value, dict) and value.get("contents", "") and "path" in value:
        path, content = value["path"], value["contents"]
        if path.startswith("/etc/kubernetes/pki/"):
            content = i.content_of(value).startswith(b"-----BEGIN")
        elif path == "/etc/kubeadm.yml":
            content = [each["kind"] for each in yaml.safe_load_all(i.content_of(value)) if each]
        elif path in ("/etc/kubeadm.sh", "/etc/ntp.conf", "/etc/ssh/sshd_config"):
            content = settings(i.content_of(value).decode())
        elif content["source"].startswith("data:"):
            content = i.content_of(value)
        return meaning(value | {"contents": None}) | {"contents": meaning(content)}
    if isinstance(value, dict):
        return {key: kept for key, each in value.items() if (kept := meaning(each, key)) not in ({}, [], None)}
    return settings(value) if name == "contents" and isinstance(value, str) else value


def settings(text):
    lines = (line.partition(" # handled")[0].rstrip() for line in text.splitlines())
    return [line for line in lines if line and (line[0] != "#" or line[1:2] == "!")]


def warnings_of(data):
    """What Ignition's validator says of data that it accepts, without the positions."""
    validator = Path(os.environ["CAPYARD_TEST_UPSTREAM"], "ignition-validate")
    lines = subprocess.run([validator, "-"], input=data, capture_output=True, check=True).stdout.splitlines()
    return [line for line in lines if not line.startswith((b"warning at", b" "))]


@pytest.mark.e2e
def test_the_data_means_what_upstreams_does_and_ignition_accepts_it(upstream_programs):
    flags = ("--gates", "ReconcilerRateLimiting=false,KubeadmBootstrapFormatIgnition=true")
    with upstream_programs.managers(flags=flags) as upstream:
        kube = upstream.kube()
        kube.apply(using(i.RICH, dev_cluster(control_planes=3, workers=1)))
        kube.wait(lambda: sum(bool(each["spec"].get("providerID")) for each in kube.list("Machine")) >= 3, timeout=200)
        roles = set()
        for config in kube.list("KubeadmConfig"):
            if not config.get("status", {}).get("dataSecretName"):
                continue
            joining = config["spec"].get("joinConfiguration", {})
            role = "control-plane" if "controlPlane" in joining else "worker" if "discovery" in joining else "init"
            ours, theirs = b.data_for(role, i.RICH), kube.secret(config["metadata"]["name"])["value"]
            assert meaning(json.loads(ours)) == meaning(json.loads(theirs))
            assert warnings_of(ours.encode()) == warnings_of(theirs)
            roles.add(role)
        assert roles == {"init", "control-plane", "worker"}
