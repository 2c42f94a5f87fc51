import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from capyard.kube import pki, spdy
from capyard.kube.api import ApiError, NotFound, Unreachable
from capyard.kube.client import Client
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import Key
from tests.support.loopback import authority, client_of, leaf

POD = Key("kube-system", "etcd-a")


async def kubelet(request):
    """Forwards to a port on loopback, as a kubelet does to one in a Pod."""
    assert request.path == "/api/v1/namespaces/kube-system/pods/etcd-a/portforward"
    port = int(request.query["ports"])
    stream = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    await stream.prepare(request)
    for channel in (b"\0", b"\1"):
        await stream.send_bytes(channel + port.to_bytes(2, "little"))
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        await stream.send_bytes(b"\1nothing listens there")
        return stream

    async def back():
        while data := await reader.read(5000):
            await stream.send_bytes(b"\0" + data)

    returning = asyncio.create_task(back())
    try:
        async for message in stream:
            assert message.data[0] == 0
            writer.write(message.data[1:])
    finally:
        returning.cancel()
        writer.close()
    return stream


async def test_tls_runs_through_a_tunnel_in_both_directions():
    payload = bytes(range(256)) * 4000

    async def reverse(reader, writer):
        writer.write((await reader.readexactly(len(payload)))[::-1])
        await writer.drain()
        writer.close()

    tls = pki.server_context(leaf("etcd", "server"))
    async with await asyncio.start_server(reverse, "127.0.0.1", 0, ssl=tls) as pod, client_of(kubelet) as client:
        for _ in range(3):
            async with client.tunnel(POD, pod.sockets[0].getsockname()[1]) as sock:
                trust = pki.client_context(authority().cert)
                reader, writer = await asyncio.open_connection(sock=sock, ssl=trust, server_hostname="etcd")
                writer.write(payload)
                assert await reader.readexactly(len(payload)) == payload[::-1]
                writer.close()


async def test_the_far_ends_complaint_explains_a_broken_tunnel(unused_tcp_port):
    async with client_of(kubelet) as client:
        with pytest.raises(Unreachable, match="of Pod kube-system/etcd-a: nothing listens there"):
            async with client.tunnel(POD, unused_tcp_port) as sock:
                await asyncio.open_connection(sock=sock, ssl=pki.client_context(authority().cert), server_hostname="x")


async def test_a_missing_pod_is_not_found():
    async def absent(request):
        return web.Response(status=404)

    async with client_of(absent) as client:
        with pytest.raises(NotFound, match="cannot forward port 2379"):
            async with client.tunnel(POD, 2379):
                pass


@asynccontextmanager
async def client_of_spdy(answer):
    """The server refuses WebSockets. `answer` gives the frames with which it replies to data."""

    async def serve(reader, writer):
        request, codec, streams = await reader.readuntil(b"\r\n\r\n"), spdy.Codec(), {}
        is_spdy = b"Upgrade: SPDY/3.1\r\n" in request and b"Authorization: Bearer t\r\n" in request
        writer.write(b"HTTP/1.1 101 Switching\r\n\r\n" if is_spdy else b"HTTP/1.1 400 No\r\nContent-Length: 0\r\n\r\n")
        while is_spdy and (data := await reader.read(1000)):
            for frame in codec.receive(data):
                if frame.kind == spdy.SYN_STREAM:
                    headers = codec.headers_of(frame)
                    streams[headers["streamtype"], headers["port"]] = frame.stream
                    writer.write(bytes(codec.syn_reply(frame.stream)))
                else:
                    writer.writelines(map(bytes, answer(frame, streams["error", "2379"])))
        writer.close()

    tls = pki.server_context(leaf("127.0.0.1", "server"))
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        address = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Client(Config(server=address, ca=authority().cert, token="t")) as client:
            yield client


async def test_a_server_that_refuses_websockets_is_asked_over_spdy():
    payload = bytes(range(256)) * 400
    async with client_of_spdy(lambda frame, errors: [frame]) as client, client.tunnel(POD, 2379) as sock:
        reader, writer = await asyncio.open_connection(sock=sock)
        writer.write(payload)
        assert await reader.readexactly(len(payload)) == payload
        writer.close()


async def test_a_complaint_over_spdy_explains_a_broken_tunnel():
    def complain(frame, errors):
        return [spdy.Frame(frame.kind, b"", spdy.FIN), spdy.Frame(errors, b"nothing listens there", spdy.FIN)]

    async with client_of_spdy(complain) as client:
        with pytest.raises(Unreachable, match="of Pod kube-system/etcd-a: nothing listens there"):
            async with client.tunnel(POD, 2379) as sock:
                await asyncio.open_connection(sock=sock, ssl=pki.client_context(authority().cert), server_hostname="x")


async def test_a_server_that_refuses_both_protocols_is_reported_by_its_first_answer():
    async def failing(request):
        return web.Response(status=500 if request.method == "GET" else 403)

    async with client_of(failing) as client:
        with pytest.raises(ApiError, match="the API server answered 500"):
            async with client.tunnel(POD, 2379):
                pass
