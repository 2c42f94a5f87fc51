"""Reads and changes the membership of a kubeadm cluster's stacked etcd, over gRPC and the API server's port-forward.

Every member is asked for its own status, because the member list does not say which members are running.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Protocol

from pure_protobuf.annotations import uint

from capyard.kube import etcd_api, pki
from capyard.kube.api import Api, KubeError
from capyard.kube.etcd_api import Method, Request, Response
from capyard.kube.grpc_status import GrpcError
from capyard.kube.objects import Key

PORT = 2379
_READ_SECONDS = 8
_CHANGE_SECONDS = 20


class Call(Protocol):
    """Makes one call to a member. Raises GrpcError if the member refuses."""

    async def __call__(self, method: Method[Request, Response], request: Request) -> Response: ...


Connect = Callable[[str], AbstractAsyncContextManager[Call]]
"""Connects to the member on the named Node."""


class EtcdError(KubeError):
    """etcd did not answer, or refused."""


@dataclass(frozen=True, slots=True)
class Member:
    id: int
    name: str
    """Empty until the member has first started."""
    learner: bool = False
    alarms: tuple[str, ...] = ()
    node: str = ""
    """The Node on which it answered, in touch with a leader. Empty if it did not."""

    def __str__(self) -> str:
        return self.name or f"{self.id:x}"


@dataclass(frozen=True, slots=True)
class MemberList:
    """The members of a cluster that had quorum when it was asked."""

    members: tuple[Member, ...]
    leader: int


class Gateway:
    """One cluster's etcd. Each method opens its own connections, and raises KubeError if it fails."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect

    async def read_members(self, nodes: Sequence[str]) -> MemberList:
        """Asks the etcd Pod of each Node. Raises EtcdError unless one of them can show that there is quorum."""
        nodes_by_member: dict[int, str] = {}
        listings: list[tuple[int, etcd_api.Members, etcd_api.Alarms]] = []
        errors: dict[str, str] = {}

        async def ask(node: str, *, even_if_follower: bool = False) -> None:
            try:
                async with self._connection(node, _READ_SECONDS) as call:
                    status = await call(etcd_api.STATUS, etcd_api.Empty())
                    if not status.leader:
                        raise EtcdError("it has no leader")
                    member = status.header.member_id or await _member_named(node, call)
                    nodes_by_member[member] = node
                    if even_if_follower or status.leader == member:
                        # Reading alarms goes through the log, so it proves quorum and brings the member up to date.
                        alarms = await call(etcd_api.ALARM, etcd_api.AlarmRequest(etcd_api.AlarmAction.GET))
                        listings.append((status.leader, await call(etcd_api.MEMBER_LIST, etcd_api.Empty()), alarms))
            except KubeError as error:
                errors[node] = str(error)

        await asyncio.gather(*map(ask, nodes))
        # The leader may run on a host whose kubelet does not.
        for node in list(nodes_by_member.values()):
            if not listings:
                await ask(node, even_if_follower=True)
        if not listings:
            raise EtcdError("; ".join(f"on Node {node}, {error}" for node, error in sorted(errors.items())))
        leader, listed, alarms = listings[-1]
        members = (
            Member(each.id, each.name, each.is_learner, _alarms_of(each.id, alarms), nodes_by_member.get(each.id, ""))
            for each in sorted(listed.members, key=lambda each: (each.name, each.id))
        )
        return MemberList(tuple(members), leader)

    async def move_leader(self, leader: Member, successor: Member) -> None:
        async with self._connection(leader.node, _CHANGE_SECONDS) as call:
            await call(etcd_api.MOVE_LEADER, etcd_api.MemberId(uint(successor.id)))

    async def remove(self, member: Member, *, through: Member) -> None:
        async with self._connection(through.node, _CHANGE_SECONDS) as call:
            await call(etcd_api.MEMBER_REMOVE, etcd_api.MemberId(uint(member.id)))

    @asynccontextmanager
    async def _connection(self, node: str, seconds: int) -> AsyncIterator[Call]:
        try:
            async with asyncio.timeout(seconds), self._connect(node) as call:
                yield call
        except TimeoutError:
            raise EtcdError(f"no answer came within {seconds} s") from None
        except OSError as error:
            raise EtcdError(f"the connection failed: {str(error) or type(error).__name__}") from error
        except GrpcError as error:
            raise EtcdError(str(error)) from None


def pod_on(node: str) -> Key:
    """The static Pod in which kubeadm runs a Node's etcd member."""
    return Key("kube-system", f"etcd-{node}")


def tunnelled(api: Api, ca: pki.KeyPair) -> Connect:
    """Connects through the port-forward of `api`, with a client certificate signed by etcd's `ca`."""
    from capyard.kube import grpc  # HTTP/2 takes 25 ms to import, and no command needs it.

    @asynccontextmanager
    async def connect(node: str) -> AsyncIterator[Call]:
        async def call(method: Method[Request, Response], request: Request) -> Response:
            return etcd_api.decode(await client.call(method.path, bytes(request)), method.response)

        tls = await asyncio.to_thread(_client_context, ca, grpc.ALPN)
        pod = pod_on(node)
        async with api.tunnel(pod, PORT) as sock:
            # Upstream's in-memory clusters serve all members on one port, and tell them apart by this name.
            reader, writer = await asyncio.open_connection(sock=sock, ssl=tls, server_hostname=pod.name)
            try:
                client = grpc.Client(reader, writer, pod.name)
                yield call
            finally:
                # The transport must let go of the socket before the tunnel closes it, or the next socket with the
                # same descriptor would never be read.
                writer.transport.abort()
                with suppress(OSError):
                    await writer.wait_closed()

    return connect


async def _member_named(node: str, call: Call) -> int:
    """The member that answers, for upstream's in-memory etcd, which leaves that out of its status."""
    listed = await call(etcd_api.MEMBER_LIST, etcd_api.Empty())
    if member := next((each.id for each in listed.members if each.name == node), None):
        return member
    raise EtcdError("it does not say which member it is")


def _alarms_of(member: int, alarms: etcd_api.Alarms) -> tuple[str, ...]:
    raised = (each.alarm for each in alarms.alarms if each.member_id == member)
    return tuple(sorted(etcd_api.alarm_name(each) for each in raised if each != etcd_api.AlarmType.NONE))


@lru_cache(maxsize=4096)
def _identity(ca: pki.KeyPair) -> pki.KeyPair:
    """The key never leaves this process, so the certificate is made to outlast it."""
    return pki.issue(
        ca, "cluster-api.x-k8s.io", usages=["client"], algorithm="ECDSA-P256", validity=timedelta(days=3650)
    )


@lru_cache(maxsize=128)  # Each takes 24 KB, so a large fleet makes them anew.
def _client_context(ca: pki.KeyPair, protocol: str) -> ssl.SSLContext:
    context = pki.client_context(ca.cert, _identity(ca))
    # The tunnel has chosen the Pod already, and its certificate need not name it.
    context.check_hostname = False
    context.set_alpn_protocols([protocol])
    return context
