"""Checks of the fields that several kinds have. Each takes the field's path, and yields errors and warnings."""

from collections.abc import Iterator
from typing import NamedTuple

from capyard.api import keys, versions
from capyard.api.amounts import scaled
from capyard.api.common import LabelSelector, LabelSelectorRequirement, TemplateMetadata
from capyard.api.deployment import RollingUpdate
from capyard.api.health import Checks, Remediation
from capyard.api.machine import MachineNaming, MachineTaint
from capyard.api.naming import Owner, machine_name
from capyard.api.templates import TemplateError
from capyard.kube.admission import FieldError, forbidden, invalid
from capyard.kube.objects import MAX_ANNOTATION_BYTES

_WORD_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_KEY_RULE = f"a key must be {_WORD_RULE}, after an optional DNS name and '/'"
_VALUE_RULE = f"a label value must be {_WORD_RULE}"
_MIN_STARTUP_SECONDS = 30
_OUR_TAINTS = (keys.UNINITIALIZED_TAINT, keys.OUTDATED_TAINT)


class FieldWarning(NamedTuple):
    """A doubtful value. The write is admitted, and the client is shown this."""

    field: str
    detail: str

    def __str__(self) -> str:
        return f"{self.field}: {self.detail}"


Findings = Iterator[FieldError | FieldWarning]


def name_fits_a_label(name: str) -> Findings:
    if not keys.is_label_value(name):
        yield invalid("metadata.name", name, f"must be a valid label value, as it becomes one: {_WORD_RULE}")


def same_cluster(name: str, old_name: str | None) -> Findings:
    if old_name is not None and name != old_name:
        yield forbidden("spec.clusterName", f'field is immutable: keep "{old_name}", or create a new object')


def version(path: str, text: str) -> Findings:
    try:
        if text:
            versions.parse_strictly(text)
    except ValueError:
        yield invalid(path, text, "must be a valid semantic version, with three numbers, such as v1.34.2")


def amount(path: str, value: int | str | None) -> Findings:
    """Checks a number of Machines, or a percentage of them."""
    try:
        if value is not None and scaled(value, 100) < 0:
            yield FieldWarning(path, f"{value} is negative, which is probably a mistake")
    except ValueError as error:
        yield invalid(path, value, str(error))


def rolling_update(path: str, rolling: RollingUpdate) -> Findings:
    yield from amount(f"{path}.maxUnavailable", rolling.max_unavailable)
    yield from amount(f"{path}.maxSurge", rolling.max_surge)
    if rolling.max_surge == rolling.max_unavailable == 0:
        yield invalid(path, rolling, "maxUnavailable and maxSurge cannot both be 0, or no Machine could be replaced")


def health(path: str, signs: Checks, remediation: Remediation) -> Findings:
    if (timeout := signs.node_startup_timeout_seconds) and timeout < _MIN_STARTUP_SECONDS:
        detail = f"must be at least {_MIN_STARTUP_SECONDS}, or 0 for no limit"
        yield invalid(f"{path}.checks.nodeStartupTimeoutSeconds", timeout, detail)
    threshold = remediation.trigger_if.unhealthy_less_than_or_equal_to
    yield from amount(f"{path}.remediation.triggerIf.unhealthyLessThanOrEqualTo", threshold)


def metadata(path: str, template: TemplateMetadata) -> Iterator[FieldError]:
    """Checks a template's labels and annotations. The API server would otherwise refuse only the copies."""
    for key, value in template.labels.items():
        if not keys.is_label_key(key):
            yield invalid(f"{path}.labels", key, _KEY_RULE)
        if not keys.is_label_value(value):
            yield invalid(f"{path}.labels", value, _VALUE_RULE)
    for key in template.annotations:
        if not keys.is_label_key(key.lower()):
            yield invalid(f"{path}.annotations", key, _KEY_RULE)
    if sum(len((key + value).encode()) for key, value in template.annotations.items()) > MAX_ANNOTATION_BYTES:
        yield forbidden(f"{path}.annotations", f"must have at most {MAX_ANNOTATION_BYTES} bytes in all")


def selector(path: str, spec: LabelSelector | None) -> Findings:
    if spec is None:
        return
    equalities = (
        LabelSelectorRequirement(key=key, operator="In", values=(value,)) for key, value in spec.match_labels.items()
    )
    for requirement in (*equalities, *spec.match_expressions):
        if not keys.is_label_key(requirement.key):
            yield invalid(path, requirement.key, _KEY_RULE)
        yield from (invalid(path, value, _VALUE_RULE) for value in requirement.values if not keys.is_label_value(value))
        if requirement.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            yield invalid(path, requirement.operator, "an operator must be In, NotIn, Exists or DoesNotExist")
        elif bool(requirement.values) != (requirement.operator in ("In", "NotIn")):
            yield invalid(
                path, requirement.key, f"{requirement.operator} {'takes no' if requirement.values else 'needs'} values"
            )


def taints(path: str, listed: tuple[MachineTaint, ...], *, worker: bool) -> Findings:
    for index, taint in enumerate(listed):
        if objection := _objection_to_taint(taint.key, worker):
            yield invalid(f"{path}[{index}].key", taint.key, objection)


def _objection_to_taint(key: str, worker: bool) -> str | None:
    if key in _OUR_TAINTS:
        return "capyard sets and removes this taint itself"
    if key.startswith("node.kubernetes.io/") and key != "node.kubernetes.io/out-of-service":
        return "Kubernetes manages the taints under node.kubernetes.io/, except for out-of-service"
    if key.startswith("node.cloudprovider.kubernetes.io/"):
        return "the cloud provider manages the taints under node.cloudprovider.kubernetes.io/"
    if key == "node-role.kubernetes.io/master":
        return "Kubernetes has replaced this taint with node-role.kubernetes.io/control-plane"
    if worker and key == keys.CONTROL_PLANE_ROLE:
        return "only control-plane Machines may have this taint"
    return None if keys.is_label_key(key) else _KEY_RULE


def naming(spec: MachineNaming, owner: Owner) -> Findings:
    """Checks a naming template by rendering an example name with it."""
    path = "spec.machineNaming.template"
    if not spec.template:
        return
    if "{{ .random }}" not in spec.template:
        yield invalid(path, spec.template, "must contain {{ .random }}, spelled so, to keep the names apart")
    try:
        example = machine_name(spec, owner, owner.lower(), "cluster", "bcdfg")
    except TemplateError as error:
        yield invalid(path, spec.template, f"{error}; it can use .cluster.name, .{owner}.name and .random")
    else:
        if not keys.is_subdomain(example):
            detail = f"gives names such as {example!r}; a name has lowercase letters and digits, joined by '-' or '.'"
            yield invalid(path, spec.template, detail)
