"""What capyard's own service account may do with one provider's objects. It comes and goes with the provider."""

from collections.abc import Iterator, Sequence

from capyard.api.inventory import ProviderName
from capyard.install.incluster import rights
from capyard.install.providers import certificates
from capyard.install.providers.components import CRD, WEBHOOKS, of_kind
from capyard.kube.objects import Json, dig

_CRDS = ["apiextensions.k8s.io"], ["customresourcedefinitions"]


def manifests(provider: ProviderName, objects: Sequence[Json], *, issues_certificates: bool) -> list[Json]:
    """A ClusterRole and its binding, or nothing if the provider needs none."""
    rules = [*_on_kinds(of_kind(objects, CRD)), *(_for_injection(objects) if issues_certificates else ())]
    return rights.granted("ClusterRole", f"capyard-{provider}", {"rules": rules}) if rules else []


def _on_kinds(crds: Sequence[Json]) -> Iterator[Json]:
    """capyard manages the kinds of a group that claims a contract. Backups read the others."""
    for group in sorted({crd["spec"]["group"] for crd in crds}):
        members = [crd for crd in crds if crd["spec"]["group"] == group]
        plurals = [crd["spec"]["names"]["plural"] for crd in members]
        if any(name.startswith("cluster.x-k8s.io/v1") for crd in members for name in crd["metadata"].get("labels", ())):
            yield rights.rule([group], [*plurals, *(f"{each}/status" for each in plurals)], rights.MANAGE)
            yield rights.rule([group], [f"{each}/finalizers" for each in plurals], ["update"])
        else:
            yield rights.rule([group], plurals, rights.READ)


def _for_injection(objects: Sequence[Json]) -> Iterator[Json]:
    """To write the authority into the provider's webhooks. CRDs that its manager creates cannot be named beforehand."""
    asking = [each for each in objects if certificates.asks_for_injection(each["metadata"].get("annotations", {}))]
    for kind in WEBHOOKS:
        if names := [each["metadata"]["name"] for each in of_kind(asking, kind)]:
            yield rights.rule(["admissionregistration.k8s.io"], [f"{kind.lower()}s"], ["get", "patch"], names)
    if _creates_crds(objects):
        yield rights.rule(*_CRDS, ["patch"])
    elif names := [each["metadata"]["name"] for each in of_kind(asking, CRD)]:
        yield rights.rule(*_CRDS, ["patch"], names)


def _creates_crds(objects: Sequence[Json]) -> bool:
    rules = (rule for role in of_kind(objects, "ClusterRole") for rule in role.get("rules", ()))
    return any(
        _CRDS[1][0] in (dig(rule, "resources") or ()) and "create" in (dig(rule, "verbs") or ()) for rule in rules
    )
