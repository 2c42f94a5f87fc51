"""The ledger's entries, which say what happened at a site. Users and tests read them, so fields are never removed."""

from datetime import datetime
from typing import Literal

from capyard.kube.objects import Model

FORMAT = 1

Event = Literal[
    "site-created",
    "site-destroyed",
    "host-created",
    "host-destroyed",
    "host-stopped",
    "host-started",
    "host-upgraded",
    "init",
    "join",
    "boot-failed",
    "member-added",
    "member-removed",
    "member-removal-refused",
    "leader-moved",
    "quorum-lost",
    "quorum-regained",
]


class Entry(Model):
    format: int
    time: datetime
    site: str
    cluster: str
    event: Event
    host: str = ""
    detail: str = ""
