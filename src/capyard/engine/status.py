"""Writes statuses: only what differs, and several changes in one write unless somebody is waiting for one."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from capyard.engine.caches import Caches
from capyard.engine.controller import Event
from capyard.engine.effects import Stale, Writer
from capyard.kube.api import KubeError
from capyard.kube.objects import Json, Model, Resource, dig, to_json
from capyard.kube.patches import diff, without_empty

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1.0


@dataclass
class _Draft:
    obj: Resource
    patch: Json
    events: Sequence[Event]


class StatusWriter:
    """Holds the newest unwritten status of one object."""

    def __init__(
        self,
        caches: Caches,
        tasks: asyncio.TaskGroup,
        record: Callable[[Resource, Event], None],
        retry: Callable[[], None],
    ) -> None:
        self._caches, self._tasks, self._record, self._retry = caches, tasks, record, retry
        self._draft: _Draft | None = None
        self._timer: asyncio.Task[None] | None = None

    def propose(self, obj: Resource, status: Model | None, events: Sequence[Event] = ()) -> bool:
        """Replaces the unwritten status. Returns whether this one differs from what is stored."""
        stored: Any = dig(obj, "status")
        same = status is None or status == stored
        patch = {} if same else diff(without_empty(to_json(stored)), without_empty(to_json(status)))
        self._draft = _Draft(obj, patch, events) if patch else None
        if patch and self._timer is None:
            self._timer = self._tasks.create_task(self._write_later())
        elif not patch:
            self._cancel_timer()
        return bool(patch)

    def discard(self) -> None:
        self._draft = None
        self._cancel_timer()

    async def write(self) -> None:
        draft = self._draft
        self.discard()
        current = self._caches.cached(None, draft.obj) if draft else None
        # If it no longer describes the object, the decision that is on its way will propose another.
        if draft is None or current is None or _basis(current) != _basis(draft.obj):
            return
        try:
            await Writer(self._caches, None, {}).patch(current, {"status": draft.patch}, subresource="status")
        except Stale:
            self._retry()
        except KubeError as error:
            log.warning("%s: cannot write its status: %s", current, error)
            self._record(current, Event("StatusNotWritten", str(error), warning=True))
            self._retry()
        else:
            for event in draft.events:
                self._record(current, event)

    async def _write_later(self) -> None:
        await asyncio.sleep(_PATIENCE_SECONDS)
        self._timer = None
        await self.write()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


def _basis(obj: Resource) -> tuple[str, int, object]:
    return obj.metadata.uid, obj.metadata.generation, dig(obj, "status")
