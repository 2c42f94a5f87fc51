"""Reads a stored object into its model.

The API server's test of a time is looser than RFC 3339: it stores the year 0000, or the offset +99:99. No webhook sees
a status, and one object that cannot be read would stop the watch of its whole kind. So such a time counts as unset.
"""

import re
from functools import reduce
from operator import getitem
from typing import TypeVar

import msgspec

from capyard.kube.objects import Resource

R = TypeVar("R", bound=Resource)

_BAD_TIME = "Invalid RFC3339 encoded datetime"


def stored(data: bytes, model: type[R]) -> R:
    try:
        return msgspec.json.decode(data, type=model)
    except msgspec.ValidationError as error:
        if not str(error).startswith(_BAD_TIME):
            raise
    body, last = msgspec.json.decode(data), None
    while True:
        try:
            return msgspec.convert(body, model)
        except msgspec.ValidationError as error:
            fault, _, where = str(error).rpartition(" - at ")
            # What cannot do without its time goes with it.
            if fault not in (_BAD_TIME, f"Object missing required field `{last}`"):
                raise
            *parents, last = (name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", where))
            del reduce(getitem, parents, body)[last]
