"""Calls to a server that an object names, over real TLS on loopback."""

import asyncio
import json

import pytest
from aiohttp import web

from capyard.kube import https, pki
from capyard.kube.api import Forbidden, NotFound, Unreachable
from capyard.kube.https import Server
from capyard.kube.objects import Key
from tests.support import loopback

SERVICE = Key("ns", "ext")


async def echo(request):
    seen = {"path": request.path_qs, "body": await request.text(), "client": bool(request.get_extra_info("peercert"))}
    return web.json_response(seen)


def at(url, **options):
    return Server(url, loopback.authority().cert, **options)


async def test_a_call_keeps_the_urls_path_states_its_timeout_and_shows_a_renewed_client_certificate(tmp_path):
    files = tmp_path / "tls.crt", tmp_path / "tls.key"
    client = https.Client(identity=files)
    async with loopback.serving(echo) as url:
        answer = json.loads(await https.Client().post(at(f"{url}/base/"), "/hook", b"{}", 7))
        assert answer == {"path": "/base/hook?timeout=7s", "body": "{}", "client": False}
        with pytest.raises(Unreachable, match=r"cannot set up TLS .*tls\.crt"):
            await client.post(at(url), "/hook", b"{}", 7)
        identity = loopback.leaf("capyard", "client")
        files[0].write_bytes(identity.cert), files[1].write_bytes(identity.key)
        assert json.loads(await client.post(at(url), "/hook", b"{}", 7))["client"]


async def misbehave(request):
    if request.path == "/slow":
        await asyncio.Event().wait()
    if request.path == "/redirect":
        return web.Response(status=307, headers={"Location": "/large"})
    return web.Response(body=b" " * (21 << 20))


@pytest.mark.parametrize(
    ("path", "complaint"),
    [("/slow", "no answer in time"), ("/redirect", "the status 307"), ("/large", "more than 20 MiB")],
)
async def test_a_bad_response_is_named(path, complaint):
    async with loopback.serving(misbehave) as url:
        with pytest.raises(Unreachable, match=complaint):
            await https.Client().post(at(url), path, b"{}", 1 if path == "/slow" else 30)


async def test_only_the_bundles_authority_is_trusted_and_no_password_is_shown():
    other = pki.new_ca("other", algorithm="ECDSA-P256").cert
    async with loopback.serving(echo) as url:
        for ca, complaint in ((other, "does not match the caBundle"), (b"", "does not match"), (b"x", "set up TLS")):
            with pytest.raises(Unreachable, match=complaint) as raised:
                await https.Client().post(Server(url.replace("//", "//me:hunter2@"), ca), "/", b"{}", 5)
            assert "hunter2" not in str(raised.value)


class Plane:
    """An API server with one Service."""

    def __init__(self, ports):
        self._ports, self.proxied = ports, []

    async def get(self, kind, key):
        if key != SERVICE:
            raise NotFound(404, "NotFound", "not found")
        return json.dumps({"metadata": {"annotations": {https.LOOPBACK_PORTS: self._ports}}}).encode()

    async def request(self, method, path, body, timeout):
        self.proxied.append((method, path, body))
        raise Forbidden(403, "Forbidden", "services/proxy is forbidden")


async def test_a_service_of_a_local_plane_is_dialled_on_loopback_and_must_show_its_own_name():
    server = at("https://ext.ns.svc:443/base", service=SERVICE)
    for name in ("ext.ns.svc", "127.0.0.1"):
        async with loopback.serving(echo, name) as url:
            client = https.Client(local_plane=Plane(json.dumps({"443": int(url.rpartition(":")[2])})))
            if name == "ext.ns.svc":
                assert json.loads(await client.post(server, "/hook", b"{}", 5))["path"] == "/base/hook?timeout=5s"
            else:
                with pytest.raises(Unreachable, match="Hostname mismatch"):
                    await client.post(server, "/hook", b"{}", 5)
    with pytest.raises(Unreachable, match="the Service ns/other does not exist"):
        await client.post(at("https://other.ns.svc:443", service=Key("ns", "other")), "/", b"{}", 5)
    for ports in ("80", '{"443": 70000}'):
        with pytest.raises(Unreachable, match="cannot read the annotation"):
            await https.Client(local_plane=Plane(ports)).post(server, "/", b"{}", 5)


async def test_a_program_outside_the_cluster_goes_through_the_api_server():
    plane = Plane("{}")
    with pytest.raises(Unreachable, match="through the API server: services/proxy is forbidden"):
        await https.Client(proxy=plane).post(at("https://ext.ns.svc:8443/base", service=SERVICE), "/hook", b"{}", 5)
    assert plane.proxied == [("POST", "/api/v1/namespaces/ns/services/https:ext:8443/proxy/base/hook", {})]
