"""Decodes the protobuf that `kubectl create` and other Go clients send for common kinds.

They all accept JSON in return. A field that is not listed here must be empty, so that nothing that a client sent is
silently dropped.
"""

import base64
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from capyard.kube.api import ApiError
from capyard.kube.objects import Json

CONTENT_TYPE = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_TOO_MUCH = "Sim reads only the common fields of common kinds as protobuf: send JSON, as `kubectl apply` does"

_Reader = Callable[[Any], Any]


class _List(NamedTuple):
    item: _Reader


class _Map(NamedTuple):
    value: _Reader


def decode(data: bytes) -> Json:
    """Raises ValueError if it is not protobuf, and ApiError if it holds more than Sim can read."""
    try:
        envelope = _ENVELOPE(data.removeprefix(_MAGIC))
        return {**envelope["type"], **_KINDS.get(envelope["type"]["kind"], _message({}))(envelope.get("raw", b""))}
    except (LookupError, TypeError, AttributeError):
        raise ValueError("it is not a Kubernetes object in protobuf") from None


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[at + index] & 0x7F) << (7 * index)
        if data[at + index] < 0x80:
            return value - 2**64 * (value >= 2**63), at + index + 1
    raise ValueError("a number is too long")


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        value, at = _varint(data, at)
        if tag & 7 == 0:
            yield tag >> 3, value
        elif tag & 7 == 2 and 0 <= value <= len(data) - at:
            yield tag >> 3, data[at : at + value]
            at += value
        else:
            raise ValueError("a field is cut short, or of a type that Kubernetes does not use")


def _is_empty(value: int | bytes) -> bool:
    """Go writes out a struct's zero values, so an empty struct is seldom no bytes."""
    try:
        return not value or (isinstance(value, bytes) and all(_is_empty(part) for _, part in _fields(value)))
    except (ValueError, IndexError):
        return False


def _message(layout: dict[int, tuple[str, _Reader | _List | _Map] | None]) -> _Reader:
    """Returns a decoder for a message with these fields.

    A field that maps to None is set by the server, and is ignored.
    """

    def read(data: bytes) -> Json:
        message: Json = {}
        for number, value in _fields(data):
            match layout.get(number):
                case (name, _List(item)):
                    message.setdefault(name, []).append(item(value))
                case (name, _Map(reader)):
                    entry = dict(_fields(_bytes(value)))
                    message.setdefault(name, {})[_text(entry[1])] = reader(entry.get(2, b""))
                case (name, reader) if callable(reader) and (value or reader is not _text):
                    message[name] = reader(value)
                case None if number not in layout and not _is_empty(value):
                    raise ApiError(415, "UnsupportedMediaType", _TOO_MUCH)
        return message

    return read


def _bytes(value: object) -> bytes:
    if not isinstance(value, bytes):
        raise ValueError("a number stands where text should")
    return value


def _text(value: object) -> str:
    return _bytes(value).decode()


def _base64(value: object) -> str:
    return base64.b64encode(_bytes(value)).decode()


def _int_or_text(value: bytes) -> int | str:
    parts = dict(_fields(value))
    return _text(parts[3]) if parts.get(1) else int(parts.get(2, 0))


def _texts(*names: str) -> dict[int, Any]:
    """Text fields that are numbered from 1."""
    return {number: (name, _text) for number, name in enumerate(names, 1)}


def _object(layout: dict[int, Any]) -> _Reader:
    return _message({1: ("metadata", _METADATA)} | layout)


def _with_spec(layout: dict[int, Any]) -> _Reader:
    return _object({2: ("spec", _message(layout)), 3: None})


