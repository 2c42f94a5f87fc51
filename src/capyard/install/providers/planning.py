"""Works out all that installing or upgrading one provider will write to a cluster. It only reads."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from capyard.api import keys
from capyard.api.inventory import entry_manifest
from capyard.errors import Failure
from capyard.install.providers import certificates, components, journal, managers, rights, stored_versions
from capyard.install.providers.certificates import Authority
from capyard.install.providers.components import CRD, WEBHOOKS, of_kind
from capyard.install.providers.journal import Place
from capyard.install.providers.sources import Package
from capyard.install.stored_crds import stored_kind
from capyard.kube import deep_json
from capyard.kube.api import Api, NotFound
from capyard.kube.core import CustomResourceDefinition, Secret
from capyard.kube.objects import GroupKind, Json, Key, Kind, group_of
from capyard.ownership.links import OUR_KINDS
from capyard.query import providers
from capyard.query.catalog import Catalog, each

_RESTARTED = f"{keys.OURS}restarted"
_UNPROBED_SECONDS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What one provider is to be in a cluster."""

    package: Package
    objects: Mapping[Place, Json] = field(repr=False)
    """Every object to apply, with its labels."""
    old_crds: Mapping[Place, Json] = field(repr=False)
    """Those of its CRDs that the cluster has already, as they are stored."""
    entry: Json
    secrets_of_certificates: frozenset[Key]
    """Written by cert-manager, if the cluster has it."""
    retired: Sequence[Place]
    """The authorities of a provider that is handed to cert-manager. They go first, or the two would take turns."""


async def plan(api: Api, package: Package, env: Mapping[str, str], *, is_embedded: bool) -> Plan:
    """Raises Failure if the provider cannot be installed there. `env` is for its containers."""
    provider, objects = package.provider, list(package.objects)
    if package.replaces:
        _mark_for_restart(objects)
    if not is_embedded:  # The embedded plane keeps `env` in its home, and has its own test of a manager's start.
        objects = await _with_environment(api, package, env)
        _distrust_unprobed(objects)
    wanted = certificates.wanted_by(objects)
    holders = sorted({certificates.authority_key(provider, one.namespace) for one in wanted})
    # The embedded plane runs no cert-manager, whichever CRDs it has.
    has_cert_manager = not is_embedded and await Catalog(api).preferred(GroupKind(certificates.GROUP, "Certificate"))
    authorities = []
    if not has_cert_manager:
        objects = [obj for obj in objects if not certificates.is_for_cert_manager(obj)]
        for key in holders:
            stored, own = await _secret(api, key), [one for one in wanted if one.namespace == key.namespace]
            authorities.append(authority := Authority.of(provider, own, Authority.read(stored) if stored else None))
            objects += [authority.issue(one, await _secret(api, one.secret)) for one in own]
            objects.append(authority.manifest(key))
    _set_bundles(objects, authorities)
    objects += rights.manifests(provider, objects, issues_certificates=bool(authorities))
    placed = await _located(api, package, [components.labelled(obj, provider) for obj in objects])
    await _check_deployments(api, package, placed)
    return Plan(
        package=package,
        objects=placed,
        old_crds=await _old_crds(api, package, placed),
        entry=_entry(package),
        secrets_of_certificates=frozenset(one.secret for one in wanted),
        retired=[Place(Secret.KIND, key) for key in holders if has_cert_manager and await _secret(api, key)],
    )


async def _with_environment(api: Api, package: Package, env: Mapping[str, str]) -> list[Json]:
    """The components with these variables, and with those of an earlier `--env`."""
    kept = await _secret(api, Key(package.namespace, managers.environment_secret(package.provider)))
    values = (kept.data if kept else {}) | {name: os.fsencode(value) for name, value in env.items()}
    objects = list(package.objects)
    return managers.with_environment(objects, package.provider, package.namespace, values) if values else objects


def _distrust_unprobed(objects: list[Json]) -> None:
    """A Pod with no readiness probe is available from its first moment, even if its manager exits a second later."""
    for deployment in of_kind(objects, "Deployment"):
        if not any("readinessProbe" in each for each in components.containers([deployment])):
            deployment["spec"].setdefault("minReadySeconds", _UNPROBED_SECONDS)


