"""The flag parser, which imports a command's module only when that command is needed."""

from cyclopts import App, Parameter

from capyard import __version__
from capyard.cli.overview import COMMANDS, DESCRIPTION

app = App(
    name="capyard",
    help=DESCRIPTION,
    version=__version__,
    default_parameter=Parameter(negative=()),
    help_format="markdown",
)
for _command in COMMANDS:
    app.command(f"capyard.cli.{_command.place}", name=_command.name)
