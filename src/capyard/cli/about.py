"""`capyard help`, `capyard version` and `capyard completion`."""

import platform
from typing import Annotated, Literal

from cyclopts import Parameter

from capyard import CLUSTER_API_VERSION, __version__
from capyard.cli.overview import overview
from capyard.cli.parser import app
from capyard.cli.text import print_data
from capyard.errors import BadInput


def show_help(*command: str) -> None:
    """Show the help of a command, or list all commands.

    Parameters
    ----------
    command
        The command, as in `upgrade cluster`.
    """
    known, _, unknown = app.parse_commands(list(command))
    if unknown:
        raise BadInput(f"There is no command `{' '.join(command)}`. See `{' '.join(('capyard help', *known))}`.")
    if known:
        app.help_print(list(known))
    else:
        print(overview())


def version(*, output: Annotated[Literal["short", "json", "yaml"] | None, Parameter(alias="-o")] = None) -> None:
    """Print capyard's version, and the version of Cluster API that it is compatible with.

    Parameters
    ----------
    output
        Print for scripts. `short` is only capyard's version.
    """
    python = platform.python_version()
    if output is None:
        print(f"capyard {__version__} (Cluster API {CLUSTER_API_VERSION}, Python {python})")
    elif output == "short":
        print(__version__)
    else:
        print_data({"version": __version__, "clusterAPIVersion": CLUSTER_API_VERSION, "pythonVersion": python}, output)


def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
    """Print a script that completes capyard's commands and flags.

    To try it in bash, run `source <(capyard completion bash)`. To keep it, save it where your shell looks for
    completions, such as `~/.local/share/bash-completion/completions/capyard`. Save it again after upgrading capyard.

    Parameters
    ----------
    shell
        Your shell.
    """
    print(app.generate_completion(shell=shell))
