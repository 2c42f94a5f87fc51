"""Kubernetes versions. Stored objects may lack the leading `v`, so every comparison goes through here."""

import re
from dataclasses import dataclass
from functools import total_ordering

_NUMBER = r"0|[1-9][0-9]*"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"v?({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


@total_ordering
@dataclass(frozen=True, slots=True)
class Version:
    """Ordered as semantic versions are: a pre-release comes before its release, and build metadata does not count."""

    major: int
    minor: int
    patch: int = 0
    prerelease: str = ""

    def __lt__(self, other: "Version") -> bool:
        return self._rank() < other._rank()

    def _rank(self) -> tuple[int, int, int, bool, list[tuple[int, int, str]]]:
        labels = [(0, int(label), "") if label.isdigit() else (1, 0, label) for label in self.prerelease.split(".")]
        return self.major, self.minor, self.patch, not self.prerelease, labels


def normalize(version: str) -> str:
    """The version with its leading `v`. No version stays no version."""
    return version if not version or version.startswith("v") else f"v{version}"


def same_version(a: str, b: str) -> bool:
    """Whether two versions differ by the leading `v` at most. Another build is another version."""
    return normalize(a) == normalize(b)


def same_release(a: str, b: str) -> bool:
    """A vendor's suffix on one side only, as in v1.34.2-eks-1 or v1.34.2+k3s1, is no difference."""
    shorter, longer = sorted((normalize(a), normalize(b)), key=len)
    return longer == shorter or longer.startswith((f"{shorter}-", f"{shorter}+"))


def parse(version: str) -> Version:
    """Read `v1.34.2` or `1.34.2`, with any pre-release and build parts. Raises ValueError for anything else."""
    match = _SEMVER.fullmatch(version)
    if not match:
        raise ValueError(f"{version!r} is not a semantic version such as v1.34.2")
    major, minor, patch, prerelease = match.groups("")
    return Version(int(major), int(minor), int(patch), prerelease)


def parse_image_tag(tag: str) -> Version:
    """As `parse`, for tags such as `1.11` or `v1.11.3_vendor.1`: a tag cannot hold a `+`. Raises ValueError."""
    if not (match := re.fullmatch(r"v?([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+)([-_].*)?)?)?", tag)):
        raise ValueError(f"{tag!r} is not a version such as v1.12.1")
    *numbers, rest = match.groups("")
    return parse(".".join(str(int(number or 0)) for number in numbers) + rest.replace("_", "+"))
