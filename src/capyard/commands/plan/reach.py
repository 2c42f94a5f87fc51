"""The namespaces whose clusters a proposal can change."""

from capyard.api.clusterclass import ClusterClass
from capyard.commands.plan.proposal import Proposal
from capyard.kube.api import Api, Forbidden, Query
from capyard.manifests.references import NAMESPACE
from capyard.ownership.links import CLUSTER
from capyard.query.catalog import Catalog
from capyard.snapshot.extensions import EXTENSION
from capyard.snapshot.model import Saved

_CLASS = ClusterClass.KIND.group_kind
_MOST_READ_SINGLY = 8


async def namespaces(api: Api, proposal: Proposal) -> set[str]:
    """Its own, and those of the Clusters whose class or extension it may change. An empty name stands for all."""
    refs = [*(change.ref for change in proposal.changes), *(each.ref for each in proposal.dropped)]
    found = {ref.key.namespace for ref in refs} - {""}
    found |= {each.ref.key.name for each in proposal.dropped if each.ref.kind == NAMESPACE}
    if any(ref.kind == EXTENSION for ref in refs):
        return {""}
    with_classes = {ref.key.namespace for ref in refs if ref.kind == _CLASS or ref.kind.kind.endswith("Template")}
    if not (with_classes or len(found) > _MOST_READ_SINGLY) or not (kind := await Catalog(api).preferred(CLUSTER)):
        return found
    try:
        clusters = list(map(Saved.of, (await api.list(Query(kind))).items))
    except Forbidden:
        return found
    for cluster in clusters:
        if any(link.target.kind == _CLASS and link.target.key.namespace in with_classes for link in cluster.links):
            found.add(cluster.head.namespace)
    return {""} if len(found) > _MOST_READ_SINGLY else found
