"""Works out all that installing or upgrading one provider will write to a cluster. It only reads."""

from collections.abc import Mapping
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


@dataclass(frozen=True, slots=True)
class Plan:
    package: Package
    objects: Mapping[Place, Json] = field(repr=False)
    """Every object to apply, with its labels."""
    old_crds: Mapping[Place, Json] = field(repr=False)
    """Those of its CRDs that the cluster has already, as they are stored."""
    entry: Json
    secrets_of_certificates: frozenset[Key]
    """Written by cert-manager, if the cluster has it."""


async def plan(api: Api, package: Package, env: Mapping[str, bytes], *, has_cert_manager: bool) -> Plan:
    """Raises Failure if the provider cannot be installed there. `env` is for its containers."""
    provider, objects = package.provider, list(package.objects)
    if package.replaces:
        kept = await _secret(api, Key(package.namespace, managers.environment_secret(provider)))
        env = {**(kept.data if kept else {}), **env}
        _mark_for_restart(objects)
    if env:
        objects = managers.with_environment(objects, provider, package.namespace, env)
    wanted = certificates.wanted_by(objects)
    authority = None
    if not has_cert_manager:
        objects = [obj for obj in objects if not certificates.is_for_cert_manager(obj)]
        if wanted:
            key = certificates.authority_key(provider, package.namespace)
            stored = await _secret(api, key)
            authority = Authority.of(provider, wanted, Authority.read(stored) if stored else None)
            objects += [authority.issue(one, await _secret(api, one.secret)) for one in wanted]
            objects.append(authority.manifest(key))
    _set_bundles(objects, authority)
    objects += rights.manifests(provider, objects, issues_certificates=bool(authority))
    placed = await _located(api, package, [components.labelled(obj, provider) for obj in objects])
    secrets = frozenset(one.secret for one in wanted)
    return Plan(package, placed, await _old_crds(api, package, placed), _entry(package), secrets)


async def _secret(api: Api, key: Key) -> Secret | None:
    try:
        return deep_json.decode(await api.get(Secret.KIND, key), model=Secret)
    except NotFound:
        return None


def _mark_for_restart(objects: list[Json]) -> None:
    """Changes each Pod template, since a manager reads new credentials only when it starts."""
    for deployment in of_kind(objects, "Deployment"):
        metadata = deployment.setdefault("spec", {}).setdefault("template", {}).setdefault("metadata", {})
        metadata.setdefault("annotations", {})[_RESTARTED] = datetime.now(UTC).isoformat()


def _set_bundles(objects: list[Json], authority: Authority | None) -> None:
    """Replaces the placeholders that releases have for a `caBundle`, or leaves that field to cert-manager."""
    for obj in of_kind(objects, CRD, *WEBHOOKS):
        if certificates.asks_for_injection(annotations := obj["metadata"].get("annotations", {})):
            for address in components.client_configs(obj):
                address.pop("caBundle", None)
                if bundle := authority and authority.bundle_for(annotations):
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
