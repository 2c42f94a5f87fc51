"""Writes statuses: only what differs, and several changes in one write unless somebody is waiting for one."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from capyard.engine.caches import Caches
from capyard.engine.context import Stale, Writer
from capyard.engine.controller import Event
from capyard.engine.events import log_fields
from capyard.engine.status_queue import StatusQueue
from capyard.kube.api import KubeError
from capyard.kube.objects import Json, Model, Resource, dig, to_json
from capyard.kube.patches import diff, without_empty

log = logging.getLogger(__name__)


@dataclass
class _Draft:
    obj: Resource
    patch: Json
    events: Sequence[Event]


class StatusWriter:
    """Holds the newest unwritten status of one object."""

    __slots__ = ("_caches", "_draft", "_queue", "_record", "_retry")

    def __init__(
        self,
        caches: Caches,
        queue: StatusQueue,
        record: Callable[[Resource, Event], None],
        retry: Callable[[], None],
    ) -> None:
        self._caches, self._queue, self._record, self._retry = caches, queue, record, retry
        self._draft: _Draft | None = None

    def propose(self, obj: Resource, status: Model | None, events: Sequence[Event] = ()) -> bool:
        """Replaces the unwritten status. Returns whether this one differs from what is stored."""
        stored: Any = dig(obj, "status")
        same = status is None or status == stored
        patch = {} if same else diff(without_empty(to_json(stored)), without_empty(to_json(status)))
        if patch:
            self._draft = _Draft(obj, patch, events)
            self._queue.add(self.write)
        else:
            self.discard()
        return bool(patch)

    def discard(self) -> None:
        self._draft = None
        self._queue.discard(self.write)

    async def write(self) -> None:
        """Writes the unwritten status now, unless the object has changed since it was proposed."""
        draft = self._draft
        self.discard()
        current = self._caches.cached(None, draft.obj) if draft else None
        # If it no longer describes the object, the decision that is on its way will propose another.
        if draft is None or current is None or _described_state(current) != _described_state(draft.obj):
            return
        try:
            await Writer(self._caches, None, {}).patch(current, {"status": draft.patch}, subresource="status")
        except Stale:
            self._retry()
        except KubeError as error:
            log.warning("%s: cannot write its status: %s", current, error, extra=log_fields(current))
            self._record(current, Event("StatusNotWritten", str(error), warning=True))
            self._retry()
        else:
            for event in draft.events:
                self._record(current, event)


def _described_state(obj: Resource) -> tuple[str, int, object]:
    return obj.metadata.uid, obj.metadata.generation, dig(obj, "status")
