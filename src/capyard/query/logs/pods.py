"""Reads the logs of capyard's, upstream's and providers' controllers, where they run in a cluster's Pods."""

from collections.abc import Sequence
from datetime import UTC, datetime
from urllib.parse import urlencode

from capyard.api import keys
from capyard.errors import BadInput, Failure
from capyard.kube.api import Query
from capyard.kube.client import Client
from capyard.kube.core import Pod
from capyard.kube.objects import Resource, dig
from capyard.kube.paths import object_path
from capyard.query import lookup
from capyard.query.catalog import each
from capyard.query.logs.lines import Line, parse

_OURS = "app.kubernetes.io/name=capyard"
_MOST_LINES = 50_000


async def read(client: Client, parts: Sequence[str], since: datetime | None) -> list[Line]:
    """All lines in order of time. A part is named by its Pods' provider label, or is `controllers` for capyard's."""
    lists = await each((_OURS, keys.PROVIDER), lambda labels: lookup.listed(client, Query(Pod.KIND, labels=labels)))
    pods = {pod.key: pod for pods in lists for pod in pods if dig(pod, "status", "phase") == "Running"}
    if not (known := sorted({_part(pod) for pod in pods.values()})):
        raise Failure(f"No Pod of capyard or of a Cluster API provider runs in {client.config.server}.")
    if unknown := [part for part in parts if part not in known]:
        raise BadInput(f"There is no log of {', '.join(unknown)}. Choose from {', '.join(known)}.")
    chosen = [pod for pod in pods.values() if not parts or _part(pod) in parts]
    logs = await each(chosen, lambda pod: _lines(client, pod, since))
    return sorted((line for lines in logs for line in lines), key=lambda line: line.time or datetime.now(UTC))


def _part(pod: Resource) -> str:
    return pod.labels.get(keys.PROVIDER, "controllers")


async def _lines(client: Client, pod: Resource, since: datetime | None) -> list[Line]:
    names = [container["name"] for container in dig(pod, "spec", "containers")]
    options = {
        "container": "manager" if "manager" in names else names[0],
        "timestamps": "true",
        "tailLines": _MOST_LINES,
    }
    options |= {"sinceTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"} if since else {}
    answer = await client.request("GET", f"{object_path(Pod.KIND, pod.key)}/log?{urlencode(options)}")
    stamped = parse(_part(pod), answer.decode(errors="replace").splitlines())
    return [line._replace(text=line.text.partition(" ")[2]) for line in stamped]
