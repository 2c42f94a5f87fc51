"""Finds recorded upgrades that nothing carries on."""

from collections.abc import Iterator

from capyard.api import conditions, upgrade
from capyard.api.cluster import Cluster
from capyard.doctor.findings import Code, Finding
from capyard.doctor.inventory import Inventory
from capyard.kube.objects import dig
from capyard.ownership.links import ref_of


def check(inventory: Inventory) -> Iterator[Finding]:
    for cluster in inventory.all(Cluster):
        ref, cure = ref_of(cluster), f"{upgrade.ways_out(cluster)}."
        try:
            record = upgrade.recorded(cluster)
        except upgrade.Unreadable as error:
            yield Finding(Code.UPGRADE_UNFINISHED, ref, f"{error}.", cure)
            continue
        stated = {each.get("type"): each for each in dig(inventory.status(ref), "conditions") or ()}
        if record is None or cluster.deleting or cluster.spec.paused or not stated:
            continue
        if (reported := stated.get(upgrade.CONDITION)) is None:
            message = f"No controller carries on its upgrade to {record.to}, so only a running command does."
            yield Finding(Code.UPGRADE_UNFINISHED, ref, message, cure)
        elif (reported.get("status"), reported.get("reason")) == (conditions.TRUE, upgrade.HALTED):
            yield Finding(Code.UPGRADE_UNFINISHED, ref, f"{reported.get('message', '').partition('. ')[0]}.", cure)
