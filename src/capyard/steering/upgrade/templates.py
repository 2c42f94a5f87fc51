"""Gives each move of an upgrade a template with the image of its version."""

from copy import deepcopy
from functools import reduce
from operator import getitem

from msgspec.structs import replace

from capyard.api.upgrade import Move
from capyard.kube.objects import GroupKind, Json, Key, Kind, Resource, dig, group_of, to_json
from capyard.lifecycle.upgrade_steps import template_path, version_of
from capyard.ownership import graph
from capyard.ownership.links import CORE_GROUP
from capyard.ownership.table import Flags
from capyard.steering.selection import Finder
from capyard.steering.upgrade import pins


class Templates:
    """Collects the copies to create for one cluster, and what only the user can mend."""

    def __init__(self, finder: Finder, cluster: Resource) -> None:
        self._finder, self._cluster = finder, cluster
        self.copies: list[tuple[Kind, Json]] = []
        self.obstacles: list[str] = []
        self.warnings: list[str] = []

    async def for_move(self, move: Move, parent: Resource) -> Move:
        """The move, with another template if the parent's pins its version."""
        current = version_of(parent)
        for holder, pin in await self._in_bootstrap(parent, move.new):
            self.obstacles.append(f"{holder} names the present version in {pin}. Edit the manifests, with -f")
        path = template_path(parent)
        if not path or not (template := await self._referred(parent, path)):
            return move
        name, kind = template["metadata"]["name"], template["kind"]
        found, fixed = (
            pins.find(template["spec"], current, move.new, ("spec",)),
            pins.fixed_images(template["spec"], ("spec",)),
        )
        if not found and not fixed:
            return move
        successor, is_template = pins.successor_name(name, current, move.new), kind.endswith("Template")
        if is_template and (existing := await self._finder.find(_kind_of(template), Key(parent.namespace, successor))):
            stale = pins.find(existing["spec"], current, move.new, ("spec",))
            self.obstacles += [f"{kind} {successor} is for {move.new}, but names {x.value} in {x}" for x in stale]
            return replace(move, template=successor)
        advice = f"Create {kind} {successor} with the image for {move.new}" if is_template else "Edit it by hand"
        if not found:
            self.warnings.append(
                f"{kind} {name} has a fixed image in {fixed[0]}. If Kubernetes is part of it: {advice}"
            )
        elif is_template and all(pin.successor for pin in found):
            await self._copy(template, successor, found)
            return replace(move, template=successor)
        else:
            self.obstacles.append(
                f"{kind} {name} pins its image to a version, with {found[0].value} in {found[0]}. {advice}"
            )
        return move

    async def _in_bootstrap(self, parent: Resource, new: str) -> list[tuple[str, pins.Pin]]:
        """Commands and files that install a version. A change to those is the user's to make."""
        holder, value, path = (
            f"{parent.kind} {parent.name}",
            dig(parent, "spec", "kubeadmConfigSpec"),
            ("spec", "kubeadmConfigSpec"),
        )
        if parent.group_kind.group == CORE_GROUP and (
            config := await self._referred(parent, ("spec", "template", "spec", "bootstrap", "configRef"))
        ):
            return [
                (f"{config['kind']} {config['metadata']['name']}", pin)
                for pin in pins.find(config.get("spec"), version_of(parent), new, ("spec",))
            ]
        return [(holder, pin) for pin in pins.find(value, version_of(parent), new, path)]

    async def _referred(self, parent: Resource, path: tuple[str, ...]) -> Json | None:
        if not (ref := dig(parent, *path)):
            return None
        kind = GroupKind(ref.get("apiGroup") or group_of(ref.get("apiVersion", "")), ref["kind"])
        found = await self._finder.find(kind, Key(parent.namespace, ref["name"]))
        return found if found and "spec" in found else None

    async def _copy(self, template: Json, name: str, found: list[pins.Pin]) -> None:
        """The Cluster owns the copy from the start, so that a backup or a move takes it along before it is used."""
        owners = to_json([graph.reference(self._cluster, Flags.PLAIN)])
        metadata = {"name": name, "namespace": self._cluster.namespace, "ownerReferences": owners}
        body = {
            "apiVersion": template["apiVersion"],
            "kind": template["kind"],
            "metadata": metadata,
            "spec": deepcopy(template["spec"]),
        }
        for pin in found:
            reduce(getitem, pin.path[:-1], body)[pin.path[-1]] = pin.successor  # type: ignore[arg-type,index]
        kind = await self._finder.client.discover(template["apiVersion"], template["kind"])
        if (kind, body) not in self.copies:
            self.copies.append((kind, body))
            self.warnings.append(
                f"{kind.kind} {name} is a new copy, with {found[0].successor} in {found[0]}. That image must exist"
            )


def _kind_of(obj: Json) -> GroupKind:
    return GroupKind(group_of(obj["apiVersion"]), obj["kind"])
