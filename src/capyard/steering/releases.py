"""Overrules a RolloutPolicy for one change of one cluster."""

from capyard.api import keys
from capyard.api.rollout_policy import Release, ReleaseSpec
from capyard.errors import BadInput
from capyard.kube import decoding
from capyard.kube.api import NotFound
from capyard.steering.edits import Edit, Intent
from capyard.steering.selection import Finder, Subject


async def released(finder: Finder, subject: Subject) -> Intent:
    """Releases the change that waits, or lets the one that is under way go on outside the windows."""
    spec = await _release_of(finder, subject)
    if spec and spec.pending:
        return Intent(subject, "released", [Edit(subject.cluster, annotations={keys.RELEASE_NOW: spec.pending.id})])
    if spec and spec.progress and not spec.progress.finished_at:
        return Intent(subject, "goes on now", [Edit(subject.cluster, annotations={keys.RELEASE_NOW: spec.id})])
    return Intent(subject, "has no change that waits")


async def accepted(finder: Finder, subject: Subject) -> Intent:
    """Lets the other clusters go on, although this one's rollout has failed."""
    spec = await _release_of(finder, subject)
    if spec is None or spec.halt is None:
        return Intent(subject, "halts no rollout")
    edit = Edit(subject.cluster, annotations={keys.ACCEPT_FAILURE: spec.halt.id})
    return Intent(
        subject, "no longer halts the others", [edit], [f"the rollout of {subject} failed: {spec.halt.message}"]
    )


async def _release_of(finder: Finder, subject: Subject) -> ReleaseSpec | None:
    if not subject.is_cluster:
        raise BadInput(f"A whole cluster is released at a time. Name cluster/{subject.cluster.obj.name} instead.")
    try:
        return decoding.stored(await finder.client.get(Release.KIND, subject.cluster.obj.key), Release).spec
    except NotFound:
        return None
