"""What one server serves, asked for only as a command needs it, and only once."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec

from capyard.api.cluster import Cluster
from capyard.kube import discovery
from capyard.kube.api import Api, ApiError, NotFound
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Json, Key, Kind, group_of
from capyard.query import workload_cluster

T = TypeVar("T")
R = TypeVar("R")


NOT_INSTALLED = (
    "Cluster API is not installed there; check that the kubeconfig names the management cluster, "
    "make it one with `capyard install`, or start a plane with `capyard up`"
)
_AT_ONCE = 16


async def each(items: Iterable[T], do: Callable[[T], Awaitable[R]], at_once: int = _AT_ONCE) -> list[R]:
    """Runs `do` on the items, a few at a time, and returns the results in order. The first error cancels the rest."""
    slots = asyncio.Semaphore(at_once)

    async def one(item: T) -> R:
        async with slots:
            return await do(item)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one(item)) for item in items]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


class Catalog:
    """A server's discovery documents and CRDs, cached for the life of one command."""

    def __init__(self, client: Api) -> None:
        self._client = client
        self._answers: dict[object, Any] = {}
        self._asking: dict[object, asyncio.Lock] = {}

    async def kinds(self, api_version: str) -> tuple[Kind, ...]:
        """The kinds that are served at one API version."""
        return await self.once(api_version, lambda: discovery.kinds(self._read, api_version))

    async def exact(self, api_version: str, kind: str) -> Kind | None:
        """The kind at this very version. None if it is not served there."""
        return next((served for served in await self.kinds(api_version) if served.kind == kind), None)

    async def groups(self) -> dict[str, list[str]]:
        """Each group's API versions, the preferred one first."""

        async def ask() -> dict[str, list[str]]:
            groups = msgspec.json.decode(await self._read("/apis"))["groups"]
            return {"": ["v1"]} | {g["name"]: [version["groupVersion"] for version in g["versions"]] for g in groups}

        return await self.once("/apis", ask)

    async def in_group(self, group: str) -> list[Kind]:
        """Every kind of a group, at each of its versions, the preferred ones first."""
        served = await each((await self.groups()).get(group, ()), self.kinds)
        return [kind for kinds in served for kind in kinds]

    async def preferred(self, wanted: GroupKind) -> Kind | None:
        """The kind at the version that the server prefers. None if it is not served."""
        return next((kind for kind in await self.in_group(wanted.group) if kind.kind == wanted.kind), None)

    async def definition(self, kind: Kind) -> Json | None:
        """A kind's CRD. None for a built-in kind, and for a user who may not read CRDs."""

        async def ask() -> Any:
            try:
                key = Key("", f"{kind.plural}.{kind.group}")
                return msgspec.json.decode(await self._client.get(CustomResourceDefinition.KIND, key))
            except ApiError as error:
                if isinstance(error, NotFound) or error.code == 403:
                    return None
                raise

        return await self.once(kind.group_kind, ask) if "." in kind.group else None

    async def refuse_workload_cluster(self) -> None:
        """Raises IsWorkloadCluster where that is why the server lacks Cluster API. Installing it would be no cure."""
        if Cluster.KIND.group not in await self.groups() and (cluster := await workload_cluster.identify(self._client)):
            raise workload_cluster.IsWorkloadCluster(self._client, cluster)

    async def why_not_served(self, wanted: GroupKind) -> str:
        """Explains why the server has this kind at no version, and what to do about it."""
        from capyard.ownership.links import is_cluster_api  # It imports every kind, which `get` starts without.

        groups = await self.groups()
        if is_cluster_api(wanted.group) and Cluster.KIND.group not in groups:
            await self.refuse_workload_cluster()
            return f"the server does not know {wanted.kind}: {NOT_INSTALLED}"
        likely = [group for group in groups if group in ("", wanted.group) or is_cluster_api(group)]
        known = [kind for kinds in await each(likely, self.in_group) for kind in kinds]
        if elsewhere := next((kind for kind in known if kind.kind == wanted.kind), None):
            return f"{wanted.kind} belongs to {elsewhere.api_version}, not to {wanted.group or 'the core group'}"
        names = {kind.kind.lower(): kind.kind for kind in known if kind.group == wanted.group}
        close = get_close_matches(wanted.kind.lower(), names, n=1, cutoff=0.88)
        spelling = f"correct the spelling (to {names[close[0]]}?)" if close else "correct the spelling"
        where = wanted.group or "the core group"
        return f"the server has no kind {wanted.kind} in {where}; {spelling}, or install its provider or CRD"

    async def why_not_at(self, api_version: str, kind: str) -> tuple[str, str]:
        """Which of `apiVersion` and `kind` is at fault, and how."""
        wanted = GroupKind(group_of(api_version), kind)
        if served := [each.api_version for each in await self.in_group(wanted.group) if each.kind == kind]:
            return "apiVersion", f"{api_version} is not served; write this {kind} as {' or '.join(served)}"
        return "kind", await self.why_not_served(wanted)

    async def _read(self, path: str) -> bytes:
        return await self._client.request("GET", path)

    async def once(self, question: object, ask: Callable[[], Coroutine[Any, Any, R]]) -> R:
        """Calls `ask` the first time that this question comes up, and remembers the answer."""
        async with self._asking.setdefault(question, asyncio.Lock()):
            if question not in self._answers:
                self._answers[question] = await ask()
        answer: R = self._answers[question]
        return answer
