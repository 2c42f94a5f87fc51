"""Finds a provider's components by their labels, whoever installed them, and deletes them."""

from collections.abc import Sequence
from contextlib import suppress

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.inventory import CLUSTERCTL, CORE_PROVIDERS, Entry, ProviderName, ProviderVersion
from capyard.errors import Failure
from capyard.install.providers import certificates, journal
from capyard.install.providers.components import WEBHOOKS
from capyard.install.providers.journal import Place
from capyard.install.providers.managers import Runner
from capyard.install.stored_crds import CRD, MANAGER
from capyard.kube.api import Api, NotFound, Query
from capyard.kube.core import CustomResourceDefinition, Namespace, Secret
from capyard.kube.objects import GroupKind, Key, Kind, Resource, Unstructured, dig
from capyard.messages import first_names
from capyard.query import providers
from capyard.query.catalog import Catalog, each
from capyard.query.providers import Installed

_EXTENSION_CONFIG = GroupKind("runtime.cluster.x-k8s.io", "ExtensionConfig")
# In the order of deletion: first what calls the manager, then the manager, and then what it needs.
_KINDS = {
    _EXTENSION_CONFIG.group: (_EXTENSION_CONFIG.kind,),
    "admissionregistration.k8s.io": (*WEBHOOKS, "ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"),
    "apiregistration.k8s.io": ("APIService",),
    "apps": ("Deployment", "DaemonSet", "StatefulSet"),
    "batch": ("CronJob", "Job"),
    "autoscaling": ("HorizontalPodAutoscaler",),
    "policy": ("PodDisruptionBudget",),
    "networking.k8s.io": ("NetworkPolicy",),
    "scheduling.k8s.io": ("PriorityClass",),
    "monitoring.coreos.com": ("ServiceMonitor", "PodMonitor"),
    certificates.GROUP: ("Certificate", "Issuer", "ClusterIssuer"),
    "": ("Service", "Secret", "ConfigMap", "ServiceAccount"),
    "rbac.authorization.k8s.io": ("ClusterRoleBinding", "ClusterRole", "RoleBinding", "Role"),
}
_NAMES_SHOWN = 10


def _selector(provider: ProviderName) -> str:
    return f"{CLUSTERCTL},{keys.PROVIDER}={provider}"


async def components_of(api: Api, provider: ProviderName, namespace: str) -> list[Place]:
    """A provider's components, without its CRDs, its Namespace and its inventory entry."""
    catalog = Catalog(api)

    async def find(wanted: GroupKind) -> list[Place]:
        if (kind := await catalog.preferred(wanted)) is None:
            return []
        found = (await api.list(Query(kind, labels=_selector(provider), metadata_only=True))).decode(Resource)
        if kind.kind in ("Secret", "ConfigMap"):  # Users copy these labels onto credentials, for clusterctl's move.
            found = [o for o in found if o.namespace == namespace or _was_written_by(o, journal.MANAGER, MANAGER)]
        # An authority goes before its certificates, which the leader would issue again.
        found.sort(key=lambda obj: obj.labels.get(certificates.LABEL) != certificates.AUTHORITY)
        return [Place(kind, obj.key) for obj in found if not obj.metadata.owner_references]

    kinds = [GroupKind(group, kind) for group, names in _KINDS.items() for kind in names]
    return [place for places in await each(kinds, find) for place in places]


async def crds_of(api: Api, provider: Installed) -> list[CustomResourceDefinition]:
    """Its own CRDs, and those that its manager has created, which only that manager can convert."""

    def is_its(crd: CustomResourceDefinition) -> bool:
        if label := crd.labels.get(keys.PROVIDER):  # Ours have it too, and a user may call a provider `local`.
            return label == str(provider.provider) and keys.PROVIDER_API not in crd.labels
        service = dig(crd.spec.conversion.webhook.client_config, "service")
        return Key(dig(service, "namespace"), dig(service, "name")) in services

    services = await _services(api, provider)
    return list(filter(is_its, (await api.list(Query(CRD))).decode(CustomResourceDefinition)))


async def _services(api: Api, provider: Installed) -> set[Key]:
    query = Query(Kind("", "v1", "Service", "services"), provider.namespace, _selector(provider.provider))
    return {service.key for service in (await api.list(query)).decode(Resource)}


