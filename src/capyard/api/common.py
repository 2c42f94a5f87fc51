"""Models: common."""

from datetime import datetime

import msgspec

from capyard.kube.objects import Model


class ConditionGate(Model):
    condition_type: str
    polarity: str = ""


class APIEndpoint(Model):
    host: str = ""
    port: int | None = None


class ContractRef(Model):
    api_group: str
    kind: str
    name: str


class TemplateRef(Model):
    api_version: str
    kind: str
    name: str


class NameRef(Model):
    name: str


class TemplateMetadata(Model):
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class Condition(Model):
    last_transition_time: datetime | None = None
    message: str
    observed_generation: int | None = None
    reason: str
    status: str
    type: str


class OldCondition(Model):
    last_transition_time: datetime | None = None
    message: str = ""
    reason: str = ""
    severity: str = ""
    status: str
    type: str


class VersionCount(Model):
    replicas: int | None = None
    version: str


class FailureDomain(Model):
    attributes: dict[str, str] = msgspec.field(default_factory=dict)
    control_plane: bool | None = None
    name: str


class MachineAddress(Model):
    address: str
    type: str


class LabelSelectorRequirement(Model):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Model):
    match_expressions: tuple[LabelSelectorRequirement, ...] = ()
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)


class OldConditions(Model):
    conditions: tuple[OldCondition, ...] = ()


class DeprecatedConditions(Model):
    v1beta1: OldConditions = OldConditions()


class OldStatus(Model):
    conditions: tuple[OldCondition, ...] = ()
    failure_message: str = ""
    failure_reason: str = ""


class DeprecatedStatus(Model):
    v1beta1: OldStatus = OldStatus()
