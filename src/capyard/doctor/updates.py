"""Finds in-place updates that have failed or do not end. They have no timeout of their own."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from capyard.api import conditions, in_place
from capyard.api.machine import Machine
from capyard.doctor.findings import Code, Finding
from capyard.doctor.health import conditions_of, described
from capyard.doctor.inventory import Inventory
from capyard.kube.objects import dig
from capyard.ownership.links import ref_of

_LONGEST = timedelta(minutes=30)


def check(inventory: Inventory) -> Iterator[Finding]:
    for machine in (each for each in inventory.all(Machine) if in_place.is_updating(each) and not each.deleting):
        found = conditions_of(inventory, ref_of(machine)).get("Updating")
        if dig(found, "status") != conditions.TRUE:
            continue
        if dig(found, "reason") == "InPlaceUpdateFailed" or _age(inventory, found) > _LONGEST:
            cure = "Mend the extension that serves UpdateMachine, or delete the Machine to have it replaced."
            yield Finding(Code.UPDATE_STUCK, ref_of(machine), described(found), cure)


def _age(inventory: Inventory, condition: object) -> timedelta:
    try:
        return inventory.taken - msgspec.convert(dig(condition, "lastTransitionTime"), datetime)
    except (msgspec.ValidationError, TypeError):
        return timedelta(0)
