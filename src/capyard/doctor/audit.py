"""Runs every check, on a backup or on a server."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial

from capyard.api.cluster import Cluster
from capyard.doctor import (
    addresses,
    deletions,
    downgrades,
    expiry,
    extensions,
    finalizers,
    managers,
    nodes,
    orphans,
    owners,
    references,
    releases,
    topologies,
    updates,
    upgrades,
    version_prefix,
)
from capyard.doctor.findings import Code, Finding
from capyard.doctor.health import Health, of_cluster
from capyard.doctor.inventory import Inventory
from capyard.doctor.nodes import NoAnswer
from capyard.files import local_path
from capyard.kube.api import Api
from capyard.kube.core import Node
from capyard.kube.objects import Key
from capyard.ownership.links import SECRET, Ref, ref_of
from capyard.query.catalog import each
from capyard.snapshot.model import Snapshot
from capyard.snapshot.scope import Scope, select

_SECOND_LOOK_SECONDS = 3
_ORDER = {code: (code.severity, position) for position, code in enumerate(Code)}


@dataclass(frozen=True)
class Audit:
    """The findings for some clusters, and what they were found in."""

    inventory: Inventory
    chosen: frozenset[Ref]
    """The objects that were asked about. The others of their namespace only serve as evidence."""
    findings: list[Finding]
    nodes: Mapping[Key, Sequence[Node] | NoAnswer] = field(default_factory=dict)
    """What each workload cluster that was asked has answered."""

    @cached_property
    def health(self) -> dict[Key, Health]:
        return {one.key: of_cluster(self.inventory, one, self.nodes.get(one.key, ())) for one in self.clusters}

    @property
    def clusters(self) -> list[Cluster]:
        return [cluster for cluster in self.inventory.all(Cluster) if ref_of(cluster) in self.chosen]

    @property
    def unchecked(self) -> list[str]:
        """Sentences on what could not be checked."""
        inventory = self.inventory
        notes = [
            *sorted(inventory.unchecked),
            *(f"{ref}, which you may not read." for ref in sorted(inventory.snapshot.unread)),
        ]
        if kinds := sorted({kind.kind for kind in inventory.unproven}):
            notes.append(f"References to {', '.join(kinds)}: {inventory.snapshot.origin} shows nothing of those kinds.")
        if SECRET in inventory.unproven:
            notes.append("Keys and certificates. Without its Secrets, no cluster can be restored from this backup.")
        return notes

    def cluster_of(self, finding: Finding) -> Key | None:
        return self.inventory.cluster_key(finding.about or finding.subject)

    def including(self, findings: list[Finding]) -> "Audit":
        """The audit with those of the findings that concern the chosen objects, errors first."""

        def is_chosen(finding: Finding) -> bool:
            return (finding.about or finding.subject) in self.chosen or any(
                edge.owner in self.chosen for edge in finding.edges if edge.child not in self.inventory.saved
            )

        ordered = sorted([*self.findings, *filter(is_chosen, findings)], key=lambda f: (_ORDER[f.code], f.subject))
        return replace(self, findings=ordered)


def examine(snapshot: Snapshot, scope: Scope, now: datetime) -> Audit:
    """Runs the checks that need no network. The snapshot is of an entire namespace, since clusters share objects."""
    inventory = Inventory(snapshot, snapshot.taken or now, scope.namespace)
    findings = [
        *owners.check(inventory),
        *finalizers.check(inventory),
        *orphans.check(inventory),
        *references.check(inventory),
        *extensions.check(inventory),
        *addresses.check(inventory),
        *expiry.check(inventory, now),
        *version_prefix.check(inventory),
        *downgrades.check(inventory),
        *releases.check(inventory),
        *upgrades.check(inventory),
        *updates.check(inventory),
        *deletions.check(inventory),
    ]
    findings += list(topologies.check(inventory, findings))
    chosen = select(snapshot, scope) if scope.cluster else snapshot
    return Audit(inventory, frozenset(saved.ref for saved in chosen.objects), []).including(findings)


def of_backup(snapshot: Snapshot, scope: Scope, location: str) -> Audit:
    """Audits a backup offline. Deletions are timed up to when it was taken, or else to when its file was written."""
    if snapshot.taken is None and (path := local_path(location)).exists():
        snapshot = replace(snapshot, taken=datetime.fromtimestamp(path.stat().st_mtime, UTC))
    if scope.namespace and scope.cluster:
        select(snapshot, scope)  # For its error, which can name the namespaces that do have such a Cluster.
    return examine(select(snapshot, Scope(scope.namespace)) if scope.namespace else snapshot, scope, datetime.now(UTC))


async def of_server(api: Api, take: Callable[[], Awaitable[Snapshot]], scope: Scope) -> Audit:
    """Audits a server. It reports only what is still so a moment later, since controllers pass through such states."""
    first = await _look(api, take, scope)
    if not first.findings:
        return first
    earlier = {(finding.code, finding.subject) for finding in first.findings}
    del first
    await asyncio.sleep(_SECOND_LOOK_SECONDS)
    second = await _look(api, take, scope)
    return replace(second, findings=[each for each in second.findings if (each.code, each.subject) in earlier])


async def _look(api: Api, take: Callable[[], Awaitable[Snapshot]], scope: Scope) -> Audit:
    audit = examine(await take(), scope, datetime.now(UTC))
    inventory, clusters = audit.inventory, audit.clusters
    answers, findings = dict[Key, Sequence[Node] | NoAnswer](), list[Finding]()
    for cluster, answer in zip(clusters, await each(clusters, partial(nodes.read, inventory)), strict=True):
        if answer is None:
            continue
        answers[cluster.key] = answer
        if isinstance(answer, NoAnswer):
            inventory.unchecked.append(f"The Nodes of {cluster}: {answer.reason}.")
        else:
            findings += nodes.compare(inventory, cluster, answer)
    of_providers = await managers.check(api)  # They concern every cluster, so no scope leaves them out.
    return replace(audit, nodes=answers, findings=[*audit.findings, *of_providers]).including(findings)
