"""What a running capyard tells Prometheus. Counters are fed as things happen, and gauges are read at each scrape."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capyard.api import conditions, keys
from capyard.api.cluster import Cluster
from capyard.api.expiry import PURPOSES, soonest
from capyard.api.machine import Machine
from capyard.daemon.leader_tasks import LeaderTask
from capyard.engine.manager import Manager
from capyard.engine.observations import NotLoaded, Unreadable
from capyard.engine.view import View
from capyard.install.selection import CONTROLLERS
from capyard.kube import kubeconfig, pki
from capyard.kube.core import Secret
from capyard.kube.decoding import Undecodable
from capyard.kube.objects import Key
from capyard.ownership.indexes import control_plane_by_cluster

_BUCKETS = (0.001, 0.01, 0.05, 0.25, 1, 5, 30)


class Metrics:
    """The counters and histograms, with the registry that `/metrics` serves."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._reconciles = Counter(
            "capyard_reconciles", "Decisions, by how their steps ended.", ["controller", "result"], registry=registry
        )
        self._durations = Histogram(
            "capyard_reconcile_duration_seconds",
            "Time for a decision and its steps.",
            ["controller"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._requests = Counter(
            "capyard_api_requests", "Requests to API servers.", ["cluster", "method", "code"], registry=registry
        )

    def reconciled(self, controller: str, result: str, seconds: float) -> None:
        self._reconciles.labels(controller, result).inc()
        self._durations.labels(controller).observe(seconds)

    def answered(self, cluster: str, method: str, code: int) -> None:
        self._requests.labels(cluster, method, code or "none").inc()


class Gauges(Collector):
    """Reads the gauges at each scrape. Only a leader has managers, so only it reports on clusters."""

    def __init__(self, leader_tasks: Sequence[LeaderTask], managers: Mapping[str, Manager]) -> None:
        self._leader_tasks, self._managers = leader_tasks, managers
        self._expiries: dict[tuple[str, str], datetime | None] = {}

    def collect(self) -> Iterable[Metric]:
        leader = GaugeMetricFamily("capyard_leader", "1 if this process holds the Lease.", labels=["duty"])
        for task in self._leader_tasks:
            leader.add_metric([task.name], task.is_leading)
        depth = GaugeMetricFamily("capyard_queue_depth", "Objects that wait for a decision.", labels=["duty"])
        for name, manager in self._managers.items():
            depth.add_metric([name], manager.waiting)
        families: list[Metric] = [leader, depth]
        if (core := self._managers.get(CONTROLLERS)) and core.ready.is_set():
            with suppress(NotLoaded, Unreadable, Undecodable):
                families += self._of_clusters(core)
        return families

    def _of_clusters(self, manager: Manager) -> list[Metric]:
        held = GaugeMetricFamily("capyard_cluster_held", "1 if the cluster is held.", labels=["namespace", "cluster"])
        expiry = GaugeMetricFamily(
            "capyard_certificate_expiry_timestamp_seconds",
            "When a certificate expires.",
            labels=["namespace", "cluster", "purpose", "name"],
        )
        view, known = manager.view(), self._expiries
        self._expiries = {}
        for cluster in view.of_kind(Cluster.KIND).all():
            if isinstance(cluster, Cluster) and manager.shard.covers(cluster, view):
                held.add_metric(cluster.key, conditions.is_true(cluster.status.conditions, conditions.HELD))
                for purpose, name, date in self._certificates(view, cluster.key, known):
                    expiry.add_metric([*cluster.key, purpose, name], date.timestamp())
        return [held, expiry]

    def _certificates(
        self, view: View, cluster: Key, known: Mapping[tuple[str, str], datetime | None]
    ) -> Iterator[tuple[str, str, datetime]]:
        """The purpose, name and expiry of each certificate. `known` spares parsing them again at every scrape."""
        for purpose in PURPOSES:
            if secret := view.get(Secret, Key(cluster.namespace, keys.named_after(cluster.name, purpose))):
                version = secret.metadata.uid, secret.metadata.resource_version
                date = self._expiries[version] = known[version] if version in known else _soonest(secret, purpose)
                if date:
                    yield purpose, secret.name, date
        for machine in view.lookup(Machine, control_plane_by_cluster, cluster):
            if machine.status.certificates_expiry_date:
                yield "machine", machine.name, machine.status.certificates_expiry_date


def _soonest(secret: Secret, purpose: str) -> datetime | None:
    try:
        return soonest(secret, purpose)
    except (pki.PkiError, kubeconfig.KubeconfigError):
        return None
