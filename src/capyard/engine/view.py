"""The read-only world that a decision sees.

The view notes everything that is read through it, and the decision is made again when any of that changes. So no
controller declares what it watches, and none can forget to. It follows that reading less means being woken less.
"""

from collections.abc import Callable, Hashable, Iterable, Set
from datetime import datetime
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, TypeVarTuple, cast

from msgspec.structs import replace

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster, ClusterStatus
from capyard.api.common import ContractRef
from capyard.api.contract import Missing, ProviderKind, ProviderObject
from capyard.api.kinds import ALL_MODELS
from capyard.engine.observations import (
    Known,
    Observation,
    Polled,
    Reachable,
    Unknown,
    Unreadable,
    WatchSpec,
    WorkloadRef,
)
from capyard.kube.core import ConfigMap, CustomResourceDefinition, Node, Secret
from capyard.kube.objects import GroupKind, Key, Kind, Resource, Unstructured
from capyard.kube.selectors import field_is
from capyard.kube.store import Index, Store
from capyard.ownership.indexes import by_cluster

R = TypeVar("R", bound=Resource)
S = TypeVar("S", Secret, ConfigMap)
T = TypeVar("T")
Args = TypeVarTuple("Args")

_MODELS = {model.KIND: model for model in ALL_MODELS}
_specs: dict[type[Resource] | Kind, WatchSpec] = {}
"""Each spec is made once and shared, since every recorded read keeps a reference to it."""


class Derived(NamedTuple):
    """A call of a function on the view, whose result is cached until something that it read changes."""

    function: Callable[..., Any]
    args: tuple[Hashable, ...]


class Sources(Protocol):
    """What stands behind a view. Each method raises NotLoaded until it has a first answer."""

    plane: str

    def store(self, spec: WatchSpec) -> Store[Any] | Unknown: ...
    def observed(self, observation: Observation[T]) -> Known[T] | Unknown: ...
    def derived(self, derived: Derived) -> Any: ...


class Collection(Generic[R]):
    """The objects of one watch. Each read is recorded in the view."""

    def __init__(self, view: "View", spec: WatchSpec, store: Store[R]) -> None:
        self._view, self._spec, self._store = view, spec, store

    def get(self, key: Key) -> R | None:
        self._view.reads.add((self._spec, key))
        return self._store.get(key)

    def lookup(self, index: Index[R], value: Hashable) -> list[R]:
        """The objects under one value of an index, sorted by key. `index` must be a module-level function."""
        self._view.reads.add((self._spec, index, value))
        found = self._store.lookup(index, value)
        self._view.objects_read += len(found)
        return found

    def all(self) -> list[R]:
        return self.lookup(_everything, None)

    def names(self, index: Index[R], value: Hashable) -> set[str]:
        """The names of what `lookup` would find, at a fraction of its cost."""
        self._view.reads.add((self._spec, index, value))
        return {key.name for key in self._store.keys(index, value)}

    def values(self, index: Index[R]) -> Set[Hashable]:
        """The values of an index under which anything is found."""
        self._view.reads.add((self._spec, _everything, None))
        self._store.keys(_everything, None)  # Raises if any object is undecodable.
        return self._store.filed(index).keys()


def _everything(obj: Resource) -> Iterable[None]:
    return (None,)


def watch_spec(source: type[Resource] | Kind) -> WatchSpec:
    """The watch of a kind in the management cluster. For Secrets and ConfigMaps, only those with the cluster label."""
    if source not in _specs:
        if isinstance(source, Kind):
            _specs[source] = WatchSpec(_MODELS.get(source, Unstructured), source)
        else:
            labels = keys.CLUSTER_NAME if source in (Secret, ConfigMap) else ""
            _specs[source] = WatchSpec(source, source.KIND, labels=labels)
    return _specs[source]


