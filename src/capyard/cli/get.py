"""`capyard get`."""

import sys
from datetime import UTC, datetime

from cyclopts import App

from capyard.cli import fleet, providers
from capyard.cli.flags import AllNamespaces, Namespace, Output
from capyard.cli.target import DEFAULT_TARGET, Target
from capyard.cli.text import columns, print_data, say, span, warn, warner

app = App(name="get", help="List clusters, Machines, providers or certificates, or print a kubeconfig.")
app.command(fleet.clusters, alias="cluster")
app.command(fleet.machines, alias="machine")
app.command(providers.get, name="providers")


@app.command
async def kubeconfig(name: str, /, *, namespace: Namespace = None, target: Target = DEFAULT_TARGET) -> None:
    """Print a workload cluster's admin kubeconfig.

    Parameters
    ----------
    name
        The Cluster's name.
    """
    from capyard.kube.client import Client
    from capyard.kube.objects import Key
    from capyard.query.access import kubeconfig_of

    config = target.resolve()
    async with Client(config, on_warning=warner()) as client:
        sys.stdout.buffer.write(await kubeconfig_of(client, Key(namespace or config.namespace, name)))


@app.command
async def certificates(
    *,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List when CAs, kubeconfigs and control-plane Machines' certificates expire, soonest first."""
    from capyard.kube.client import Client
    from capyard.query.certificates import SOON, read

    config = target.resolve()
    scope = "" if all_namespaces else namespace or config.namespace
    async with Client(config, on_warning=warner()) as client:
        found = await read(client, scope)
    now = datetime.now(UTC)
    if output:
        print_data({"certificates": found.expiries}, output)
    elif found.expiries:
        rows = [
            (
                f"{each.expires:%Y-%m-%dT%H:%M:%SZ}",
                span(each.expires - now) if each.expires > now else "expired",
                *(each.namespace, each.cluster, each.purpose, f"{each.kind}/{each.name}"),
            )
            for each in found.expiries
        ]
        print(columns([("EXPIRES", "LEFT", "NAMESPACE", "CLUSTER", "PURPOSE", "OBJECT"), *rows]), flush=True)
    else:
        say(f"No certificates in namespace {scope}. -A looks in all." if scope else "No certificates.")
    for trouble in found.unreadable:
        warn(trouble)
    for each in found.expiries:
        if (left := each.expires - now) < SOON:
            when = f"expires in {span(left)}" if each.expires > now else f"expired {span(-left)} ago"
            warn(f"the certificate of {each.kind} {each.namespace}/{each.name} {when}")
