"""Offline `doctor` of 10,000 Machines in 100 clusters, as a user runs it, on each form of backup."""

import multiprocessing
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.fleet import fleet
from tests.support import backups
from tests.support.patients import at_v1beta1
from tests.support.plane import PROGRAM

TARGET_SECONDS, TARGET_MEGABYTES = 10, 500
_FINDINGS = 3


@dataclass(frozen=True)
class Result:
    case: str
    seconds: float
    cpu: float
    megabytes: float


def measure() -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="capyard-bench-") as name:
        folder = Path(name)
        # In a process of its own, because a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=_write, args=(folder,))
        writer.start()
        writer.join()
        cases = [(form, [folder / form], 0) for form in (*backups.FORMS, "v1beta1")]
        cases.append(("no owners, with --html", [folder / "ownerless", "--html", folder / "page.html"], _FINDINGS))
        return [_run(*case) for case in cases]


def _write(folder: Path) -> None:
    objects = fleet()
    for form in backups.FORMS:
        backups.write(objects, form, folder / form)
    backups.write(list(map(at_v1beta1, objects)), "capyard", folder / "v1beta1")
    for obj in objects:
        obj["metadata"].pop("ownerReferences", None)
    backups.write(objects, "capyard", folder / "ownerless")


def _run(case: str, arguments: list, expected: int) -> Result:
    started = time.monotonic()
    process = subprocess.Popen([*PROGRAM, "doctor", "--from", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expected:
        raise SystemExit(f"doctor exited with {process.returncode}, not {expected}, on {case}")
    return Result(case, time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def main() -> None:
    print(f"Offline doctor of 10,000 Machines (target: {TARGET_SECONDS} s, {TARGET_MEGABYTES} MB)")
    for result in measure():
        print(f"  {result.case:24}{result.seconds:6.1f} s{result.cpu:6.1f} s of CPU{result.megabytes:6.0f} MB")


if __name__ == "__main__":
    main()
