"""`capyard apply`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from capyard.cli.flags import DEFAULT_TIMEOUT, Namespace, Timeout, Yes
from capyard.cli.inputs import NO_INPUT, Input
from capyard.cli.target import DEFAULT_TARGET, Target, announce, unusable_providers
from capyard.cli.text import is_interactive, warn, warner
from capyard.errors import Failure

if TYPE_CHECKING:
    from capyard.commands.apply import Change, Checked
    from capyard.kube.client import Client
    from capyard.kube.kubeconfig import Config
    from capyard.manifests.reading import Manifest


async def apply(
    *,
    given: Input = NO_INPUT,
    namespace: Namespace = None,
    wait: bool = False,
    yes: Yes = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Create or change objects from manifests. Nothing is written unless every object passes the checks.

    Parameters
    ----------
    wait
        Stay until the Clusters are Available, and all their Machines are available and up to date.
    yes
        On a terminal, neither show the plan nor ask before a Machine is replaced or deleted.
    """
    read = given.read()
    await apply_manifests(target.resolve(), read, namespace=namespace, wait=wait, timeout=timeout, yes=yes)


async def apply_manifests(
    config: "Config",
    manifests: Sequence["Manifest"],
    *,
    namespace: str | None,
    wait: bool,
    timeout: float,
    yes: bool = False,
) -> None:
    """Checks the manifests, asks on a terminal, writes them and waits. `up -f` does the same."""
    announce(config)
    from capyard.commands import apply as operation
    from capyard.kube.client import Client

    async with Client(config, on_warning=warner()) as client:
        checked = await operation.check(client, manifests, namespace, unusable_providers(config))
        for warning in checked.warnings:
            warn(warning)
        if any(change.live for change in checked.changes):
            await _name_lost_objects(client, checked)
        if not yes and is_interactive() and not await _is_wanted(client, checked):
            raise Failure("Nothing was changed.")
        await operation.write(client, checked.changes, _print)
        if wait:
            from capyard.cli.progress import progress
            from capyard.commands.progress import wait_for

            with progress() as report:
                await wait_for(client, [change.manifest for change in checked.changes], report, timeout)


async def _name_lost_objects(client: "Client", checked: "Checked") -> None:
    from capyard.commands.apply import lost

    for ref in await lost.on_server(client.config, checked.changes):
        warn(f"{ref}: {lost.ADVICE}")


async def _is_wanted(client: "Client", checked: "Checked") -> bool:
    """Shows the plan, and asks the user if it may replace or delete a Machine."""
    from capyard.cli import consent

    if not any(change.kind.group and change.outcome != "unchanged" for change in checked.changes):
        return True
    return consent.is_given(await consent.shown_plan(client, checked.changes), "Apply it")


def _print(change: "Change") -> None:
    # Output that nobody reads, as after `| head`, must not leave the manifests half applied.
    with suppress(OSError):
        print(f"{change.manifest} {change.outcome}", flush=True)
