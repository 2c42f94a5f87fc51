"""What serving v1beta1 costs: `python -m bench.conversion`."""

import json
import signal
import time
import timeit
from functools import partial

from bench.usage import cpu_seconds
from capyard.api.conversion import convert
from capyard.api.conversion.webhook import review
from capyard.cli.text import columns
from capyard.kube.objects import Json
from tests.support import manifests
from tests.support.backups import grown
from tests.support.plane import Plane, temporary_plane

KINDS = ("Machine", "KubeadmConfig", "MachineSet", "KubeadmControlPlane", "Cluster")
PARTS = ("kube-apiserver", "controllers")
WRITES = 200


def microseconds(obj: Json, api_version: str) -> float:
    """From a review's bytes to its answer's."""
    body = json.dumps({"request": {"uid": "u", "desiredAPIVersion": api_version, "objects": [obj]}}).encode()
    answer = partial(review, body, lambda kind: "v1")
    assert b'"Success"' in answer()
    return min(timeit.repeat(answer, timer=time.process_time, number=200, repeat=5)) / 200 * 1e6


def reviews() -> str:
    rows = [("KIND", "µS DOWN", "µS UP")]
    for kind in KINDS:
        new = next(obj for obj in grown() if obj["kind"] == kind)
        old = convert(new, new["apiVersion"].replace("v1beta2", "v1beta1"))
        rows.append((kind, *(f"{microseconds(a, b['apiVersion']):.0f}" for a, b in ((new, old), (old, new)))))
    return columns(rows)


def status_writes(plane: Plane, version: str) -> list[str]:
    """Milliseconds of each part's CPU for one write to a Machine that no controller acts on."""
    kube, name = plane.kube(), f"m{time.monotonic_ns()}"
    machine = manifests.standalone_machine(name)[-1]
    machine["metadata"]["annotations"] = {"cluster.x-k8s.io/paused": ""}
    kube.create(machine)
    kube.patch_status("Machine", name, next(obj for obj in grown() if obj["kind"] == "Machine")["status"])
    kube.settle()
    pids = [plane.pid(part) for part in PARTS]
    before = [cpu_seconds(pid) for pid in pids]
    for index in range(WRITES):
        address = {"type": "Hostname", "address": f"h{index}"}
        kube.patch_status(f"cluster.x-k8s.io/{version}/Machine", name, {"addresses": [address]})
    return [f"{(cpu_seconds(pid) - start) / WRITES * 1000:.1f}" for pid, start in zip(pids, before, strict=True)]


def writes() -> str:
    rows = [("STATUS WRITE", *(f"MS, {part.upper()}" for part in PARTS))]
    with temporary_plane() as plane:
        plane.up("--no-v1beta1")
        rows.append(("v1beta1 not served", *status_writes(plane, "v1beta2")))
        plane.up("--v1beta1")
        rows += [(f"at {version}", *status_writes(plane, version)) for version in ("v1beta2", "v1beta1")]
    return columns(rows)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the plane is removed.
    print(reviews(), end="\n\n", flush=True)
    print(writes())


if __name__ == "__main__":
    main()
