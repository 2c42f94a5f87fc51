"""Leader election by a Lease, as Kubernetes' own components hold it. It keeps standbys idle, and does not fence."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec

from capyard.kube.api import Api, ApiError, Conflict, KubeError, NotFound
from capyard.kube.objects import Json, Key, Kind, Model, Resource

log = logging.getLogger(__name__)

LASTS_SECONDS = 15
# The holder gives up well before anybody else may take over.
GIVE_UP_SECONDS = 10
_RENEW_SECONDS = 3
_LOOK_SECONDS = 1


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = LASTS_SECONDS
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(Resource):
    KIND = Kind("coordination.k8s.io", "v1", "Lease", "leases")

    spec: LeaseSpec = LeaseSpec()

    def looks_held(self, now: datetime) -> bool:
        """By another computer's clock, so fit for a refusal but not for taking over."""
        spec = self.spec
        lasts = timedelta(seconds=spec.lease_duration_seconds)
        return bool(spec.holder_identity and spec.renew_time and now < spec.renew_time + lasts)


@dataclass(frozen=True)
class Term:
    """One unbroken spell of holding a Lease."""

    lease: Key
    number: int
    """The Lease's `spec.leaseTransitions`. Every win raises it."""
    holder: str

    def is_current(self, lease: Lease | None) -> bool:
        """Whether the stored Lease still shows this term. A Lease that is gone shows none."""
        if lease is None:
            return False
        return lease.spec.lease_transitions == self.number and lease.spec.holder_identity == self.holder


class Election:
    """`metadata` is the Lease's. `has_ended` knows of some holders that they are dead, which spares the wait."""

    def __init__(self, api: Api, metadata: Json, identity: str, has_ended: Callable[[str], bool]) -> None:
        self.key = Key(metadata["namespace"], metadata["name"])
        self._api, self._metadata, self._identity, self._has_ended = api, metadata, identity, has_ended
        self._lease: Lease | None = None
        self._seen_at = self._renewed_at = 0.0

    async def win(self, stand_by: Callable[[str], None]) -> None:
        """`stand_by` hears of each other holder. Raises ApiError if the Lease is forbidden from the start."""
        told = ""
        while True:
            try:
                if (holder := await self._contend()) == self._identity:
                    return
                if holder != told:
                    stand_by(told := holder)
            except KubeError as error:
                if isinstance(error, ApiError) and error.code == 403 and self._lease is None:
                    raise
                log.debug("cannot contend for the Lease %s: %s", self.key, error)
            await asyncio.sleep(_LOOK_SECONDS)

    async def keep(self) -> str:
        """Returns why it is lost."""
        pause, trouble = _RENEW_SECONDS, "this process, or the API server, did not respond"
        while True:
            try:
                async with asyncio.timeout_at(self._renewed_at + GIVE_UP_SECONDS):
                    await asyncio.sleep(pause)
                    holder = await self._renew()
            except TimeoutError:
                return f"it was not renewed for {GIVE_UP_SECONDS} s: {trouble}"
            except KubeError as error:
                pause, trouble = _LOOK_SECONDS, str(error)
                continue
            if holder != self._identity:
                return f"{holder} has taken it"
            pause = _RENEW_SECONDS

    async def resign(self) -> None:
        """Lets the next holder in at once. If that fails, the Lease runs out."""
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(2):
                # Read anew, since a renewal may have been cut short after it took effect.
                if self._lease and (lease := await self._read()) and lease.spec.holder_identity == self._identity:
                    await self._patch(lease, {"holderIdentity": None})

    async def _renew(self) -> str:
        assert self._lease
        try:
            await self._claim(self._lease)
        except (Conflict, NotFound):
            return await self._contend()
        return self._identity

    async def _contend(self) -> str:
        """Returns the holder."""
        lease = await self._read()
        if lease and not self._is_free(lease):
            return lease.spec.holder_identity
        await self._claim(lease)
        return self._identity

    def _is_free(self, lease: Lease) -> bool:
        holder = lease.spec.holder_identity
        # Timed from when it was last seen to change, since two computers' clocks may differ.
        has_run_out = _clock() - self._seen_at > lease.spec.lease_duration_seconds
        return holder in ("", self._identity) or has_run_out or self._has_ended(holder)

    async def _read(self) -> Lease | None:
        try:
            return self._saw(await self._api.get(Lease.KIND, self.key))
        except NotFound:
            return None

    async def _claim(self, lease: Lease | None) -> None:
        asked, now = _clock(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Json = {"holderIdentity": self._identity, "leaseDurationSeconds": LASTS_SECONDS, "renewTime": now}
        if lease is None or lease.spec.holder_identity != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": lease.spec.lease_transitions + 1 if lease else 0}
        if lease is None:
            self._saw(await self._api.create(Lease.KIND, {"metadata": self._metadata, "spec": spec}))
        else:
            await self._patch(lease, spec)
        self._renewed_at = asked

    async def _patch(self, lease: Lease, spec: Json) -> None:
        patch = {"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
        self._saw(await self._api.patch(Lease.KIND, self.key, patch))

    def _saw(self, answer: bytes) -> Lease:
        lease = msgspec.json.decode(answer, type=Lease)
        if self._lease is None or lease.spec != self._lease.spec:
            self._seen_at = _clock()
        self._lease = lease
        return lease


def _clock() -> float:
    return asyncio.get_running_loop().time()
