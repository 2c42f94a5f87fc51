"""The model on the real clock and the real disk. Nobody hears of a change before it is saved."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from msgspec.structs import replace

from capyard.providers.sim.disk import Folder
from capyard.providers.sim.model.cluster import Cluster, Facts, Record

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5


class Live:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._timer: asyncio.TimerHandle | None = None
        self.listeners: set[Callable[[Record], None]] = set()
        self.cluster = self._load()
        self._wake_for_next_boot()

    @staticmethod
    def save_new(folder: Folder, facts: Facts) -> None:
        cluster = Cluster(facts, datetime.now(UTC))
        cluster.note("site-created")
        folder.rewrite(replace(cluster.snapshot(), entries=cluster.commit().entries))

    @contextmanager
    def change(self) -> Iterator[Cluster]:
        """Commits even if the block raises, since a refusal may be worth an entry. The block must not await."""
        try:
            self.cluster.advance(datetime.now(UTC))
            yield self.cluster
        finally:
            self._commit()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _load(self) -> Cluster:
        return Cluster.restored(self._folder.read(), datetime.now(UTC))

    def _commit(self) -> None:
        try:
            record = self.cluster.commit()
            if not record.empty:
                self._folder.append(record)
        except Exception:
            self.cluster = self._load()
            raise
        if record.hosts:
            self._wake_for_next_boot()
        for listener in () if record.empty else list(self.listeners):
            listener(record)
        if self._folder.bloated:
            try:
                self._folder.rewrite(self.cluster.snapshot())
            except OSError as error:
                log.warning("cannot shorten a journal: %s", error)

    def _wake_for_next_boot(self, at_least: float = 0) -> None:
        self.close()
        if due := self.cluster.next_boot():
            delay = max((due - datetime.now(UTC)).total_seconds(), at_least)
            self._timer = asyncio.get_running_loop().call_later(delay, self._wake)

    def _wake(self) -> None:
        try:
            with self.change():
                pass
        except OSError as error:
            log.warning("cannot save a host's boot: %s", error)
            self._wake_for_next_boot(at_least=_RETRY_SECONDS)
        else:
            self._wake_for_next_boot()
