"""`capyard restore`."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli.flags import Timeout, Yes
from capyard.cli.scope import EVERYTHING, Identities, Source, Which, snapshot_of
from capyard.cli.target import DEFAULT_TARGET, Target, announce
from capyard.cli.text import confirmed, printable, say, warner
from capyard.errors import BadInput, Failure

if TYPE_CHECKING:
    from capyard.commands.transfer.context import TransferContext
    from capyard.commands.transfer.preflight import Preflight

PATIENCE = 60.0

_NAMESPACE = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_NO_CLASS = re.compile(r"ClusterClass .*does not exist")
_NOT_THE_USERS_TO_FIX = re.compile(r"metadata\.finalizers:|\S+ \S+ is deprecated")
_MAPPING = re.compile(rf"({_NAMESPACE})[=:]({_NAMESPACE})")


async def restore(
    backup: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    which: Which = EVERYTHING,
    identities: Identities = (),
    map_namespace: Annotated[Sequence[str], Parameter(metavar="OLD=NEW", show_default=False)] = (),
    reuse_shared: bool = False,
    take_over: bool = False,
    drill: bool = False,
    dry_run: bool = False,
    timeout: Timeout = PATIENCE,
    yes: Yes = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Bring clusters back from a backup, without touching a machine. If it is cut short, run it again.

    Parameters
    ----------
    backup
        capyard's archive, a Velero tarball, a clusterctl folder or a kubectl dump: a path, a URL, or `-`.
    map_namespace
        Restore the objects of namespace OLD into NEW. May be repeated.
    reuse_shared
        Where the target has another version of a shared object, such as an add-on or an identity, use the target's.
    take_over
        Make this plane the clusters' owner. Another capyard that manages them stands down.
    drill
        Restore a copy that can never manage the clusters, and exit with 0 if they would have come back complete.
    dry_run
        Check the backup and the target, and stop before the first write.
    timeout
        How long to wait for a workload cluster to answer, as in 90s or 10m.
    yes
        Do not ask first. Without a terminal, nothing is asked anyway.
    """
    from capyard.commands.transfer import restore
    from capyard.commands.transfer.management_cluster import ManagementCluster
    from capyard.commands.transfer.preflight import removal_command
    from capyard.commands.transfer.restore import Purpose
    from capyard.kube.client import Client

    if backup.startswith("-") and backup != "-":
        raise BadInput(f"{backup!r} is neither an option nor a backup. See `capyard restore --help`.")
    if drill and take_over:
        raise BadInput("A drill never takes over. Leave out --drill or --take-over.")
    purpose = Purpose.DRILL if drill else Purpose.TAKE_OVER if take_over else Purpose.PLAIN
    namespaces = _mappings(map_namespace)
    snapshot = await snapshot_of(Source(location=backup, identities=identities), which, target)
    config, context = target.resolve(), transfer_context(timeout)
    announce(config)
    async with Client(config, on_warning=servers_warner()) as client:
        server = ManagementCluster(client, config.server)
        if not dry_run:
            await restore.wait_for_others(server, snapshot, namespaces, context)
        found = await restore.check(server, snapshot, namespaces, reuse_shared=reuse_shared, purpose=purpose)
        for warning in found.warnings:
            context.warn(warning)
        if dry_run:
            return _preview(found)
        say(f"To create: {inventory(found)}")
        if not (yes or confirmed("Restore, and take over from any other plane?" if take_over else "Restore?")):
            raise Failure("Nothing was restored.")
        copies = await restore.unowned(server, found.running) if take_over else set()
        held = await restore.restore(server, found, context, purpose, reuse_shared=reuse_shared)
        taken = copies - await restore.unowned(server, copies)
    for key in found.transfer.clusters:
        if any(each.cluster == key for each in held):
            continue
        if drill:
            print(f"Cluster {key} would come back complete. To remove this copy, run {removal_command(key)}")
        elif key in found.running:
            print(f"Cluster {key} {'taken over' if key in taken else 'is there already'}")
        else:
            print(f"Cluster {key} restored{', and paused as in the backup' * found.transfer.is_paused(key)}")
    if held:
        raise Failure(printable("\n".join(map(str, held))))
    return None


def transfer_context(timeout: float) -> "TransferContext":
    from capyard.commands.transfer.context import TransferContext
    from capyard.engine.environment import Environment

    return TransferContext(Environment(), lambda text: say(printable(text)), warner(), timeout)


def servers_warner() -> Callable[[str], None]:
    """Prints a server's warnings, except those on Cluster API's finalizer names and on old kinds that are only read.

    A dry run of a Cluster also misses the class that comes with it. The preflight reports one that does not come.
    """
    warn = warner()
    return lambda text: None if _NOT_THE_USERS_TO_FIX.match(text) or _NO_CLASS.search(text) else warn(text)


def inventory(found: "Preflight") -> str:
    """Counts what is to be created, by kind."""
    counts = Counter(item.kind.kind for item in found.to_create) + Counter(Namespace=len(found.new_namespaces))
    return printable(", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))) or "nothing"


def _preview(found: "Preflight") -> None:
    print(f"Would create: {inventory(found)}")
    for key in found.transfer.clusters:
        if key in found.running:
            print(f"Cluster {key} is there already")
        elif gaps := found.gaps.get(key):
            print(printable("\n  * ".join([f"Cluster {key} would be restored, but stay paused:", *gaps])))
        else:
            print(f"Cluster {key} would be restored")
    say("Nothing was changed, and no workload cluster was asked.")


def _mappings(given: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in (part for each in given for part in each.split(",")):
        if not (match := _MAPPING.fullmatch(text.strip())):
            raise BadInput(f"--map-namespace: {text!r} is not two namespaces' names, as in prod=drill.")
        if found.setdefault(match[1], match[2]) != match[2]:
            raise BadInput(f"--map-namespace: {match[1]} is mapped twice.")
    return found
