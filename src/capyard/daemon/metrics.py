"""What a running capyard tells Prometheus. Counters are fed as things happen, and gauges are read at each scrape."""

from collections.abc import Iterable, Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capyard.daemon.leader_tasks import LeaderTask
from capyard.engine.manager import Manager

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
    """The gauges of the process itself. `fleet_metrics` has those of the clusters."""

    def __init__(self, leader_tasks: Sequence[LeaderTask], managers: Mapping[str, Manager]) -> None:
        self._leader_tasks, self._managers = leader_tasks, managers

    def collect(self) -> Iterable[Metric]:
        leader = GaugeMetricFamily("capyard_leader", "1 if this process holds the Lease.", labels=["duty"])
        for task in self._leader_tasks:
            leader.add_metric([task.name], task.is_leading)
        depth = GaugeMetricFamily("capyard_queue_depth", "Objects that wait for a decision.", labels=["duty"])
        for name, manager in self._managers.items():
            depth.add_metric([name], manager.waiting)
        return [leader, depth]
