"""`capyard get clusters` and `get machines`."""

import gc
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from capyard.cli.flags import AllNamespaces, Namespace, Selector
from capyard.cli.target import DEFAULT_TARGET, Target
from capyard.cli.text import print_data, say, warner
from capyard.errors import BadInput

if TYPE_CHECKING:
    from capyard.cli.fleet_table import Table
    from capyard.cli.fleet_watch import Update
    from capyard.kube.kubeconfig import Config
    from capyard.query.fleet.reading import Selection

Form = Annotated[
    Literal["json", "yaml", "wide", "name"] | None,
    Parameter(alias="-o", help="`wide` adds columns, `name` prints names for kubectl, and the others are for scripts."),
]
Watch = Annotated[bool, Parameter(alias="-w", help="Stay, and show each change.")]
_Noun = Literal["cluster", "machine"]


async def clusters(
    *names: str,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = None,
    output: Form = None,
    watch: Watch = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List Clusters with their health, versions, rollout, first expiry, last backup, and the cause of any trouble.

    Parameters
    ----------
    names
        Only the Clusters with these names.
    """
    config = target.resolve()
    await _get("cluster", config, selection_of(config, names, namespace, all_namespaces, selector), output, watch)


async def machines(
    *names: str,
    cluster: Annotated[str | None, Parameter(metavar="NAME")] = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = None,
    output: Form = None,
    watch: Watch = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List Machines with their health, their version, and the cause of any trouble.

    Parameters
    ----------
    names
        Only the Machines with these names.
    cluster
        Only this Cluster's.
    """
    config = target.resolve()
    await _get(
        "machine", config, selection_of(config, names, namespace, all_namespaces, selector, cluster), output, watch
    )


def selection_of(
    config: "Config",
    names: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    selector: str | None,
    cluster: str | None = None,
) -> "Selection":
    """What the flags -n, -A, -l and --cluster select. Raises BadInput."""
    from capyard.kube.selectors import parse_labels
    from capyard.query.fleet.reading import Selection

    if all_namespaces and namespace:
        raise BadInput("Pass either -n or -A, not both.")
    for flag, value in (("-n", namespace), ("--cluster", cluster), *(("NAME", name) for name in names)):
        if value is not None and (not value or "/" in value):
            raise BadInput(f"{flag}: {value!r} is not a name. Give the namespace with -n, as in `web -n prod`.")
    try:
        parse_labels(selector or "")
    except ValueError as error:
        raise BadInput(f"-l: {error}. Write, for example, `-l env=prod` or `-l 'env in (dev,test)'`.") from None
    scope = "" if all_namespaces else namespace or config.namespace
    return Selection(scope, selector or "", tuple(dict.fromkeys(names)), cluster or "")


def nothing_in(selection: "Selection", noun: str) -> str:
    """Says that a selection is empty."""
    matching = f" with the labels {selection.labels}" if selection.labels else ""
    where = f" in namespace {selection.namespace}. -A looks in all" if selection.namespace else ""
    return f"No {noun.capitalize()}s{matching}{where}."


async def _get(noun: _Noun, config: "Config", selection: "Selection", output: str | None, watch: bool) -> None:
    from capyard.cli import fleet_table
    from capyard.kube.client import Client
    from capyard.query.fleet import reading

    gc.set_threshold(200_000)  # Rows hold no cycles, and searching a large fleet's for one takes a while.
    columns = fleet_table.CLUSTERS if noun == "cluster" else fleet_table.MACHINES
    new_table = partial(fleet_table.Table, columns, output == "wide", not selection.namespace)
    async with Client(config, on_warning=warner()) as client:
        if watch:
            from capyard.api.cluster import Cluster
            from capyard.api.machine import Machine
            from capyard.query.fleet import live

            await reading.check(client, selection, Cluster.KIND if noun == "cluster" else Machine.KIND)
            await _watch(
                noun, (live.clusters if noun == "cluster" else live.machines)(client, selection), output, new_table
            )
            return
        found = await (reading.cluster_rows if noun == "cluster" else reading.machine_rows)(client, selection)
    if output in ("json", "yaml"):
        print_data({f"{noun}s": found.rows}, "json" if output == "json" else "yaml")
    elif not found.rows:
        say(nothing_in(selection, noun))
    elif output == "name":
        print(*(_full_name(noun, row.name) for row in found.rows), sep="\n")
    else:
        print("\n".join(new_table().lines(found.rows, found.knows_backups)))


async def _watch(
    noun: _Noun, updates: AsyncIterator["Update"], output: str | None, new_table: Callable[[], "Table"]
) -> None:
    from capyard.cli import fleet_watch

    def print_names(changes: fleet_watch.Changes, _: "Update") -> None:
        sys.stdout.writelines(f"{_full_name(noun, row.name)}\n" for _, row in changes)

    if output in ("json", "yaml"):
        await fleet_watch.follow(updates, fleet_watch.as_data(output))
    elif output == "name":
        await fleet_watch.follow(updates, print_names)
    elif sys.stdout.isatty():
        await fleet_watch.redraw(updates, new_table)
    else:
        await fleet_watch.follow(updates, fleet_watch.as_lines(new_table()))


def _full_name(noun: _Noun, name: str) -> str:
    return f"{noun}.cluster.x-k8s.io/{name}"
