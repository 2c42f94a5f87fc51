"""`capyard dashboard`."""

from typing import Annotated

from cyclopts import Parameter, validators

from capyard.cli.flags import AllNamespaces, Selector
from capyard.cli.fleet import selection_of
from capyard.cli.target import DEFAULT_TARGET, Target, is_embedded
from capyard.cli.text import say, warner
from capyard.errors import Failure


async def dashboard(
    *,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = None,
    port: Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=65535))] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Serve a live, read-only page of the fleet on loopback, and print its address. It runs until Ctrl-C.

    The address holds a token. Whoever has it sees what your kubeconfig may see of the clusters, but no Secret.

    Parameters
    ----------
    namespace
        Only this namespace. By default all, or the kubeconfig context's if you may not list all.
    port
        The port on loopback. By default, a free one.
    """
    import socket

    from capyard.api.cluster import Cluster
    from capyard.daemon.foreground import until_signalled
    from capyard.dashboard.server import HOST, Dashboard
    from capyard.kube.api import Forbidden
    from capyard.kube.client import Client
    from capyard.query.fleet import reading

    config = target.resolve()
    selection = selection_of(config, (), namespace, all_namespaces or namespace is None, selector)
    async with Client(config, on_warning=warner()) as client:
        try:
            await reading.check(client, selection, Cluster.KIND)
        except Forbidden:
            if namespace or all_namespaces:
                raise
            await reading.check(client, selection := selection._replace(namespace=config.namespace), Cluster.KIND)
        try:
            listener = socket.create_server((HOST, port or 0))
        except OSError as error:
            raise Failure(f"--port {port}: {str(error.strerror).partition(' (')[0]}. Choose another.") from None
        place = "the embedded plane" if is_embedded(config) else config.context or config.server
        title = " · ".join(filter(None, (place, selection.namespace, selection.labels)))
        # `doctor` must not wander to another server when the embedded plane stops, or the current context changes.
        pinned = {"--kubeconfig": target.single_file(), "--context": config.context}
        served = Dashboard(client, selection, title, [f"{flag}={value}" for flag, value in pinned.items() if value])
        print(f"http://{HOST}:{listener.getsockname()[1]}/?token={served.token}", flush=True)
        say("Open that address in a browser, and keep it to yourself. Ctrl-C ends the dashboard.")
        await until_signalled(served.serve(listener))
