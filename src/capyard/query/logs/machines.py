"""A Machine's bootstrap log and kubelet log. `MachineLogs` is what `logs machine -o json` prints."""

from datetime import datetime

import msgspec

from capyard.errors import Failure
from capyard.kube.api import KubeError
from capyard.kube.client import Client
from capyard.kube.objects import Resource, dig
from capyard.providers.api import Logs
from capyard.providers.redaction import redacted
from capyard.query import object_status
from capyard.query.fleet.family import cluster_of
from capyard.query.logs import hosts, nodes


class MachineLogs(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    source: str | None
    """`provider` or `node`. None if neither gave anything."""
    bootstrap: list[str]
    kubelet: list[str]
    problems: list[str]
    """Why a log is missing."""

    def after(self, earlier: "MachineLogs") -> "MachineLogs":
        """Only the lines that have been added since an earlier reading."""
        bootstrap, kubelet = _added(earlier.bootstrap, self.bootstrap), _added(earlier.kubelet, self.kubelet)
        return msgspec.structs.replace(self, bootstrap=bootstrap, kubelet=kubelet)


def _added(old: list[str], new: list[str]) -> list[str]:
    """The lines of `new` after those that it shares with the end of `old`. A long log loses lines at its start."""
    starts = (start for start, line in enumerate(old) if new and line == new[0])
    shared = next((len(old) - start for start in starts if old[start:] == new[: len(old) - start]), 0)
    return new[shared:]


async def read(client: Client, machine: Resource, since: datetime | None) -> MachineLogs:
    """Asks the provider, which needs no Node, and failing that the workload cluster. Secrets are redacted."""
    problems: list[str] = []
    source, logs = "provider", None
    try:
        logs = await hosts.read(client, machine, since)
    except (Failure, KubeError) as error:
        problems.append(str(error))
    if logs is None and (node := dig(machine, "status", "nodeRef", "name")):
        try:
            source, (logs, lacking) = "node", await nodes.read(client, cluster_of(machine), node, since)
            problems += lacking
            logs = logs if logs.bootstrap or logs.kubelet or not lacking else None
        except (Failure, KubeError) as error:
            problems.append(f"Cannot ask its cluster for the logs of Node {node}: {error}")
    elif logs is None:
        problems.append(_without_a_node(machine, has_asked=bool(problems)))
    found = logs or Logs("", "")
    return MachineLogs(
        namespace=machine.namespace,
        name=machine.name,
        source=source if logs else None,
        bootstrap=redacted(found.bootstrap).splitlines(),
        kubelet=redacted(found.kubelet).splitlines(),
        problems=[redacted(problem) for problem in problems],
    )


def _without_a_node(machine: Resource, *, has_asked: bool) -> str:
    kind = dig(machine, "spec", "infrastructureRef", "kind")
    advice = "" if has_asked else f" Read the console of its {kind}'s host, or log in there."
    host = object_status.by_type(machine).get("InfrastructureReady")
    said = f" Its provider says: {host.message}" if host and host.message else ""
    return f"It has no Node through which to read its logs.{advice}{said}"
