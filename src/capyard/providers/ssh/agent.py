"""Calls the functions of `agent.sh` on a server. Each call sends the script, so nothing has to be installed."""

import base64
import shlex
from collections.abc import Mapping
from importlib import resources
from typing import NamedTuple

from capyard.providers.api import Server, ServerError
from capyard.providers.redaction import redacted
from capyard.providers.ssh.specs import ServerSpec

_PREFIX = "capyard:"
"""Begins each line of the agent's reply. Other lines come from the server's login scripts."""


class Reply(NamedTuple):
    """What the agent printed with `say NAME VALUE`."""

    fields: Mapping[str, str]
    log: str = ""
    """The end of the log of a bootstrap or a cleaning, with secrets redacted."""
    kubelet: str = ""
    """Lines of the kubelet's log, redacted too."""


def source() -> str:
    """The text of `agent.sh`."""
    return resources.files(__package__).joinpath("agent.sh").read_text(encoding="utf-8")


def command(function: str, *arguments: str | bytes) -> str:
    """The shell command that calls one of the agent's functions. Arguments that are bytes are passed in base64."""
    return shlex.join([function, *(base64.b64encode(a).decode() if isinstance(a, bytes) else a for a in arguments)])


async def call(server: Server[ServerSpec], function: str, *arguments: str | bytes, seconds: float = 40) -> Reply:
    """Run one of the agent's functions as root. Raises ServerError if that fails or takes too long."""
    from capyard.providers.ssh import login  # It needs the extra `ssh`, and this module must load without that.

    # In braces, so that the shell runs nothing of a command that arrives only in part.
    status, output = await login.run(
        server, f"{source()}\n{{ {command(function, *arguments)}; }} </dev/null\n", seconds
    )
    lines = (line.removeprefix(_PREFIX) for line in output.splitlines() if line.startswith(_PREFIX))
    pairs = [(name, value) for name, _, value in (line.partition("=") for line in lines)]
    if status or not pairs:
        last_line = redacted("".join(output.strip().splitlines()[-1:]))[:500]
        reason = "InspectionFailed" if pairs else "LoginFailed"
        raise ServerError(reason, f"A script for root failed as {server.spec.user} with status {status}: {last_line}")
    logs = (redacted("\n".join(value for name, value in pairs if name == log)) for log in ("log", "kubelet"))
    return Reply(dict(pairs), *logs)
