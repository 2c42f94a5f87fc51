"""The types with which a decision asks about the world, and in which it is answered.

Whatever lies outside the management cluster is `Known` or `Unknown`, and unknown never means absent.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, NamedTuple, Protocol, TypeVar

from capyard.engine.environment import Environment
from capyard.kube import decoding
from capyard.kube.api import Api, NotFound, Query
from capyard.kube.objects import Key, Kind, Resource

T = TypeVar("T")
R = TypeVar("R", bound=Resource)


@dataclass(frozen=True, slots=True)
class Known(Generic[T]):
    """A value, and when it was read."""

    value: T
    at: datetime


@dataclass(frozen=True, slots=True)
class Unknown:
    """There is no answer. The reason is fit for a condition's message."""

    reason: str
    since: datetime | None = None
    """When the attempts began to fail. None where there is nothing to try, such as with no kubeconfig."""


class NotLoaded(Exception):
    """Ends a decision that read something whose first answer has not arrived. The manager decides again then."""


class Unreadable(Exception):
    """Ends a decision that read a kind that the management cluster refuses to list."""


@dataclass(frozen=True, slots=True)
class WorkloadRef:
    """A workload cluster's API. The kubeconfig is part of its identity, so a new one never inherits an old cache."""

    cluster: Key
    kubeconfig: bytes = field(repr=False)


class WatchSpec(NamedTuple):
    """A collection that is watched for as long as some decision reads it."""

    model: type[Resource]
    kind: Kind
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    target: WorkloadRef | None = None
    """None is the management cluster."""

    @property
    def query(self) -> Query:
        return Query(self.kind, self.namespace, self.labels, self.fields)


class ObservationContext(Protocol):
    """What an observation can reach. Calling it gives a workload cluster's client, or with None the plane's."""

    environment: Environment

    def __call__(self, target: WorkloadRef | None) -> Api: ...


class Observation(ABC, Generic[T]):
    """Something that is polled for as long as some decision reads it, usually because it cannot be watched.

    Subclasses are frozen dataclasses: equal ones share one result.
    """

    @abstractmethod
    async def read(self, context: ObservationContext) -> T:
        """Reads the value. An exception makes the result Unknown, with its text as the reason, until a retry works."""

    @abstractmethod
    def lasts(self, value: T) -> float | None:
        """The seconds until the next read. None keeps the value until something asks for a refresh."""

    def fingerprint(self, value: T) -> object:
        """The part of the value that must be read again before a step that cannot be undone. None if no part must."""
        return None

    @property
    def group(self) -> Hashable:
        """Observations of one group take turns, and share a limit on retries. Other groups never wait for them."""
        return type(self)


class StepResult(Observation[T | None]):
    """What a step has learned and passed to `StepContext.keep`, or None. It lasts while decisions go on reading it.

    It is only in memory, so the step is performed again after a restart unless a decision stores what follows from it.
    """

    async def read(self, context: ObservationContext) -> T | None:
        return None

    def lasts(self, value: T | None) -> None:
        return None


@dataclass(frozen=True)
class Reachable(Observation[None]):
    """Whether a workload cluster's API server answers."""

    target: WorkloadRef

    async def read(self, context: ObservationContext) -> None:
        await context(self.target).request("GET", "/", timeout=5)

    def lasts(self, value: None) -> float:
        return 10


@dataclass(frozen=True)
class Polled(Observation[R | None]):
    """One object of a workload cluster, read once a minute, and at once after we have patched it."""

    target: WorkloadRef
    model: type[R]
    key: Key

    async def read(self, context: ObservationContext) -> R | None:
        try:
            return decoding.stored(await context(self.target).get(self.model.KIND, self.key), self.model)
        except NotFound:
            return None

    def lasts(self, value: R | None) -> float:
        return 60
