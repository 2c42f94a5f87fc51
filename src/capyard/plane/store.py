"""etcd and the API server: the parts without which there is no plane."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from capyard.kube import kubeconfig
from capyard.kube.client import Client
from capyard.plane import migration, parts, services
from capyard.plane.home import Home, Settings
from capyard.plane.ports import free_ports
from capyard.plane.process import Part

log = logging.getLogger(__name__)


@asynccontextmanager
async def running_store(
    home: Home,
    settings: Settings,
    started: dict[str, Part],
    changed: Callable[[], None],
    routes: services.Routes | None = None,
) -> AsyncIterator[Client]:
    """Runs etcd and the API server, and adds both to `started`. The API server stops first, since it needs etcd to."""
    await migration.migrate(home, log.info)
    port, peer_port = free_ports(2, but=settings.port)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(services.proxy(home, {} if routes is None else routes))
        part = None
        for command in (parts.etcd(home, settings, port, peer_port), parts.api_server(home, settings, port)):
            part = started[command.part] = Part(home, command, changed, depends_on=part)
            stack.push_async_callback(part.stop)
            part.start()
            await part.wait_until_ready()
            home.first_start_marker.unlink(missing_ok=True)
        yield await stack.enter_async_context(connect(home))


def connect(home: Home) -> Client:
    """A client with capyard's own identity."""
    return Client(kubeconfig.load([home.pki / "capyard.kubeconfig"]), on_warning=log.debug)
