"""The record that `capyard backup` leaves of which clusters it has saved, and when.

It is one ConfigMap, so a backup of any size costs one write and touches no cluster's objects. It has an entry for each
scope that has been backed up. Entries name Clusters by UID, so a new Cluster with an old name has no backup.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import msgspec

from capyard.api import keys
from capyard.kube.api import Api, ApiError, Conflict, Forbidden, NotFound, Query
from capyard.kube.core import ConfigMap
from capyard.kube.objects import Key, Resource

NAME = "capyard-backups"
LABEL = f"{keys.OURS}backups"
SHARED_NAMESPACES = ("capyard-system", "kube-system")
"""Where the record goes, if the user may write there. A management cluster that runs upstream lacks the first."""

_FORMAT = 1
_UID_LENGTH = 13


class _Entry(msgspec.Struct, frozen=True):
    format: int
    taken: Annotated[datetime, msgspec.Meta(tz=True)]
    clusters: list[str]
    """The start of each one's UID."""


@dataclass(frozen=True)
class Backups:
    """When each cluster was last backed up."""

    _taken: Mapping[tuple[str, str], datetime]
    is_complete: bool = True
    """False if the user may not read every record that could name a cluster."""

    @classmethod
    def of(cls, records: Iterable[Resource], *, is_complete: bool = True) -> "Backups":
        """Reads the records. One in a tenant's namespace speaks only for that namespace's clusters."""
        taken: dict[tuple[str, str], datetime] = {}
        for record in records:
            about = "" if record.namespace in SHARED_NAMESPACES else record.namespace
            for entry in _entries(record).values():
                for uid in entry.clusters:
                    taken[about, uid] = max(entry.taken, taken.get((about, uid), entry.taken))
        return cls(taken, is_complete)

    def last(self, cluster: Resource) -> datetime | None:
        uid = cluster.metadata.uid[:_UID_LENGTH]
        return max(filter(None, (self._taken.get((each, uid)) for each in ("", cluster.namespace))), default=None)


def queries(namespace: str) -> list[Query]:
    """Where the records of one namespace's clusters can be, or those of all."""
    places = dict.fromkeys((namespace, *SHARED_NAMESPACES)) if namespace else [""]
    return [Query(ConfigMap.KIND, place, LABEL) for place in places]


async def record(api: Api, scope: Key, uids: Iterable[str], taken: datetime) -> None:
    """Notes a backup of a Cluster, a namespace or everything. Raises Forbidden if the user may write it nowhere."""
    entry = _Entry(_FORMAT, taken.replace(microsecond=0), sorted(uid[:_UID_LENGTH] for uid in uids))
    name = "_".join(["scope", *filter(None, (scope.namespace or "all.namespaces", scope.name))])[:253]
    home, fallback = SHARED_NAMESPACES
    try:
        await _add(api, home, name, entry)
    except (Forbidden, NotFound):
        await _add(api, scope.namespace or fallback, name, entry)


async def _add(api: Api, namespace: str, name: str, entry: _Entry) -> None:
    key, data = Key(namespace, NAME), {name: msgspec.json.encode(entry).decode()}
    try:
        stored = msgspec.json.decode(await api.get(ConfigMap.KIND, key), type=ConfigMap)
    except NotFound:
        metadata = {"namespace": namespace, "name": NAME, "labels": {LABEL: ""}}
        with suppress(Conflict):
            await api.create(
                ConfigMap.KIND, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
            )
            return
        stored = ConfigMap()
    # An entry that this one covers is dropped, or those of deleted clusters would stay for good.
    covered = (each for each in _entries(stored) if name == "scope_all.namespaces" or each.startswith(f"{name}_"))
    patch = {"metadata": {"labels": {LABEL: ""}}, "data": dict.fromkeys(covered) | data}
    await api.patch(ConfigMap.KIND, key, patch)


async def read(api: Api, namespace: str) -> Backups:
    """Reads the records that the user may read."""
    records: list[ConfigMap] = []
    is_complete = True
    for query in queries(namespace):
        try:
            records += (await api.list(query)).decode(ConfigMap)
        except ApiError:
            is_complete = False
    return Backups.of(records, is_complete=is_complete)


def _entries(record: Resource) -> dict[str, _Entry]:
    """The entries that this release can read."""
    entries = {}
    for name, text in record.data.items() if isinstance(record, ConfigMap) else ():
        with suppress(msgspec.DecodeError):
            if (entry := msgspec.json.decode(text, type=_Entry)).format == _FORMAT:
                entries[name] = entry
    return entries
