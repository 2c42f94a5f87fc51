"""Renders topologies offline. The simulator's API server checks the input and the result, as a plane would."""

import random
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

import msgspec

from capyard.api import contract
from capyard.api.admission import webhook_configurations
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.api.common import TemplateRef
from capyard.api.conversion import convert, to_current
from capyard.api.conversion.schemas import current_schema, old_schema
from capyard.api.crds import all_crds
from capyard.api.kinds import MODEL_OF
from capyard.commands import apply
from capyard.commands.plan import loading
from capyard.commands.plan.loading import OfflineClient
from capyard.errors import BadInput
from capyard.fakeapi.store import key_of
from capyard.kube.api import ApiError
from capyard.kube.client import Client
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import FieldPath, GroupKind, Json, Key, dig, group_kind_of, spelled, to_json
from capyard.kube.patches import merge_patch
from capyard.manifests.reading import Manifest, Problem, Rejected, as_written
from capyard.manifests.references import CLASS, DEFINITION
from capyard.ownership.links import CLUSTER
from capyard.providers import kinds, registry
from capyard.simulator import clock
from capyard.simulator.server import Server
from capyard.topology import desired, sandbox
from capyard.topology.admission.webhooks import handlers
from capyard.topology.blueprint import Blueprint

_OUTCOME = "Nothing was rendered."


class Rendered(NamedTuple):
    objects: list[Json]
    """Each Cluster as it would be stored, followed by its objects."""
    warnings: list[str]


def render(manifests: Sequence[Manifest], namespace: str | None) -> Rendered:
    """Raises BadInput."""
    try:
        return clock.run(_Render(manifests, namespace).run(), datetime.now(UTC))
    except Rejected as rejected:
        raise Rejected(rejected.problems, _OUTCOME) from None


class _Render:
    def __init__(self, manifests: Sequence[Manifest], namespace: str | None) -> None:
        self._namespace = namespace
        self._crds = [each for each in manifests if each.group_kind == DEFINITION]
        self._warnings: list[str] = []
        self._manifests = [
            self._usable(each).in_namespace(each.key.namespace or namespace or "default")
            for each in manifests
            if each.group_kind == CLASS or each.kind.endswith("Template") or _has_topology(each)
        ]
        self._definitions: dict[GroupKind, CustomResourceDefinition] = {}
        self._stored: dict[tuple[GroupKind, Key], apply.Change] = {}

    async def run(self) -> Rendered:
        if not any(map(_has_topology, self._manifests)):
            raise BadInput("The input has no Cluster with a spec.topology. Give one with -f, beside its class.")
        client = self._server()
        checked = await apply.check(cast(Client, client), self._manifests, self._namespace, {})
        self._stored = {(change.kind.group_kind, change.manifest.key): change for change in checked.changes}
        objects, problems = list[Json](), list[Problem]()
        for change in (each for each in checked.changes if each.kind.group_kind == CLUSTER):
            try:
                cluster, *made = await self._objects_of(change)
                objects += [cluster, *made]
                problems += [change.manifest.problem((), text) for obj in made for text in await _faults(client, obj)]
            except sandbox.Rejected as error:
                problems.append(change.manifest.problem((), str(error)))
        if problems:
            raise Rejected(problems)
        return Rendered(objects, list(dict.fromkeys([*map(str, checked.warnings), *self._warnings])))

    def _usable(self, manifest: Manifest) -> Manifest:
        """Some published classes were converted by hand, and still have fields of v1beta1, which a server drops."""
        if (manifest.group_kind, manifest.api_version) != (CLASS, ClusterClass.KIND.api_version):
            return _without_references(manifest)
        body = to_json(manifest.body)
        for holder, path in list(_former_fields(body, current_schema(CLASS.kind), old_schema(CLASS.kind), ())):
            del holder[path[-1]]
            self._warnings.append(str(manifest.problem(path, "left out, as only v1beta1 has it; `apply` refuses it")))
        return Manifest(body, manifest.document)

    def _server(self) -> OfflineClient:
        """An empty plane that serves the input's kinds and has its namespaces."""
        server = Server(random.Random(0))
        for manifest in self._crds:
            try:
                msgspec.convert(manifest.body, CustomResourceDefinition)
            except msgspec.ValidationError as error:
                raise Rejected([manifest.problem((), str(error))]) from None
        crds = [*(each.body for each in self._crds), *all_crds(), *_of_our_providers(self._manifests)]
        for crd in {each["metadata"]["name"]: each for each in crds}.values():
            server.install(crd)
        self._definitions = {each.defines: each for each in server.definitions.values()}
        loading.define(server, {}, [each.body for each in self._manifests])
        for name in {each.key.namespace for each in self._manifests}:
            server.load({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        client = OfflineClient(server, "admin", self._warnings.append)
        client.config = Config(server="", namespace="default")
        server.admit(lambda: webhook_configurations(lambda path: {"url": path}), handlers(client, sandbox.INLINE))
        return client

    async def _objects_of(self, change: apply.Change) -> list[Json]:
        """Raises `sandbox.Rejected`."""
        stored = _stated(change)
        cluster = msgspec.convert(stored, Cluster)
        assert cluster.class_key
        cls = msgspec.convert(_stated(self._stored[CLASS, cluster.class_key]), ClusterClass)
        templates = {ref: self._template(ref, cls.namespace) for ref in cls.template_refs().values()}
        blueprint = Blueprint.of(cluster, cls, templates, self._contract(cls, templates))
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, str(cluster.key)))
        result = await desired.render_new(blueprint, sandbox.INLINE, seed=uid)
        return [merge_patch(stored, result.cluster_patch), *result.objects()]

    def _template(self, ref: TemplateRef, namespace: str) -> Json:
        """A template as a server would give it, at the API version that the class names."""
        template = _stated(self._stored[group_kind_of(ref.api_version, ref.kind), Key(namespace, ref.name)])
        if ref.kind in MODEL_OF and ref.api_version.endswith("/v1beta1"):
            return convert(template, ref.api_version)
        if template["apiVersion"] != ref.api_version:
            raise sandbox.Rejected(
                f"its class names {ref.kind} {ref.name} at {ref.api_version}, but the input has it at "
                f"{template['apiVersion']}, and only its provider can convert it"
            )
        return template

    def _contract(self, cls: ClusterClass, templates: dict[TemplateRef, Json]) -> str:
        """The contract of the control plane, which only its CRD states. Without that, the input gives a hint."""
        ref, (new, old) = cls.spec.control_plane.template_ref, contract.CONTRACTS
        kind, version = ref.kind.removesuffix("Template"), ref.api_version.rpartition("/")[2]
        if kind in MODEL_OF:
            return version
        definition = self._definitions.get(group_kind_of(ref.api_version, kind))
        if definition and (served := contract.provider_kind_at(definition, version)):
            return served.contract
        machines = dig(templates[ref], "spec", "template", "spec", "machineTemplate")
        is_old_class = dig(self._stored[CLASS, cls.key].manifest.document.value, "apiVersion") != cls.api_version
        is_old = is_old_class or version != new or (isinstance(machines, dict) and machines.keys() - {"metadata"})
        guess = old if is_old and dig(machines, "spec") is None else new
        if cls.spec.control_plane.machine_infrastructure:
            self._warnings.append(f"{kind} is taken to follow the contract {guess}; to be sure, give its CRD too")
        return guess


