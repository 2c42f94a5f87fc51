"""Kubernetes versions. Stored objects may lack the leading `v`, so every comparison goes through here.

Parsed versions are in semantic order: a pre-release comes before its release, and a build does not count.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from semver import Version

_NUMBERS_AND_SUFFIX = re.compile(r"v?([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+)([-+].*)?)?)?")


class Minor(NamedTuple):
    """A minor version, such as v1.34. It can be compared with a plain pair of numbers."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}"

    @property
    def next(self) -> "Minor":
        return Minor(self.major, self.minor + 1)


def normalize(version: str) -> str:
    """The version with its leading `v`. An empty version stays empty."""
    return version if not version or version.startswith("v") else f"v{version}"


def same_version(a: str, b: str) -> bool:
    """Whether two versions differ by the leading `v` at most. Another build is another version."""
    return normalize(a) == normalize(b)


def same_release(a: str, b: str) -> bool:
    """Whether two versions are the same, but for a vendor's suffix on one of them, as in v1.34.2-eks-1."""
    shorter, longer = sorted((normalize(a), normalize(b)), key=len)
    return longer == shorter or longer.startswith((f"{shorter}-", f"{shorter}+"))


def is_later(a: str, b: str) -> bool:
    """Whether going from `b` to `a` is an upgrade. Raises ValueError.

    Another build of one release counts, as from v1.33.1+rke2r1 to v1.33.1+rke2r2, unless both are numbers that fall.
    """
    new, old = parse(a), parse(b)
    if new != old:
        return new > old
    after, before = new.build or "", old.build or ""
    return int(after) > int(before) if after.isdecimal() and before.isdecimal() else after != before


def parse(version: str) -> "Version":
    """Reads a version as tolerantly as Cluster API does: `1.33` is 1.33.0. Raises ValueError.

    Managed control planes, such as EKS, write their versions with two numbers.
    """
    if found := _NUMBERS_AND_SUFFIX.fullmatch(version.strip()):
        *numbers, suffix = found.groups("")
        return parse_strictly(".".join(number.lstrip("0") or "0" for number in numbers) + suffix)
    raise _not_a_version(version)


@lru_cache(maxsize=256)
def parse_strictly(version: str) -> "Version":
    """Reads a version that has all three numbers, as admission and kubeadm demand. Raises ValueError."""
    # Imported here because it takes 8 ms, and most commands never parse a version.
    from semver import Version

    try:
        return Version.parse(version.removeprefix("v"))
    except ValueError:
        raise _not_a_version(version) from None


def parse_image_tag(tag: str) -> "Version":
    """As `parse`, for an image's tag, which has `_` where a version has `+`. Raises ValueError."""
    return parse(tag.replace("_", "+"))


def minor_of(version: str) -> Minor:
    """Raises ValueError."""
    parsed = parse(version)
    return Minor(parsed.major, parsed.minor)


def sort_key(version: str) -> tuple["Version", str]:
    """Sorts versions from the oldest to the newest. Text that is not a version comes first."""
    try:
        return parse(version), version
    except ValueError:
        return parse("0"), version


def _not_a_version(text: str) -> ValueError:
    return ValueError(f"{text!r} is not a semantic version such as v1.34.2")
