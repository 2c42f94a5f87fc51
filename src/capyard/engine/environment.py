"""All that the engine touches beside the management cluster: the time, randomness, keys and the network.

Steps and observations reach these only through an `Environment`, so that a simulation can replace them all.
"""

import asyncio
import random
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cryptography import x509
from yarl import URL

from capyard.kube import https, kubeconfig, network, pki
from capyard.kube.api import Api
from capyard.kube.client import Client
from capyard.kube.objects import Key

if TYPE_CHECKING:
    from capyard.kube.etcd import Gateway
    from capyard.topology.sandbox import Sandbox

_HANDSHAKE_SECONDS = 2
_TUNNELLED_HANDSHAKE_SECONDS = 5


class Environment:
    """The real environment. The simulator has a subclass."""

    chance: random.Random = random.SystemRandom()
    """Secure enough for tokens."""
    mint = pki.SECURE
    extensions: https.Transport = https.Client()
    """Reaches runtime extensions."""

    @cached_property
    def sandbox(self) -> "Sandbox":
        """Where the templates and rules of ClusterClasses run."""
        from capyard.topology.sandbox.workers import Workers  # A plane with no class does without it.

        return Workers()

    def now(self) -> datetime:
        return datetime.now(UTC)

    def connect(self, config: kubeconfig.Config) -> AbstractAsyncContextManager[Api]:
        """A client for a workload cluster."""
        return Client(config)

    def etcd(self, api: Api, ca: pki.KeyPair) -> "Gateway":
        """The stacked etcd of the cluster behind `api`."""
        from capyard.kube import etcd  # Slow to import, and most commands never ask etcd.

        return etcd.Gateway(etcd.tunnelled(api, ca))

    async def handshake(self, host: str, port: int) -> bytes:
        """The certificate that a server shows, as PEM. Raises OSError if there is none to be had within 2 s."""
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            return await network.certificate_of(URL.build(scheme="https", host=host, port=port))

    async def pod_handshake(self, api: Api, pod: Key, port: int) -> bytes:
        """The certificate that an API server's Pod shows, as PEM, through a port-forward."""
        async with asyncio.timeout(_TUNNELLED_HANDSHAKE_SECONDS), api.tunnel(pod, port) as sock:
            # Nothing is sent, and an expired certificate must be read too.
            context = pki.client_context(None, verify=False)
            _, writer = await asyncio.open_connection(sock=sock, ssl=context, server_hostname="kubernetes.default")
            try:
                return network.peer_certificate(writer.transport)
            finally:
                writer.transport.abort()


async def serves_kubernetes(environment: Environment, host: str, port: int) -> bool:
    """Whether an API server answers at an address, judged by its certificate. That needs no credentials.

    A load balancer or a web server at the address does not count.
    """
    try:
        # The AWS provider writes the host of an EKS cluster as a URL.
        name = urlsplit(host).hostname or "" if "://" in host else host.strip("[]")
        shown = pki.certificate(await environment.handshake(name, port))
        names = shown.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (OSError, TimeoutError, ValueError, x509.ExtensionNotFound):
        return False
    return "kubernetes.default" in names.get_values_for_type(x509.DNSName)
