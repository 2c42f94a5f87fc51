"""The names of a topology's objects.

A name's random characters are drawn from a seed, which is the Cluster's UID. Whoever decides next therefore picks the
same name, and an object cannot be made twice.
"""

import random
import re
from collections.abc import Mapping
from typing import NamedTuple

from capyard.api import naming, templates
from capyard.api.common import DNS_SUBDOMAIN
from capyard.topology.blueprint import CONTROL_PLANE, INFRASTRUCTURE, Blueprint, Part, Piece
from capyard.topology.sandbox import Rejected, Sandbox


class Naming(NamedTuple):
    """All that the name of a part's main object depends on."""

    part: Part
    template: str
    cluster: str
    seed: str


def naming_of(blueprint: Blueprint, part: Part, seed: str) -> Naming:
    spec = blueprint.cls.spec
    fixed = {INFRASTRUCTURE: spec.infrastructure.naming, CONTROL_PLANE: spec.control_plane.naming}
    template = (fixed[part] if part in fixed else blueprint.workers[part].cls.naming).template
    return Naming(part, template, blueprint.key.name, seed)


async def from_template(wanted: Naming, sandbox: Sandbox, account: str) -> str:
    """The name that the class's naming template gives. Raises Rejected."""
    return await sandbox.run(account, _from_template, wanted)


def plain(cluster: str, part: Part, piece: Piece, seed: str, after: str = "") -> str:
    """A name such as `<cluster>-<entry>-xxxxx`. `after` is the name of the template that this one replaces."""
    suffix = _suffix(seed, part, piece, after)
    return naming.shortened("-".join(filter(None, (cluster, part.entry, suffix))), suffix)


def name_from(template: str, cluster_name: str, random: str, entry: tuple[str, str] | None = None) -> str:
    """`entry` is like `("machineDeployment", "md-0")`. Raises `templates.TemplateError`."""
    workers: Mapping[str, object] = {entry[0]: {"topologyName": entry[1]}} if entry else {}
    values = {"cluster": {"name": cluster_name}, "random": random, **workers}
    return naming.shortened(templates.render(template, values), random)


def _from_template(wanted: Naming) -> str:
    part = wanted.part
    entry = (part.role.removesuffix("s"), part.entry) if part.entry else None
    try:
        name = name_from(wanted.template, wanted.cluster, _suffix(wanted.seed, part, Piece.MAIN), entry)
    except templates.TemplateError as error:
        raise Rejected(f"The naming template of {part} fails: {error}") from None
    if not re.fullmatch(DNS_SUBDOMAIN, name):
        raise Rejected(f"The naming template of {part} gives {name!r}, which cannot be an object's name")
    return name


def _suffix(seed: str, part: Part, piece: Piece, after: str = "") -> str:
    return naming.random_suffix(random.Random(f"{seed}/{part}/{piece}/{after}"))
