"""`capyard help`, `capyard version` and `capyard completion`."""

import platform
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from capyard import CLUSTER_API_VERSION, __version__, places
from capyard.cli.overview import overview
from capyard.cli.parser import app
from capyard.cli.text import print_data
from capyard.errors import BadInput
from capyard.files import write_private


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
    # Making it takes a look at every command, and a shell may ask for it at each start. So it is cached.
    changed = max(module.stat().st_mtime_ns for module in Path(__file__).parent.glob("*.py"))
    cached, stamp = places.cache() / f"completion.{shell}", f"\n# capyard {__version__} {changed}\n"
    with suppress(OSError, UnicodeError):
        if (script := cached.read_text("utf-8")).endswith(stamp):
            print(script, end="")
            return
    print(script := app.generate_completion(shell=shell) + stamp, end="")
    with suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_private(cached, script.encode())
