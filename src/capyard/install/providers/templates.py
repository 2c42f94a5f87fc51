"""Finds the cluster templates and the ClusterClasses that an infrastructure provider publishes with its releases."""

from collections.abc import Iterator, Sequence

from capyard.api.clusterclass import ClusterClass
from capyard.api.inventory import ProviderName, ProviderType
from capyard.errors import BadInput
from capyard.install.providers.releases import Release
from capyard.kube.api import Api
from capyard.kube.objects import Json, Key, dig, group_of
from capyard.manifests.templates.substitution import Template
from capyard.query import providers


async def installed_versions(api: Api) -> dict[ProviderName, str]:
    """The infrastructure providers that have been added to a cluster."""
    found = await providers.added(api)
    return {each.provider: each.release.version for each in found if each.provider.type is ProviderType.INFRASTRUCTURE}


def only_one(installed: Sequence[ProviderName]) -> ProviderName:
    """The provider to use where none is named. Raises BadInput unless there is exactly one."""
    if len(installed) > 1:
        names = ", ".join(each.name for each in installed)
        raise BadInput(f"Several infrastructure providers are installed: {names}. Choose one with --infrastructure.")
    if not installed:
        raise BadInput(
            "No infrastructure provider has been added with `capyard init`. Choose one template: `--from FILE`, or "
            "`--infrastructure` with local, sim, ssh or another provider's name."
        )
    return installed[0]


async def cluster_template(release: Release, flavor: str) -> Template:
    name = f"cluster-template-{flavor}.yaml" if flavor else "cluster-template.yaml"
    return await release.template(name, " Choose one of its flavors with --flavor.")


async def class_template(release: Release, name: str) -> Template:
    return await release.template(f"clusterclass-{name}.yaml", " The template needs that ClusterClass: apply it first.")


def classes_named_by(objects: Sequence[Json]) -> list[Key]:
    """The ClusterClasses that the Clusters among the objects need, and that are not among them."""
    brought = {_key(each) for each in objects if each["kind"] == ClusterClass.KIND.kind}
    return [key for key in dict.fromkeys(_class_keys(objects)) if key not in brought]


def _class_keys(objects: Sequence[Json]) -> Iterator[Key]:
    for obj in objects:
        if obj["kind"] == "Cluster" and group_of(obj["apiVersion"]) == ClusterClass.KIND.group:
            topology = dig(obj, "spec", "topology")
            name = dig(topology, "classRef", "name") or dig(topology, "class")
            namespace = dig(topology, "classRef", "namespace") or dig(topology, "classNamespace")
            if name:
                yield Key(str(namespace or _key(obj).namespace), str(name))


def _key(obj: Json) -> Key:
    return Key(obj["metadata"].get("namespace", ""), obj["metadata"].get("name", ""))
