"""Where the guards are served, and what they are registered for.

They fail closed, so the match conditions keep them off every request that could not concern a cluster: with capyard
down, the rest of a management cluster must go on working.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.kinds import MODELS
from capyard.guards import callers, deletion, owners
from capyard.guards.callers import literal
from capyard.guards.reading import Reader
from capyard.kube.admission import Handler, Request, Verdict
from capyard.kube.api import Api
from capyard.kube.core import ConfigMap, CustomResourceDefinition, Namespace, Secret
from capyard.kube.objects import Json
from capyard.ownership import record

_NAME = "capyard-guards"
_OWNERS, _DELETION = "/guard-owners", "/guard-deletion"
_OUR_KINDS = {model.KIND.group_kind for model in MODELS}

_STAYING = (
    "!has(oldObject.metadata.deletionTimestamp) && "
    f"!(has(oldObject.metadata.annotations) && {literal(keys.DELETE_FOR_MOVE)} in oldObject.metadata.annotations)"
)
# A request with no name is for a whole collection, as when a namespace ends.
_NOT_A_PARENTS = (
    "!has(request.name) || request.name == '' || "
    f"request.kind.group != {literal(Cluster.KIND.group)} || request.kind.kind == {literal(Cluster.KIND.kind)} || "
    "!has(oldObject.metadata.ownerReferences) || "
    "!oldObject.metadata.ownerReferences.exists(r, has(r.controller) && r.controller)"
)


def handlers(api: Api, definitions: Iterable[CustomResourceDefinition], user: str) -> dict[str, Handler]:
    """By path. `definitions` is read again at each request, and `user` is who our controllers are, if any run."""

    async def on_write(request: Request) -> Verdict:
        is_own = callers.is_own_write(request, user)
        return Verdict() if is_own else await owners.review(Reader(api, definitions), request)

    async def on_deletion(request: Request) -> Verdict:
        is_own = callers.is_own_deletion(request, user)
        return Verdict() if is_own else await deletion.review(Reader(api, definitions), request, alone=not user)

    return {_OWNERS: on_write, _DELETION: on_deletion}


def configurations(
    client_config: Callable[[str], Json], crds: Iterable[CustomResourceDefinition], user: str = ""
) -> list[Json]:
    """For a cluster with these CRDs. Without the controllers' `user`, their requests too are sent to the handlers."""

    def webhook(name: str, path: str, rules: Sequence[Json], conditions: dict[str, str], own: str = "") -> Json:
        conditions = conditions | ({"not-capyard": f"!({own})"} if own and user else {})
        return {
            "name": f"{name}.guards.capyard.dev",
            "clientConfig": client_config(path),
            "rules": list(rules),
            "matchConditions": [{"name": name, "expression": text} for name, text in conditions.items()],
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "sideEffects": "None",
        }

    crds = list(crds)
    groups, writes = record.groups(crds), ["CREATE", "UPDATE"]
    written = [_rule(writes, [""], [ConfigMap.KIND.plural, Secret.KIND.plural]), _rule(writes, groups, ["*"])]
    deleted = [_rule(["DELETE"], [group], plurals) for group, plurals in _guarded(crds)]
    on_owners = webhook("owners", _OWNERS, written, {"gains-an-owner": _gains_owner(groups)}, callers.own_write(user))
    conditions = {"staying": _STAYING, "not-a-parents": _NOT_A_PARENTS}
    on_deletion = webhook("deletion", _DELETION, deleted, conditions, callers.own_deletion(user))
    # No condition can tell whether a namespace holds a Cluster, so this one has to fail open.
    on_namespaces = webhook(
        "namespaces", _DELETION, [_rule(["DELETE"], [""], [Namespace.KIND.plural])], {"staying": _STAYING}
    ) | {"failurePolicy": "Ignore", "timeoutSeconds": 5}
    return [
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": _NAME}, "webhooks": hooks}
        for kind, hooks in (
            ("MutatingWebhookConfiguration", [on_owners]),
            ("ValidatingWebhookConfiguration", [on_deletion, on_namespaces]),
        )
    ]


def _rule(operations: Sequence[str], groups: Sequence[str], resources: Sequence[str]) -> Json:
    return {"apiGroups": [*groups], "apiVersions": ["*"], "operations": [*operations], "resources": [*resources]}


def _gains_owner(groups: Sequence[str]) -> str:
    return (
        "has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(r, "
        f"r.apiVersion.split('/')[0] in {literal(groups)} && "
        "(oldObject == null || !has(oldObject.metadata.ownerReferences) || "
        "!oldObject.metadata.ownerReferences.exists(o, o.uid == r.uid)))"
    )


def _guarded(crds: Iterable[CustomResourceDefinition]) -> list[tuple[str, list[str]]]:
    """The plurals in each group: what protection covers, and whatever of a provider's a reference could lead to."""
    plurals = defaultdict(list)
    for kind in (Cluster.KIND, KubeadmControlPlane.KIND, *(model.KIND for model in deletion.MEMBERS)):
        plurals[kind.group].append(kind.plural)
    for crd in crds:
        if record.has_contract(crd) and crd.defines not in _OUR_KINDS and not crd.defines.kind.endswith("Template"):
            plurals[crd.spec.group].append(crd.spec.names.plural)
    return sorted((group, sorted(names)) for group, names in plurals.items())
