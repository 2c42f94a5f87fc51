"""Checks all manifests against a server, and writes nothing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

import msgspec

from capyard.api.conversion import old_kind, to_current
from capyard.commands.apply.changes import Change, Checked
from capyard.commands.apply.requests import dry_run
from capyard.kube.api import ApiError, NotFound
from capyard.kube.client import Client
from capyard.kube.core import CustomResourceDefinition
from capyard.kube.objects import GroupKind, Key, Kind
from capyard.manifests import references, refusals
from capyard.manifests.reading import Manifest, Problem, Rejected
from capyard.manifests.references import CLASS, DEFINITION, NAMESPACE, Reference
from capyard.query.catalog import Catalog, each

_PROVIDED = re.compile(r"(\w+?)(Cluster|Machine|MachinePool)(Template)?\.infrastructure\.cluster\.x-k8s\.io")


async def check(
    client: Client,
    manifests: Sequence[Manifest],
    namespace: str | None,
    unusable: Mapping[str, str],
    *,
    base: Sequence[Manifest] = (),
    unchecked: Sequence[Manifest] = (),
) -> Checked:
    """Says what applying each manifest would do. Raises Rejected with every problem found.

    `unusable` says, by a provider's name, why that provider cannot work on this server. `base` is the input's
    previous version, for a tool that removes what has left it. The `unchecked` manifests only count as present.
    """
    return await _Check(client, manifests, namespace).run(unusable, base, unchecked)


class _Check:
    """One run of `check`, which collects problems and warnings as it goes."""

    def __init__(self, client: Client, manifests: Sequence[Manifest], namespace: str | None) -> None:
        self._client, self._catalog, self._manifests, self._namespace = client, Catalog(client), manifests, namespace
        self._problems: list[Problem] = []
        self._warnings: list[Problem] = []
        self._definitions = _definitions(manifests)
        self._given: dict[tuple[GroupKind, Key], Manifest] = {}

    async def run(
        self, unusable: Mapping[str, str], base: Sequence[Manifest], unchecked: Sequence[Manifest]
    ) -> Checked:
        for manifest in self._manifests:
            provided = _PROVIDED.fullmatch(f"{manifest.kind}.{manifest.group_kind.group}")
            if provided and (why := unusable.get(provided[1].lower())):
                raise Rejected([manifest.problem((), f"the {provided[1]} provider is off: {why}")])
        manifests = await each(self._manifests, self._converted)
        kinds = await each(manifests, self._kind_of)
        placed = [self._in_its_namespace(manifest, kind) for manifest, kind in zip(manifests, kinds, strict=True)]
        changes = [Change(manifest, kind) for manifest, kind in zip(placed, kinds, strict=True) if kind]
        earlier = {old.ref: old for old in await each(base, self._placed_quietly) if old}
        for change in [*changes, *filter(None, await each(unchecked, self._placed_quietly))]:
            if previous := earlier.pop(change.ref, None):
                change.previous = previous.manifest.body

        first = [change for change in changes if change.kind.group_kind in (NAMESPACE, DEFINITION)]
        for problems in await each(first, lambda change: dry_run(self._client, self._catalog, change)):
            self._problems += problems
        pending = {change.manifest for change in first if change.outcome != "unchanged"}
        new_namespaces = {
            change.manifest.key.name
            for change in first
            if change.kind.group_kind == NAMESPACE and change.outcome == "created"
        }

        async def judged(change: Change) -> list[Problem]:
            definition, _ = self._definitions.get(change.kind.group_kind, (None, None))
            if definition and self._given[DEFINITION, Key("", definition.key.name)] in pending:
                change.deferred = True
                return refusals.unknown_fields(change.manifest, definition.body)
            is_new = change.manifest.key.namespace in new_namespaces
            return await dry_run(self._client, self._catalog, change, has_new_namespace=is_new)

        rest = [change for change in changes if change.kind.group_kind not in (NAMESPACE, DEFINITION)]
        classes = [change for change in rest if change.kind.group_kind == CLASS]
        clusters = [change for change in rest if classes and references.class_of(change.manifest)]
        together = {change.manifest for change in (*classes, *clusters)}
        await each(rest, lambda change: self._check_references(change.manifest))
        for problems in await each((change for change in rest if change.manifest not in together), judged):
            self._problems += problems
        if classes:
            from capyard.commands.apply.classes import check_together  # Slow to import, and most inputs have no class.

            self._problems += await check_together(self._client, classes, clusters, judged)
        if self._problems:
            raise Rejected(self._problems)
        return Checked(changes, sorted(self._warnings), list(earlier.values()))

    async def _placed_quietly(self, manifest: Manifest) -> Change | None:
        """Places and converts a manifest without judging it. None if its kind is not served."""
        namespace = manifest.key.namespace or self._namespace or self._client.config.namespace
        manifest = manifest.in_namespace(namespace)
        if (current := old_kind(manifest.body)) and await self._catalog.exact(current.api_version, current.kind):
            manifest = Manifest(to_current(manifest.body).obj, manifest.document)
        kind = await self._catalog.exact(manifest.api_version, manifest.kind)
        kind = kind or await self._catalog.preferred(manifest.group_kind)
        return Change(manifest if kind.namespaced else manifest.in_namespace(""), kind) if kind else None

    async def _converted(self, manifest: Manifest) -> Manifest:
        """The manifest in the current API version, unless the server is so old that it serves only the given one."""
        if not (kind := old_kind(manifest.body)) or manifest.group_kind in self._definitions:
            return manifest
        exact = self._catalog.exact
        if not await exact(kind.api_version, kind.kind) and await exact(manifest.api_version, manifest.kind):
            return manifest
        if not manifest.key.namespace:
            manifest = manifest.in_namespace(self._namespace or self._client.config.namespace)
        converted = to_current(manifest.body)
        self._problems += [manifest.problem(*remark) for remark in converted.unknown + converted.invalid]
        self._warnings += [manifest.problem(*remark) for remark in converted.dropped]
        return Manifest(converted.obj, manifest.document)

    async def _kind_of(self, manifest: Manifest) -> Kind | None:
        """The manifest's kind, from the input's CRDs or from the server. None, with a problem, if neither has it."""
        if manifest.group_kind in self._definitions:
            definition, version = self._definitions[manifest.group_kind][1], manifest.api_version.partition("/")[2]
            if any(each.name == version and each.served for each in definition.spec.versions):
                return definition.at(version)
            field, why = "apiVersion", f"the input's CRD {definition.name} does not serve {version}"
        elif kind := await self._catalog.exact(manifest.api_version, manifest.kind):
            return kind
        else:
            field, why = await self._catalog.why_not_at(manifest.api_version, manifest.kind)
        self._problems.append(manifest.problem((field,), why))
        return None

    def _in_its_namespace(self, manifest: Manifest, kind: Kind | None) -> Manifest:
        """Gives a manifest the namespace that it will have, and notes it as part of the input."""
        own = manifest.key.namespace
        if kind and not kind.namespaced:
            manifest = manifest.in_namespace("")
        elif not own:
            manifest = manifest.in_namespace(self._namespace or self._client.config.namespace)
        elif self._namespace and own != self._namespace:
            why = f"differs from -n {self._namespace}; leave out one of the two"
            self._problems.append(manifest.problem(("metadata", "namespace"), why))
        earlier = self._given.setdefault((manifest.group_kind, manifest.key), manifest)
        if earlier is not manifest:
            self._problems.append(manifest.problem((), f"is also defined at {earlier.place}; remove or rename one"))
        return manifest

    async def _check_references(self, manifest: Manifest) -> None:
        for reference in references.references(manifest):
            if why := await self._why_missing(reference):
                self._problems.append(manifest.problem(reference.path, why))
        # Only a warning: its controller waits for the Cluster, which may well come from another file.
        if (cluster := references.cluster_of(manifest)) and (why := await self._why_missing(cluster)):
            self._warnings.append(manifest.problem(cluster.path, why))

    async def _why_missing(self, reference: Reference) -> str | None:
        """None if the object is in the input or on the server, or if the user may not look."""
        if (reference.kind, reference.key) in self._given:
            return None
        if kind := await self._catalog.preferred(reference.kind):
            try:
                await self._client.get(kind, reference.key)
            except NotFound:
                pass
            except ApiError as error:
                if error.code >= 500:
                    raise
                return None  # Such as a user who may refer to templates, but not read them.
            else:
                return None
        elif reference.kind not in self._definitions:
            return await self._catalog.why_not_served(reference.kind)
        namespace, name = reference.key
        names = [key.name for kind, key in self._given if kind == reference.kind and key.namespace == namespace]
        close = get_close_matches(name, names, n=1)
        advice = f"add it, or did you mean {close[0]}?" if close else "add it, or correct the name"
        return f"{reference.kind.kind} {reference.key} is neither in the input nor on the server; {advice}"


def _definitions(manifests: Iterable[Manifest]) -> dict[GroupKind, tuple[Manifest, CustomResourceDefinition]]:
    """The CRDs in the input, by the kind that each defines."""
    found = {}
    for manifest in manifests:
        if manifest.group_kind == DEFINITION:
            try:
                definition = msgspec.convert(manifest.body, CustomResourceDefinition)
            except msgspec.ValidationError:
                continue  # The server will say what is wrong with it.
            found[definition.defines] = manifest, definition
    return found
