"""Ordered sets, of which a fleet has hundreds of thousands. Most are small, and a tuple is a fifth of a dict's size."""

from collections.abc import Hashable
from typing import TypeVar

H = TypeVar("H", bound=Hashable)

Members = tuple[H, ...] | dict[H, None]

_FEW = 16


def added(members: Members[H], new: H) -> Members[H]:
    """`new` must not be a member. `members` must not be used afterwards."""
    if isinstance(members, tuple) and len(members) < _FEW:
        return (*members, new)
    many = members if isinstance(members, dict) else dict.fromkeys(members)
    many[new] = None
    return many


def removed(members: Members[H], old: H) -> Members[H]:
    """`old` must be a member. `members` must not be used afterwards."""
    if isinstance(members, dict):
        del members[old]
        return members
    place = members.index(old)
    return members[:place] + members[place + 1 :]
