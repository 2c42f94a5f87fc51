"""Calls the extensions of a class's external patches."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from capyard.api import hooks, keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClassPatch, ClassVariable, ClusterClass
from capyard.api.hooks import Hook, ItemPatch, TemplatesRequest
from capyard.engine.environment import Environment
from capyard.engine.observations import Known, Unknown
from capyard.engine.view import View
from capyard.hooks import calls, protocol, registry
from capyard.hooks.registry import Handler
from capyard.kube.objects import Json
from capyard.kube.patches import diff
from capyard.topology.patches import PatchRequest, external


def discover_variables(
    view: View, cluster_class: ClusterClass, patch: ClassPatch
) -> Known[tuple[ClassVariable, ...]] | Unknown:
    """The variables that the extension of one of a class's `discovering_patches` defines."""
    assert patch.external
    name, hook = patch.external.discover_variables_extension, hooks.DISCOVER_VARIABLES
    if isinstance(handler := registry.named(view, hook, name, cluster_class.namespace), Unknown):
        return handler
    found = calls.ask(view, handler, hook, hooks.Request(settings=patch.external.settings))
    return found if isinstance(found, Unknown) else Known(found.value.variables, found.at)


class Exchange(NamedTuple):
    """One call of GeneratePatches, and what came of it."""

    patch: str
    handler: Handler
    request: TemplatesRequest
    changes: dict[str, Json]
    """For each item's UID, what the reply changes, as a merge patch. So the form of a reply does not count."""
    account: str
    definitions: str
    """A digest of the variables that the patch's extension defines."""


@dataclass(frozen=True)
class Patchers:
    """The handlers of a class's external patches, for one Cluster. It is part of the key of a render."""

    generating: tuple[Handler, ...] = ()
    validating: tuple[Handler, ...] = ()
    account: str = ""
    """The class, for the sandbox."""
    definitions: tuple[tuple[str, str], ...] = ()
    """For each patch that discovers variables, a digest of them."""
    acceptance: str = ""
    """Makes the user's acceptance of new replies ask for them at once."""

    @property
    def lasts(self) -> float | None:
        """The seconds for which a render is good."""
        return calls.ANSWER_LASTS if self.generating or self.validating else None

    @property
    def group(self) -> Hashable:
        return frozenset(each.server for each in (*self.generating, *self.validating))

    def session(self, environment: Environment) -> "Session":
        return Session(self, environment)


def patchers(view: View, cluster: Cluster, cluster_class: ClusterClass) -> Patchers | Unknown:
    """Unknown, with the reason, if any handler that the class names cannot be called."""
    found: dict[Hook[Any, Any], list[Handler]] = {hooks.GENERATE_PATCHES: [], hooks.VALIDATE_TOPOLOGY: []}
    for patch in cluster_class.spec.patches:
        if patch.external is None:
            continue
        names = patch.external.generate_patches_extension, patch.external.validate_topology_extension
        for hook, name in zip(found, names, strict=True):
            if not name:
                continue
            if isinstance(handler := registry.named(view, hook, name, cluster.namespace), Unknown):
                return Unknown(f'Cannot use patch "{patch.name}": {handler.reason}')
            found[hook].append(handler)
    if not any(found.values()):
        return Patchers()
    generating, validating = map(tuple, found.values())
    definitions = tuple((each.name, _discovered(cluster_class, each)) for each in cluster_class.discovering_patches)
    acceptance = cluster.annotations.get(keys.ACCEPT_PATCHES, "")
    return Patchers(generating, validating, str(cluster_class.key), definitions, acceptance)


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]


def _discovered(cluster_class: ClusterClass, patch: ClassPatch) -> str:
    variables = cluster_class.status.variables
    return digest({each.name: one.schema for each in variables for one in each.definitions if one.source == patch.name})


@dataclass
class Session:
    """The extensions of one render. It notes each exchange, for `replies` to judge."""

    patchers: Patchers
    environment: Environment
    exchanges: tuple[Exchange, ...] = field(default=(), init=False)

    async def generate(self, patch: ClassPatch, request: PatchRequest) -> Sequence[ItemPatch]:
        """Raises while the extension is down, whatever its failure policy: bare templates would replace Machines."""
        assert patch.external
        handler = _named(self.patchers.generating, patch.external.generate_patches_extension)
        sent = TemplatesRequest(settings=patch.external.settings, variables=request.variables, items=request.items)
        account, definitions = self.patchers.account, dict(self.patchers.definitions).get(patch.name, "")
        items, changes = await generate(self.environment, account, patch.name, handler, sent)
        self.exchanges += (Exchange(patch.name, handler, sent, changes, account, definitions),)
        return items

    async def validate(self, patch: ClassPatch, request: PatchRequest) -> None:
        assert patch.external
        handler = _named(self.patchers.validating, patch.external.validate_topology_extension)
        items = tuple(replace(item, uid="") for item in request.items)
        sent = TemplatesRequest(settings=patch.external.settings, variables=request.variables, items=items)
        try:
            await protocol.exchange(self.environment, handler, hooks.VALIDATE_TOPOLOGY, sent)
        except protocol.NoAnswer:
            if not handler.is_optional:
                raise


async def generate(
    environment: Environment, account: str, patch: str, handler: Handler, request: TemplatesRequest
) -> tuple[Sequence[ItemPatch], dict[str, Json]]:
    """A handler's patches, and what they change in each item."""
    items = (await protocol.exchange(environment, handler, hooks.GENERATE_PATCHES, request)).items
    templates = PatchRequest(variables=request.variables, items=request.items)
    patched = await environment.sandbox.run(account, external.apply, patch, items, templates)
    return items, {item.uid: diff(item.object, patched.objects[item.uid]) for item in request.items}


def _named(handlers: Sequence[Handler], name: str) -> Handler:
    return next(each for each in handlers if each.name == name)
