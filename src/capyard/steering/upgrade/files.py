"""`capyard upgrade cluster -f`: edits manifests for the next step of an upgrade, without a server."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from capyard.api import contract
from capyard.api.clusterclass import ClusterClass
from capyard.api.upgrade import Move
from capyard.errors import BadInput
from capyard.kube import yaml
from capyard.kube.objects import FieldPath, Model, Resource, Unstructured, dig
from capyard.kube.selectors import Selector
from capyard.lifecycle.upgrade_steps import template_path, version_of, version_path
from capyard.manifests import reading
from capyard.manifests.editing import EditedFile
from capyard.manifests.nulls import without_nulls
from capyard.manifests.reading import Problem, Rejected
from capyard.ownership.links import CLUSTER, CORE_GROUP
from capyard.steering.upgrade import pins, route
from capyard.steering.upgrade.route import Goal
from capyard.topology.upgrades import is_same


class Written(NamedTuple):
    """An object, and where it is written."""

    obj: Unstructured
    file: EditedFile
    path: FieldPath


class Result(Model, omit_defaults=False):
    cluster: str
    edited: tuple[Move, ...]
    left: tuple[Move, ...]
    warnings: tuple[str, ...]


class Files:
    """The user's files. Edits are collected, and nothing is written until all have been checked."""

    def __init__(self, paths: Sequence[str], *, recursive: bool) -> None:
        """Raises Rejected."""
        problems: list[Problem] = []
        self._files: list[EditedFile] = []
        for name, data in reading.contents(paths, problems, recursive=recursive):
            try:
                self._files.append(EditedFile(name, data))
            except yaml.YamlError as error:
                problems.append(Problem(name, error.line, error.cause))
        self._objects = [
            written
            for file in self._files
            for number, document in enumerate(file.documents)
            for written in _objects_in(file, document, (number,), problems)
        ]
        if problems:
            raise Rejected(problems)

    @property
    def changed(self) -> list[str]:
        return [file.name for file in self._files if file.is_changed]

    def clusters(self, names: Sequence[str], namespace: str, selector: Selector) -> list[Written]:
        """Raises BadInput unless each name is that of exactly one Cluster."""
        clusters = [each for each in self._objects if each.obj.group_kind == CLUSTER]
        found = [
            x
            for x in clusters
            if selector.matches(x.obj.labels) and (not namespace or x.obj.namespace in ("", namespace))
        ]
        chosen = [
            self._only([x for x in found if x.obj.name == name], f"Cluster {name}") for name in dict.fromkeys(names)
        ]
        if not found:
            raise BadInput("The files have no such Cluster.")
        return chosen or [self._only([x for x in found if x.obj.key == each.obj.key], str(each.obj)) for each in found]

    def upgrade(self, cluster: Written, goal: Goal) -> Result:
        """Edits as much as can be applied at once."""
        warnings: list[str] = []
        if dig(cluster.obj, "spec", "topology"):
            parts, moves = [cluster], self._of_topology(cluster.obj, goal)
            now, left = moves[:1], moves[1:]
        else:
            parts = self._parts(cluster.obj)
            steps = route.of_parts(goal, parts[0].obj, [each.obj for each in parts[1:]])
            now, left = _first_change(steps)
        known = {(each.obj.kind, each.obj.name): each for each in parts}
        edited = [self._edit(known[move.kind, move.name], move, warnings) for move in now]
        return Result(
            cluster=str(cluster.obj.key),
            edited=tuple(edited),
            left=tuple(left),
            warnings=tuple(dict.fromkeys(warnings)),
        )

    def save(self, *, dry_run: bool) -> bytes | None:
        """Replaces the files that have changed. Returns the text of standard input, if that was read."""
        stdin = reading.source_name(reading.STDIN)
        results = {file.name: file.result() if file.is_changed else file.original for file in self._files}
        if not dry_run:
            _replace_all({Path(name).resolve(): results[name] for name in self.changed if name != stdin})
        return results.get(stdin)

    def _of_topology(self, cluster: Resource, goal: Goal) -> list[Move]:
        """One edit is enough if the class is at hand, and knows the versions in between."""
        topology, path = dig(cluster, "spec", "topology"), goal.path_from(cluster)
        name = dig(topology, "classRef", "name") or dig(topology, "class")
        namespace = dig(topology, "classRef", "namespace") or dig(topology, "classNamespace") or cluster.namespace
        for cls in self._named(ClusterClass.KIND.kind, name, namespace):
            listed = dig(cls.obj, "spec", "kubernetesVersions")
            if listed and goal.to not in listed:
                raise BadInput(f"{cls.obj} does not list {goal.to} in spec.kubernetesVersions. Add it there first.")
            if not goal.via and (listed or dig(cls.obj, "spec", "upgrade", "external")):
                path = [goal.to]
        return [] if is_same(version_of(cluster), goal.to) else route.through(cluster, path)

    def _parts(self, cluster: Resource) -> list[Written]:
        """The control plane, and then the workers."""
        if not (ref := dig(cluster, "spec", "controlPlaneRef")):
            raise BadInput(f"{cluster} has no control plane object that could be upgraded.")
        kind, name = dig(ref, "kind"), dig(ref, "name")
        workers = {
            (obj.kind, obj.name): None
            for obj, _, _ in self._objects
            if obj.kind in ("MachineDeployment", "MachinePool") and obj.group_kind.group == CORE_GROUP
            if contract.cluster_name(obj) == cluster.name and _is_in(obj, cluster.namespace)
        }
        return [
            self._only(self._named(*each, cluster.namespace), " ".join(map(str, each)))
            for each in ((kind, name), *workers)
        ]

    def _edit(self, written: Written, move: Move, warnings: list[str]) -> Move:
        obj, own_path = written.obj, version_path(written.obj)
        written.file.set((*written.path, *own_path), move.new)
        configs = self._referred(obj, ("spec", "template", "spec", "bootstrap", "configRef"))
        for holder in (written, *configs):
            for pin in pins.find(holder.obj.spec, move.old, move.new, ("spec",)):
                if pin.path != own_path and not {"infrastructureRef", "configRef", "selector"} & set(pin.path):
                    warnings.append(f"{holder.file.name}: {holder.obj} still names {move.old} in {pin}")
        path = template_path(obj) or ()
        for template in self._referred(obj, path)[:1] if path else ():
            if successor := self._successor(template, move, warnings):
                written.file.set((*written.path, *path, "name"), successor)
                return replace(move, template=successor)
        return move

    def _successor(self, template: Written, move: Move, warnings: list[str]) -> str | None:
        """The template for the new version. The old one stays, since Machines are made from it until the change."""
        obj, file = template.obj, template.file
        found, fixed = pins.find(obj.spec, move.old, move.new, ("spec",)), pins.fixed_images(obj.spec, ("spec",))
        name, is_template = pins.successor_name(obj.name, move.old, move.new), obj.kind.endswith("Template")
        if not found and not fixed:
            return None
        if is_template and self._named(obj.kind, name, obj.namespace):
            return name
        values = {pin.path: pin.successor for pin in found if pin.successor}
        if (
            is_template
            and found
            and len(values) == len(found)
            and len(template.path) == 1
            and not file.name.endswith(".json")
        ):
            file.add_copy(int(template.path[0]), {("metadata", "name"): name, **values})
            warnings.append(
                f"{obj.kind} {name} is a new copy, with {found[0].successor} in {found[0]}. That image must exist"
            )
            return name
        warnings.append(
            f"{file.name}: {obj} still has the old image in {(found or fixed)[0]}. Give {move} one for {move.new}"
        )
        return None

    def _referred(self, holder: Resource, path: tuple[str, ...]) -> list[Written]:
        ref = dig(holder, *path)
        return self._named(dig(ref, "kind"), dig(ref, "name"), holder.namespace)

    def _named(self, kind: str, name: str, namespace: str) -> list[Written]:
        return [x for x in self._objects if (x.obj.kind, x.obj.name) == (kind, name) and _is_in(x.obj, namespace)]

    def _only(self, found: Sequence[Written], what: str) -> Written:
        if not found:
            raise BadInput(f"The files have no {what}. Name all of the cluster's files, or their folder with -R.")
        if len(found) > 1:
            places = ", ".join(each.file.name for each in found)
            raise BadInput(f"{what} is defined more than once, in {places}. Name fewer files, or a namespace with -n.")
        return found[0]


