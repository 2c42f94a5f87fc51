"""Models: health."""

from capyard.api.common import Condition, DeprecatedConditions, LabelSelector, TemplateRef
from capyard.kube.objects import Kind, Model, Resource


class UnhealthyMachineCondition(Model):
    status: str
    timeout_seconds: int
    type: str


class UnhealthyNodeCondition(Model):
    status: str
    timeout_seconds: int
    type: str


class Checks(Model):
    node_startup_timeout_seconds: int | None = None
    unhealthy_machine_conditions: tuple[UnhealthyMachineCondition, ...] = ()
    unhealthy_node_conditions: tuple[UnhealthyNodeCondition, ...] = ()


class RemediationTrigger(Model):
    unhealthy_in_range: str = ""
    unhealthy_less_than_or_equal_to: int | str | None = None


class Remediation(Model):
    template_ref: TemplateRef | None = None
    trigger_if: RemediationTrigger = RemediationTrigger()


class MachineHealthCheckSpec(Model):
    checks: Checks = Checks()
    cluster_name: str
    remediation: Remediation = Remediation()
    selector: LabelSelector


class MachineHealthCheckStatus(Model):
    conditions: tuple[Condition, ...] = ()
    current_healthy: int | None = None
    deprecated: DeprecatedConditions = DeprecatedConditions()
    expected_machines: int | None = None
    observed_generation: int | None = None
    remediations_allowed: int | None = None
    targets: tuple[str, ...] = ()


class MachineHealthCheck(Resource):
    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineHealthCheck", "machinehealthchecks")

    spec: MachineHealthCheckSpec
    status: MachineHealthCheckStatus = MachineHealthCheckStatus()
