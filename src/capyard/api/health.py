"""MachineHealthCheck: when a Machine counts as unhealthy, and what is then done."""

from typing import Annotated

from capyard.api.common import (
    ClusterName,
    Conditions,
    ConditionStatus,
    ConditionType,
    DeprecatedConditions,
    LabelSelector,
    ObservedGeneration,
    TemplateRef,
)
from capyard.api.schema import Natural, NonEmpty, Rule, Schema, Text253
from capyard.kube.objects import Kind, Model, Resource

_Timeout = Annotated[int, Schema("How long the condition may have that status.", minimum=0)]
_NOT_A_RESULT = Rule(
    "!(self in ['Ready','Available','HealthCheckSucceeded','OwnerRemediated','ExternallyRemediated'])",
    "Ready, Available, HealthCheckSucceeded, OwnerRemediated and ExternallyRemediated follow from the health check, "
    "so it cannot test them",
)


class UnhealthyMachineCondition(Model):
    """A Machine condition that is a sign of ill health."""

    type: Annotated[ConditionType, Schema("The condition's type.", rules=[_NOT_A_RESULT])]
    status: Annotated[ConditionStatus, Schema("The status that is unhealthy.")]
    timeout_seconds: _Timeout


class UnhealthyNodeCondition(Model):
    """A Node condition that is a sign of ill health."""

    type: Annotated[str, Schema("The condition's type, such as Ready.", length=(1, None))]
    status: Annotated[str, Schema("The status that is unhealthy: True, False or Unknown.", length=(1, None))]
    timeout_seconds: _Timeout


class Checks(NonEmpty):
    """What makes a Machine unhealthy, besides the loss of its Node. Any one sign is enough."""

    node_startup_timeout_seconds: Annotated[
        Natural, Schema("How long a Machine may take to get a Node: at least 30, or 0 for no limit. Default: 600.")
    ] = None
    unhealthy_node_conditions: Annotated[
        tuple[UnhealthyNodeCondition, ...], Schema("Signs to look for on the Node.", length=(1, 100))
    ] = ()
    unhealthy_machine_conditions: Annotated[
        tuple[UnhealthyMachineCondition, ...], Schema("Signs to look for on the Machine.", length=(1, 100))
    ] = ()


class RemediationTrigger(NonEmpty):
    """Stops remediation when so many Machines are unhealthy that the cause is probably elsewhere."""

    unhealthy_less_than_or_equal_to: Annotated[
        int | str | None, Schema("Remediate only while at most this number or percentage is unhealthy.")
    ] = None
    unhealthy_in_range: Annotated[
        str,
        Schema(
            "Remediate only while the number that is unhealthy lies in this range, such as [3-5]. "
            "Overrides unhealthyLessThanOrEqualTo.",
            length=(1, 32),
            pattern=r"^\[[0-9]+-[0-9]+\]$",
        ),
    ] = ""


class Remediation(NonEmpty):
    """Whether and by whom unhealthy Machines are dealt with."""

    trigger_if: RemediationTrigger = RemediationTrigger()
    template_ref: Annotated[
        TemplateRef | None,
        Schema(
            "A template to clone for each unhealthy Machine, for another controller to act on in its owner's place."
        ),
    ] = None


class MachineHealthCheckSpec(Model):
    """Which Machines to check, and how."""

    cluster_name: ClusterName
    selector: Annotated[LabelSelector, Schema("Which of the Cluster's Machines to check. It cannot be empty.")]
    checks: Checks = Checks()
    remediation: Remediation = Remediation()


class MachineHealthCheckStatus(NonEmpty):
    """The result of the last check."""

    conditions: Conditions = ()
    observed_generation: ObservedGeneration = None
    expected_machines: Annotated[Natural, Schema("How many Machines are checked.")] = None
    current_healthy: Annotated[Natural, Schema("How many of them are healthy.")] = None
    remediations_allowed: Annotated[Natural, Schema("How many more may fail before remediation stops.")] = None
    targets: Annotated[tuple[Text253, ...], Schema("The names of the checked Machines.", length=(None, 10000))] = ()
    deprecated: DeprecatedConditions = DeprecatedConditions()


class MachineHealthCheck(Resource):
    """Marks unhealthy Machines, so that their owners replace them."""

    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineHealthCheck", "machinehealthchecks")

    spec: MachineHealthCheckSpec
    status: MachineHealthCheckStatus = MachineHealthCheckStatus()
