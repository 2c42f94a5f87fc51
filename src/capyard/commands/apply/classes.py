"""Checks a ClusterClass together with its Clusters in the same input.

A server judges each against the stored form of the other. It would refuse a Cluster that sets a new variable, and a
class that drops one which the Cluster drops too. The annotation `capyard.dev/applied-with` tells capyard's admission
to leave such pairs out, and they are checked here, by the same rules.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import msgspec

from capyard.api import keys
from capyard.api.admission.defaults import default
from capyard.api.admission.validation import Report
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.conversion import to_current
from capyard.commands.apply.changes import Change
from capyard.commands.apply.requests import is_same
from capyard.kube.api import Api, Forbidden
from capyard.kube.objects import Json, Key, to_json
from capyard.kube.patches import merge_patch
from capyard.manifests import references, refusals
from capyard.manifests.reading import Problem
from capyard.query.catalog import each
from capyard.topology.admission.reading import Reader
from capyard.topology.admission.reviews import Reviewer
from capyard.topology.admission.webhooks import with_variables
from capyard.topology.sandbox import INLINE

DryRun = Callable[[Change], Awaitable[list[Problem]]]


async def check_together(
    api: Api, classes: Sequence[Change], clusters: Sequence[Change], dry_run: DryRun
) -> list[Problem]:
    """Fills in the changes, or returns their problems."""
    users = ",".join(str(change.manifest.key) for change in clusters)
    problems: list[Problem] = []
    coming: dict[Key, ClusterClass] = {}
    for change in classes:
        found = await dry_run(change)
        if found and users:  # It may conflict only with Clusters that change too.
            found, change.applied_with = await _dry_run_with(users, change, dry_run), users
        if not found and change.outcome != "unchanged":
            coming[change.manifest.key] = _coming_class(change)
        problems += found
    if problems:  # Its Clusters cannot be judged by a class that is wrong.
        return problems
    reviewer = Reviewer(Reader(api, coming), INLINE)

    async def check_cluster(change: Change) -> list[Problem]:
        its_class = references.class_of(change.manifest)
        if its_class is None or its_class.key not in coming:
            return await dry_run(change)
        return await _dry_run_with(str(its_class.key), change, dry_run) or await _review(change, reviewer)

    return [problem for found in await each(clusters, check_cluster) for problem in found]


async def _dry_run_with(partners: str, change: Change, dry_run: DryRun) -> list[Problem]:
    marked = change.marked(partners)
    if problems := await dry_run(marked):
        return problems
    change.live, change.replaces_leftovers = marked.live, marked.replaces_leftovers
    if marked.result:
        annotations = dict(marked.result["metadata"]["annotations"])
        del annotations[keys.APPLIED_WITH]
        metadata = {"annotations": {keys.APPLIED_WITH: None} if annotations else None}
        _set_result(change, merge_patch(marked.result, {"metadata": metadata}))
    return []


def _coming_class(change: Change) -> ClusterClass:
    """There is no result where the namespace comes with the same input."""
    return msgspec.convert(to_current(change.result or change.manifest.body).obj, ClusterClass)


async def _review(change: Change, reviewer: Reviewer) -> list[Problem]:
    """Does for a Cluster what admission will do once its class is stored."""
    obj = default(to_current(change.result or change.manifest.body).obj).object
    obj = with_variables(obj, to_json(await reviewer.with_defaults(msgspec.convert(obj, Cluster)))).object
    old = msgspec.convert(to_current(change.live).obj, Cluster) if change.live else None
    if change.result and change.result["apiVersion"] == obj["apiVersion"]:
        _set_result(change, obj)
    with suppress(Forbidden):  # The user may not read what a version's check needs. The server will check.
        report = Report.of(await reviewer.cluster(msgspec.convert(obj, Cluster), old, has_new_class=True))
        return refusals.of_fields(change.manifest, report.errors)
    return []


def _set_result(change: Change, result: Json) -> None:
    change.result = result
    if change.live:
        change.outcome = "unchanged" if is_same(change.live, result) else "configured"
