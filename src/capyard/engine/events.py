"""Records Events in the background. Nothing waits for them, and they are dropped when there are too many."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NoReturn

from capyard.api.contract import cluster_name
from capyard.engine.controller import Event
from capyard.kube.api import Api, KubeError
from capyard.kube.core import EVENT
from capyard.kube.objects import Json, Resource, to_json

log = logging.getLogger(__name__)

_QUEUE_SIZE = 1000
_REMEMBERED = 4096
_NO_REPEAT_FOR = timedelta(minutes=10)


def log_fields(subject: Resource, **more: str) -> dict[str, dict[str, str]]:
    """The `extra` of a log line about an object. With it, `capyard logs --cluster` finds the line."""
    names = {"kind": subject.kind, "namespace": subject.namespace, "name": subject.name}
    return {"fields": names | {"cluster": cluster_name(subject)} | more}


class Recorder:
    def __init__(self, api: Api, clock: Callable[[], datetime]) -> None:
        self._api, self._clock = api, clock
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_QUEUE_SIZE)
        self._recent: dict[tuple[str, Event], datetime] = {}
        self._count = 0

    def record(self, component: str, obj: Resource, event: Event, occasion: str = "") -> None:
        """Queues an Event, unless the same one was recorded on the object in the last ten minutes.

        An object gets only one Event for an `occasion`, even from a process that has forgotten the first.
        """
        now = self._clock()
        identity = obj.metadata.uid, event
        if self._queue.full() or (identity in self._recent and now - self._recent[identity] < _NO_REPEAT_FOR):
            return
        self._recent[identity] = now
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        self._count += 1
        suffix = f"{int(now.timestamp() * 1e6):x}{self._count:x}"
        if occasion:
            suffix = hashlib.sha256(f"{obj.metadata.uid} {occasion}".encode()).hexdigest()[:16]
        name = f"{obj.name[:200].rstrip('.-')}.{suffix}"
        involved = {"apiVersion": obj.api_version, "kind": obj.kind, "uid": obj.metadata.uid}
        time = to_json(now.replace(microsecond=0))
        self._queue.put_nowait(
            {
                "apiVersion": EVENT.api_version,
                "kind": EVENT.kind,
                "metadata": {"namespace": obj.namespace, "name": name},
                "involvedObject": {**involved, "namespace": obj.namespace, "name": obj.name},
                "type": "Warning" if event.warning else "Normal",
                "reason": event.reason,
                "message": event.message[:1024],
                "source": {"component": component},
                "reportingComponent": component,
                "firstTimestamp": time,
                "lastTimestamp": time,
                "count": 1,
            }
        )

    async def run(self) -> NoReturn:
        """Sends the queued Events, one at a time."""
        while True:
            body = await self._queue.get()
            try:
                await self._api.create(EVENT, body)
            except KubeError as error:
                log.debug("dropped the Event %s: %s", body["reason"], error)
