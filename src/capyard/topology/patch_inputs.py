"""What a class's inline patches read, as far as their text shows. Nothing is rendered."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from capyard.api.clusterclass import ClassPatch
from capyard.kube.objects import dig

UNSTABLE = frozenset(
    {"ago", "bcrypt", "encryptAES", "htpasswd", "randInt", "shuffle", "genPrivateKey"}
    | {f"gen{what}{key}" for what in ("CA", "SelfSignedCert", "SignedCert") for key in ("", "WithKey")}
)
"""Sprig calls these functions hermetic, but they depend on chance or on the time."""

_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|`[^`]*`|/\*.*?\*/', re.DOTALL)
_FUNCTION = re.compile(r"(?<![\w.$])\w+")


def patches_in(spec: object) -> list[ClassPatch]:
    """The patches of a saved class, at any API version. There are none if they cannot be read."""
    try:
        return msgspec.convert(dig(spec, "patches") or [], list[ClassPatch])
    except msgspec.ValidationError:
        return []


def read_for_machines(patch: ClassPatch, pattern: str) -> list[str]:
    """The variables that match a regular expression, in the definitions that reach more than the InfraCluster."""
    return list(dict.fromkeys(found[0] for found in re.finditer(pattern, " ".join(_texts_for_machines(patch)))))


def unstable_functions(patch: ClassPatch) -> list[str]:
    """The functions that a patch calls, and that give another result each time."""
    templates = (dig(each, "valueFrom", "template") or "" for one in patch.definitions for each in one.json_patches)
    return sorted(UNSTABLE.intersection(_functions([patch.enabled_if, *templates])))


def _functions(templates: Iterable[str]) -> Iterator[str]:
    for action in (each for template in templates for each in _ACTION.findall(template)):
        yield from _FUNCTION.findall(_STRING_OR_COMMENT.sub(" ", action))


def _texts_for_machines(patch: ClassPatch) -> Iterator[str]:
    for definition in patch.definitions:
        targets = definition.selector.match_resources
        workers = (targets.machine_deployment_class, targets.machine_pool_class)
        if targets.control_plane or any(each and each.names for each in workers):
            yield patch.enabled_if
            for change in definition.json_patches:
                yield from (dig(change, "valueFrom", name) or "" for name in ("variable", "template"))
