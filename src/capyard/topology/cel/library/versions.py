"""Kubernetes' functions of semantic versions and of quantities, which share their comparisons."""

import operator
import re
from fractions import Fraction

from semver import Version

from capyard.topology.cel.library.overloads import define, define_type, succeeds
from capyard.topology.cel.values import CelError

_QUANTITY = re.compile(r"([-+]?(?:[0-9]{1,99}\.?[0-9]{0,99}|\.[0-9]{1,99}))(?:[eE]([-+]?[0-9]{1,3})|([A-Za-z]*))")
_SUFFIXES = {suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)}
_SUFFIXES |= {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)}


def _semver(text: str, normalize: bool = False) -> Version:
    """With `normalize`, a leading v, leading zeros and missing numbers are allowed."""
    if normalize:
        parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    return Version.parse(text)


def _quantity(text: str) -> Fraction:
    if not (found := _QUANTITY.fullmatch(text)) or (found[3] or "") not in _SUFFIXES:
        raise ValueError("the string is not a quantity such as 500m or 2Gi")
    return Fraction(found[1]) * Fraction(10) ** int(found[2] or 0) * _SUFFIXES[found[3] or ""]


def _is_integer(quantity: Fraction) -> bool:
    return quantity.denominator == 1 and -(2**63) <= quantity < 2**63


def _as_integer(quantity: Fraction) -> int:
    if not _is_integer(quantity):
        raise CelError("cannot convert value to integer")
    return int(quantity)


def _compare(left: Fraction, right: Fraction | int = 0) -> int:
    return (left > right) - (left < right)


define_type("Semver", Version)
for last in ("", "bool"):
    define(f"semver string {last} -> Semver", _semver)
    define(f"isSemver string {last} -> bool", succeeds(_semver))
for part in ("major", "minor", "patch"):
    define(f".{part} Semver -> int", operator.attrgetter(part))

define_type("Quantity", Fraction)
define("quantity string -> Quantity", _quantity)
define("isQuantity string -> bool", succeeds(_quantity))
define("sign Quantity -> int", _compare)
define(".isInteger Quantity -> bool", _is_integer)
define(".asInteger Quantity -> int", _as_integer)
define(".asApproximateFloat Quantity -> double", float)
for other in ("Quantity", "int"):
    define(f".add Quantity {other} -> Quantity", operator.add)
    define(f".sub Quantity {other} -> Quantity", operator.sub)

for kind in ("Semver", "Quantity"):
    define(f".isLessThan {kind} {kind} -> bool", operator.lt)
    define(f".isGreaterThan {kind} {kind} -> bool", operator.gt)
    define(f".compareTo {kind} {kind} -> int", _compare)
