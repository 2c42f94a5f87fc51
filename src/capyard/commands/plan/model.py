"""A plan, in the shape in which `-o json` prints it."""

from datetime import datetime
from typing import Any, Literal

from capyard.kube.objects import Model

Action = Literal["create", "replace", "delete", "update"]
Code = Literal[
    "replicas-left-out",
    "fields-left-out",
    "template-edit",
    "version-skew",
    "hook",
    "lifecycle-hook",
    "extension",
    "blocked",
    "never-settles",
    "paused",
    "held",
    "later",
    "assumed",
    "admission",
    "unstable-input",
    "not-counted",
    "lost",
    "not-synced",
    "not-pruned",
    "pruned-anyway",
    "prune-refused",
    "still-needed",
]


class Name(Model, order=True, omit_defaults=False):
    kind: str
    namespace: str = ""
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Reason(Model, omit_defaults=False):
    """Why something changes: usually a field, with its old and new value."""

    field: str = ""
    """Empty where no field is the cause, as with an unhealthy Machine."""
    old: Any = None
    new: Any = None
    template: str = ""
    """For a Cluster with a topology, the class's template that has the field, as kind and name."""
    patches: tuple[str, ...] = ()
    """The class's patches through which the field changes."""
    message: str


class ObjectChange(Model):
    """An object that would be written or pruned."""

    object: Name
    action: Literal["created", "configured", "deleted"]
    fields: tuple[Reason, ...]


class MachineChange(Model):
    """One action on some Machines of one owner."""

    cluster: str
    phase: int
    """Counted from 1 in each cluster. A phase begins only once the one before it has come far enough."""
    owner: Name
    action: Action
    count: int
    machines: tuple[str, ...]
    """The existing ones. New names cannot be foretold."""
    reasons: tuple[Reason, ...]


class ProviderDecision(Model):
    """An object whose provider decides what happens to its machines."""

    object: Name
    reasons: tuple[Reason, ...]


class Notice(Model, omit_defaults=False):
    """A warning. Scripts rely on its code."""

    code: Code
    object: Name | None = None
    message: str


class Summary(Model):
    """Counts of Machines. One that is replaced counts only as replaced."""

    create: int
    replace: int
    delete: int
    update: int

    @property
    def disruption(self) -> int:
        return self.replace + self.delete

    def __str__(self) -> str:
        hosts = f"{self.create} to create, {self.replace} to replace, {self.delete} to delete"
        return f"{hosts}, {self.update} to update in place"


class ClusterPlan(Model):
    """A cluster for which something changes, in brief."""

    cluster: str
    action: Literal["created", "changed", "deleted"]
    summary: Summary
    reasons: tuple[str, ...]


class Turn(Model, omit_defaults=False):
    """When a RolloutPolicy lets a cluster's change begin."""

    cluster: str
    policies: tuple[str, ...]
    not_before: datetime | None
    """None if it waits for somebody to act."""
    message: str

    def __str__(self) -> str:
        return f"Under {' and '.join(self.policies)}: {self.message}"


class Plan(Model, omit_defaults=False):
    summary: Summary = Summary(create=0, replace=0, delete=0, update=0)
    clusters: tuple[ClusterPlan, ...] = ()
    objects: tuple[ObjectChange, ...] = ()
    changes: tuple[MachineChange, ...] = ()
    provider_decisions: tuple[ProviderDecision, ...] = ()
    turns: tuple[Turn, ...] = ()
    warnings: tuple[Notice, ...] = ()
    refused: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.objects and not self.changes
