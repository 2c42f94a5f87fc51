"""What is done to a fleet, step by step, and what each step cost."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench.subjects import Manifests, Subject
from bench.usage import cpu_seconds, peak_megabytes
from tests.support import topologies
from tests.support.kube import Kube, is_true, wait_until

TAIL_SECONDS = 15
"""Writes and processor time count until this long after a step's end."""


class Unfinished(Exception):
    """A step did not end in the time that its size allows."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    writes: Counter[tuple[str, str, str]]
    cpu: float
    api_server_cpu: float
    megabytes: float
    """The controllers' peak so far."""
    reads: Counter[tuple[str, str, str]]

    @property
    def conflicts(self) -> int:
        return sum(count for (_, _, code), count in self.writes.items() if code == "409")


Steps = Iterator[tuple[str, Cost]]


def small(subject: Subject) -> Steps:
    yield "Create 3 + 2", _cost(subject, lambda: create(subject.kube, subject.cluster, ["c"], 3, 2))


def many(subject: Subject, clusters: int, idle: int) -> Steps:
    names = [f"c{number}" for number in range(clusters)]
    yield (
        f"Create {clusters} clusters of 1 + 3",
        _cost(subject, lambda: create(subject.kube, subject.cluster, names, 1, 3)),
    )
    yield f"  idle for {idle} s", _cost(subject, lambda: time.sleep(idle), tail=0)
    yield "  deleted", _cost(subject, lambda: _delete(subject.kube, names, 4 * clusters))


def classes(subject: Subject, clusters: int, idle: int) -> Steps:
    def of_the_class(name: str, control_planes: int, workers: int) -> list[dict]:
        entries = [topologies.entry(replicas=workers)]
        return [topologies.cluster(name, entries, controlPlane={"replicas": control_planes})]

    names = [f"c{number}" for number in range(clusters)]
    subject.kube.apply(subject.cluster_class)
    subject.kube.wait_for("ClusterClass", "k", "VariablesReady")
    yield (
        f"Create {clusters} class-made clusters of 1 + 3",
        _cost(subject, lambda: create(subject.kube, of_the_class, names, 1, 3)),
    )
    yield f"  idle for {idle} s", _cost(subject, lambda: time.sleep(idle), tail=0)
    yield "  deleted", _cost(subject, lambda: _delete(subject.kube, names, 4 * clusters))


def large(subject: Subject, workers: int) -> Steps:
    yield f"Create 1 + {workers}", _cost(subject, lambda: create(subject.kube, subject.cluster, ["c"], 1, workers))
    yield "  rolled with a surge of 25%", _cost(subject, lambda: _roll(subject, workers))
    yield "  deleted", _cost(subject, lambda: _delete(subject.kube, ["c"], workers))


def _cost(subject: Subject, step: Callable[[], None], tail: int = TAIL_SECONDS) -> Cost:
    def used() -> tuple[float, float]:
        return sum(map(cpu_seconds, subject.controllers)), cpu_seconds(subject.api_server)

    kube = subject.kube
    writes, reads, before, started = kube.write_counts(), kube.read_counts(), used(), time.monotonic()
    step()
    seconds = time.monotonic() - started
    time.sleep(tail)
    cpu = [now - then for now, then in zip(used(), before, strict=True)]
    megabytes = sum(map(peak_megabytes, subject.controllers))
    return Cost(seconds, kube.write_counts() - writes, *cpu, megabytes, kube.read_counts() - reads)


def create(kube: Kube, manifests: Manifests, names: list[str], control_planes: int, workers: int) -> None:
    def complete(cluster: dict) -> bool:
        status = cluster.get("status", {})
        available = [status.get(side, {}).get("availableReplicas") for side in ("controlPlane", "workers")]
        return is_true(cluster, "Available") and available == [control_planes, workers]

    for name in names:
        kube.apply(manifests(name, control_planes, workers))
    _until_each(kube, "Cluster", names, complete, len(names) * (control_planes + workers))


def _roll(subject: Subject, workers: int) -> None:
    def rolled(deployment: dict) -> bool:
        status = deployment["status"]
        counts = {status.get(name) for name in ("replicas", "upToDateReplicas", "availableReplicas")}
        machines = subject.kube.list("Machine") if counts == {workers} else []
        return sum(each["metadata"]["name"] not in old for each in machines) == workers

    old = {machine["metadata"]["name"] for machine in subject.kube.list("Machine")}
    spec = {
        "rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}}},
        "template": {"spec": {"infrastructureRef": {"name": "c-cp"}}},
    }
    subject.kube.patch("MachineDeployment", "c-md", {"spec": spec})
    _until_each(subject.kube, "MachineDeployment", ["c-md"], rolled, workers)


def _delete(kube: Kube, names: list[str], machines: int) -> None:
    for name in names:
        kube.delete("Cluster", name)
    try:
        wait_until(lambda: not kube.request("GET", kube.path("Cluster"), limit=1)["items"], timeout=_patience(machines))
    except AssertionError:
        raise Unfinished(f"a Cluster was still there after {_patience(machines)} s") from None


def _until_each(kube: Kube, kind: str, names: list[str], done: Callable[[dict], bool], machines: int) -> None:
    """Watches, since polling would take processor time from what is being measured."""
    waiting, deadline = set(names), time.monotonic() + _patience(machines)
    while time.monotonic() < deadline:
        for obj in kube.watch(kind):
            if obj["kind"] == kind and done(obj):
                waiting.discard(obj["metadata"]["name"])
                if not waiting:
                    return
    raise Unfinished(f"{kind} {min(waiting)} had not got there after {_patience(machines)} s")


def _patience(machines: int) -> int:
    """Seconds: over twice what upstream takes on 2 cores."""
    return 300 + 2 * machines