def _has_topology(manifest: Manifest) -> bool:
    return manifest.group_kind == CLUSTER and dig(manifest.body, "spec", "topology") is not None


def _without_references(manifest: Manifest) -> Manifest:
    """An exported Cluster is rendered as if it were new."""
    made = {"spec": {"infrastructureRef": None, "controlPlaneRef": None}, "metadata": {"finalizers": None}}
    return Manifest(merge_patch(manifest.body, made), manifest.document) if _has_topology(manifest) else manifest


def _former_fields(value: object, current: Json, old: Json, path: FieldPath) -> Iterator[tuple[Any, FieldPath]]:
    """The fields that only the old schema has, each with the mapping that holds it."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _former_fields(item, current.get("items", {}), old.get("items", {}), (*path, index))
    elif isinstance(value, dict):
        for name in (name for name in value if name in old.get("properties", ())):
            if inner := dig(current, "properties", name):
                yield from _former_fields(value[name], inner, old["properties"][name], (*path, name))
            elif "properties" in current:
                yield value, (*path, name)


def _of_our_providers(manifests: Iterable[Manifest]) -> Iterator[Json]:
    """The CRDs of those providers that run in capyard and whose templates are in the input."""
    if wanted := {each.kind for each in manifests if each.api_version == f"{kinds.GROUP}/{kinds.VERSION}"}:
        for provider in registry.installed().values():
            yield from kinds.crds(provider) if f"{provider.prefix}MachineTemplate" in wanted else ()


def _stated(change: apply.Change) -> Json:
    """What the server would store, without what it adds to the metadata."""
    assert change.result
    return as_written(change.result)


async def _faults(client: OfflineClient, obj: Json) -> list[str]:
    """Why a plane would refuse an object that the patches have made."""
    converted = to_current(obj)
    subject, current = f"its {obj['kind']} would be refused", converted.obj
    if remarks := [*converted.unknown, *converted.invalid]:
        return [f"{subject}: {spelled(path)}: {text}" for path, text in remarks]
    try:
        kind = await client.discover(current["apiVersion"], current["kind"])
        await client.patch(kind, key_of(current), current, how="apply", manager="render", dry_run=True)
    except ApiError as error:
        return [f"{subject}: {error}"]
    return []
