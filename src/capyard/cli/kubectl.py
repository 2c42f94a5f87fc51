"""`capyard kubectl`: the real kubectl, pointed at capyard's target."""

import asyncio
import os
import signal
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from capyard import places
from capyard.cli.downloads import download_progress
from capyard.cli.flags import Binaries, folder_of
from capyard.cli.target import DEFAULT_TARGET, Target
from capyard.plane import binaries
from capyard.plane.home import Home

_OFFLINE_COMMANDS = {"completion", "config", "help", "kustomize", "options", "plugin"}
_SELF_SUFFICIENT_FLAGS = {"--kubeconfig", "--server", "-s", "--client", "--dry-run", "--local", "--help", "-h"}


def kubectl(
    *arguments: Annotated[str, Parameter(allow_leading_hyphen=True, help="What to pass to kubectl, after `--`.")],
    target: Target = DEFAULT_TARGET,
    binaries_folder: Binaries = None,
) -> None:
    """Run kubectl against the management cluster: `capyard kubectl -- get clusters`.

    A `--kubeconfig` after `--` wins, so this reaches workload clusters too.
    """
    if _needs_our_target(arguments):
        target.check_exists()
    program = obtain_kubectl(binaries_folder)

    environment, flags = dict(os.environ), [f"--context={target.context}"] if target.context else []
    if kubeconfig := target.single_file():
        # As a variable it yields to kubectl's own flag, and reaches plugins. But there a colon separates files.
        if os.pathsep in str(kubeconfig):
            flags.append(f"--kubeconfig={kubeconfig}")
        else:
            environment["KUBECONFIG"] = str(kubeconfig)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and kubectl would inherit that.
    os.execve(program, ["kubectl", *flags, *arguments], environment)


def obtain_kubectl(binaries_folder: str | None) -> Path:
    """The kubectl in the given folder, or in the embedded plane's, or else the pinned download."""
    home = Home(places.home())
    folder = folder_of(binaries_folder)
    if folder is None:
        settings = home.settings()
        remembered = settings.binaries if settings else ""
        folder = remembered if binaries.path_of(binaries.KUBECTL, remembered).exists() else ""
    with download_progress() as progress:
        asyncio.run(binaries.obtain([binaries.KUBECTL], folder, progress))
    return binaries.path_of(binaries.KUBECTL, folder)


def _needs_our_target(arguments: tuple[str, ...]) -> bool:
    flags = {argument.partition("=")[0] for argument in arguments}
    return bool(arguments) and arguments[0] not in _OFFLINE_COMMANDS and not flags & _SELF_SUFFICIENT_FLAGS
