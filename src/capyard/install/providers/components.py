"""Turns a provider's components file into the objects to apply, as clusterctl does. Nothing here does I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from capyard.api.inventory import ProviderName
from capyard.errors import BadInput
from capyard.kube import yaml
from capyard.kube.objects import Json, dig
from capyard.manifests import reading
from capyard.manifests.nulls import without_nulls
from capyard.manifests.reading import Problem, Rejected
from capyard.manifests.templates.render import CLUSTER_SCOPED
from capyard.manifests.templates.substitution import Template

CRD = "CustomResourceDefinition"
WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
INJECT_CA = "cert-manager.io/inject-ca-from"

_ALSO_CLUSTER_SCOPED = ("APIService", "ClusterIssuer", "ExtensionConfig", "ValidatingAdmissionPolicy")
_WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet", "Job")


def parse(template: Template, values: Mapping[str, str]) -> list[Json]:
    """Fills in the variables, and reads the objects. Raises BadInput."""
    text, origins = template.fill(lambda name: values.get(name, ""))
    try:
        # Not strictly: the user cannot mend a release, and clusterctl lets the last of two keys win.
        loaded = yaml.load_all(text.encode(errors="surrogateescape"), template.source, strict=False)
        documents = list(reading.objects(loaded))
        problems = [problem for document in documents for problem in reading.identity_problems(document)]
    except yaml.YamlError as error:
        problems = [Problem(template.source, error.line, error.cause)]
    if problems:
        raise Rejected(replace(each, line=each.line and origins[min(each.line, len(origins)) - 1]) for each in problems)
    if not documents:
        raise BadInput(f"There are no objects in {template.source}.")
    return [without_nulls(reading.as_written(document.value)) for document in documents]


def own_namespace(objects: Sequence[Json]) -> str:
    """The namespace that the components were written for. Empty if they name none."""
    stated = [each["metadata"]["name"] for each in of_kind(objects, "Namespace")]
    stated += [each["metadata"].get("namespace") for each in (*of_kind(objects, *_WORKLOADS), *objects)]
    return next(filter(None, stated), "")


def placed(objects: Sequence[Json], namespace: str) -> list[Json]:
    """The objects moved from their own namespace into another, with every reference to it, and with that Namespace.

    What the components put elsewhere on purpose, such as a RoleBinding in `kube-system`, stays there.
    """
    objects, old = deepcopy(list(objects)), own_namespace(objects)
    # kustomize leaves its placeholder `system` in references that it was not told about.
    moving = (old, "system")
    scopes = {dig(crd, "spec", "names", "kind"): dig(crd, "spec", "scope") for crd in of_kind(objects, CRD)}
    for obj in objects:
        kind, metadata = obj["kind"], obj["metadata"]
        if kind in CLUSTER_SCOPED or kind.startswith(_ALSO_CLUSTER_SCOPED) or scopes.get(kind) == "Cluster":
            metadata.pop("namespace", None)
        elif not metadata.get("namespace"):
            metadata["namespace"] = namespace
        for holder in (metadata, *_references(obj)):
            if holder.get("namespace") in moving:
                holder["namespace"] = namespace
        if kind == "Namespace" and metadata["name"] == old:
            metadata["name"] = namespace
        for name, value in metadata.get("annotations", {}).items():
            if "/inject-ca-from" in name and (parts := str(value).partition("/"))[0] in moving:
                metadata["annotations"][name] = f"{namespace}/{parts[2]}"
        if kind == "Certificate" and (names := dig(obj, "spec", "dnsNames")):
            obj["spec"]["dnsNames"] = [str(name).replace(f".{old}.", f".{namespace}.", 1) for name in names]
    if namespace not in (each["metadata"]["name"] for each in of_kind(objects, "Namespace")):
        objects.insert(0, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    return objects


def _references(obj: Json) -> Iterator[Json]:
    """The parts of an object that name an account or a Service by its namespace."""
    if obj["kind"] in ("RoleBinding", "ClusterRoleBinding"):
        yield from _mappings(obj.get("subjects"))
    addresses = (*client_configs(obj), dig(obj, "spec", "clientConfig"), obj.get("spec"))
    yield from _mappings([dig(each, "service") for each in addresses])


def labelled(obj: Json, provider: ProviderName) -> Json:
    return obj | {"metadata": obj["metadata"] | {"labels": obj["metadata"].get("labels", {}) | provider.labels}}


def change_images(objects: Sequence[Json], change: Callable[[str], str]) -> None:
    for container in containers(objects):
        if isinstance(container.get("image"), str):
            container["image"] = change(container["image"])


def containers(objects: Sequence[Json]) -> Iterator[Json]:
    for workload in of_kind(objects, *_WORKLOADS):
        for field in ("containers", "initContainers"):
            yield from _mappings(dig(workload, "spec", "template", "spec", field))


def client_configs(obj: Json) -> list[Json]:
    """The addresses at which the API server calls the webhooks of a CRD or a webhook configuration."""
    webhooks = [dig(obj, "spec", "conversion", "webhook")] if obj["kind"] == CRD else obj.get("webhooks")
    return _mappings([each.get("clientConfig") for each in _mappings(webhooks)])


def of_kind(objects: Sequence[Json], *kinds: str) -> list[Json]:
    return [each for each in objects if each["kind"] in kinds]


def _mappings(items: object) -> list[Json]:
    """The mappings of a list. Anything else is left for the API server to refuse, in its own words."""
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
