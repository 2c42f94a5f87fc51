"""The part of a fleet that one manager looks after."""

from dataclasses import dataclass

from capyard.api import keys
from capyard.api.addons import ClusterResourceSet
from capyard.api.cluster import Cluster
from capyard.api.rollout_policy import Release
from capyard.engine.view import View
from capyard.kube.objects import Key, Resource
from capyard.ownership.indexes import cluster_key

FLEET_WIDE = (Release.KIND,)
"""The kinds that every shard watches in all namespaces. A wave waits for other shards' clusters too."""


@dataclass(frozen=True, slots=True)
class Shard:
    """The values of `--namespace` and `--watch-filter`. An empty one limits nothing."""

    namespace: str = ""
    """Limits the watches too."""
    watch_filter: str = ""
    """Limits only decisions. On a watch it would make a child that lacks the label look absent."""

    def __str__(self) -> str:
        flags = {"--namespace": self.namespace, "--watch-filter": self.watch_filter}
        return " ".join(f"{flag} {value}" for flag, value in flags.items() if value) or "every cluster"

    def overlaps(self, other: "Shard") -> bool:
        """Whether one cluster could belong to both."""
        pairs = ((self.namespace, other.namespace), (self.watch_filter, other.watch_filter))
        return all(ours == theirs or not (ours and theirs) for ours, theirs in pairs)

    def covers(self, obj: Resource, view: View) -> bool:
        """Whether this shard decides for an object.

        A cluster is never split: its objects follow the Cluster's label.
        """
        if self.namespace and obj.namespace not in ("", self.namespace):
            return False
        if not self.watch_filter:
            return True
        key = cluster_key(obj)
        if key.name and (value := view.derive(_filter_of, key)) is not None:
            return value == self.watch_filter
        if keys.WATCH_FILTER in obj.labels:
            return obj.labels[keys.WATCH_FILTER] == self.watch_filter
        # Every shard takes what serves many clusters, and what would otherwise keep its finalizer for ever.
        return obj.deleting or not obj.namespace or isinstance(obj, ClusterResourceSet)


ALL_CLUSTERS = Shard()


def _filter_of(view: View, key: Key) -> str | None:
    cluster = view.get(Cluster, key)
    return cluster.labels.get(keys.WATCH_FILTER, "") if cluster else None