def _first_change(steps: route.Steps) -> tuple[list[Move], list[Move]]:
    """The first step, and the rest. Deployments wait for their control plane, so they go with it. Pools do not wait."""
    moves = [move for step in steps for move in step]
    now = list(steps[0]) if steps else []
    now += [x for step in steps[1:2] for x in step if x.kind == "MachineDeployment" and is_same(x.new, now[0].new)]
    return now, [move for move in moves if move not in now]


def _is_in(obj: Resource, namespace: str) -> bool:
    """A manifest may leave its namespace to whoever applies it."""
    return not namespace or obj.namespace in ("", namespace)


def _objects_in(
    file: EditedFile, document: yaml.Document, path: FieldPath, problems: list[Problem]
) -> Iterator[Written]:
    """Leaves out what is no object, such as a kustomization or a chart's values."""
    if (items := reading.items_of(document)) is not None:
        for index, item in enumerate(items):
            yield from _objects_in(file, item, (*path, "items", index), problems)
    elif not reading.identity_problems(document):
        problems += reading.number_problems(document)
        body = {name: document.value.get(name) for name in ("apiVersion", "kind", "metadata", "spec")}
        try:
            yield Written(msgspec.convert(without_nulls(body), Unstructured), file, path)
        except msgspec.ValidationError as error:
            problems.append(Problem(file.name, document.line, str(error)))


def _replace_all(contents: dict[Path, bytes]) -> None:
    """Writes every new file beside its old one before it replaces any, so a full disk leaves all as they were."""
    ready: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
                ready[path] = Path(file.name)
                file.write(data)
            shutil.copymode(path, file.name)
        for path, partial in ready.items():
            partial.replace(path)
    finally:
        for partial in ready.values():
            partial.unlink(missing_ok=True)
