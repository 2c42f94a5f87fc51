"""Finds where a template ties its hosts to a Kubernetes version, which a new `version` alone would not change."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from capyard.api import versions
from capyard.kube.objects import FieldPath, spelled

_FIXED_IMAGE = re.compile(r"\.(ami\.id|ami|image\.id|imageID|imageId|image\.url|templateID|imageRef|customImage)$")
_FILE_ENDING = r"(\.(qcow2|raw|img|ova|iso|gz|xz))*"


class Pin(NamedTuple):
    path: FieldPath
    value: str
    successor: str | None
    """The value for the new version. None unless the old one simply ends with the old version."""

    def __str__(self) -> str:
        return spelled(self.path)


def find(value: Any, old: str, new: str, path: FieldPath = ()) -> list[Pin]:
    """The texts that name the old version, or its minor version where the upgrade leaves that."""
    before, after = versions.parse(old), versions.parse(new)
    patch = r"(?:[._-]\d+)" + "?" * (before.minor != after.minor)
    names_it = re.compile(rf"(?<![\d.]){before.major}[._-]{before.minor}{patch}(?!\.?\d)")
    found = []
    for place, text in _texts(value, path):
        if (named := names_it.findall(text)) and not all(re.sub("[_-]", ".", x) == _numbers(new) for x in named):
            found.append(
                Pin(
                    place,
                    text,
                    _with_version(text, old, new, then=f"{_FILE_ENDING}$")
                    if len(named) == 1 and " " not in text
                    else None,
                )
            )
    return found


def fixed_images(value: Any, path: FieldPath = ()) -> list[str]:
    """The fields that name an image by an ID, which says nothing of its version."""
    return [spelled(place) for place, _ in _texts(value, path) if _FIXED_IMAGE.search(spelled(place))]


def successor_name(name: str, old: str, new: str) -> str:
    """The name of a template's copy for the new version."""
    return _with_version(name, old, new) or f"{name[:230]}-v{_numbers(new).replace('.', '-')}"


def _with_version(text: str, old: str, new: str, then: str = r"(?!\d)") -> str | None:
    for mark in ".-_":
        spelling, replacement = (_numbers(each).replace(".", mark) for each in (old, new))
        changed, count = re.subn(rf"(?<![\d.]){re.escape(spelling)}(?={then})", replacement, text, count=1)
        if count:
            return changed
    return None


def _numbers(version: str) -> str:
    return str(versions.parse(version).finalize_version())


def _texts(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            if step != "metadata":
                yield from _texts(part, (*path, step))
