"""The leader's care for the certificates that capyard has issued to providers.

It renews them, issues them again if they are lost, and keeps their authority in every webhook that asks for it. That
includes the CRDs that a manager creates for itself, as Azure's does.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from capyard.api import keys
from capyard.api.inventory import CLUSTERCTL
from capyard.errors import Failure
from capyard.install import renewal, upstream
from capyard.install.providers import certificates, components
from capyard.install.providers.certificates import Authority
from capyard.install.stored_crds import CRD, MANAGER
from capyard.kube import deep_json
from capyard.kube.api import Api, Conflict, KubeError, NotFound, Query
from capyard.kube.core import Secret
from capyard.kube.informer import Informer
from capyard.kube.objects import Key, Kind, Resource
from capyard.kube.queue import backoff
from capyard.kube.store import Store

log = logging.getLogger(__name__)

_SETTLE_SECONDS, _LONGEST_RETRY = 0.1, 60


class Renewer:
    def __init__(self, api: Api) -> None:
        self._api, self._changed = api, asyncio.Event()
        self._secrets = Store[Secret](lambda old, new: self._changed.set())
        self._callers = {
            kind: Store[Resource](lambda old, new: self._changed.set()) for kind in (CRD, *upstream.REGISTRATIONS)
        }
        self._injected: dict[tuple[Kind, Key], tuple[str, str]] = {}
        """The resource version at which each object was seen to have its bundle, and that bundle."""

    async def run(self) -> NoReturn:
        """Runs until it is cancelled. It watches no CRDs or webhooks until some provider has an authority."""
        async with asyncio.TaskGroup() as tasks:
            query = Query(Secret.KIND, labels=certificates.LABEL)
            tasks.create_task(Informer(self._api, query, Secret, self._secrets, _warn).run())
            await self._changed.wait()
            for kind, store in self._callers.items():
                tasks.create_task(Informer(self._api, Query(kind, metadata_only=True), Resource, store, _warn).run())
            failures = 0
            while True:
                await asyncio.sleep(_SETTLE_SECONDS)
                self._changed.clear()
                failures = 0 if await self._check_all() else failures + 1
                pause = backoff(failures, _LONGEST_RETRY) if failures else renewal.CHECK_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._changed.wait()
        raise AssertionError("it runs until it is cancelled")

    async def _check_all(self) -> bool:
        """Returns whether all is well. One provider's trouble does not hold up the others."""
        is_well = True
        for secret in self._secrets.lookup(_role, certificates.AUTHORITY):
            try:
                authority = Authority.read(secret)
                await self._renew(secret, authority)
                for kind, store in self._callers.items():
                    await self._inject(authority, kind, list(store))
            except (KubeError, Failure, ValueError) as error:
                log.warning("Cannot keep the certificates of %s: %s", secret.labels.get(keys.PROVIDER), error)
                is_well = False
        return is_well

    async def _renew(self, holder: Secret, authority: Authority) -> None:
        for wanted in authority.certificates:
            if (cached := self._secrets.get(wanted.secret)) and authority.is_current(wanted, cached):
                continue
            # Read anew, so that nothing is issued for a provider that has just been deleted or rolled back.
            present, latest = await self._read(wanted.secret), await self._read(holder.key)
            if not latest or latest.data != holder.data or (present and authority.is_current(wanted, present)):
                continue
            manifest = authority.issue(wanted, present)
            manifest["metadata"]["labels"] |= {CLUSTERCTL: "", keys.PROVIDER: holder.labels.get(keys.PROVIDER, "")}
            await self._api.patch(Secret.KIND, wanted.secret, manifest, how="apply", manager=MANAGER)
            log.info("Issued a new certificate into Secret %s", wanted.secret)

    async def _read(self, key: Key) -> Secret | None:
        with suppress(NotFound):
            return deep_json.decode(await self._api.get(Secret.KIND, key), model=Secret)
        return None

    async def _inject(self, authority: Authority, kind: Kind, callers: Iterable[Resource]) -> None:
        for caller in callers:
            if (bundle := authority.bundle_for(caller.annotations)) is None:
                continue
            if self._injected.get((kind, caller.key)) != (seen := (caller.metadata.resource_version, bundle)):
                with suppress(Conflict, NotFound):  # The watch will bring that change.
                    await self._set_bundle(kind, caller.key, bundle)
                    self._injected[kind, caller.key] = seen

    async def _set_bundle(self, kind: Kind, key: Key, bundle: str) -> None:
        obj = deep_json.decode(await self._api.get(kind, key))
        if outdated := [each for each in components.client_configs(obj) if each.get("caBundle") != bundle]:
            for each in outdated:
                each["caBundle"] = bundle
            patch = (
                {"spec": {"conversion": obj["spec"]["conversion"]}} if kind == CRD else {"webhooks": obj["webhooks"]}
            )
            patch["metadata"] = {"resourceVersion": obj["metadata"]["resourceVersion"]}
            await self._api.patch(kind, key, patch, manager=MANAGER)


def _role(secret: Secret) -> list[str]:
    return [secret.labels.get(certificates.LABEL, "")]


def _warn(failure: str | None) -> None:
    if failure:
        log.warning("Providers' certificates may not be renewed: %s", failure)
