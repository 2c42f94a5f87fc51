"""The gauges that describe clusters."""

from collections.abc import Iterable
from contextlib import suppress

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capyard.daemon.fleet_monitor import UNREADABLE, FleetMonitor
from capyard.kube.objects import Key
from capyard.lifecycle import expiries
from capyard.lifecycle.expiries import Expiry

_GAUGES = {
    "cluster_health": ("1 for the cluster's present health.", "health"),
    "cluster_held": ("1 if the cluster is held.",),
    "cluster_paused": ("1 if the cluster, or one of its parts, is paused.",),
    "cluster_stuck_machines": ("Machines that have failed, are degraded, or have waited too long.",),
    "machine_stuck": ("1 for each such Machine.", "machine", "health", "reason"),
    "cluster_last_backup_timestamp_seconds": ("When the cluster was last backed up. 0 if never.",),
    "certificate_expiry_timestamp_seconds": ("When a certificate expires.", "purpose", "name"),
}
"""Each one's help, and its labels after `namespace` and `cluster`."""


class FleetGauges(Collector):
    """Reports what `monitor` has seen. Only a leader has one, so no cluster is reported twice."""

    def __init__(self) -> None:
        self.monitor: FleetMonitor | None = None
        self._expiries: dict[Key, list[Expiry]] = {}

    def collect(self) -> Iterable[Metric]:
        if (monitor := self.monitor) is None:
            return []
        gauges = {
            name: GaugeMetricFamily(f"capyard_{name}", text, labels=["namespace", "cluster", *labels])
            for name, (text, *labels) in _GAUGES.items()
        }
        view, backed_up = monitor.manager.view(), monitor.backups()
        self._expiries = {key: self._expiries.get(key, []) for key in monitor.seen}
        for key, (cluster, row, troubles, _) in monitor.seen.items():
            gauges["cluster_health"].add_metric([*key, row.health], 1)
            gauges["cluster_held"].add_metric(key, row.held)
            gauges["cluster_paused"].add_metric(key, row.paused)
            stuck = [(name, each) for each in troubles if each.kind == "Machine" for name in (each.name, *each.others)]
            gauges["cluster_stuck_machines"].add_metric(key, len(stuck))
            for name, cause in stuck:
                gauges["machine_stuck"].add_metric([*key, name, cause.severity, cause.reason], 1)
            if backed_up:
                last = backed_up.last(cluster)
                gauges["cluster_last_backup_timestamp_seconds"].add_metric(key, last.timestamp() if last else 0)
            with suppress(*UNREADABLE):  # The last known dates stand meanwhile, or an alert would end.
                self._expiries[key] = expiries.of_cluster(view, cluster)
            for at, _kind, name, purpose in self._expiries[key]:
                gauges["certificate_expiry_timestamp_seconds"].add_metric([*key, purpose, name], at.timestamp())
        return gauges.values()