async def _check_deployments(api: Api, package: Package, objects: Mapping[Place, Json]) -> None:
    """Refuses to replace another provider's manager, as when one is installed again under a second name."""
    for label, deployments in (await providers.managers(api)).items():
        for deployment in deployments:
            if label != str(package.provider) and Place(providers.DEPLOYMENT, deployment.key) in objects:
                raise Failure(f"{package.release} has the Deployment {deployment.key}, which belongs to {label}.")


async def _secret(api: Api, key: Key) -> Secret | None:
    try:
        return deep_json.decode(await api.get(Secret.KIND, key), model=Secret)
    except NotFound:
        return None


def _mark_for_restart(objects: list[Json]) -> None:
    """Changes each Pod template, since a manager reads new credentials only when it starts."""
    for deployment in of_kind(objects, "Deployment"):
        metadata = deployment["spec"]["template"].setdefault("metadata", {})
        metadata.setdefault("annotations", {})[_RESTARTED] = datetime.now(UTC).isoformat()


def _set_bundles(objects: list[Json], authorities: Sequence[Authority]) -> None:
    """Replaces the placeholders that releases have for a `caBundle`, or leaves that field to cert-manager."""
    for obj in of_kind(objects, CRD, *WEBHOOKS):
        if certificates.asks_for_injection(annotations := obj["metadata"].get("annotations", {})):
            for address in components.client_configs(obj):
                address.pop("caBundle", None)
                for bundle in filter(None, (authority.bundle_for(annotations) for authority in authorities)):
                    address["caBundle"] = bundle


async def _located(api: Api, package: Package, objects: list[Json]) -> dict[Place, Json]:
    """Finds where each object is stored. Its kind may be one that the provider brings along."""
    catalog, found = Catalog(api), {}
    brought = {kind.group_kind: kind for kind in map(stored_kind, of_kind(objects, CRD))}
    if taken := sorted(kind.kind for kind in brought if kind in OUR_KINDS):
        raise Failure(f"{package.release} defines {taken[0]}, which is one of Cluster API's own kinds.")
    for obj in objects:
        api_version, name, metadata = obj["apiVersion"], obj["kind"], obj["metadata"]
        kind: Kind | None = brought.get(GroupKind(group_of(api_version), name))
        kind = kind._replace(version=api_version.rpartition("/")[2]) if kind else await catalog.exact(api_version, name)
        if kind is None:
            raise Failure(
                f"{package.release} has the {name} {metadata['name']}, and the cluster does not serve that kind at "
                f"{api_version}. Install its CRD first, as with `capyard init --components NAME=FILE`."
            )
        if "aggregationRule" in obj:  # Its empty `rules` would take all rights from a running manager for a moment.
            obj.pop("rules", None)
        if not kind.namespaced:
            metadata.pop("namespace", None)
        found[Place(kind, Key(metadata.get("namespace", ""), metadata["name"]))] = obj
    return found


async def _old_crds(api: Api, package: Package, objects: Mapping[Place, Json]) -> dict[Place, Json]:
    places = [place for place in objects if place.kind == CustomResourceDefinition.KIND]
    stored = await each(places, lambda place: journal.read(api, place))
    found = {
        p: crd for p, crd in zip(places, stored, strict=True) if crd and "deletionTimestamp" not in crd["metadata"]
    }
    for place, crd in found.items():
        if keys.PROVIDER_API in crd["metadata"].get("labels", {}):
            raise Failure(f"{package.release} defines {place.key}, which belongs to one of capyard's own providers.")
        await stored_versions.check(api, crd, objects[place])
    return found


def _entry(package: Package) -> Json:
    entry = entry_manifest(package.provider, package.namespace, package.release.version)
    notes = {providers.VARIABLES: " ".join(package.variables), providers.FROM_FILE: "true" * package.release.from_file}
    entry["metadata"]["annotations"] = {name: value for name, value in notes.items() if value}
    return entry
