"""Telling the controllers' and the garbage collector's requests from everybody else's.

The user alone does not tell, since a person may share the kubeconfig that `capyard run` was given. But the controllers
write under field managers of their own, and delete only on condition of both UID and resource version, as no command
does. The guards are against accidents: whoever imitates all that means it.

Each test is here twice, the second time in CEL, with which the API server spares a call.
"""

import re

import msgspec

from capyard.api.bootstrap import KubeadmConfig
from capyard.kube.admission import Request
from capyard.kube.objects import Resource, dig

_MANAGERS = "^(capyard|capi-[a-z]+|machinepool-controller)$"
_PRECONDITIONS = ("uid", "resourceVersion")
_COLLECTORS = ("system:kube-controller-manager", "system:serviceaccount:kube-system:generic-garbage-collector")
_OUR_OWNERS = "cluster.x-k8s.io/"
_BOOTSTRAP = KubeadmConfig.KIND.group


def is_own_write(request: Request, user: str) -> bool:
    manager = dig(request.options, "fieldManager") or ""
    return request.user_info.username == user and re.match(_MANAGERS, manager) is not None


def own_write(user: str) -> str:
    manager = "request.options.fieldManager"
    return f"{_is(user)} && has({manager}) && {manager}.matches({literal(_MANAGERS)})"


def is_own_deletion(request: Request, user: str) -> bool:
    return request.user_info.username == user and _is_exact(request)


def own_deletion(user: str) -> str:
    return f"{_is(user)} && {_conditional(*_PRECONDITIONS)}"


def is_collector(request: Request) -> bool:
    """The namespace controller may be the same user, but sets no condition."""
    return request.user_info.username in _COLLECTORS and bool(dig(request.options, "preconditions", "uid"))


def is_routine(request: Request, obj: Resource) -> bool:
    """Whether a Secret, ConfigMap or bootstrap config goes in a way that a teardown or a move repeats for each Machine.

    The collector takes it after its controller, which was guarded. A namespace takes its bootstrap data, in requests
    with no name. A move takes Secrets and ConfigMaps on exact conditions, and does not annotate them first.
    """
    group, owner = obj.group_kind.group, obj.controller.api_version if obj.controller else ""
    if is_collector(request) and group in ("", _BOOTSTRAP) and _OUR_OWNERS in owner:
        return True
    is_moved = _is_exact(request) and not is_collector(request)
    return not group and (is_moved or (not request.name and owner.startswith(f"{_BOOTSTRAP}/")))


def routine() -> str:
    def controlled(test: str) -> str:
        owners = "oldObject.metadata.ownerReferences"
        return f"has({owners}) && {owners}.exists(r, has(r.controller) && r.controller && r.apiVersion.{test})"

    collector = f"request.userInfo.username in {literal(_COLLECTORS)} && {_conditional('uid')}"
    exact, group = _conditional(*_PRECONDITIONS), "request.kind.group"
    ours, data = controlled(f"contains({literal(_OUR_OWNERS)})"), controlled(f"startsWith('{_BOOTSTRAP}/')")
    return (
        f"({collector} && {group} in ['', '{_BOOTSTRAP}'] && {ours}) || "
        f"({group} == '' && (({exact} && !({collector})) || ((!has(request.name) || request.name == '') && {data})))"
    )


def literal(value: object) -> str:
    """JSON's strings and lists are CEL's too."""
    return msgspec.json.encode(value).decode()


def _is(user: str) -> str:
    return f"request.userInfo.username == {literal(user)}"


def _is_exact(request: Request) -> bool:
    return all(dig(request.options, "preconditions", name) for name in _PRECONDITIONS)


def _conditional(*names: str) -> str:
    preconditions = "request.options.preconditions"
    return " && ".join((f"has({preconditions})", *(f"has({preconditions}.{name})" for name in names)))
