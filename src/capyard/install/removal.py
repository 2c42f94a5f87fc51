"""Takes capyard's controllers out of a cluster, so that `clusterctl init` can install upstream's over the same CRDs.

No CRD and no Cluster API object is deleted. Each step can be repeated, so an interrupted removal can be run again.
"""

from contextlib import suppress
from datetime import UTC, datetime

from capyard import guards
from capyard.api import keys
from capyard.api.admission import webhook_configurations
from capyard.errors import Failure
from capyard.install import home_namespace, inventory, stored_crds, webhooks
from capyard.install.incluster import workload
from capyard.install.providers import certificates
from capyard.install.selection import CONTROLLERS, GUARDS
from capyard.kube import fence
from capyard.kube.api import Api, NotFound, Query
from capyard.kube.core import CustomResourceDefinition, Secret
from capyard.kube.election import LASTS_SECONDS, Lease
from capyard.kube.objects import Key, Unstructured, dig
from capyard.kube.webhook import CONVERSION_PATH
from capyard.ownership import links
from capyard.query import providers

_LEASES = tuple(f"capyard-{name}" for name in (CONTROLLERS, GUARDS, "webhooks"))


async def uninstall(api: Api) -> int:
    """Returns how many CRDs were handed back. Raises Failure while the controllers run, as they would undo it."""
    await _check_is_stopped(api)
    crds = (await stored_crds.definitions(api)).values()
    ours = [crd for crd in crds if crd.defines in links.OUR_KINDS and stored_crds.is_ours(crd)]
    for crd in ours:
        await _hand_back(api, crd)
    await inventory.remove(api)
    configurations = [*webhook_configurations(lambda path: {}), *guards.configurations(lambda path: {}, ())]
    policy = [(kind, Key("", fence.NAME)) for kind in (fence.BINDING, fence.POLICY)]
    for kind, key in (*map(webhooks.place_of, configurations), *policy):
        with suppress(NotFound):
            await api.delete(kind, key)
    return len(ours)


async def notes_on_providers(api: Api) -> list[str]:
    """Says which providers stay, and which of them have certificates that nobody will renew now."""
    staying = await providers.added(api)
    notes = [f"These providers stay installed: {', '.join(map(str, staying))}."] if staying else []
    authorities = (await api.list(Query(Secret.KIND, labels=f"{certificates.LABEL}={certificates.AUTHORITY}"))).decode(
        Secret
    )
    for each in staying:
        if any(secret.labels.get(keys.PROVIDER) == str(each.provider) for secret in authorities):
            file = " --components FILE" * each.release.from_file
            notes.append(
                f"Nothing renews the certificates of {each.provider} now, and they may expire within four months. Once "
                f"cert-manager is there, run `capyard upgrade provider {each.provider}:{each.release.version}{file}`."
            )
    return notes


async def _check_is_stopped(api: Api) -> None:
    namespace = home_namespace.NAME
    for deployment in (await api.list(Query(providers.DEPLOYMENT, namespace))).decode(Unstructured):
        if deployment.name == workload.NAME and dig(deployment.spec, "replicas"):
            raise Failure(
                "capyard still runs in this cluster, so nothing was changed. "
                f"Stop it with `kubectl delete deployment {deployment.name} -n {namespace} --cascade=foreground`."
            )
    for lease in (await api.list(Query(Lease.KIND, namespace))).decode(Lease):
        if lease.name.startswith(_LEASES) and lease.looks_held(datetime.now(UTC)):
            raise Failure(
                f"`capyard run` still holds the {lease} as {lease.spec.holder_identity}, so nothing was changed. "
                f"Stop it first. If it was killed, try again in {LASTS_SECONDS} s."
            )


async def _hand_back(api: Api, crd: CustomResourceDefinition) -> None:
    """clusterctl sends a merge patch with a `service`, which the API server refuses beside a `url`.

    Conversion points at a Service meanwhile, whether or not that exists. A request in an old version then fails. With
    conversion switched off it would succeed, and lose fields.

    A Service stays as it is. It may be upstream's, installed over CRDs that still have our annotations.
    """
    if "url" in (crd.spec.conversion.webhook.client_config or {}):
        service = webhooks.called_at(workload.WEBHOOK_URL, CONVERSION_PATH)
        await stored_crds.point_conversion(api, crd, service | {"caBundle": None})
    await stored_crds.disown(api, crd)
