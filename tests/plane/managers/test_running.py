"""A manager's process, its files, its log and its Deployment's status, with no API server."""

import json
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from capyard.errors import Failure
from capyard.plane.home import ManagerRecord, ManagerState
from capyard.plane.managers import container, status
from capyard.plane.managers.deployments import Deployment, Mount, PodSpec, Template, TokenFile
from capyard.plane.managers.inputs import Pod
from capyard.plane.managers.launch import Launch
from capyard.plane.managers.output import Output, cause
from capyard.plane.managers.root import Root
from capyard.plane.managers.volumes import Volumes


async def run(tmp_path, script, **options):
    """The last line of a Python script's output, and the ports that it has bound."""
    output, ports = Output(tmp_path / "log"), {}
    launch = Launch(sys.executable, [sys.executable, "-S", "-c", script], **options)
    async with container.running(launch, output, ports, lambda: None) as process:
        await process.wait()
    return output.cause, ports


async def test_every_listener_ends_up_on_loopback(tmp_path):
    script = """
from socket import *
import json
asked = [(SOCK_STREAM, 9443), (SOCK_STREAM, 0), (SOCK_DGRAM, 53)]
sockets = [socket(AF_INET, sort) for sort, _ in asked]
for each, (_, port) in zip(sockets, asked):
    each.bind(("", port))
print(json.dumps([each.getsockname() for each in sockets]))
"""
    line, ports = await run(tmp_path, script)
    addresses = json.loads(line)
    assert [host for host, _ in addresses] == ["127.0.0.1"] * 3
    assert ports == {9443: addresses[0][1]}


async def test_a_program_reaches_its_own_port_by_the_number_that_it_asked_for(tmp_path):
    script = """
from socket import *
server = create_server(("", 9443))
for timeout in None, 30:
    create_connection(("0.0.0.0", 9443), timeout).sendall(b"me")
print(server.accept()[0].recv(2) + server.accept()[0].recv(2))
"""
    assert (await run(tmp_path, script))[0] == "b'meme'"


async def test_a_program_can_be_kept_from_running_others(tmp_path):
    script = "import os; os.execv('/bin/echo', ['echo', 'ran'])"
    assert (await run(tmp_path, script))[0] == "ran"
    assert "PermissionError" in (await run(tmp_path, script, may_run_others=False))[0]


def test_volumes_lie_among_the_images_files_and_change_none_of_them(tmp_path):
    (base := tmp_path / "image").joinpath("run").mkdir(parents=True)
    (base / "run/own").write_text("the image's")
    (base / "var").mkdir()
    (base / "var/run").symlink_to("../run")
    before, root = sorted(base.rglob("*")), Root(tmp_path / "root")
    root.add_volume("empty")
    root.write("secret", "key", b"secret")
    places = [("secret", "/tmp/certs", ""), ("empty", "/tmp", ""), ("secret", "/var/run/one", "key")]
    root.arrange(base, [Mount(name=name, mount_path=path, sub_path=sub) for name, path, sub in places], is_root=False)
    found = [root.outside(path).read_text() for path in ("/tmp/certs/key", "/var/run/one", "/var/run/own")]
    assert found == ["secret", "secret", "the image's"]
    with pytest.raises(Failure, match="leads out"):
        root.write("secret", "../../../escaped", b"")
    root.erase()
    assert sorted(base.rglob("*")) == before


def test_a_volume_at_tmp_does_not_hide_the_computers_files_from_a_script(tmp_path):
    root = Root(tmp_path)
    root.add_volume("empty")
    with tempfile.NamedTemporaryFile(dir="/tmp") as interpreter:
        root.arrange(Path("/"), [Mount(name="empty", mount_path="/tmp")], is_root=False)
        assert root.outside(interpreter.name).samefile(interpreter.name)


async def test_a_token_is_renewed_at_half_its_life(tmp_path):
    asked = []

    async def request(method, path, body):
        asked.append((path, body["spec"]["audiences"]))
        return json.dumps({"status": {"token": f"token-{len(asked)}"}})

    api = SimpleNamespace(request=request, config=SimpleNamespace(server="https://127.0.0.1:1", ca=b"ca"))
    files = {"v": {"t": TokenFile(path="t", audience="cloud", expiration_seconds=600)}}
    pod = Pod("n", Template(spec=PodSpec(containers=(), service_account_name="a")), {}, files, frozenset())
    volumes, seen = Volumes(api, pod, {}, Root(tmp_path), Output(tmp_path / "log")), []
    for now in 0, 299, 300, 183 * 86400:
        await volumes.refresh(now)
        seen.append([(tmp_path / ".volumes" / name).read_text() for name in ("v/t", ".account/token")])
    assert seen == [["token-1", "token-2"]] * 2 + [["token-3", "token-2"], ["token-4", "token-5"]]
    assert asked[0] == ("/api/v1/namespaces/n/serviceaccounts/a/token", ["cloud"])


def test_credentials_are_hidden_even_in_parts_and_across_writes(tmp_path):
    output = Output(log := tmp_path / "log")
    output.hide(
        [b"[default]\naws_access_key_id = AKIA1234\naws_secret_access_key = abc/def+ghi12345\n", b"pass word\n"]
    )
    for chunk in b"aws_secret_access_key is abc/de", b"f+ghi12345 for AKIA1234\nand pass word":
        output.write(chunk)
    output.flush()
    lines = [line.partition(" ")[2] for line in log.read_text().splitlines()]
    assert lines == ["aws_secret_access_key is [hidden] for [hidden]", "and [hidden]"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("flag provided but not defined: -x\nUsage of /manager:\n  -v int\n", "flag provided but not defined: -x"),
        ("panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:9 +0x1\n", "panic: nil map"),
        ('E0102 03:04:05 1 m.go:1] "no" err=<\n\tbad key\n >\nI0102 03:04:06 1 m.go:2] "Stopping"', "err=< bad key"),
        ('{"level":"error","msg":"no CRD"}\n{"level":"info","msg":"failed to stop"}', '"no CRD"}'),
        ("2027\tERROR\tsetup\tno lease\nmain.main\n\t/src/main.go:9\nruntime.main\n\t/go/proc.go:2", "no lease"),
    ],
)
def test_the_line_that_matters(text, expected):
    assert cause(text.splitlines()).endswith(expected)


def test_a_deployments_status_is_written_only_when_it_changes():
    now, spec = datetime(2027, 1, 1, tzinfo=UTC), {"replicas": 2, "template": {"spec": {"containers": []}}}
    ready = ManagerRecord(state=ManagerState.READY, is_ready=True, problem="")
    written = status.patch(msgspec.convert({"spec": spec}, Deployment), ready, True, now)
    assert written["availableReplicas"] == written["updatedReplicas"] == 2
    stored = msgspec.convert({"spec": spec, "status": {k: v for k, v in written.items() if v}}, Deployment)
    assert status.patch(stored, ready, True, now + timedelta(days=1)) is None
    failing = status.patch(stored, ManagerRecord(state=ManagerState.FAILING, problem="exited"), True, now)
    assert [(each["status"], each["message"]) for each in failing["conditions"]] == [
        ("False", "The manager exited")
    ] * 2
