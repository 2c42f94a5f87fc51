"""The steps through which the controllers make, change and destroy a provider's sites and hosts."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from capyard.api import keys
from capyard.api.bootstrap import readable
from capyard.engine.context import StepContext
from capyard.engine.environment import serves_kubernetes
from capyard.engine.steps import Effect, Step
from capyard.errors import Failure
from capyard.kube.core import Secret
from capyard.kube.objects import Key, Resource
from capyard.providers.api import Endpoint, HostRequest, SiteRequest
from capyard.providers.contract.observations import HostSeen, SiteSeen

_KUBEADM_INIT = b"kubeadm init --config /run/kubeadm/"


@dataclass(frozen=True)
class AssignSiteId(Step):
    """Generates a site ID, and adds the finalizer in the same write so that no site exists without one."""

    obj: Resource
    finalizer: str

    async def perform(self, io: StepContext) -> None:
        finalizers = list(dict.fromkeys((*self.obj.metadata.finalizers, self.finalizer)))
        metadata = {"finalizers": finalizers, "annotations": {keys.FOUNDER: self.obj.metadata.uid}}
        site_id = io.environment.chance.randbytes(6).hex()
        await io.cluster().patch(self.obj, {"metadata": metadata, "spec": {"id": site_id}})


@dataclass(frozen=True)
class EnsureSite(Step):
    """Makes a site, or updates it to match its spec."""

    seen: SiteSeen
    request: SiteRequest[Any]

    is_irreversible = True

    async def perform(self, io: StepContext) -> None:
        io.release_worker()
        await self.seen.driver.provider.ensure_site(self.request)
        self.seen.driver.ensured[self.request.id] = self.request
        io.refresh(self.seen)


class ClaimSite(EnsureSite):
    """Stores a new claim with a site that exists. This is allowed while the Cluster is held."""

    is_repair = True


@dataclass(frozen=True)
class GiveUpSite(Step):
    """Removes this plane from a site's claim during `clusterctl move`.

    The step has no premises, because its object is gone before the executor could read them again.
    """

    seen: SiteSeen
    request: SiteRequest[Any]
    our_claim: str

    is_repair = True

    async def perform(self, io: StepContext) -> None:
        io.release_worker()
        driver = self.seen.driver
        if (site := await driver.provider.site(self.request.id)) and site.claim == self.our_claim:
            await driver.provider.ensure_site(self.request)
            driver.ensured.pop(self.request.id, None)
        io.refresh(self.seen)


@dataclass(frozen=True)
class LookAgain(Step):
    """Reads a site again without waiting for the next poll."""

    seen: SiteSeen

    log_level = logging.DEBUG
    is_repair = True

    async def perform(self, io: StepContext) -> None:
        io.refresh(self.seen)


@dataclass(frozen=True)
class DestroySite(Step):
    seen: SiteSeen

    destroys = True

    async def perform(self, io: StepContext) -> None:
        io.release_worker()
        await self.seen.driver.provider.destroy_site(self.seen.site_id)
        self.seen.driver.ensured.pop(self.seen.site_id, None)
        io.refresh(self.seen)


@dataclass(frozen=True)
class HostOrder:
    """A host to make. Its bootstrap data is read at the last moment, so that no decision contains a secret."""

    request: HostRequest[Any]
    data_secret: Key
    starts_anew: bool
    """The operator has allowed a second `kubeadm init`."""
    formats: tuple[str, ...]
    """The formats of bootstrap data that the provider's hosts can run."""

    async def with_bootstrap_data(
        self, io: StepContext, endpoint: Callable[[], Awaitable[Endpoint | None]]
    ) -> HostRequest[Any]:
        """Returns the complete request.

        Raises Failure if the data is unusable, or would run a second `kubeadm init`.
        """
        secret = msgspec.json.decode(await io.cluster().api.get(Secret.KIND, self.data_secret), type=Secret)
        if "value" not in secret.data:
            raise Failure(f"the Secret {secret.name} has no key named value, which must hold the bootstrap data")
        data_format = secret.data.get("format", b"cloud-config").decode(errors="replace")
        if data_format not in self.formats:
            raise Failure(
                f"the Secret {secret.name} is in the format {data_format}, but this provider's hosts can run only "
                f"{' or '.join(self.formats)}. Change the format in the bootstrap config"
            )
        io.release_worker()
        # An etcd snapshot can bring back the first Machine as it was before it had a host, which has since gone.
        runs_init = _KUBEADM_INIT in readable(secret.data["value"], data_format) and not self.starts_anew
        if runs_init and (at := await endpoint()) and await serves_kubernetes(io.environment, at.host, at.port):
            raise Failure("its data would run kubeadm init in a cluster that is running. Delete the Machine")
        io.check_premises()
        return replace(self.request, bootstrap_data=secret.data["value"])


@dataclass(frozen=True)
class CreateHost(Step):
    seen: HostSeen
    order: HostOrder

    is_irreversible = True

    async def perform(self, io: StepContext) -> None:
        request = await self.order.with_bootstrap_data(io, self._endpoint)
        await self.seen.driver.provider.create_host(self.seen.site_id, request)
        io.refresh(self.seen)

    async def _endpoint(self) -> Endpoint | None:
        site = await self.seen.driver.provider.site(self.seen.site_id)
        return site.endpoint if site else None


@dataclass(frozen=True)
class RestartHost(Step):
    """Starts a stopped host again."""

    seen: HostSeen
    despite_a_hold: bool
    """For the cluster's owner. A hold lifts only once the cluster's API answers, and that needs the hosts to run."""

    is_irreversible = True

    @property
    def effect(self) -> Effect:
        return Effect.REPAIR if self.despite_a_hold else Effect.CHANGE

    async def perform(self, io: StepContext) -> None:
        io.release_worker()
        await self.seen.driver.provider.restart_host(self.seen.site_id, self.seen.name)
        io.refresh(self.seen)


@dataclass(frozen=True)
class DestroyHost(Step):
    seen: HostSeen

    destroys = True

    async def perform(self, io: StepContext) -> None:
        io.release_worker()
        await self.seen.driver.provider.destroy_host(self.seen.site_id, self.seen.name)
        io.refresh(self.seen)
