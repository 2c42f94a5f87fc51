"""The engine's `Environment` in the simulator: the virtual clock, seeded randomness, and in-memory hosts.

Nothing here opens a socket, whatever address an object names.
"""

import random
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import datetime

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from capyard.engine.environment import Environment
from capyard.kube import etcd, pki
from capyard.kube.api import Api
from capyard.kube.etcd_api import Method, Request, Response
from capyard.kube.grpc_status import Code, GrpcError
from capyard.kube.https import Transport
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import Key
from capyard.providers.api import Endpoint
from capyard.simulator import clock
from capyard.simulator.extensions import Extensions
from capyard.simulator.hosts import Hosts
from capyard.simulator.workload import WorkloadApi, proxy_path, serving_certificate
from capyard.topology.sandbox import INLINE

Wrap = Callable[[Api], Api]
"""Puts a layer around an API client, for example one that fails some calls."""


def unwrapped(api: Api) -> Api:
    return api


class SeededMint(pki.Mint):
    """Makes keys and certificates from a seed. Every key is P-256, which is the cheapest, and protects nothing."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng

    def key(self, algorithm: str) -> pki.PrivateKey:
        return ec.derive_private_key(self._rng.randrange(1, 2**255), ec.SECP256R1())

    def sign(self, unsigned: x509.CertificateBuilder, key: pki.PrivateKey) -> x509.Certificate:
        numbered = unsigned.serial_number(self._rng.randrange(1, 2**63))
        return numbered.sign(
            key, hashes.SHA256(), ecdsa_deterministic=isinstance(key, ec.EllipticCurvePrivateKey) or None
        )


class WorldEnvironment(Environment):
    """Reaches workload clusters through `wrap`, with which a test can inject faults."""

    def __init__(
        self, hosts: Hosts, rng: random.Random, wrap: Wrap = unwrapped, extensions: Transport | None = None
    ) -> None:
        self._hosts, self._wrap, self.extensions = hosts, wrap, extensions or Extensions()
        self.chance, self.mint, self.sandbox = rng, SeededMint(rng), INLINE

    def now(self) -> datetime:
        return clock.now()

    def connect(self, config: Config) -> AbstractAsyncContextManager[Api]:
        return nullcontext(self._wrap(WorkloadApi(self._hosts, config, self.mint)))

    def etcd(self, api: Api, ca: pki.KeyPair) -> etcd.Gateway:
        def connect(node: str) -> AbstractAsyncContextManager[etcd.Call]:
            async def call(method: Method[Request, Response], request: Request) -> Response:
                path, body = proxy_path(etcd.pod_on(node), method.path), {"ca": ca.cert.decode(), "request": request}
                code, content = msgspec.json.decode(await api.request("POST", path, body), type=tuple[int, msgspec.Raw])
                if code != Code.OK:
                    raise GrpcError(code, msgspec.json.decode(content, type=str))
                return msgspec.json.decode(content, type=method.response)

            return nullcontext(call)

        return etcd.Gateway(connect)

    async def handshake(self, host: str, port: int) -> bytes:
        site = self._hosts.at(Endpoint(host, port))
        if site is None or site.answering is None:
            raise ConnectionRefusedError(f"nothing answers at {host}:{port}")
        return serving_certificate(site.cluster, site.answering, self.mint)

    async def pod_handshake(self, api: Api, pod: Key, port: int) -> bytes:
        return await api.request("GET", proxy_path(pod, "/certificate"))
