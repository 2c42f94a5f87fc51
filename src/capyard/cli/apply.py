"""`capyard apply`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli.target import DEFAULT_TARGET, Namespace, Target, Timeout, announce, say, unusable_providers
from capyard.cli.text import DEFAULT_TIMEOUT, printable, warner

if TYPE_CHECKING:
    from capyard.kube.kubeconfig import Config
    from capyard.operations.apply import Change
    from capyard.operations.manifests import Manifest

Files = Annotated[
    list[str],
    Parameter(
        name="--filename",
        alias="-f",
        allow_leading_hyphen=True,
        metavar="PATH",
        help="A file, a folder, or `-` for standard input. May be repeated.",
    ),
]


async def apply(
    *,
    filename: Files,
    namespace: Namespace = None,
    wait: bool = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Create or change objects from manifests. Nothing is written unless every object passes the checks.

    Parameters
    ----------
    wait
        Stay until the Clusters are Available, and all their Machines are available and up to date.
    """
    from capyard.operations import manifests

    read = manifests.read(filename)
    await apply_manifests(target.resolve(), read, namespace=namespace, wait=wait, timeout=timeout)


async def apply_manifests(
    config: "Config", manifests: Sequence["Manifest"], *, namespace: str | None, wait: bool, timeout: float
) -> None:
    announce(config)
    from capyard.kube.client import Client
    from capyard.operations import apply as operation

    async with Client(config, on_warning=warner()) as client:
        checked = await operation.check(client, manifests, namespace, unusable_providers(config))
        for warning in checked.warnings:
            say(printable(f"warning: {warning}"))
        await operation.write(client, checked.changes, _print)
        if wait:
            from capyard.cli.progress import progress
            from capyard.operations.progress import wait_for

            with progress() as report:
                await wait_for(client, [change.manifest for change in checked.changes], report, timeout)


def _print(change: "Change") -> None:
    # Output that nobody reads, as after `| head`, must not leave the manifests half applied.
    with suppress(OSError):
        print(f"{change.manifest} {change.outcome}", flush=True)
