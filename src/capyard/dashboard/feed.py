"""The fleet's rows for the page, which asks for what has changed since the version that it has."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from capyard.kube.objects import Json, Key
from capyard.query.fleet import words
from capyard.query.fleet.live import Update
from capyard.query.fleet.rows import ClusterRow

_LONGEST_WAIT_SECONDS = 20


class Feed:
    """Numbers the updates of one watch, so that any number of pages can follow it."""

    def __init__(self) -> None:
        self.rows: Mapping[Key, ClusterRow] = {}
        self._state: Json = {}
        self._version = self._last_addition_or_removal = 0
        self._changed_at: dict[Key, int] = {}
        self._changed = asyncio.Condition()

    async def follow(self, updates: AsyncIterator[Update[ClusterRow]]) -> None:
        async for update in updates:
            state = {"problem": update.problem, "knowsBackups": update.knows_backups}
            changed = [key for key, row in update.rows.items() if self.rows.get(key) != row]
            has_other_keys = update.rows.keys() != self.rows.keys()
            if changed or has_other_keys or state != self._state:
                self._version += 1
                self._changed_at |= dict.fromkeys(changed, self._version)
                if has_other_keys:
                    self._last_addition_or_removal = self._version
                    self._changed_at = {key: self._changed_at[key] for key in update.rows}
                self.rows, self._state = update.rows, state
                async with self._changed:
                    self._changed.notify_all()

    async def after(self, version: int) -> Json:
        """Waits a while for a later version. `keys` names all clusters, unless those are the same as at `version`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS), self._changed:
                await self._changed.wait_for(lambda: self._version > version)
        return self._state | {
            "version": self._version,
            "keys": list(map(str, self.rows)) if version < self._last_addition_or_removal else None,
            "clusters": [shown(row) for key, row in self.rows.items() if self._changed_at[key] > version],
        }


def shown(row: ClusterRow) -> Json:
    """A row, with the same words for its fields as `get clusters` has."""
    return {
        "row": row,
        "version": words.versions(row),
        "rollout": words.rollout(row.rollout),
        "stopped": words.stopped(row),
        "cause": words.cause(row),
    }
