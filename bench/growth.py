"""One process with a large fleet: its memory, how soon it acts on a change, a restart, and two shards."""

import argparse
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from bench import workloads
from bench.usage import cpu_seconds, peak_megabytes
from capyard.plane.ports import free_ports
from tests.support import manifests
from tests.support.bare import running, servers_alone
from tests.support.kube import Kube, Refused, wait_until
from tests.support.plane import Plane

NAMESPACES = ("east", "west")
_WAVE, _CHANGES, _QUIET_SECONDS, _IDLE_SECONDS, _PATIENCE = 50, 5, 5, 60, 1800
_DECISIONS = "capyard_reconciles_total"

Row = tuple[str, str]


@dataclass(frozen=True)
class Controllers:
    pid: int
    port: int
    """Of its metrics."""

    @property
    def peak(self) -> str:
        return f"{peak_megabytes(self.pid):.0f} MB"

    def come_to_rest(self) -> None:
        """Until nothing has been decided for some seconds, and nothing waits to be, as it may while a cache fills."""

        def is_at_rest() -> bool:
            before = self._total(_DECISIONS)
            time.sleep(_QUIET_SECONDS)
            return 0 < before == self._total(_DECISIONS) and not self._total("capyard_queue_depth")

        wait_until(is_at_rest, "the controllers to come to rest", timeout=_PATIENCE)

    def _total(self, metric: str) -> float:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(metric))


class Fleet:
    """Half of the clusters are in each namespace."""

    def __init__(self, folder: Path, store: Plane, clusters: int, machines: int) -> None:
        self._folder, self._store, self._user, self._workers = folder, store, Plane(folder), machines - 1
        self._clusters = [(NAMESPACES[number % 2], f"c{number:04}") for number in range(clusters)]
        # From the end, since lists come in the order of names.
        self._unchanged = sorted(self._clusters)
        self._target = ("--kubeconfig", store.kubeconfig)
        self.unanswered = 0
        """Waves that had to be applied again, since a webhook took too long."""

    def install(self) -> None:
        self._user.run("install", "--only", "controllers,sim", *self._target)
        for name in NAMESPACES:
            self._store.kube().create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def run(self, name: str, *flags: str):
        return running(self._user, self._folder / f"{name}.log", *self._target, *flags, timeout=600)

    @contextmanager
    def controllers(self, name: str, *flags: str) -> Iterator[Controllers]:
        (port,) = free_ports(1)
        with self.run(name, "--only", "controllers", "--diagnostics-listen", f"127.0.0.1:{port}", *flags) as process:
            yield Controllers(process.pid, port)

    def grow(self) -> None:
        for namespace in NAMESPACES:
            kube, names = self._store.kube(namespace), [name for place, name in self._clusters if place == namespace]
            for first in range(0, len(names), _WAVE):
                while not self._create(kube, names[first : first + _WAVE]):
                    self.unanswered += 1
                print(f"{min(first + _WAVE, len(names))} of {len(names)} clusters in {namespace}", file=sys.stderr)

    def _create(self, kube: Kube, names: list[str]) -> bool:
        try:
            workloads.create(kube, manifests.sim_cluster, names, 1, self._workers)
        except Refused as refusal:
            if "deadline exceeded" not in refusal.message:
                raise
            return False
        return True

    def leases_lost(self) -> int:
        return sum(log.read_text().count("Lost the Lease") for log in self._folder.glob("*.log"))

    def change_one(self) -> float:
        """Seconds from asking a deployment for one more Machine until that exists."""
        namespace, name = self._unchanged.pop()
        kube = self._store.kube(namespace)
        version = kube.request("GET", kube.path("Machine"), limit=1)["metadata"]["resourceVersion"]
        started = time.monotonic()
        kube.scale("MachineDeployment", f"{name}-md", self._workers + 1)
        for machine in kube.watch("Machine", _PATIENCE, since=version):
            if machine["spec"]["clusterName"] == name and "providerID" not in machine["spec"]:
                return time.monotonic() - started
        raise SystemExit(f"Cluster {name} got no new Machine")

    def writes(self) -> int:
        return self._store.kube().writes()


@contextmanager
def fleet_of(clusters: int, machines: int) -> Iterator[Fleet]:
    with tempfile.TemporaryDirectory(prefix="capyard-") as name, servers_alone(Path(name)) as store:
        fleet = Fleet(Path(name), store, clusters, machines)
        fleet.install()
        with fleet.run("sim", "--only", "sim"):
            yield fleet


def created(fleet: Fleet) -> Iterator[Row]:
    with fleet.controllers("first") as process:
        started, writes = time.monotonic(), fleet.writes()
        fleet.grow()
        yield "Creating the fleet", f"{time.monotonic() - started:.0f} s"
        yield "  webhook time-outs; Leases lost", f"{fleet.unanswered}; {fleet.leases_lost()}"
        process.come_to_rest()
        yield "  writes", str(fleet.writes() - writes)
        yield "  controllers' CPU", f"{cpu_seconds(process.pid):.0f} s"
        writes, cpu = fleet.writes(), cpu_seconds(process.pid)
        time.sleep(_IDLE_SECONDS)
        yield f"Idle for {_IDLE_SECONDS} s: share of a core", f"{(cpu_seconds(process.pid) - cpu) / _IDLE_SECONDS:.0%}"
        yield "  writes", str(fleet.writes() - writes)
        delays = []
        for _ in range(_CHANGES):
            delays.append(fleet.change_one())
            process.come_to_rest()
        yield f"A change is acted on: median of {_CHANGES}", f"{statistics.median(delays):.2f} s"
        yield "  slowest", f"{max(delays):.2f} s"
        yield "Peak memory", process.peak


def restarted(fleet: Fleet) -> Iterator[Row]:
    """The change is made as soon as the webhooks let it through."""
    started = time.monotonic()
    with fleet.controllers("again") as process:
        yield "After a restart: ready", f"{time.monotonic() - started:.1f} s"
        fleet.change_one()
        yield "  a change has been acted on", f"{time.monotonic() - started:.1f} s"
        process.come_to_rest()
        yield "  at rest", f"{time.monotonic() - started:.0f} s"
        yield "  peak memory", process.peak


def sharded(fleet: Fleet) -> Iterator[Row]:
    with ExitStack() as stack:
        shards = [stack.enter_context(fleet.controllers(name, "--namespace", name)) for name in NAMESPACES]
        for shard in shards:
            shard.come_to_rest()
        yield "Two shards: peak memory", " and ".join(shard.peak for shard in shards)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument("--clusters", type=int, default=1000)
    parser.add_argument("--machines", type=int, default=10, help="in each cluster, of which one is the control plane")
    options = parser.parse_args()
    if options.clusters <= _CHANGES or options.machines < 1:
        parser.error(f"there must be over {_CHANGES} clusters, each with a Machine or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    print(f"{options.clusters} clusters of {options.machines} Machines")
    with fleet_of(options.clusters, options.machines) as fleet:
        for phase in (created, restarted, sharded):
            for what, measured in phase(fleet):
                print(f"{what:36}{measured}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
