"""What Sim witnessed. Users and tests assert on these entries, so their fields only ever grow."""

from datetime import datetime
from typing import Literal

from capyard.kube.objects import Model

FORMAT = 1

Happening = Literal[
    "site-created",
    "site-destroyed",
    "host-created",
    "host-destroyed",
    "host-stopped",
    "host-started",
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
    event: Happening
    host: str = ""
    detail: str = ""
