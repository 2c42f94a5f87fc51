"""Brings a cluster's CRDs up to date. Their annotations remember what the user asked for, and what is not done yet.

A version never leaves a CRD here. It stays, and the CRD is annotated, until `retirement` has moved the objects off it.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from capyard.api.conversion import old_kind
from capyard.api.crds import all_crds, own_crds, with_v1beta1
from capyard.install import inventory, stored_crds, upstream, webhooks
from capyard.install.selection import Selection
from capyard.install.stored_crds import CRD
from capyard.install.versions.annotations import MIGRATING, V1BETA1, annotated
from capyard.kube.api import Api
from capyard.kube.core import CustomResourceDefinition as Definition
from capyard.kube.objects import Json, Key
from capyard.kube.webhook import CONVERSION_PATH


@dataclass(frozen=True, slots=True)
class Installed:
    """What `ensure` has done, and what is left for `retirement`."""

    wanted: list[Json]
    """The CRDs as they are to be in the end."""
    interim: list[Json]
    """Those whose objects are yet to be moved, as they are meanwhile."""
    endpoint: webhooks.Endpoint | None
    """None if only providers were installed."""
    changed: bool


def wanted_crds(selection: Selection, *, v1beta1: bool) -> list[Json]:
    """The CRDs of the selected parts, as they are to be in the end."""
    core = all_crds() if selection.controllers else []
    core = [with_v1beta1(crd) if v1beta1 else annotated(crd, V1BETA1, "off") for crd in core]
    return [*core, *(own_crds() if selection.controllers else ()), *selection.provider_crds()]


async def ensure(
    api: Api, selection: Selection, *, v1beta1: bool | None = None, url: str | None = None, trust_hashes: bool
) -> Installed:
    """Writes the selected CRDs. None for `v1beta1` or `url` keeps what the cluster has.

    With `trust_hashes`, a CRD whose hash is current is skipped. That is quick, but keeps edits by hand.
    """
    existing = await stored_crds.definitions(api)
    # Asking again looks again: printed CRDs, or a restore, can have left objects that name the lost version.
    unsettled = {MIGRATING, V1BETA1} if v1beta1 is False else {MIGRATING}
    if v1beta1 is None:
        v1beta1 = not any(V1BETA1 in crd.annotations for crd in existing.values())
    wanted = wanted_crds(selection, v1beta1=v1beta1)
    crds = [await _interim_crd(api, crd, existing.get(crd["metadata"]["name"])) for crd in wanted]
    stored_crds.check_replaceable(crds, existing)
    endpoint = None
    if selection.controllers:
        replaced = (existing[name] for crd in crds if (name := crd["metadata"]["name"]) in existing)
        # Upstream may have been installed over CRDs that still have our annotations.
        if not (trust_hashes and all(map(stored_crds.is_ours, replaced))):
            await upstream.check_is_gone(api)
        endpoint = await webhooks.publish(api, webhooks.placed(await webhooks.load(api), url))
    due = [crd for crd in crds if not (trust_hashes and stored_crds.is_current(stored_crds.stamped(crd), existing))]
    unlisted = inventory.missing_crds(existing) if selection.controllers else []
    await asyncio.gather(write(api, due, existing, endpoint), stored_crds.write_crds(api, unlisted, existing))
    interim = [crd for crd in crds if unsettled.intersection(crd["metadata"].get("annotations", ()))]
    return Installed(wanted, interim, endpoint, changed=bool(due or unlisted))


async def write(
    api: Api, crds: Sequence[Json], existing: Mapping[str, Definition], endpoint: webhooks.Endpoint | None
) -> None:
    """Writes CRDs with their hashes, and with the endpoint as their conversion webhook."""
    # Stamped first: the address is no part of the hash, since `run` changes it.
    complete = [stored_crds.stamped(crd) for crd in crds]
    if endpoint:
        complete = [stored_crds.with_conversion(crd, endpoint.client_config(CONVERSION_PATH)) for crd in complete]
    await stored_crds.write_crds(api, complete, existing)


async def _interim_crd(api: Api, crd: Json, old: Definition | None) -> Json:
    """The CRD with the versions that are to leave, as far as we can convert them. Objects may be stored in them."""
    if not old:
        return crd
    kind, staying = stored_crds.stored_kind(crd), {version["name"] for version in crd["spec"]["versions"]}
    present = {version.name for version in old.spec.versions}
    leaving = {
        name for name in present - staying if old_kind({"apiVersion": f"{kind.group}/{name}", "kind": kind.kind})
    }
    if leaving:
        versions = msgspec.json.decode(await api.get(CRD, Key("", old.name)))["spec"]["versions"]
        kept = [version | {"storage": False} for version in versions if version["name"] in leaving]
        crd = crd | {"spec": crd["spec"] | {"versions": [*crd["spec"]["versions"], *kept]}}
    stored_otherwise = set(old.status.stored_versions or ()) - {kind.version}
    return annotated(crd, MIGRATING, "true") if leaving or stored_otherwise else crd
