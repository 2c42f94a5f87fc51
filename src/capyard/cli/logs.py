"""`capyard logs`."""

from typing import Annotated

from cyclopts import Parameter, validators

from capyard import places
from capyard.errors import BadInput, Failure
from capyard.plane.binaries import SERVERS
from capyard.plane.home import Home
from capyard.plane.logs import Line, Reader, parts_with_logs


async def logs(
    *parts: str,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    tail: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
) -> None:
    """Print the embedded plane's logs. They can be read while it is stopped, too.

    Parameters
    ----------
    parts
        Parts as `capyard status` names them, or `supervisor`. By default, capyard's own parts and the supervisor.
    follow
        Keep printing new lines.
    tail
        Begin with only this many of the last lines.
    """
    home = Home(places.home())
    known = parts_with_logs(home)
    if not known:
        raise Failure(f"There are no logs in {home.path}: no plane has run there. Start one with `capyard up`.")
    if unknown := [part for part in parts if part not in known]:
        raise BadInput(f"There is no log of {', '.join(unknown)}. Choose from {', '.join(known)}.")
    chosen = list(parts) or [part for part in known if part not in SERVERS]
    width = max(map(len, chosen), default=0)

    def render(line: Line) -> str:
        return line.text if len(chosen) == 1 else f"{line.part:{width}} | {line.text}"

    reader = Reader(home, chosen)
    history = reader.history()
    for line in history if tail is None else history[max(0, len(history) - tail) :]:
        print(render(line), flush=follow)
    if follow:
        async for line in reader.follow():
            print(render(line), flush=True)
