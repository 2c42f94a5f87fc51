"""The interface of an API server. `client.Client` implements it over HTTP, and the simulator in memory."""

import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from capyard.kube import decoding
from capyard.kube.decoding import R
from capyard.kube.errors import KubeError as KubeError
from capyard.kube.objects import Json, Key, Kind

PatchType = Literal["merge", "strategic", "json", "apply"]


class Unreachable(KubeError):
    """No answer came, so a write may or may not have happened."""


class ApiError(KubeError):
    """The server answered with a failure."""

    def __init__(self, code: int, reason: str, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.code, self.reason, self.details = code, reason, details or {}


class Forbidden(ApiError):
    """403: RBAC or an admission webhook does not allow the request."""


class NotFound(ApiError):
    """404: the object, or its kind, is not there."""


class Conflict(ApiError):
    """409: the object exists already, or has changed since it was read."""


class Expired(ApiError):
    """410: the resource version is too old to watch from."""


ERRORS: dict[int, type[ApiError]] = {403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired}


@dataclass(frozen=True, slots=True)
class Query:
    """A collection to list or watch. An empty namespace means all of them."""

    kind: Kind
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    """The server may then leave out the rest of each object, its apiVersion and kind included."""
    at: str = ""
    """The exact resource version at which to list. The Listing's version tells whether the server could."""
    thrifty: bool = False
    """For a list that is repeated often. It waits some seconds for the server's cache rather than read from etcd."""


class Listing(NamedTuple):
    """The answer to a list, with each object still as JSON."""

    resource_version: str
    items: list[bytes]

    def decode(self, model: type[R]) -> list[R]:
        """Raises Undecodable if one object does not fit the model, since leaving it out would pass for its absence."""
        return [decoding.stored(item, model) for item in self.items]


class WatchEvent(NamedTuple):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: bytes


class Api(Protocol):
    """The calls that capyard makes. Objects come back as JSON bytes, which the caller decodes into its model."""

    async def discover(self, api_version: str, kind: str) -> Kind:
        """Raises NotFound if the server does not serve that kind at that version."""

    async def get(self, kind: Kind, key: Key) -> bytes: ...

    async def list(self, query: Query) -> Listing:
        """Lists objects as they are now or later, never earlier, from the server's cache where that is possible."""

    def watch(self, query: Query, resource_version: str) -> AsyncIterator[WatchEvent]:
        """Yields the changes after a version until the server ends the watch. Raises Expired if that is too old."""

    async def create(self, kind: Kind, body: Json, *, manager: str = "") -> bytes: ...

    async def patch(
        self,
        kind: Kind,
        key: Key,
        body: object,
        *,
        how: PatchType = "merge",
        subresource: str = "",
        manager: str = "",
        dry_run: bool = False,
    ) -> bytes:
        """Patches an object. An apply is forced, so it takes over conflicting fields."""

    async def delete(self, kind: Kind, key: Key, *, uid: str = "", resource_version: str = "") -> bytes:
        """Deletes in the background, under the given preconditions. Returns the object, or a Status if it is gone."""

    async def request(self, method: str, path: str, body: Json | None = None, *, timeout: float = 30) -> bytes:
        """Any other call, such as an eviction or `/readyz`. Never retried, not even after Retry-After."""

    def tunnel(self, pod: Key, port: int) -> AbstractAsyncContextManager[socket.socket]:
        """A connected socket that leads to a port of a Pod, through the API server."""
