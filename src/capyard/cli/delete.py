"""`capyard delete`."""

from cyclopts import App

from capyard.cli import providers
from capyard.cli.flags import DEFAULT_TIMEOUT, Namespace, Timeout, Yes
from capyard.cli.target import DEFAULT_TARGET, Target, announce
from capyard.cli.text import confirmed, counted, warn, warner
from capyard.errors import Failure

app = App(name="delete", help="Delete a cluster or a provider.")
app.command(providers.delete, name="provider")


@app.command
async def cluster(
    name: str,
    /,
    *,
    namespace: Namespace = None,
    keep_hosts: bool = False,
    wait: bool = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    yes: Yes = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Delete a Cluster, and destroy its machines and infrastructure.

    Parameters
    ----------
    name
        The Cluster's name.
    keep_hosts
        Only remove its objects. The machines go on running, unmanaged by this plane. Unless it is a copy, a backup
        with its keys is first written to `$CAPYARD_KEPT`.
    wait
        Stay until nothing of it is left.
    yes
        Do not ask first. Without a terminal, nothing is asked anyway.
    """
    from capyard.cli.progress import progress
    from capyard.commands import delete
    from capyard.kube.client import Client
    from capyard.kube.objects import Key
    from capyard.query import lookup

    config = target.resolve()
    announce(config)
    async with Client(config, on_warning=warner()) as client:
        found = await lookup.cluster(client, Key(namespace or config.namespace, name))
        delete.check_allowed(found, keep_hosts=keep_hosts)
        question = f"Delete {found} and destroy all its machines?"
        if keep_hosts:
            question = f"Remove {found} and its keys from this plane, and leave its machines running?"
        if not (yes or (found.deleting and not keep_hosts) or confirmed(question)):
            raise Failure("Nothing was deleted.")
        if keep_hosts:
            if archive := await delete.save_keys(client, found, config.server, warn):
                print(f"Saved {found}, with its keys, in {archive}", flush=True)
            count = await delete.keeping_hosts(client, found)
            print(f"{found} removed, with {counted(count, 'other object')}. Its hosts are left as they are")
            return
        if wait:
            with progress() as report:
                await delete.delete_and_wait(client, found, report, timeout)
        else:
            await delete.delete(client, found)
    print(f"{found} {'deleted' if wait else 'is being deleted'}")
