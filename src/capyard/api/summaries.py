"""Two conditions by which a Cluster speaks for its parts, so that listing a fleet need not read them all."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from capyard.api import conditions, keys
from capyard.api.common import Condition
from capyard.kube.objects import Resource, dig

EXPIRY, PARTS = "CertificateExpiryKnown", "PartsReconciled"

_EXPIRY_MESSAGE = re.compile(r"The first to expire is that of (\S+) (\S+), at (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")


def expiry(kind: str, name: str, at: datetime) -> Condition:
    """The condition that names the cluster's first certificate to expire."""
    message = f"The first to expire is that of {kind} {name}, at {at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return conditions.true(EXPIRY, "Known", message)


def first_expiry(stated: Iterable[Condition]) -> datetime | None:
    """The time in a Cluster's `expiry` condition. None if it has none, as under upstream."""
    condition = conditions.find(stated, EXPIRY)
    found = _EXPIRY_MESSAGE.fullmatch(condition.message) if condition else None
    return datetime.fromisoformat(found[3]) if found else None


def pause_of(part: Resource) -> str:
    """What pauses one part of a cluster, apart from a pause of the Cluster. Empty if nothing does."""
    if keys.PAUSED in part.annotations:
        return f"the annotation {keys.PAUSED}"
    return "spec.paused" if dig(part, "spec", "paused") is True else ""
