"""Writes a transfer set to the target, paused and owners first. What an earlier run has done is not done again."""

from collections.abc import Callable
from contextlib import suppress

from capyard.api import keys
from capyard.commands.transfer import arrival, checkpoints, cleaning, field_managers
from capyard.commands.transfer.checkpoints import Checkpoint, Move, Stage
from capyard.commands.transfer.dry_run import without_tokens
from capyard.commands.transfer.management_cluster import ManagementCluster
from capyard.commands.transfer.preflight import Preflight
from capyard.commands.transfer.transfer_set import BINDING, Item
from capyard.errors import Failure
from capyard.kube.api import ApiError, Conflict, KubeError, NotFound
from capyard.kube.core import Namespace
from capyard.kube.objects import ORPHAN, Json, dig, to_json
from capyard.kube.patches import merge_patch
from capyard.manifests import refusals
from capyard.ownership.links import CLUSTER, MACHINE, Ref
from capyard.query.catalog import each
from capyard.snapshot.model import Saved

_TRIES = 10


async def write(
    target: ManagementCluster,
    found: Preflight,
    warn: Callable[[str], None],
    move: Move | None = None,
    *,
    is_drill: bool = False,
) -> None:
    """Creates the objects that the target lacks, and keeps `found.live` current."""
    await create_namespaces(target, found)
    writer = _Writer(target, found, move, warn, is_drill)
    for stage in found.transfer.stages:
        await each(filter(found.concerns, stage), writer.write)
    await each(filter(found.concerns, found.transfer.items.values()), writer.delete_again)


async def create_namespaces(target: ManagementCluster, found: Preflight) -> None:
    for name in found.new_namespaces:
        with suppress(Conflict):
            await target.api.create(Namespace.KIND, found.transfer.namespaces[name], manager=field_managers.OURS)


