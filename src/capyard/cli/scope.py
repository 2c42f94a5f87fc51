"""The flags that say which clusters a command is about, and whether it reads them from a server or a backup."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli.target import Target
from capyard.cli.text import warner
from capyard.errors import BadInput

if TYPE_CHECKING:
    from capyard.snapshot.model import Snapshot
    from capyard.snapshot.scope import Scope

Identities = Annotated[
    Sequence[Path],
    Parameter(
        name="--identity",
        alias="-i",
        env_var="CAPYARD_IDENTITY",
        metavar="FILE",
        show_default=False,
        help="An age or SSH private key that opens an encrypted backup. May be repeated.",
    ),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Which:
    """The flags --cluster, -n and -A."""

    cluster: Annotated[str | None, Parameter(metavar="NAME")] = None
    """Only this Cluster, and what it needs."""
    namespace: Annotated[str | None, Parameter(alias="-n")] = None
    """The namespace. By default, the kubeconfig context's, or all of them where a backup is read."""
    all_namespaces: Annotated[bool, Parameter(alias="-A")] = False
    """Every namespace."""

    def scope(self, default_namespace: str = "") -> "Scope":
        from capyard.snapshot.scope import Scope

        if self.all_namespaces and self.namespace:
            raise BadInput("Pass either -n or -A, not both.")
        # An unset shell variable must not widen the scope.
        for flag, value in (("--cluster", self.cluster), ("-n", self.namespace)):
            if value is not None and (not value or "/" in value):
                raise BadInput(f"{flag}: {value!r} is not a name. Write, for example, `--cluster web -n prod`.")
        return Scope("" if self.all_namespaces else self.namespace or default_namespace, self.cluster or "")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Source:
    """The flags --from and --identity."""

    location: Annotated[str | None, Parameter(name="--from", metavar="BACKUP", allow_leading_hyphen=True)] = None
    """Read a backup instead of a server: capyard's archive, a Velero tarball, a clusterctl folder or a kubectl dump."""
    identities: Identities = ()


EVERYTHING, LIVE = Which(), Source()


async def snapshot_of(
    source: Source, which: Which, target: Target, *, lean: bool = False, needs_keys: bool = True
) -> "Snapshot":
    """Reads the chosen objects from a backup or a server. `lean` leaves out managedFields, half a backup's size."""
    from capyard.snapshot import live, load, scope

    # A snapshot is a million containers with no cycle among them. Searching them for one takes a third of the time.
    gc.set_threshold(200_000)
    if source.location is not None:
        wanted, warn = which.scope(), warner()
        snapshot = load.load(source.location, source.identities, lean=lean)
        for remark in snapshot.remarks:
            warn(remark)
        return scope.select(snapshot, wanted)
    config = target.resolve()
    async with live.reader(config) as client:
        return await live.take(client, which.scope(config.namespace), config.server, needs_keys=needs_keys)
