"""A workload cluster's API, answered directly from its site's model.

The real engine reaches etcd and API servers' certificates through a port-forward. Here those calls are requests to a
Pod's `proxy` subresource, so that faults injected into this `Api` affect them too.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from urllib.parse import urlsplit

import msgspec

from capyard.fakeapi import kinds, refusals
from capyard.fakeapi.rest import Rest
from capyard.fakeapi.selection import Selection
from capyard.kube import pki
from capyard.kube.api import Listing, PatchType, Query, Unreachable, WatchEvent
from capyard.kube.grpc_status import Code, GrpcError
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import Json, Key, Kind, to_json
from capyard.providers.api import Endpoint
from capyard.providers.sim.model import etcd_service
from capyard.providers.sim.model.cluster import Cluster, Commit
from capyard.providers.sim.model.hosts import SimHost
from capyard.simulator.hosts import Hosts, Site

_encode = msgspec.json.Encoder().encode
_OF_POD = re.compile(r"/api/v1/namespaces/([^/]+)/pods/([^/]+)/(eviction|proxy)(/.*)?")


def proxy_path(pod: Key, path: str) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/proxy{path}"


def serving_certificate(cluster: Cluster, host: SimHost, mint: pki.Mint) -> bytes:
    """Issues the certificate that this host's API server would present."""
    identity, plane = cluster.facts.identity, host.control_plane
    assert identity and plane
    ca = pki.KeyPair(identity.ca.certificate.encode(), identity.ca.key.encode())
    return pki.issue(
        ca, "kube-apiserver", usages=["server"], sans=plane.names, validity=plane.validity, now=plane.issued, mint=mint
    ).cert


class WorkloadApi:
    """A client of the cluster at a kubeconfig's endpoint. Calls raise Unreachable while no API server answers there."""

    def __init__(self, hosts: Hosts, config: Config, mint: pki.Mint) -> None:
        self._hosts, self._config, self._mint = hosts, config, mint
        server = urlsplit(config.server)
        self._endpoint = Endpoint(server.hostname or "", server.port or 443)
        self._trusted = ""

    async def discover(self, api_version: str, kind: str) -> Kind:
        for served in Rest((await self._reach()).cluster.store).served():
            if served.kind.kind == kind and served.kind.api_version == api_version:
                return served.kind
        raise refusals.no_such_path()

    async def get(self, kind: Kind, key: Key) -> bytes:
        return _encode(Rest((await self._reach()).cluster.store).get(kind, key))

    async def list(self, query: Query) -> Listing:
        store = (await self._reach()).cluster.store
        return Listing(str(store.version), [_encode(obj) for obj in Selection(query).among(store)])

    async def watch(self, query: Query, resource_version: str) -> AsyncIterator[WatchEvent]:
        site, selection, version = await self._reach(), Selection(query), int(resource_version)
        woken, server = asyncio.Event(), site.answering

        def wake(commit: Commit) -> None:
            woken.set()

        site.listeners[wake] = None
        try:
            while server and site.answering and site.cluster.hosts.get(server.name) == server:
                woken.clear()
                changes, version = site.cluster.store.changes_since(version), site.cluster.store.version
                for what, obj in filter(None, map(selection.event, changes)):
                    yield WatchEvent(what, _encode(obj))
                await woken.wait()
        finally:
            del site.listeners[wake]
        raise Unreachable(f"{self._config.server} closed the connection")

    async def create(self, kind: Kind, body: Json, *, manager: str = "") -> bytes:
        with (await self._reach()).change() as cluster:
            return _encode(Rest(cluster.store).create(kind, body["metadata"].get("namespace", ""), to_json(body)))

    async def patch(
        self,
        kind: Kind,
        key: Key,
        body: object,
        *,
        how: PatchType = "merge",
        subresource: str = "",
        manager: str = "",
        dry_run: bool = False,
    ) -> bytes:
        if dry_run:
            raise refusals.bad_request("a simulated workload cluster has no dry runs")
        with (await self._reach()).change() as cluster:
            rest = Rest(cluster.store)
            return _encode(rest.patch(kind, key, to_json(body), how, status=subresource == "status", manager=manager))

    async def delete(self, kind: Kind, key: Key, *, uid: str = "", resource_version: str = "") -> bytes:
        with (await self._reach()).change() as cluster:
            options = {"preconditions": {"uid": uid, "resourceVersion": resource_version}}
            return _encode(Rest(cluster.store).delete(kind, key, options))

    async def request(self, method: str, path: str, body: Json | None = None, *, timeout: float = 30) -> bytes:
        site = await self._reach()
        if path in ("/", "/readyz"):
            return b"ok"
        if not (found := _OF_POD.fullmatch(path)):
            raise refusals.no_such_path()
        pod = Key(found[1], found[2])
        with site.change() as cluster:
            if found[3] == "proxy":
                return self._ask_pod(cluster, pod, found[4], body or {})
            Rest(cluster.store).evict(pod, (body or {}).get("deleteOptions", {}))
        return b"{}"

    def tunnel(self, pod: Key, port: int) -> AbstractAsyncContextManager[socket.socket]:
        raise Unreachable("the world has no sockets")

    def _ask_pod(self, cluster: Cluster, key: Key, path: str, body: Json) -> bytes:
        """Returns an API server's certificate, or an etcd member's gRPC status code and response."""
        pod = Rest(cluster.store).get(kinds.POD, key)
        node, program = pod["spec"].get("nodeName"), pod["spec"]["containers"][0]["name"]
        host = next((each for each in cluster.hosts.values() if each.kubelet and each.kubelet.node == node), None)
        if host is None or not cluster.runs(host, program):
            raise Unreachable(f"nothing answers in Pod {key}")
        if program != "etcd":
            return serving_certificate(cluster, host, self._mint)
        identity = cluster.facts.identity
        if not (identity and identity.etcd_ca and body["ca"].strip() == identity.etcd_ca.certificate.strip()):
            raise Unreachable("etcd's certificate is not signed by the CA in the Secret")
        try:
            response = etcd_service.answer(cluster, host.provider_id, etcd_service.METHODS[path], body["request"])
        except GrpcError as refusal:
            return _encode((refusal.code, str(refusal)))
        return _encode((Code.OK, response))

    async def _reach(self) -> Site:
        # As with any real call, others run meanwhile.
        await asyncio.sleep(0)
        site = self._hosts.at(self._endpoint)
        if site is None or site.answering is None or site.cluster.facts.identity is None:
            raise Unreachable(f"cannot reach {self._config.server}: connection refused")
        if (ca := site.cluster.facts.identity.ca.certificate) != self._trusted:
            if self._config.verify and ca.strip().encode() not in (self._config.ca or b""):
                raise Unreachable(f"the certificate of {self._config.server} is not signed by the kubeconfig's CA")
            self._trusted = ca
        return site
