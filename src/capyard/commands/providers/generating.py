"""Finds the templates that `generate cluster` fills in, from the installed provider or a named one."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

from capyard.api.clusterclass import ClusterClass
from capyard.api.contract import CONTRACTS
from capyard.api.inventory import ProviderName, ProviderType
from capyard.errors import Failure
from capyard.install.providers import downloads, releases, templates
from capyard.install.providers.config import Config
from capyard.kube import kubeconfig
from capyard.kube.api import KubeError, NotFound
from capyard.kube.client import Client
from capyard.kube.objects import Json, Key
from capyard.manifests.templates.render import Part
from capyard.manifests.templates.substitution import Template


async def find(
    named: str,
    flavor: str,
    namespace: str,
    config: Config,
    cluster: kubeconfig.Config | None,
    preview: Callable[[Template], Sequence[Json]],
    warn: Callable[[str], None],
) -> list[Part]:
    """The templates of the ClusterClasses that the management cluster lacks, and then the Cluster's.

    `named` is `NAME[:VERSION]`, or empty for the one installed provider. `preview` fills a template in as far as it
    can, which shows the classes that it needs.
    """
    name, version = releases.split(named)
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(Client(cluster, on_warning=warn)) if cluster else None
        try:
            installed = await templates.installed_versions(api) if api and not version else {}
        except KubeError as error:
            raise Failure(
                f"Cannot tell which provider is installed: {error}\nPass --infrastructure NAME:VERSION."
            ) from None
        provider = ProviderName(ProviderType.INFRASTRUCTURE, name) if name else templates.only_one(list(installed))
        web = await stack.enter_async_context(downloads.opened())
        release = await releases.find(provider, version or installed.get(provider, ""), CONTRACTS, config, web)
        template = await templates.cluster_template(release, flavor)
        classes = [
            Part(await templates.class_template(release, key.name), key.namespace)
            for key in templates.classes_named_by(preview(template))
            if not (api and await _has_class(api, key, warn))
        ]
        return [*classes, Part(template, namespace)]


async def _has_class(api: Client, key: Key, warn: Callable[[str], None]) -> bool:
    try:
        await api.get(ClusterClass.KIND, key)
    except KubeError as error:
        if not isinstance(error, NotFound):
            warn(f"the output includes ClusterClass {key}, which the management cluster may have already: {error}")
        return False
    return True