class View:
    """What one decision can read: cached objects, derived values and observations.

    Guarantees:
    - No method does I/O or waits. Nothing changes during one decision, since a decision never yields to the event loop.
    - Each read is recorded, even one that found nothing. The object is decided again when any answer changes.
    - This manager's own writes show in the next view.
    - What cannot be read never looks absent. A cache that is still loading raises NotLoaded, a kind that cannot be
      listed raises Unreadable or gives `Unknown`, and an object that does not fit its model raises Undecodable.

    Assumptions:
    - A decision reads the world only through its view, and lets those three exceptions pass.
    - Nobody modifies what a view returns, since all decisions share it.
    - Index functions and derived functions are pure, and defined at module level.

    Caveats:
    - Each kind's watch lags on its own, so a view can show a child before its parent, or an object that is gone. See
      `validation` for what is checked again before an irreversible step.
    - While the management cluster is unreachable, its last known state stays visible.
    - `get` and `lookup` see only the Secrets and ConfigMaps that have the cluster label. `named` sees any.
    """

    def __init__(self, sources: Sources, last_failure: str = "") -> None:
        self._sources = sources
        self.last_failure = last_failure
        """Why this object's previous steps failed. Empty if they did not."""
        self.reads: set[Hashable] = set()
        self.objects_read = 0

    @property
    def plane(self) -> str:
        """The ID of this management plane. Empty under upstream's controllers."""
        return self._sources.plane

    def watch(self, spec: WatchSpec) -> Collection[Any] | Unknown:
        """The objects of any watch, which starts at the first read. Unknown while they cannot be listed."""
        self.reads.add(spec)
        store = self._sources.store(spec)
        return store if isinstance(store, Unknown) else Collection(self, spec, store)

    def _in_management(self, spec: WatchSpec) -> Collection[Any]:
        collection = self.watch(spec)
        if isinstance(collection, Unknown):
            raise Unreadable(collection.reason)
        return collection

    def get(self, model: type[R], key: Key) -> R | None:
        """One object of the management cluster. Of Secrets and ConfigMaps, only those with the cluster label."""
        return cast("R | None", self._in_management(watch_spec(model)).get(key))

    def lookup(self, model: type[R], index: Index[R], value: Hashable) -> list[R]:
        return self._in_management(watch_spec(model)).lookup(index, value)

    def in_cluster(self, model: type[R], cluster: Key) -> list[R]:
        return self.lookup(model, by_cluster, cluster)

    def names_in_cluster(self, model: type[R], cluster: Key) -> set[str]:
        return self._in_management(watch_spec(model)).names(by_cluster, cluster)

    def named(self, model: type[S], key: Key) -> S | None:
        """Any Secret or ConfigMap. One without the cluster label gets a watch of its own while it is needed."""
        return self.get(model, key) or cast("S | None", self._in_management(_watch_of_one(model, key)).get(key))

    def cluster_secret(self, cluster: Key, purpose: str) -> Secret | None:
        return self.named(Secret, Key(cluster.namespace, keys.named_after(cluster.name, purpose)))

    def derive(self, function: Callable[["View", *Args], T], *args: *Args) -> T:
        """A value computed from the view, shared by all who ask, which wakes them only when it really changes."""
        derived = Derived(function, cast("tuple[Hashable, ...]", args))
        self.reads.add(derived)
        return cast("T", self._sources.derived(derived))

    def spec_of(self, model: type[R], key: Key) -> R | None:
        """An object without its status, so that a busy parent does not wake all its children. It cannot be patched."""
        return cast("R | None", self.derive(_without_status, model, key))

    def cluster(self, key: Key) -> Cluster | None:
        """Like `spec_of`, with the parts of the status that seldom change: see `_cluster_with_stable_status`."""
        return self.derive(_cluster_with_stable_status, key)

    def cluster_of(self, obj: Resource) -> Cluster | None:
        name = contract.cluster_name(obj)
        return self.cluster(Key(obj.namespace, name)) if name else None

    def definition(self, group_kind: GroupKind) -> CustomResourceDefinition | None:
        """The CRD of a kind that is being served."""
        found = self.lookup(CustomResourceDefinition, _by_defined_kind, group_kind)
        return next((crd for crd in found if crd.established), None)

    def provider_kind(self, group_kind: GroupKind) -> ProviderKind | Missing:
        return self.derive(_provider_kind, group_kind)

    def of_kind(self, kind: Kind) -> Collection[Resource]:
        """Every object of a provider's kind."""
        return self._in_management(watch_spec(kind))

    def resolve(self, namespace: str, ref: ContractRef) -> ProviderObject | Missing:
        """The provider's object that a reference names. Check `Missing.absent` before acting on its absence."""
        found = self.provider_kind(contract.group_kind(ref))
        if isinstance(found, Missing):
            return found
        collection = self.watch(watch_spec(found.kind))
        if isinstance(collection, Unknown):
            return Missing(f"{ref.kind} {ref.name} cannot be read: {collection.reason}", absent=False)
        if obj := collection.get(Key(namespace, ref.name)):
            return ProviderObject(obj, found.kind, found.contract)
        return Missing(f"{ref.kind} {ref.name} does not exist in namespace {namespace}")

    def resolve_or_wait(self, namespace: str, ref: ContractRef) -> ProviderObject | Missing:
        """Like `resolve`, but raises Unreadable while the kind cannot be listed."""
        if not isinstance(found := self.provider_kind(contract.group_kind(ref)), Missing):
            self.of_kind(found.kind)
        return self.resolve(namespace, ref)

    def observe(self, observation: Observation[T]) -> Known[T] | Unknown:
        """The last result of an observation, which is polled from the first read on."""
        self.reads.add(observation)
        return self._sources.observed(observation)

    def workload(self, cluster: Key) -> "Workload | Unknown":
        """Connects to a workload cluster. Ask only once there is reason to think that it runs."""
        target = self.derive(_target, cluster)
        if isinstance(target, Unknown):
            return target
        probe = self.observe(Reachable(target))
        return probe if isinstance(probe, Unknown) else Workload(self, target, probe.at)