_TEXTS, _TEXT_MAP = _List(_text), _Map(_text)
_ENVELOPE = _message({1: ("type", _message(_texts("apiVersion", "kind"))), 2: ("raw", _bytes)})
_OWNER = _message(
    {1: ("kind", _text), 3: ("name", _text), 4: ("uid", _text), 5: ("apiVersion", _text)}
    | {6: ("controller", bool), 7: ("blockOwnerDeletion", bool)}
)
_METADATA = _message(
    _texts("name", "generateName", "namespace", "selfLink", "uid", "resourceVersion")
    | dict.fromkeys((7, 8, 9, 10, 17))
    | {11: ("labels", _TEXT_MAP), 12: ("annotations", _TEXT_MAP)}
    | {13: ("ownerReferences", _List(_OWNER)), 14: ("finalizers", _TEXTS)}
)
_REQUIREMENT = _message(_texts("key", "operator") | {3: ("values", _TEXTS)})
_SELECTOR = _message({1: ("matchLabels", _TEXT_MAP), 2: ("matchExpressions", _List(_REQUIREMENT))})
_PORTS = _List(_message({1: ("name", _text), 3: ("containerPort", int), 4: ("protocol", _text)}))
_CONTAINER = _message(_texts("name", "image") | {3: ("command", _TEXTS), 4: ("args", _TEXTS), 6: ("ports", _PORTS)})
_TOLERATION = _message(_texts("key", "operator", "value", "effect") | {5: ("tolerationSeconds", int)})
_POD_TERM = _message({1: ("labelSelector", _SELECTOR), 2: ("namespaces", _TEXTS), 3: ("topologyKey", _text)})
_POD_TERMS = _message({1: ("requiredDuringSchedulingIgnoredDuringExecution", _List(_POD_TERM))})
_TEMPLATE = _with_spec(
    {
        2: ("containers", _List(_CONTAINER)),
        3: ("restartPolicy", _text),
        7: ("nodeSelector", _TEXT_MAP),
        18: ("affinity", _message({2: ("podAffinity", _POD_TERMS), 3: ("podAntiAffinity", _POD_TERMS)})),
        22: ("tolerations", _List(_TOLERATION)),
    }
)
_ATTACHMENT = _message(
    {1: ("attacher", _text), 2: ("source", _message(_texts("persistentVolumeName"))), 3: ("nodeName", _text)}
)
_SERVICE_PORT = _message(_texts("name", "protocol") | {3: ("port", int), 4: ("targetPort", _int_or_text)})
_RULE_FIELDS = ("verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs")
_ROLE = _object({2: ("rules", _List(_message({n: (name, _TEXTS) for n, name in enumerate(_RULE_FIELDS, 1)})))})
_BINDING = _object(
    {
        2: ("subjects", _List(_message(_texts("kind", "apiGroup", "name", "namespace")))),
        3: ("roleRef", _message(_texts("apiGroup", "kind", "name"))),
    }
)
_DELETE_OPTIONS = _message(
    {
        1: ("gracePeriodSeconds", int),
        2: ("preconditions", _message(_texts("uid", "resourceVersion"))),
        4: ("propagationPolicy", _text),
        5: ("dryRun", _TEXTS),
    }
)
_KINDS = {
    "ClusterRole": _ROLE,
    "ClusterRoleBinding": _BINDING,
    "ConfigMap": _object({2: ("data", _TEXT_MAP), 3: ("binaryData", _Map(_base64)), 4: ("immutable", bool)}),
    "DeleteOptions": _DELETE_OPTIONS,
    "Deployment": _with_spec({1: ("replicas", int), 2: ("selector", _SELECTOR), 3: ("template", _TEMPLATE)}),
    "Eviction": _object({2: ("deleteOptions", _DELETE_OPTIONS)}),
    "Job": _with_spec({6: ("template", _TEMPLATE)}),
    "Namespace": _with_spec({}),
    "PodDisruptionBudget": _with_spec(
        {1: ("minAvailable", _int_or_text), 2: ("selector", _SELECTOR), 3: ("maxUnavailable", _int_or_text)}
    ),
    "Role": _ROLE,
    "RoleBinding": _BINDING,
    "Secret": _object(
        {2: ("data", _Map(_base64)), 3: ("type", _text), 4: ("stringData", _TEXT_MAP), 5: ("immutable", bool)}
    ),
    "Service": _with_spec(
        {1: ("ports", _List(_SERVICE_PORT)), 2: ("selector", _TEXT_MAP), 3: ("clusterIP", _text), 4: ("type", _text)}
    ),
    "ServiceAccount": _object({}),
    "VolumeAttachment": _object({2: ("spec", _ATTACHMENT), 3: ("status", _message({1: ("attached", bool)}))}),
}
