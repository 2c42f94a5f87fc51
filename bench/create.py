"""Creating a Sim cluster of 3 control-plane Machines and 2 workers, as a user would."""

import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from bench.usage import cpu_seconds, peak_megabytes
from capyard.kube import yaml
from tests.support.kube import Kube, is_true
from tests.support.plane import Plane, temporary_plane

EXAMPLE = Path(__file__).parent.parent / "examples/sim.yaml"
CONTROL_PLANES, WORKERS = 3, 2
TAIL_SECONDS = 15
"""Writes count until this long after the end, as they did when upstream was measured."""
IDLE_SECONDS = 30
PARTS = ("controllers", "sim", "kube-apiserver", "etcd")


@dataclass(frozen=True)
class Result:
    seconds: float
    writes: Counter[tuple[str, str, str]]
    idle_writes: int
    cpu: dict[str, float]
    memory: dict[str, float]
    first_up: float
    warm_up: float


def measure() -> Result:
    with temporary_plane() as plane:
        manifest = plane.home.with_name("cluster.yaml")
        manifest.write_text(_manifest())
        return _measure(plane, manifest)


def _measure(plane: Plane, manifest: Path) -> Result:
    first_up = _time_up(plane)
    kube = plane.kube()
    pids = {part: each["pid"] for part, each in plane.status()["parts"].items() if part in PARTS}
    before = kube.write_counts()
    cpu_before = {part: cpu_seconds(pid) for part, pid in pids.items()}

    started = time.monotonic()
    with plane.start("apply", "-f", manifest, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as apply:
        output = apply.communicate()[0]
    if apply.returncode:
        raise SystemExit(output)
    _wait_until_available(kube)
    seconds = time.monotonic() - started
    machines = kube.list("Machine")
    if [is_true(machine, "Available") for machine in machines] != [True] * (CONTROL_PLANES + WORKERS):
        raise SystemExit(f"The Cluster counts all its Machines as available, but they are not:\n{kube.report()}")

    time.sleep(TAIL_SECONDS)
    cpu = {part: cpu_seconds(pid) - cpu_before[part] for part, pid in pids.items()}
    after = kube.write_counts()
    time.sleep(IDLE_SECONDS)
    idle_writes = kube.writes() - after.total()
    memory = {part: peak_megabytes(pid) for part, pid in pids.items()}
    plane.run("down")
    return Result(seconds, after - before, idle_writes, cpu, memory, first_up, _time_up(plane))


def _manifest() -> str:
    objects = [document.value for document in yaml.load_all(EXAMPLE.read_bytes(), EXAMPLE.name)]
    for obj in objects:
        if replicas := {"KubeadmControlPlane": CONTROL_PLANES, "MachineDeployment": WORKERS}.get(obj["kind"]):
            obj["spec"]["replicas"] = replicas
    return yaml.dump_all(objects)


def _wait_until_available(kube: Kube) -> None:
    for cluster in kube.watch("Cluster"):  # Polling would take processor time from what is being measured.
        status = cluster.get("status", {})
        available = [status.get(side, {}).get("availableReplicas") for side in ("controlPlane", "workers")]
        if is_true(cluster, "Available") and available == [CONTROL_PLANES, WORKERS]:
            return
    raise SystemExit(f"The cluster did not become available:\n{kube.report()}")


def _time_up(plane: Plane) -> float:
    started = time.monotonic()
    plane.up()
    return time.monotonic() - started
