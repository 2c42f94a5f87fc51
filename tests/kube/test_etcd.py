"""Against three real etcd members on loopback. Only the port-forward is stood in for."""

import asyncio
import socket
import subprocess
from contextlib import ExitStack, asynccontextmanager, nullcontext

import pytest

from capyard.kube import etcd_api, pki
from capyard.kube.etcd import EtcdError, Gateway, Member, MemberList, tunnelled
from capyard.kube.etcd_api import AlarmAction, AlarmType
from capyard.plane import binaries
from tests.support.loopback import authority

NAMES = ("a", "b", "c")


class Members:
    def __init__(self, ports, processes):
        self._ports, self._processes = ports, processes

    @asynccontextmanager
    async def tunnel(self, pod, port):
        assert (pod.namespace, port) == ("kube-system", 2379)
        with socket.create_connection(("127.0.0.1", self._ports[pod.name.removeprefix("etcd-")])) as sock:
            sock.setblocking(False)
            yield sock

    def stop(self, name):
        self._processes[name].kill()
        self._processes[name].wait()


@pytest.fixture(params=["without-json-gateway", "http-on-another-port"])
async def members(request, tmp_path):
    await binaries.obtain(["etcd"], "")
    pair = pki.issue(authority(), "etcd", usages=["server", "client"], sans=["127.0.0.1"], algorithm="ECDSA-P256")
    for name, content in {"ca": authority().cert, "cert": pair.cert, "key": pair.key}.items():
        (tmp_path / name).write_bytes(content)
    with ExitStack() as held:
        free = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in NAMES * 3]
    ports = dict(zip(NAMES, free, strict=False))
    peers = {name: f"http://127.0.0.1:{port}" for name, port in zip(NAMES, free[3:6], strict=True)}
    http_ports = dict(zip(NAMES, free[6:], strict=True))

    def start(name):
        client = f"https://127.0.0.1:{ports[name]}"
        flags = {
            "name": name,
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peers[name],
            "initial-advertise-peer-urls": peers[name],
            "initial-cluster": ",".join(f"{name}={url}" for name, url in peers.items()),
            "cert-file": "cert",
            "key-file": "key",
            "trusted-ca-file": "ca",
            "client-cert-auth": "true",
        }
        if request.param == "without-json-gateway":
            flags["enable-grpc-gateway"] = "false"
        else:
            flags["listen-client-http-urls"] = f"https://127.0.0.1:{http_ports[name]}"
        command = [binaries.path_of("etcd", ""), *(f"--{flag}={value}" for flag, value in flags.items())]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)

    running = Members(ports, {name: start(name) for name in NAMES})
    yield running
    for name in NAMES:
        running.stop(name)


async def eventually(attempt, check=lambda result: True):
    async with asyncio.timeout(90):
        while True:
            try:
                if check(result := await attempt()):
                    return result
            except EtcdError:
                pass
            await asyncio.sleep(0.1)


async def test_members_are_listed_led_and_removed_and_no_quorum_is_an_error(members):
    gateway = Gateway(tunnelled(members, authority()))

    def read_members(nodes=NAMES):
        return lambda: gateway.read_members(nodes)

    listed = await eventually(read_members(), lambda listed: [each.node for each in listed.members] == [*NAMES])
    assert [(each.name, each.learner, each.alarms) for each in listed.members] == [(name, False, ()) for name in NAMES]
    old, successor, third = sorted(listed.members, key=lambda each: each.id != listed.leader)

    without_leader = await gateway.read_members([successor.node])
    assert [each.node for each in without_leader.members if each.node] == [successor.node]
    with pytest.raises(EtcdError, match="not leader"):
        await gateway.move_leader(third, successor)
    with pytest.raises(EtcdError, match="connection failed"):
        await Gateway(tunnelled(members, pki.new_ca("other", algorithm="ECDSA-P256"))).read_members(NAMES)

    for action, alarms in ((AlarmAction.ACTIVATE, ("NOSPACE",)), (AlarmAction.DEACTIVATE, ())):
        async with tunnelled(members, authority())(old.node) as call:
            await call(etcd_api.ALARM, etcd_api.AlarmRequest(action, third.id, AlarmType.NOSPACE))
        found = {each.id: each.alarms for each in (await gateway.read_members(NAMES)).members}
        assert found == {old.id: (), successor.id: (), third.id: alarms}

    await gateway.move_leader(old, successor)
    members.stop(old.name)
    listed = await eventually(read_members())
    assert listed.leader == successor.id
    assert [each.name for each in listed.members if not each.node] == [old.name]

    await eventually(lambda: gateway.remove(old, through=successor))
    assert {each.id for each in (await gateway.read_members(NAMES)).members} == {successor.id, third.id}
    members.stop(third.name)
    with pytest.raises(EtcdError):
        await gateway.read_members(NAMES)


async def test_a_member_that_does_not_say_which_it_is_is_known_by_its_nodes_name():
    answers = {
        etcd_api.STATUS.path: etcd_api.Status(leader=2),
        etcd_api.ALARM.path: etcd_api.Alarms(),
        etcd_api.MEMBER_LIST.path: etcd_api.Members(members=[etcd_api.Member(1, "a"), etcd_api.Member(2, "b")]),
    }

    async def call(method, request):
        return answers[method.path]

    listed = await Gateway(lambda node: nullcontext(call)).read_members(["b", "stranger"])
    assert listed == MemberList((Member(1, "a"), Member(2, "b", node="b")), leader=2)