class _Writer:
    def __init__(
        self,
        target: ManagementCluster,
        found: Preflight,
        move: Move | None,
        warn: Callable[[str], None],
        is_drill: bool,
    ) -> None:
        self._is_drill = is_drill
        self._target, self._api, self._move, self._warn = target, target.api, move, warn
        self._transfer, self._live, self._begun = found.transfer, found.live, found.begun

    async def write(self, item: Item) -> None:
        try:
            await self._write(item)
        except KubeError as error:
            raise Failure(f"Cannot write {item}: {without_tokens(str(error))}") from None

    async def _write(self, item: Item) -> None:
        owners = await self._owners(item)
        managers = await self._managers(item)
        live = self._live.get(item.ref)
        is_new = live is None
        if live is None:
            live = await self._create(item, list(owners.values()), managers.creator)
        live = self._live[item.ref] = await self._join(item, live, list(owners.values()))
        if is_new or self._may_lack_status(item, live):
            await self._write_status(item, live, managers.of_status)
        if managers.managed_fields and (is_new or field_managers.is_pending(live.head)):
            managed_fields = field_managers.relinked(
                managers.managed_fields, {old: new["uid"] for old, new in owners.items()}
            )
            await self._target.patch(live.head, {"metadata": {"managedFields": managed_fields}})

    async def _owners(self, item: Item) -> dict[str, Json]:
        """The new owner references, by their saved UIDs.

        Each names an owner that the target has, at a served version.
        """
        owners = {}
        for ref, saved in item.owners:
            owner, kind = self._live.get(ref), await self._target.kind(ref.kind)
            if owner and kind and (ref in self._transfer.items or not owner.head.deleting):
                now = {"apiVersion": kind.api_version, "name": owner.head.name, "uid": owner.head.metadata.uid}
                owners[saved.uid if saved.uid not in owners else now["uid"]] = to_json(saved) | now
        return owners

    async def _managers(self, item: Item) -> field_managers.FieldManagers:
        parent, served = self._parent(item), (await self._target.catalog.groups()).get(item.kind.group, ())
        managers = field_managers.managers_of(item.saved, parent, served)
        is_part = item.controller is not None and item.controller.kind == MACHINE
        # Upstream's controllers need managedFields to update a part's spec in place. Ours do without.
        if (
            is_part
            and parent
            and field_managers.is_settled(item.saved, parent)
            and await arrival.runs_capyard(self._target)
        ):
            return managers._replace(creator=field_managers.OURS, managed_fields=[])
        return managers

    def _parent(self, item: Item) -> Saved | None:
        parent = self._transfer.items.get(item.controller) if item.controller else None
        if parent and parent.ref.kind == MACHINE:
            return self._parent(parent)
        return parent.saved if parent and item.kind.group else None

    async def _create(self, item: Item, owners: list[Json], manager: str) -> Saved:
        body = cleaning.to_create(item.saved)
        if owners:
            body["metadata"]["ownerReferences"] = owners
        if item.ref.kind == CLUSTER:
            was_paused, contents, move = (
                checkpoints.is_paused(item.saved),
                self._transfer.contents(item.ref.key),
                self._move,
            )
            checkpoint = Checkpoint(
                format=checkpoints.FORMAT, stage=Stage.ARRIVING, was_paused=was_paused, contents=contents, move=move
            )
            body = merge_patch(body, checkpoints.pausing(item.saved.head, checkpoint))
            body = merge_patch(body, {"metadata": {"annotations": {keys.DRILL: "true"}}}) if self._is_drill else body
        elif item.needs_own_pause:
            body = merge_patch(
                body, checkpoints.pausing(item.saved.head, Checkpoint(format=checkpoints.FORMAT, stage=Stage.ARRIVING))
            )
        try:
            return Saved.of(await self._api.create(item.kind, body, manager=manager))
        except Conflict:
            if item.ref.kind != BINDING:
                raise
            return Saved.of(await self._api.get(item.kind, item.ref.key))

    async def _join(self, item: Item, live: Saved, owners: list[Json]) -> Saved:
        """Adds the saved owners to an object that was there already, and the saved records to an add-on binding."""
        for _ in range(_TRIES):
            metadata = live.head.metadata
            has = {owner.uid for owner in metadata.owner_references}
            gained = [
                owner
                for owner in owners
                if owner["uid"] not in has and not (owner.get("controller") and live.head.controller)
            ]
            spec = _with_saved_records(item.saved, live) if item.ref.kind == BINDING else {}
            if not gained and not spec:
                break
            references = [*to_json(metadata.owner_references), *gained]
            patch = {"metadata": {"resourceVersion": metadata.resource_version, "ownerReferences": references}}
            with suppress(Conflict):
                return await self._target.patch(live.head, patch | spec)
            live = Saved.of(await self._api.get(item.kind, item.ref.key))
        else:
            raise Failure(f"Cannot write {item}: it keeps changing")
        return live

    def _may_lack_status(self, item: Item, live: Saved) -> bool:
        if item.cluster and not item.is_template:
            return item.cluster in self._begun and self._begun[item.cluster].stage is Stage.ARRIVING
        return checkpoints.ANNOTATION in live.head.annotations or (item.is_template and not live.body().get("status"))

    async def _write_status(self, item: Item, live: Saved, manager: str) -> None:
        status = cleaning.status_for(item.saved, live.head, item.cluster.name if item.cluster else "")
        stored = live.body().get("status") or {}
        if merge_patch(stored, status) == stored:
            return
        try:
            try:
                await self._api.patch(
                    item.kind, item.ref.key, {"status": status}, subresource="status", manager=manager
                )
            except NotFound:  # The kind keeps its status with the rest.
                await self._api.patch(item.kind, item.ref.key, {"status": status}, manager=manager)
        except ApiError as error:
            if isinstance(error, NotFound) or not refusals.blames_input(error):
                raise
            self._warn(f"{item} starts without its status, which was refused: {without_tokens(str(error))}")

    async def delete_again(self, item: Item) -> None:
        """Deletes the copy of an object that was being deleted.

        A Machine that outlived its deletion would cost its set a healthy one. The finalizers keep the object, and
        nothing happens to its host while the cluster is paused.
        """
        head, live = item.saved.head, self._live[item.ref].head
        if not (item.cluster and head.deleting and live.metadata.finalizers) or live.deleting:
            return
        above = [self._transfer.items.get(ref) for ref in (Ref(CLUSTER, item.cluster), item.controller) if ref]
        if ORPHAN in head.metadata.finalizers or any(each and each.saved.head.deleting for each in above):
            return
        try:
            await self._api.delete(item.kind, item.ref.key, uid=live.metadata.uid)
        except ApiError as error:
            if not refusals.blames_input(error):
                raise
            self._warn(f"{item} was being deleted, and the target refuses that: {error}")


def _with_saved_records(saved: Saved, live: Saved) -> Json:
    """A patch that restores a binding's entries. An add-on set on the target makes a blank one for a new Cluster."""

    def by_set(binding: Saved) -> dict[str, Json]:
        return {dig(each, "clusterResourceSetName"): each for each in dig(binding.spec(), "bindings") or ()}

    def has_applied(entry: Json | None) -> bool:
        return any(dig(each, "applied") for each in dig(entry, "resources") or ())

    stored = by_set(live)
    lost = {name: entry for name, entry in by_set(saved).items() if has_applied(entry) > has_applied(stored.get(name))}
    return {"spec": {"bindings": list((stored | lost).values())}} if lost else {}