class Workload:
    """A workload cluster that answers. Steps and observations reach it through `target`."""

    def __init__(self, view: View, target: WorkloadRef, at: datetime) -> None:
        self._view, self.target, self._at = view, target, at

    def watch(self, model: type[R], namespace: str = "", labels: str = "", fields: str = "") -> Collection[R] | Unknown:
        return self._view.watch(WatchSpec(model, model.KIND, namespace, labels, fields, self.target))

    def get(self, model: type[R], key: Key) -> Known[R | None] | Unknown:
        """One object, through a watch of its own. Its value is None if the object does not exist."""
        collection = self._view.watch(_watch_of_one(model, key)._replace(target=self.target))
        return collection if isinstance(collection, Unknown) else Known(collection.get(key), self._at)

    def poll(self, model: type[R], key: Key) -> Known[R | None] | Unknown:
        """Like `get`, but up to a minute late. It opens no watch, which saves a tenth of each cluster's memory."""
        return self._view.observe(Polled(self.target, model, key))

    def nodes(self) -> Collection[Node] | Unknown:
        return self.watch(Node)


def by_provider_id(node: Node) -> Iterable[str]:
    return (node.spec.provider_id,) if node.spec.provider_id else ()


def _watch_of_one(model: type[Resource], key: Key) -> WatchSpec:
    return WatchSpec(model, model.KIND, key.namespace, fields=field_is("metadata.name", key.name))


def _without_status(view: View, model: type[Resource], key: Key) -> Resource | None:
    obj = view.get(model, key)
    if obj is None:
        return None
    blank = {"status": type(status)()} if (status := getattr(obj, "status", None)) is not None else {}
    return replace(obj, metadata=replace(obj.metadata, resource_version="", managed_fields=()), **blank)


_STABLE_CONDITIONS = ("InfrastructureReady", "ControlPlaneInitialized", conditions.REMOTE_PROBE, conditions.HELD)


def _cluster_with_stable_status(view: View, key: Key) -> Cluster | None:
    cluster = view.get(Cluster, key)
    if cluster is None:
        return None
    status = ClusterStatus(
        initialization=cluster.status.initialization,
        failure_domains=cluster.status.failure_domains,
        conditions=tuple(each for each in cluster.status.conditions if each.type in _STABLE_CONDITIONS),
    )
    return replace(cluster, metadata=replace(cluster.metadata, resource_version="", managed_fields=()), status=status)


def _by_defined_kind(crd: CustomResourceDefinition) -> Iterable[GroupKind]:
    return (crd.defines,)


def _provider_kind(view: View, group_kind: GroupKind) -> ProviderKind | Missing:
    crd = view.definition(group_kind)
    name = f"{group_kind.kind}.{group_kind.group}"
    if crd is None:
        return Missing(f"The kind {name} is not installed. Install its provider, or correct the reference")
    if crd.spec.scope != "Namespaced":
        return Missing(f"The kind {name} is not namespaced, so it cannot be a provider's. Correct the reference")
    return contract.provider_kind(crd) or Missing(
        f"The CRD {crd.name} names no served version in a contract label. "
        f"Label it cluster.x-k8s.io/{contract.CONTRACTS[0]}=<version>, or upgrade its provider",
        absent=False,
    )


def _target(view: View, cluster: Key) -> WorkloadRef | Unknown:
    secret = view.cluster_secret(cluster, keys.KUBECONFIG)
    name = keys.named_after(cluster.name, keys.KUBECONFIG)
    if secret is None:
        return Unknown(f"the Secret {name} does not exist")
    if not (kubeconfig := secret.data.get("value")):
        return Unknown(f"the Secret {name} has no key named value")
    return WorkloadRef(cluster, kubeconfig)
