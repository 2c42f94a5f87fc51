"""`python -m bench.restore [--machines N]`: the writes that it takes to restore a Sim cluster into a new plane."""

import argparse
import re
import resource
import signal
import time

from capyard.cli.text import columns
from tests.support import manifests
from tests.support.plane import Plane, temporary_plane
from tests.support.transfer import graph, mortal, objects_in

GOAL_WRITES_PER_OBJECT = 2.5
CONTROL_PLANES = 3


def measure(machines: int) -> list[tuple[str, str, str]]:
    with temporary_plane() as old:
        backup, new = old.home.with_name("backup.tar.gz"), Plane(old.home.parent, "new")
        old.up()
        kube = old.kube()
        kube.apply(manifests.sim_cluster("c", CONTROL_PLANES, machines - CONTROL_PLANES))
        manifests.wait_until_complete(kube)
        kube.settle()
        whole, site = graph(objects_in(kube)), manifests.site_of(old, kube)
        old.run("backup", backup)
        old.run("down")
        try:
            new.up()
            kube = new.kube()
            before, cpu_before, started = kube.writes(), _children_cpu(), time.monotonic()
            report = mortal(new, 0).run("restore", backup, "--take-over").stderr
            seconds, cpu = time.monotonic() - started, _children_cpu() - cpu_before
            kube.wait_for("Cluster", "c", "Held", "False")
            kube.settle()
            everyones = kube.writes() - before
            if graph(objects_in(kube)) != whole or len(site.hosts_with("host-created")) != machines:
                raise SystemExit(f"The restored cluster is not what was saved:\n{kube.report()}")
        finally:
            new.purge()
    writes, dry_runs = map(int, re.findall(r"(\d+) writes, (\d+) dry runs", report)[0])
    each = writes / len(whole)
    verdict = f"{GOAL_WRITES_PER_OBJECT}: {'met' if each <= GOAL_WRITES_PER_OBJECT else 'MISSED'}"
    return [
        (f"Objects of {machines} Machines", str(len(whole)), ""),
        ("Writes an object", f"{each:.2f}", verdict),
        ("  with dry runs", f"{(writes + dry_runs) / len(whole):.2f}", ""),
        ("  with those and the controllers', until at rest", f"{everyones / len(whole):.2f}", ""),
        ("Seconds until managed again", f"{seconds:.1f}", ""),
        ("CPU seconds of the command", f"{cpu:.1f}", ""),
    ]


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machines", type=int, default=50)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(columns([("", "RESULT", "GOAL"), *measure(parser.parse_args().machines)]))
