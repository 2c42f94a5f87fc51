"""Finding a Cluster and what it refers to, for commands that name one."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from http import HTTPStatus

import msgspec

from capyard.api import contract, keys
from capyard.api.cluster import Cluster
from capyard.api.contract import Missing, ProviderKind
from capyard.errors import Failure
from capyard.kube import decoding
from capyard.kube.api import Api, ApiError, NotFound, Query
from capyard.kube.client import Client
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Key, Resource, Unstructured, dig
from capyard.messages import first_names
from capyard.query.catalog import NOT_INSTALLED, Catalog

Address = tuple[GroupKind, Key]

_NAMES_SHOWN = 10
_NAMESPACES_SHOWN = 50
_NAMED_IN_A_SELECTOR = 100


class NoSuchCluster(Failure):
    """A command named a Cluster that the server or the backup does not have."""


async def listed(client: Client, query: Query) -> list[Unstructured]:
    return (await client.list(query)).decode(Unstructured)


async def cluster(client: Client, key: Key) -> Unstructured:
    """Reads a Cluster. If there is none, raises a Failure that says what the user may have meant."""
    try:
        return decoding.stored(await client.get(Cluster.KIND, key), Unstructured)
    except NotFound:
        pass
    await require_clusters(client)
    raise await no_such_cluster(client, key)


async def clusters(client: Client, namespace: str = "") -> list[Unstructured]:
    """Lists the Clusters of one namespace, or of all. Raises Failure if the server has no such kind."""
    try:
        return await listed(client, Query(Cluster.KIND, namespace))
    except NotFound:
        await require_clusters(client)
        raise


async def require_clusters(client: Client) -> None:
    """Raises Failure, with the likely cause, if the server does not serve Clusters."""
    catalog = Catalog(client)
    if await catalog.exact(Cluster.KIND.api_version, Cluster.KIND.kind) is None:
        await catalog.refuse_workload_cluster()
        raise Failure(f"{client.config.server} does not serve Clusters at {Cluster.KIND.version}: {NOT_INSTALLED}.")


async def no_such_cluster(api: Api, key: Key) -> NoSuchCluster:
    """The error for a Cluster that a server lacks, with suggestions from the Clusters that this user may list."""
    absent = f"There is no Cluster {key.name} in {f'namespace {key.namespace}' if key.namespace else 'any namespace'}."
    return NoSuchCluster(f"{absent} {await suggestion(api, key)}".rstrip())


async def suggestion(api: Api, key: Key) -> str:
    """Sentences on what a user who named this absent Cluster may have meant. Empty if there is nothing to suggest."""
    if (kind := await Catalog(api).preferred(Cluster.KIND.group_kind)) is None:
        return ""
    try:
        return _suggestion(key, await _keys(api, Query(kind, metadata_only=True)))
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            return ""
    unseen = "This user may not list the Clusters of all namespaces. If it is in another, pass -n with that one."
    with suppress(ApiError):
        nearby = await _keys(api, Query(kind, key.namespace, metadata_only=True))
        return f"{_suggestion(key, nearby)} {unseen}".lstrip()
    return unseen


def namesakes(key: Key, known: Iterable[Key]) -> str:
    """A sentence that names the other namespaces with a Cluster of this name. Empty if there are none."""
    namespaces = sorted({other.namespace for other in known if other.name == key.name} - {key.namespace})
    if len(namespaces) > 1:
        # It must not pick one: the user may be about to delete it.
        return f"There is one in each of the namespaces {first_names(namespaces, _NAMESPACES_SHOWN)}: choose with -n."
    return f"There is one in another namespace: pass -n {namespaces[0]}." if namespaces else ""


def _suggestion(key: Key, known: Sequence[Key]) -> str:
    if elsewhere := namesakes(key, known):
        return elsewhere
    names = sorted({other.name for other in known if key.namespace in ("", other.namespace)})
    closest = get_close_matches(key.name, names, n=_NAMES_SHOWN, cutoff=0)
    return f"There {'are' if len(names) > 1 else 'is'}: {', '.join(closest)}." if names else ""


async def _keys(api: Api, query: Query) -> list[Key]:
    return [each.key for each in (await api.list(query)).decode(Resource)]


def labelled(cluster_name: str) -> str:
    """The label selector for a Cluster's objects."""
    return f"{keys.CLUSTER_NAME}={keys.label_value(cluster_name)}"


def labelled_any(cluster_names: Collection[str]) -> str:
    """A label selector that finds at least these Clusters' objects. It is empty where there are too many to name."""
    names = ",".join(sorted(set(map(keys.label_value, cluster_names))))
    return f"{keys.CLUSTER_NAME} in ({names})" if 0 < len(cluster_names) <= _NAMED_IN_A_SELECTOR else ""


def reference(obj: Resource, *path: str) -> Address | None:
    """The object that the contract reference at this path names. None if the field is not set."""
    ref = dig(obj, *path)
    return (GroupKind(dig(ref, "apiGroup"), dig(ref, "kind")), Key(obj.namespace, dig(ref, "name"))) if ref else None


async def provider_kind(catalog: Catalog, wanted: GroupKind) -> ProviderKind | Missing:
    """A provider's kind at the version that the controllers read, or at the preferred one if its CRD does not tell."""
    kind = await catalog.preferred(wanted)
    if kind is None:
        return Missing(await catalog.why_not_served(wanted))
    definition = await catalog.definition(kind)
    by_contract = definition and contract.provider_kind(msgspec.convert(definition, CustomResourceDefinition))
    return by_contract or ProviderKind(kind, contract.CONTRACTS[0])
