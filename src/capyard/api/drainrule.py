"""Models: drainrule."""

from capyard.api.common import LabelSelector
from capyard.kube.objects import Kind, Model, Resource


class Drain(Model):
    behavior: str
    order: int | None = None


class MachineMatch(Model):
    cluster_selector: LabelSelector | None = None
    selector: LabelSelector | None = None


class PodMatch(Model):
    namespace_selector: LabelSelector | None = None
    selector: LabelSelector | None = None


class MachineDrainRuleSpec(Model):
    drain: Drain
    machines: tuple[MachineMatch, ...] = ()
    pods: tuple[PodMatch, ...] = ()


class MachineDrainRule(Resource):
    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineDrainRule", "machinedrainrules")

    spec: MachineDrainRuleSpec
