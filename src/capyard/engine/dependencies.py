"""Who read what, so that a change wakes exactly the decisions and the derived values that rested on it."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from capyard.engine.knowledge import NotLoaded
from capyard.engine.view import Derived, Sources, View


class _Result(NamedTuple):
    value: Any = None
    error: Exception | None = None


class Dependencies:
    """A topic is anything that a view notes in `reads`. A reader is a derived value, or whatever `wake` accepts."""

    def __init__(self, sources: Sources, wake: Callable[[Any], None]) -> None:
        self._sources, self._wake = sources, wake
        self._readers: dict[Hashable, dict[Hashable, None]] = {}
        self._topics: dict[Hashable, set[Hashable]] = {}
        self._results: dict[Derived, _Result] = {}
        self._outdated: dict[Derived, None] = {}

    def record(self, reader: Hashable, topics: set[Hashable], *, finished: bool = True) -> None:
        """A reader that was cut short keeps its earlier topics too, so that their watches stay up meanwhile."""
        before = self._topics.pop(reader, set())
        after = topics if finished else topics | before
        if after:
            self._topics[reader] = after
        for topic in after - before:
            self._readers.setdefault(topic, {})[reader] = None
        for topic in before - after:
            del self._readers[topic][reader]
            if not self._readers[topic]:
                del self._readers[topic]
                if isinstance(topic, Derived):
                    self._forget(topic)

    def clear(self) -> None:
        for known in (self._readers, self._topics, self._results, self._outdated):
            known.clear()

    def is_read(self, topic: Hashable) -> bool:
        return topic in self._readers

    def changed(self, topic: Hashable) -> None:
        for reader in self._readers.get(topic, ()):
            if not isinstance(reader, Derived):
                self._wake(reader)
                continue
            if not self._outdated:
                asyncio.get_running_loop().call_soon(self.settle)
            self._outdated[reader] = None

    def settle(self) -> None:
        """Brings every derived value up to date. Must precede each decision."""
        while self._outdated:
            self._compute(next(iter(self._outdated)))

    def value(self, derived: Derived) -> Any:
        if derived in self._outdated or derived not in self._results:
            self._compute(derived)
        value, error = self._results[derived]
        if error is not None:
            raise error.with_traceback(None)
        return value

    def _compute(self, derived: Derived) -> None:
        self._outdated.pop(derived, None)
        view = View(self._sources)
        try:
            result = _Result(derived.function(view, *derived.args))
        except Exception as error:
            result = _Result(error=error)
        before = self._results.get(derived, result)
        self._results[derived] = result
        self.record(derived, view.reads, finished=not isinstance(result.error, NotLoaded))
        if result != before:
            self.changed(derived)

    def _forget(self, derived: Derived) -> None:
        self._results.pop(derived, None)
        self._outdated.pop(derived, None)
        self.record(derived, set())
