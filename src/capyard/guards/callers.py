"""Telling the controllers' requests from everybody else's.

The user alone does not tell, since a person may share the kubeconfig that `capyard run` was given. But the controllers
write under field managers of their own, and delete only on condition of both UID and resource version, as no command
does. The guards are against accidents: whoever imitates all that means it.

Each test is here twice, the second time in CEL, with which the API server spares the controllers a call.
"""

import re

import msgspec

from capyard.kube.admission import Request
from capyard.kube.objects import dig

_MANAGERS = "^(capyard|capi-[a-z]+|machinepool-controller)$"
_PRECONDITIONS = ("uid", "resourceVersion")


def is_own_write(request: Request, user: str) -> bool:
    manager = dig(request.options, "fieldManager") or ""
    return request.user_info.username == user and re.match(_MANAGERS, manager) is not None


def own_write(user: str) -> str:
    manager = "request.options.fieldManager"
    return f"{_is(user)} && has({manager}) && {manager}.matches({literal(_MANAGERS)})"


def is_own_deletion(request: Request, user: str) -> bool:
    exact = all(dig(request.options, "preconditions", name) for name in _PRECONDITIONS)
    return request.user_info.username == user and exact


def own_deletion(user: str) -> str:
    preconditions = "request.options.preconditions"
    return " && ".join((_is(user), f"has({preconditions})", *(f"has({preconditions}.{n})" for n in _PRECONDITIONS)))


def literal(value: object) -> str:
    """JSON's strings and lists are CEL's too."""
    return msgspec.json.encode(value).decode()


def _is(user: str) -> str:
    return f"request.userInfo.username == {literal(user)}"
