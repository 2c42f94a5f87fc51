"""The management clusters that a workload can be run on: capyard's, and upstream's with default or tuned flags."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.usage import child_named
from tests.support import manifests, topologies, upstream
from tests.support.kube import Kube
from tests.support.plane import temporary_plane

_TUNED = (*upstream.UNTHROTTLED, "--flag=--kube-api-qps=1000", "--flag=--kube-api-burst=1000")

Manifests = Callable[[str, int, int], list[dict]]
"""For a name, so many control planes and so many workers, on hosts that boot at once."""


@dataclass(frozen=True)
class Subject:
    kube: Kube
    cluster: Manifests
    controllers: list[int]
    """Process IDs. The infrastructure provider is not among them."""
    api_server: int
    cluster_class: list[dict]
    """The class `k`, with its templates."""


@contextmanager
def capyard():
    with temporary_plane() as plane:
        plane.up()
        controllers, api_server = [plane.pid("controllers")], plane.pid("kube-apiserver")
        yield Subject(plane.kube(), manifests.sim_cluster, controllers, api_server, topologies.usual_class())


@contextmanager
def upstreams(programs: Path, tuned: bool):
    with upstream.sealed(programs) as sealed, sealed.managers(flags=_TUNED if tuned else ()) as started:
        pids = started.pids()
        managers = [pids[name] for name in upstream.MANAGERS if name != "dev"]
        api_server = child_named(pids["launcher"], "kube-apiserver")
        yield Subject(
            started.kube(), upstream.dev_cluster, managers, api_server, upstream.on_dev(topologies.usual_class())
        )
