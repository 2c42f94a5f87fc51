"""Installs or upgrades providers, all of them or none."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum, auto

from capyard.api.inventory import Entry
from capyard.errors import Failure
from capyard.install import inventory, stored_crds
from capyard.install.providers import certificates, managers, removal, stored_versions
from capyard.install.providers.components import CRD, WEBHOOKS
from capyard.install.providers.journal import Journal, Place
from capyard.install.providers.planning import Plan
from capyard.kube.api import Api, KubeError
from capyard.kube.objects import Json, Key
from capyard.manifests.nulls import is_built_in
from capyard.query.catalog import each

_AT_ONCE = 4
_SERVED_SECONDS = _RECOVERY_SECONDS = 60

Say = Callable[[str], None]


class _Stage(IntEnum):
    """The order of writing. A roll-back deletes in the opposite order."""

    NAMESPACES = auto()
    CRDS = auto()
    SETTINGS = auto()
    AUTHORITY = auto()
    """After the certificates, which the leader would otherwise issue a second time."""
    WEBHOOKS = auto()
    MANAGERS = auto()
    CUSTOM = auto()
    """Objects that may need the provider's webhooks."""


def _stage(place: Place, obj: Json) -> _Stage:
    by_kind = {"Namespace": _Stage.NAMESPACES, CRD: _Stage.CRDS, "Deployment": _Stage.MANAGERS}
    if not is_built_in(place.kind.group) and place.kind.group != certificates.GROUP:
        return _Stage.CUSTOM
    if obj["metadata"]["labels"].get(certificates.LABEL) == certificates.AUTHORITY:
        return _Stage.AUTHORITY
    return _Stage.WEBHOOKS if place.kind.kind in WEBHOOKS else by_kind.get(place.kind.kind, _Stage.SETTINGS)


async def apply(api: Api, plans: Sequence[Plan], runner: managers.Runner, timeout: float, say: Say) -> None:
    """Carries out the plans. After a failure or a cancellation it puts back what was there, and raises."""
    journal = Journal(api)
    try:
        if not await stored_crds.is_served(api, Entry.KIND):
            await _write_crd(api, journal, inventory.crd())
        for plan in plans:
            say(f"Applying {plan.package.release} in namespace {plan.package.namespace}")
            await _write_components(api, journal, plan)
        for plan in plans:  # Only now, as one provider's manager may watch another's kinds.
            await _write(journal, plan, _Stage.MANAGERS)
        say("Waiting for the managers")
        await each(plans, lambda plan: runner.start(str(plan.package.provider), timeout=timeout))
        for plan in plans:
            await _write(journal, plan, _Stage.CUSTOM)
            await _prune(api, journal, plan)
            entry = Place(Entry.KIND, Key(plan.package.namespace, str(plan.package.provider)))
            await journal.apply(entry, plan.entry)
    except BaseException as error:
        outcome = await _roll_back(api, journal, plans, runner, say)
        if isinstance(error, Failure | KubeError):
            raise Failure(f"{error}\n{outcome}") from None
        say(outcome)
        raise
    for plan in plans:
        await _finish_crds(api, plan)


async def _write_components(api: Api, journal: Journal, plan: Plan) -> None:
    async def write_crd(place: Place) -> None:
        old, new = plan.old_crds.get(place), plan.objects[place]
        if old and stored_versions.needs_migration(old, new):
            await stored_versions.migrate(api, old)  # While the old manager can still convert them.
        await _write_crd(api, journal, stored_versions.interim(old, new))

    for place in plan.retired:
        await journal.delete(place)
    await _write(journal, plan, _Stage.NAMESPACES)
    await each(_at(plan, _Stage.CRDS), write_crd, _AT_ONCE)
    for stage in (_Stage.SETTINGS, _Stage.AUTHORITY, _Stage.WEBHOOKS):
        await _write(journal, plan, stage)


def _at(plan: Plan, stage: _Stage) -> list[Place]:
    return [place for place, obj in plan.objects.items() if _stage(place, obj) is stage]


async def _write(journal: Journal, plan: Plan, stage: _Stage) -> None:
    """In the file's order, in which a role comes before its binding."""
    for place in _at(plan, stage):
        await journal.apply(place, plan.objects[place])


async def _write_crd(api: Api, journal: Journal, crd: Json) -> None:
    await journal.apply(place := Place(stored_crds.CRD, Key("", crd["metadata"]["name"])), crd)
    served = [version["name"] for version in crd["spec"]["versions"] if version["served"]]
    try:
        async with asyncio.timeout(_SERVED_SECONDS):
            for version in served:
                while not await stored_crds.is_served(api, stored_crds.stored_kind(crd)._replace(version=version)):
                    await asyncio.sleep(0.1)
    except TimeoutError:
        raise Failure(f"The API server does not serve {place}. Does another CRD use one of its names?") from None


async def _prune(api: Api, journal: Journal, plan: Plan) -> None:
    """Deletes what only the old release had. Its CRDs stay, since they may have objects."""
    if plan.package.replaces:
        wanted = {(place.kind.group_kind, place.key) for place in plan.objects}
        for place in await removal.components_of(api, plan.package.provider, plan.package.namespace):
            is_in_use = place.kind.kind == "Secret" and place.key in plan.secrets_of_certificates
            if (place.kind.group_kind, place.key) not in wanted and not is_in_use:
                await journal.delete(place)


async def _roll_back(api: Api, journal: Journal, plans: Sequence[Plan], runner: managers.Runner, say: Say) -> str:
    """Returns a sentence on how it went."""
    say("Rolling back")
    try:
        is_clean = await journal.roll_back(lambda text: say(f"warning: {text}"))
    finally:
        for plan in plans:
            await runner.undo(str(plan.package.provider))
    if not is_clean:
        return "The roll-back is incomplete. Run the command again, or remove what is left with `delete provider`."
    for plan in plans:
        if plan.package.replaces:
            with suppress(Failure, KubeError):  # It may have been down before.
                await managers.wait_until_ready(api, str(plan.package.provider), _RECOVERY_SECONDS)
    return "Everything is as it was before."


async def _finish_crds(api: Api, plan: Plan) -> None:
    try:
        for place, old in plan.old_crds.items():
            await stored_versions.finish(api, old, plan.objects[place])
    except (Failure, KubeError) as error:
        release = plan.package.release
        raise Failure(
            f"{release} runs, but a CRD still stores its old version: {error}\n"
            f"Run `capyard upgrade provider {release.provider}:{release.version}` to finish."
        ) from None
