"""The API for writing an extension, and its command line."""

import asyncio
import base64
import json
import socket
import threading

import pytest

from capyard.extensions import Extension, Refusal, hooks
from capyard.extensions.server import serving
from capyard.kube import https, pki, yaml
from capyard.kube.api import Unreachable
from tests.support import loopback

CLUSTER = json.dumps({"cluster": {"metadata": {"name": "c"}, "spec": {}}}).encode()
CREATE = hooks.BEFORE_CLUSTER_CREATE


def raising(error):
    def handler(request):
        raise error

    return handler


async def waiting(request):
    return hooks.RetryResponse(retry_after_seconds=3, message=request.cluster.name)


@pytest.mark.parametrize(
    ("handler", "body", "expected"),
    [
        (lambda request: None, CLUSTER, {"status": "Success"}),
        (waiting, CLUSTER, {"status": "Success", "retryAfterSeconds": 3, "message": "c"}),
        (raising(Refusal("no quota")), CLUSTER, {"status": "Failure", "message": "no quota"}),
        (raising(KeyError("hunter2")), CLUSTER, {"message": "it raised KeyError; the extension's log says more"}),
        (lambda request: 30, CLUSTER, {"status": "Failure", "message": "it returned int, not RetryResponse or None"}),
        (waiting, b"{}", {"message": "cannot read the request: Object missing required field `cluster`"}),
    ],
)
async def test_what_a_handler_does_becomes_a_response(handler, body, expected):
    extension = Extension("ext")
    extension.on(CREATE, name="h")(handler)
    answer = json.loads(await extension.answer(CREATE.path("h"), body))
    assert answer.items() >= {"kind": "BeforeClusterCreateResponse", **expected}.items()


def test_a_bad_name_or_timeout_is_refused_at_once():
    extension = Extension("ext")
    extension.on(CREATE)(waiting)
    for register, complaint in (
        (lambda: Extension("My.Extension"), "lowercase letters"),
        (lambda: extension.on(hooks.BEFORE_CLUSTER_DELETE)(waiting), "two handlers are named waiting"),
        (lambda: extension.on(CREATE, timeout=31), "from 1 to 30 seconds"),
    ):
        with pytest.raises(ValueError, match=complaint):
            register()


async def test_a_handler_that_blocks_delays_no_other_request_and_a_client_ca_keeps_strangers_out(tmp_path):
    extension, released = Extension("ext"), threading.Event()
    extension.on(CREATE, name="block")(lambda request: None if released.wait(30) else 1 / 0)
    extension.on(CREATE, name="release")(lambda request: released.set())
    ca, identity = loopback.authority().cert, loopback.leaf("capyard", "client")
    files = tmp_path / "cert", tmp_path / "key"
    files[0].write_bytes(identity.cert), files[1].write_bytes(identity.key)
    listener = socket.create_server(("127.0.0.1", 0))
    server = https.Server(f"https://127.0.0.1:{listener.getsockname()[1]}", ca)
    async with serving(extension, listener, lambda: pki.server_context(loopback.leaf("127.0.0.1", "server"), ca)):
        calls = (https.Client(files).post(server, CREATE.path(name), CLUSTER, 30) for name in ("block", "release"))
        assert [json.loads(each)["status"] for each in await asyncio.gather(*calls)] == ["Success"] * 2
        with pytest.raises(Unreachable):
            await https.Client().post(server, CREATE.path("release"), CLUSTER, 30)


async def test_a_renewed_certificate_is_served_without_a_restart(monkeypatch):
    monkeypatch.setattr("capyard.extensions.server._RENEWAL_SECONDS", -1)
    names, listener = ["old.invalid"], socket.create_server(("127.0.0.1", 0))
    server = https.Server(f"https://127.0.0.1:{listener.getsockname()[1]}", loopback.authority().cert)
    async with serving(Extension("ext"), listener, lambda: pki.server_context(loopback.leaf(names[-1], "server"))):
        with pytest.raises(Unreachable, match="mismatch"):
            await https.Client().post(server, hooks.DISCOVERY.path(), b"{}", 30)
        names.append("127.0.0.1")
        assert b"Success" in await https.Client().post(server, hooks.DISCOVERY.path(), b"{}", 30)


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as exited:
        Extension("ext").main(list(map(str, arguments)))
    return exited.value.code, *capsys.readouterr()


def test_the_printed_config_has_an_authority_that_is_kept_and_private(capsys, tmp_path):
    arguments = ("config", "--service", "ns/ext", "--cert-dir", tmp_path / "tls")
    status, printed, _ = run(capsys, *arguments)
    client = yaml.load(printed.encode(), "-")["spec"]["clientConfig"]
    assert (status, client["service"]) == (0, {"namespace": "ns", "name": "ext", "port": 443})
    assert base64.b64decode(client["caBundle"]) == (tmp_path / "tls/ca.crt").read_bytes()
    assert run(capsys, *arguments)[1] == printed
    assert (tmp_path / "tls/ca.key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--listen", ":9443"), "Add --url or --service"),
        (("--url", "http://a.invalid"), "'https' is the only allowed URL scheme"),
        (("--service", "ext"), "NAMESPACE/NAME"),
        (("--nope",), "--nope"),
    ],
)
def test_a_bad_flag_is_explained(capsys, tmp_path, flags, complaint):
    status, printed, errors = run(capsys, "config", "--cert-dir", tmp_path, *flags)
    assert (status, printed, complaint in errors) == (2, "", True)
