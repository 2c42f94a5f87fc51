"""Finds runtime extensions that clusters need and that are missing or do not answer."""

from collections import defaultdict
from collections.abc import Iterator

from capyard.api import conditions, keys, reliance
from capyard.api.extension import DISCOVERED, ExtensionConfig
from capyard.doctor.findings import Code, Edge, Finding, Flaw
from capyard.doctor.inventory import Inventory
from capyard.kube.objects import dig
from capyard.ownership.links import CLUSTER, SECRET, Ref, ref_of
from capyard.snapshot import extensions
from capyard.snapshot.extensions import EXTENSION
from capyard.snapshot.model import Saved


def check(inventory: Inventory) -> Iterator[Finding]:
    missing = defaultdict[Ref, dict[Ref, Saved]](dict)
    for holder, link in inventory.object_graph.absent(inventory.snapshot.objects):
        if link.target.kind == EXTENSION and inventory.covers(EXTENSION):
            missing[link.target][holder.ref] = holder
    for config, users in missing.items():
        yield from (_missing(inventory, config, user) for user in users.values())
    for found in extensions.decoded(each.body() for each in inventory.snapshot.objects if each.ref.kind == EXTENSION):
        yield from _failing(inventory, found)
    for saved in inventory.snapshot.objects:
        if saved.ref.kind == CLUSTER and keys.PATCH_REPLIES in saved.head.annotations:
            yield from _changed_answer(inventory, saved)


def _missing(inventory: Inventory, config: Ref, user: Saved) -> Finding:
    cure = "Install the extension, and apply its ExtensionConfig."
    if user.ref.kind == CLUSTER:
        cure += f" {reliance.how_to_skip(user.head, config.key.name)}."
    message = f"It needs {config}, which {inventory.absence}."
    return Finding(Code.EXTENSION_MISSING, user.ref, message, cure, edges=(Edge(user.ref, config, Flaw.MISSING),))


def _failing(inventory: Inventory, config: ExtensionConfig) -> Iterator[Finding]:
    found, secret = conditions.find(config.status.conditions, DISCOVERED), config.ca_secret
    if found and found.status == conditions.FALSE:
        cure = "Start the extension, or correct its address and its CA bundle."
        yield Finding(Code.EXTENSION_DOWN, ref_of(config), f"{found.message}.", cure)
    elif secret and _is_absent(inventory, ref := Ref(SECRET, secret)):
        message = f"Its annotation {keys.INJECT_CA} names {ref}, which {inventory.absence}."
        yield Finding(Code.EXTENSION_CA_MISSING, ref_of(config), message, "Create the Secret, or correct the name.")


def _is_absent(inventory: Inventory, ref: Ref) -> bool:
    return ref not in inventory.saved and ref not in inventory.snapshot.unread and inventory.covers(ref.kind)


def _changed_answer(inventory: Inventory, cluster: Saved) -> Iterator[Finding]:
    for condition in dig(inventory.status(cluster.ref), "conditions") or ():
        if dig(condition, "type") == "TopologyReconciled" and keys.ACCEPT_PATCHES in str(dig(condition, "message")):
            cure = "Go back to the extension's earlier version, or accept the change."
            yield Finding(Code.EXTENSION_CHANGED, cluster.ref, f"{condition['message']}.", cure)
