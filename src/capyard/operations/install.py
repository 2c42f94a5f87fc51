"""Putting CRDs into a cluster: only those that changed, and never over ones that would lose data by it."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec

from capyard import __version__
from capyard.errors import Failure
from capyard.kube.api import Api, NotFound, Query
from capyard.kube.objects import Json, Key, Kind, Model, Resource

CRD = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
MANAGER = "capyard"

_HASH, _RELEASE = "capyard.dev/definition-hash", "capyard.dev/release"
_ESTABLISH_SECONDS = 60


class _Version(Model):
    name: str
    served: bool = False


class _Spec(Model):
    versions: tuple[_Version, ...] = ()


class _Condition(Model):
    type: str
    status: str
    message: str = ""
    last_transition_time: datetime | None = None


class _Status(Model):
    conditions: tuple[_Condition, ...] | None = None


class Definition(Resource):
    """A CRD in a cluster, without its schemas."""

    KIND = CRD

    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def established_at(self) -> datetime | None:
        conditions = self.status.conditions or ()
        return next((c.last_transition_time for c in conditions if (c.type, c.status) == ("Established", "True")), None)


def stamped(crd: Json) -> Json:
    """The CRD, marked so that a later run can tell whether it has changed and who wrote it."""
    digest = hashlib.sha256(msgspec.json.encode(crd, order="sorted")).hexdigest()
    annotations = crd["metadata"].get("annotations", {}) | {_HASH: digest, _RELEASE: __version__}
    return crd | {"metadata": crd["metadata"] | {"annotations": annotations}}


def _stored_kind(crd: Json) -> Kind:
    spec = crd["spec"]
    version = next(version["name"] for version in spec["versions"] if version["storage"])
    return Kind(spec["group"], version, spec["names"]["kind"], spec["names"]["plural"], spec["scope"] == "Namespaced")


async def definitions(api: Api) -> dict[str, Definition]:
    found = (msgspec.json.decode(item, type=Definition) for item in (await api.list(Query(CRD))).items)
    return {definition.name: definition for definition in found}


def check_replaceable(crds: Sequence[Json], existing: Mapping[str, Definition]) -> None:
    """Raises Failure if writing these CRDs would take a version or a field away from stored objects."""
    present = [(crd, existing[name]) for crd in crds if (name := crd["metadata"]["name"]) in existing]
    foreign = {
        old.name: lost
        for crd, old in present
        if (lost := {v.name for v in old.spec.versions} - {v["name"] for v in crd["spec"]["versions"]})
    }
    for _, old in present:
        if _numbers(release := old.annotations.get(_RELEASE, "")) > _numbers(__version__):
            raise Failure(
                f"The CRD {old.name} was installed by capyard {release}, and this is {__version__}, which could drop "
                "fields from its objects. Nothing was changed. Upgrade capyard."
            )
        if old.deleting:
            raise Failure(f"The CRD {old.name} is being deleted. Nothing was changed. Try again once it is gone.")
    if foreign:
        others = f" and {len(foreign) - 1} more CRDs" if len(foreign) > 1 else ""
        raise Failure(
            f"This cluster already has {min(foreign)}{others} with API versions that capyard does not serve "
            f"({', '.join(sorted(set().union(*foreign.values())))}), probably from another Cluster API installation. "
            "Nothing was changed. Use another cluster, or add only a provider, as in `capyard install --only sim`."
        )


async def ensure_crds(api: Api, crds: Sequence[Json], *, trust_hashes: bool) -> bool:
    """Once all are served, says whether any was written. Trusting hashes is quick, but keeps edits by hand."""
    existing = await definitions(api)
    check_replaceable(crds, existing)

    def unchanged(crd: Json) -> bool:
        old = existing.get(crd["metadata"]["name"])
        return bool(old and old.established_at and old.annotations.get(_HASH) == crd["metadata"]["annotations"][_HASH])

    due = [crd for crd in map(stamped, crds) if not (trust_hashes and unchanged(crd))]
    await asyncio.gather(
        *(api.patch(CRD, Key("", crd["metadata"]["name"]), crd, how="apply", manager=MANAGER) for crd in due)
    )
    for crd in due:
        try:
            async with asyncio.timeout(_ESTABLISH_SECONDS):
                while not await is_served(api, _stored_kind(crd)):
                    await asyncio.sleep(0.1)
        except TimeoutError:
            name = crd["metadata"]["name"]
            raise Failure(f"The API server does not serve {name}. `kubectl describe crd {name}` says why.") from None
    return bool(due)


async def is_served(api: Api, kind: Kind) -> bool:
    try:
        await api.discover(kind.api_version, kind.kind)
    except NotFound:
        return False
    return True


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".") if part.isdecimal()]