async def check_unused(api: Api, provider: Installed, crds: Sequence[CustomResourceDefinition]) -> None:
    """Raises Failure while the provider has objects, which nothing could update or delete without it."""

    async def objects(crd: CustomResourceDefinition) -> list[str]:
        found = await journal.objects_of(api, crd)
        return [f"{crd.spec.names.kind} {obj.key}" for obj in found if not _came_with(provider, obj)]

    names = [name for found in await each(crds, objects) for name in found] + await _callers(api, provider)
    if names:
        raise Failure(
            f"{provider.provider} still has objects, so it was not deleted: {first_names(names, _NAMES_SHOWN)}.\n"
            "Delete them or their clusters first, or move those elsewhere with `capyard move`."
        )


def _came_with(provider: Installed, obj: Resource) -> bool:
    """Whether an object is one of the components, and nothing depends on it."""
    is_labelled = provider.provider.labels.items() <= obj.labels.items()
    is_free = not (obj.metadata.finalizers or obj.metadata.owner_references)
    return is_labelled and is_free and _was_written_by(obj, journal.MANAGER, "clusterctl")


def _was_written_by(obj: Resource, *managers: str) -> bool:
    return any(entry.manager in managers for entry in obj.metadata.managed_fields)


async def _callers(api: Api, provider: Installed) -> list[str]:
    """The user's ExtensionConfigs that lead to the provider. Lifecycle hooks would block for ever without it."""
    if (kind := await Catalog(api).preferred(_EXTENSION_CONFIG)) is None:
        return []
    services, found = await _services(api, provider), []
    for config in (await api.list(Query(kind))).decode(Unstructured):
        service = dig(config.spec, "clientConfig", "service")
        is_its_own = config.labels.get(keys.PROVIDER) == str(provider.provider)
        if Key(dig(service, "namespace"), dig(service, "name")) in services and not is_its_own:
            found.append(str(config))
    return found


async def delete(api: Api, provider: Installed, runner: Runner, *, include_namespace: bool) -> None:
    """Deletes a provider that has no objects. Its entry goes last, so that an interrupted run can be repeated."""
    crds = await crds_of(api, provider)
    await check_unused(api, provider, crds)
    places = await components_of(api, provider.provider, provider.namespace)
    for place in [place for place in places if place.kind.kind == "Certificate"]:  # cert-manager leaves its Secrets.
        if name := dig(await journal.read(api, place), "spec", "secretName"):
            places.append(Place(Secret.KIND, Key(place.key.namespace, name)))
    # The CRDs go first: the manager can still finalize an object that was created since the check.
    definitions = [Place(CRD, crd.key) for crd in crds]
    await each(definitions, lambda place: _delete(api, place))
    await each(definitions, lambda place: journal.wait_until_gone(api, place))
    for place in places:
        await _delete(api, place)
    await runner.remove(str(provider.provider))
    await _delete(api, Place(Entry.KIND, Key(provider.namespace, str(provider.provider))))
    if include_namespace:
        await _delete(api, Place(Namespace.KIND, Key("", provider.namespace)))


async def _delete(api: Api, place: Place) -> None:
    with suppress(NotFound):
        await api.delete(*place)


async def left_over(api: Api, installed: Sequence[Installed], label: str) -> Installed | None:
    """A provider that has components but no inventory entry, as after an `init` that was killed."""
    provider = ProviderName.of_label(label)
    if provider is None or provider in CORE_PROVIDERS or any(each.provider == provider for each in installed):
        return None
    for kind in (providers.DEPLOYMENT, Namespace.KIND):
        for found in (await api.list(Query(kind, labels=_selector(provider), metadata_only=True))).decode(Resource):
            return Installed(ProviderVersion(type=provider.type, name=provider.name), found.namespace or found.name)
    return None


async def check_namespace_is_its_own(api: Api, provider: Installed) -> None:
    """Raises Failure if deleting the provider's namespace would take another provider or a cluster with it."""
    namespace = provider.namespace
    others = [str(e.provider) for e in await providers.installed(api) if e.namespace == namespace and e != provider]
    others += map(str, (await api.list(Query(Cluster.KIND, namespace))).decode(Resource))
    if others or namespace == "default" or namespace.startswith("kube-"):
        users = first_names(others, _NAMES_SHOWN) or "Kubernetes itself"
        raise Failure(f"Namespace {namespace} is also used by {users}. Leave out --include-namespace.")
