"""Taking clusters over from a command. It asks the controllers, which write the record and the claim."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from capyard.api import keys, pause
from capyard.api.cluster import Cluster
from capyard.engine.gate import Denied
from capyard.hold import gate, record
from capyard.hold.record import Ownership
from capyard.kube.api import Api, Query
from capyard.kube.objects import Json, Key, Resource, dig
from capyard.operations import waiting
from capyard.operations.waiting import Awaited, Report, Stores


def request(cluster: Resource) -> Json:
    """A merge patch. The UID keeps it from working on any copy."""
    return {"metadata": {"uid": cluster.metadata.uid, "annotations": {keys.TAKE_OVER: cluster.metadata.uid}}}


def is_judged(cluster: Resource) -> bool:
    """Whether capyard's controllers have a say about it. Upstream's keep no record."""
    return record.stored(cluster) is not None or pause.is_for_a_hold(cluster) or record.is_drill(cluster)


def denial(cluster: Resource) -> str:
    """Why the controllers would destroy no host of it. Empty if they would."""
    found = gate.may_destroy(cluster, record.as_noted(cluster))
    return found.why if isinstance(found, Denied) and is_judged(cluster) else ""


def copies(clusters: Iterable[Resource]) -> dict[Key, str]:
    """Those that a takeover of them all must pass over, and why. A plane can hold a cluster and copies of it."""
    passed: dict[Key, str] = {}
    twins: defaultdict[object, list[Resource]] = defaultdict(list)
    for cluster in clusters:
        endpoint = [dig(cluster, "spec", "controlPlaneEndpoint", part) for part in ("host", "port")]
        if record.is_drill(cluster):
            passed[cluster.key] = "it is a drill"
        elif all(endpoint):
            twins[cluster.name, *endpoint].append(cluster)
    for group in twins.values():
        best = [each for each in group if _distance(each) == min(map(_distance, group))]
        for cluster in group:
            if cluster not in best:
                passed[cluster.key] = f"it is a copy of Cluster {best[0].key}"
            elif len(best) > 1:
                names = " and ".join(str(each.key) for each in best)
                passed[cluster.key] = f"{names} are one cluster. Take over the right one by its name"
    return passed


def _distance(cluster: Resource) -> tuple[bool, int]:
    """From being the original: a copy has been held as one, on this plane or on one before."""
    earlier = (each for uid, each in record.by_uid(cluster).items() if uid != cluster.metadata.uid)
    return not record.as_noted(cluster).manages, sum(not each.manages for each in earlier)


async def wait(api: Api, clusters: Sequence[Resource], report: Report, timeout: float) -> Collection[Resource]:
    """Until the controllers have answered each request. Returns the Clusters for which another manager answered."""
    namespaces = {each.namespace for each in clusters}
    query = Query(Cluster.KIND, namespaces.pop() if len(namespaces) == 1 else "")
    vetoed: dict[Key, Resource] = {}

    def judge(stores: Stores) -> list[Awaited]:
        vetoed.clear()
        return [one(each, stores[query].get(each.key)) for each in clusters]

    def one(asked: Resource, latest: Resource | None) -> Awaited:
        if latest is None or latest.metadata.uid != asked.metadata.uid:
            return Awaited(str(asked), done=True, state="gone")
        if keys.TAKE_OVER in latest.annotations:
            return Awaited(str(asked), done=False, state="waiting for its controllers")
        state = record.as_noted(latest).state
        if state is Ownership.FOREIGN:
            vetoed[latest.key] = latest
        is_checking = state is Ownership.TAKING
        return Awaited(str(asked), not is_checking, "asking for another manager" if is_checking else str(state))

    if pending := await waiting.wait(api, [query], judge, report, timeout):
        raise waiting.timed_out(pending, timeout, "The takeover goes on once capyard's controllers run.")
    return vetoed.values()


def vetoed(cluster: Resource) -> str:
    return (
        f"{cluster} was not taken over, because another manager still answers. "
        "Pause the Cluster there, or stop its controllers, and try again."
    )
