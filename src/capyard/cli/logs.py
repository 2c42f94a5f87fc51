"""`capyard logs`."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from cyclopts import App, Parameter, validators

from capyard import places
from capyard.cli.flags import AllNamespaces, Namespace, Output, Selector, seconds
from capyard.cli.target import DEFAULT_TARGET, Target, is_embedded
from capyard.cli.text import print_data, printable, say, warn, warner
from capyard.errors import BadInput, Failure
from capyard.plane.binaries import SERVERS
from capyard.plane.home import Home
from capyard.plane.logs import Reader, parts_with_logs
from capyard.query.logs.lines import Filter, Line

if TYPE_CHECKING:
    from capyard.query.logs.machines import MachineLogs

T = TypeVar("T")

Follow = Annotated[bool, Parameter(alias="-f", help="Keep printing new lines.")]
Tail = Annotated[
    int | None, Parameter(validator=validators.Number(gte=0), help="Begin with only this many of the last lines.")
]
Since = Annotated[
    float | None, Parameter(converter=seconds, metavar="DURATION", help="Only lines that are newer, as in 10m or 2h.")
]

_FOLLOW_SECONDS = 2

app = App(name="logs")


@app.default
async def logs(
    *parts: str,
    cluster: Annotated[str | None, Parameter(metavar="NAME")] = None,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
    since: Since = None,
    follow: Follow = False,
    tail: Tail = None,
    output: Annotated[Literal["json"] | None, Parameter(alias="-o")] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Print the controllers' logs. Those of the embedded plane can be read while it is stopped, too.

    With --kubeconfig or --context, it prints the logs of capyard's or upstream's Pods in that cluster.

    Parameters
    ----------
    parts
        Parts as `capyard status` names them, or `supervisor`. By default, capyard's own parts and the supervisor.
    cluster
        Only the lines about Clusters of this name.
    namespace
        Only the lines about this namespace's Clusters. By default, any.
    output
        Print each line as a JSON object.
    """
    if "" in (cluster, namespace) or "/" in (cluster or ""):
        raise BadInput("--cluster and -n each take a name, as in `--cluster web -n prod`.")
    is_wanted = Filter(_ago(since), namespace or "", cluster or "")
    if target != DEFAULT_TARGET and not is_embedded(target.resolve()):
        found = await _of_pods(target, parts, is_wanted, follow=follow)
        _print_lines(_last(list(filter(is_wanted, found)), tail), {line.part for line in found}, output)
        return
    home = Home(places.home())
    known = parts_with_logs(home)
    if not known:
        raise Failure(f"There are no logs in {home.path}: no plane has run there. Start one with `capyard up`.")
    if unknown := [part for part in parts if part not in known]:
        raise BadInput(f"There is no log of {', '.join(unknown)}. Choose from {', '.join(known)}.")
    chosen = list(parts) or [part for part in known if part not in SERVERS]
    reader = Reader(home, chosen)
    history = list(filter(is_wanted, reader.history()))
    _print_lines(_last(history, tail), chosen, output)
    if follow:
        async for line in reader.follow():
            _print_lines(filter(is_wanted, [line]), chosen, output)
    elif cluster and not history:
        say(f"No line is about a Cluster {cluster}. `capyard get clusters -A` lists them all.")


async def _of_pods(target: Target, parts: Sequence[str], is_wanted: Filter, *, follow: bool) -> list[Line]:
    from capyard.kube.client import Client
    from capyard.query.logs import pods

    if follow:
        raise BadInput("--follow is for the embedded plane. For Pods, use `kubectl logs --follow`.")
    async with Client(target.resolve(), on_warning=warner()) as client:
        return await pods.read(client, parts, is_wanted.since)


def _print_lines(lines: Iterable[Line], parts: Iterable[str], output: str | None) -> None:
    widths = list(map(len, parts))
    for line in lines:
        if output:
            print(json.dumps({"part": line.part, "time": line.time and line.time.isoformat(), "text": line.text}))
        else:
            print(printable(line.text if len(widths) == 1 else f"{line.part:{max(widths)}} | {line.text}"))
    print(end="", flush=True)


@app.command(alias="machines")
async def machine(
    *names: str,
    cluster: Annotated[str | None, Parameter(metavar="NAME")] = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = None,
    since: Since = None,
    follow: Follow = False,
    tail: Tail = None,
    output: Output = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Print a Machine's bootstrap log and its kubelet's log, with tokens and keys redacted.

    Sim, Local and SSH have them even for a host that never became a Node. With other providers, the Node serves them.

    Parameters
    ----------
    names
        The Machines' names.
    cluster
        All Machines of this Cluster.
    """
    import asyncio
    import os

    from capyard.cli.fleet import nothing_in, selection_of
    from capyard.kube.client import Client
    from capyard.query.catalog import each
    from capyard.query.fleet import reading
    from capyard.query.logs import machines

    if not (names or cluster or selector):
        raise BadInput("Name a Machine, or choose some with --cluster or -l. `capyard get machines` lists them.")
    if follow and output:
        raise BadInput("--follow prints text, and does not go with -o.")
    config = target.resolve()
    selection, earliest = selection_of(config, names, namespace, all_namespaces, selector, cluster), _ago(since)
    if is_embedded(config) and (settings := Home(places.home()).settings()):
        os.environ["CAPYARD_HOSTS"] = settings.hosts  # Where the plane's own providers look.
    async with Client(config, on_warning=warner()) as client:
        if not (chosen := await reading.machines(client, selection)):
            raise Failure(nothing_in(selection, "machine"))
        found = await each(chosen, lambda one: machines.read(client, one, earliest))
        _show(found, tail, output, is_waiting=follow)
        while follow:
            await asyncio.sleep(_FOLLOW_SECONDS)
            newer = await each(chosen, lambda one: machines.read(client, one, earliest))
            for before, now in zip(found, newer, strict=True):
                _print_machine(now.after(before), is_named=len(chosen) > 1, with_empty=False)
            found = [now if now.source else before for before, now in zip(found, newer, strict=True)]


def _show(found: Sequence["MachineLogs"], tail: int | None, output: Output, *, is_waiting: bool) -> None:
    from msgspec.structs import replace

    shown = [replace(each, bootstrap=_last(each.bootstrap, tail), kubelet=_last(each.kubelet, tail)) for each in found]
    if output:
        print_data({"machines": shown}, output)
    for each in shown:
        if each.source and not output:
            _print_machine(each, is_named=len(found) > 1, with_empty=True)
    problems = [f"Machine {each.namespace}/{each.name}: {' '.join(each.problems)}" for each in found if each.problems]
    if not (is_waiting or any(each.source for each in found)):
        raise Failure(printable("\n".join(problems)))
    for problem in problems:
        warn(problem)


def _print_machine(found: "MachineLogs", *, is_named: bool, with_empty: bool) -> None:
    of = f" of {found.namespace}/{found.name}" if is_named else ""
    for title, lines in (("bootstrap", found.bootstrap), ("kubelet", found.kubelet)):
        if lines or with_empty:
            print(f"==> {title} log{of} <==", *map(printable, lines or ["(no lines)"]), sep="\n", flush=True)


def _ago(since: float | None) -> datetime | None:
    return None if since is None else datetime.now(UTC) - timedelta(seconds=min(since, 10**9))


def _last(lines: list[T], tail: int | None) -> list[T]:
    return lines if tail is None else lines[max(0, len(lines) - tail) :]
