"""Takes old versions out of CRDs, in an order that may stop anywhere and be begun again.

1. While a version is still served, owner references and managed fields move off it. The collector cannot follow a
   reference to a version that is gone, and a server-side apply fails on fields that are managed in one.
2. It is no longer served, so nothing new can be written in it. What was written in between moves too.
3. Objects are stored again, and `storedVersions` says so.
4. It leaves the CRD. Merely unserved, it would still cost a conversion for every write.
"""

import asyncio
import base64
import hashlib
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import msgspec

from capyard.api import keys
from capyard.api.admission import handlers
from capyard.api.inventory import ProviderName
from capyard.errors import Failure
from capyard.install import serving, stored_crds
from capyard.install.address import Address
from capyard.install.stored_crds import CRD, MANAGER
from capyard.install.versions import definitions
from capyard.install.versions.annotations import V1BETA1
from capyard.install.versions.definitions import Installed
from capyard.install.versions.sweep import Sweep, naming_in_errors
from capyard.install.webhooks import Endpoint
from capyard.kube.api import Api, KubeError, NotFound, Query
from capyard.kube.core import CustomResourceDefinition as Definition
from capyard.kube.objects import Json, Key, Resource
from capyard.query.catalog import each

_SETTLE_SECONDS = 60
_OLD_CONTRACT, _CONTRACT = "cluster.x-k8s.io/v1beta1", "cluster.x-k8s.io/v1beta2"
_GROUPS = ".cluster.x-k8s.io"


async def finish(api: Api, installed: Installed, say: Callable[[str], None]) -> None:
    """Moves objects off the versions that the CRDs are to lose, and then removes those. Usually there are none."""
    if not (installed.interim and installed.endpoint):
        return
    names = {crd["metadata"]["name"] for crd in installed.interim}
    wanted = [crd for crd in installed.wanted if crd["metadata"]["name"] in names]
    existing = await stored_crds.definitions(api)
    if any(V1BETA1 in crd.annotations for crd in existing.values()) and (old := on_old_contract(existing.values())):
        say(
            f"warning: these providers do not declare the v1beta2 contract, and may stop working: {', '.join(old)}. "
            "If one does, upgrade it, or serve v1beta1 again with --v1beta1."
        )
    sweep = Sweep(api, wanted, say)
    try:
        async with _webhooks_served(api, installed.endpoint):
            say("Moving objects off old API versions")
            await sweep.run()
            unserved = list(map(_serving_only, installed.interim, wanted))
            if unserved != installed.interim:
                await definitions.write(api, unserved, existing, installed.endpoint)
                await sweep.run()
            for crd in wanted:
                await _store_again(api, crd, existing[crd["metadata"]["name"]])
        await definitions.write(api, wanted, existing, installed.endpoint)
    except (KubeError, Failure) as error:
        advice = " Is `capyard run` serving the webhooks?" if "webhook" in str(error) and "fail" in str(error) else ""
        raise Failure(
            f"Cannot move the objects off old API versions: {error}\n"
            f"Nothing is lost, and the same command goes on from here.{advice}"
        ) from None
    say(f"Rewrote the owner references or managed fields of {sweep.rewritten} objects")


def on_old_contract(crds: Iterable[Definition]) -> list[str]:
    """The providers that do not declare the current contract, by their labels or else by their API groups.

    IPAM and add-on providers need not declare any contract, so declaring none is no sign of being current.
    """
    old, silent, current = set[str](), set[str](), set[str]()
    for crd in crds:
        provider = ProviderName.of_label(crd.labels.get(keys.PROVIDER, ""))
        name = str(provider or crd.spec.group)
        if _CONTRACT in crd.labels:
            current.add(name)
        elif _OLD_CONTRACT in crd.labels:
            old.add(name)
        elif provider and crd.spec.group.endswith(_GROUPS):
            silent.add(name)
    return sorted(old | (silent - current))


def _serving_only(interim: Json, wanted: Json) -> Json:
    staying = {version["name"] for version in wanted["spec"]["versions"]}
    versions = [version | {"served": version["name"] in staying} for version in interim["spec"]["versions"]]
    return interim | {"spec": interim["spec"] | {"versions": versions}}


async def _store_again(api: Api, crd: Json, old: Definition) -> None:
    """Has the API server store every object of a CRD again, in its storage version."""
    kind = stored_crds.stored_kind(crd)
    if old.status.stored_versions == (kind.version,):
        return
    await _until_stored_in(api, crd)
    # A patch that changes nothing is still stored anew. Through the status, it need not pass admission.
    subresources = next(version["subresources"] for version in crd["spec"]["versions"] if version["storage"])
    subresource = "status" if "status" in subresources else ""

    async def store(key: Key) -> None:
        with naming_in_errors(kind, key), suppress(NotFound):
            await api.patch(kind, key, {}, subresource=subresource, manager=MANAGER)

    await each([obj.key for obj in (await api.list(Query(kind, metadata_only=True))).decode(Resource)], store)
    await api.patch(CRD, old.key, {"status": {"storedVersions": [kind.version]}}, subresource="status", manager=MANAGER)


async def _until_stored_in(api: Api, crd: Json) -> None:
    """A server goes on storing in the old version for a moment after its CRD has changed."""
    kind = stored_crds.stored_kind(crd)
    wanted = base64.b64encode(hashlib.sha256(f"{kind.api_version}/{kind.kind}".encode()).digest()[:8]).decode()
    for _ in range(10 * _SETTLE_SECONDS):
        resources = msgspec.json.decode(await api.request("GET", f"/apis/{kind.api_version}"))["resources"]
        if any(each["name"] == kind.plural and each.get("storageVersionHash", wanted) == wanted for each in resources):
            return
        await asyncio.sleep(0.1)
    raise Failure(f"the API server does not store {kind.plural} as {kind.version}")


@asynccontextmanager
async def _webhooks_served(api: Api, endpoint: Endpoint) -> AsyncIterator[None]:
    """Serves the webhooks meanwhile. If their address is taken or is another computer's, `capyard run` has to."""
    try:
        listener = Address.of_url(endpoint.url).bind()
    except OSError:
        listener = None

    async def serve() -> None:
        async with asyncio.TaskGroup() as tasks:
            if listener:
                await (await serving.start(api, endpoint, listener, handlers(api), None, tasks)).publish(tasks)

    server = asyncio.create_task(serve())
    try:
        yield
    finally:
        server.cancel()
        with suppress(asyncio.CancelledError):
            await server
