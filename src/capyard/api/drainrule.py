"""MachineDrainRule: what a drain does with some Pods."""

from typing import Annotated

from capyard.api.common import LabelSelector
from capyard.api.schema import NonEmpty, Rule, Schema
from capyard.kube.objects import Kind, Model, ObjectMeta, Resource

_MATCHES = Schema(length=(1, 32), rules=[Rule("self.all(x, self.exists_one(y, x == y))", "entries must be unique")])


class Drain(Model):
    """What is done with the Pods."""

    behavior: Annotated[
        str,
        Schema(
            "Drain evicts them, Skip leaves them, and WaitCompleted waits for them to finish.",
            enum=("Drain", "Skip", "WaitCompleted"),
        ),
    ]
    order: Annotated[
        int | None, Schema("With Drain only: Pods are evicted once all of a lower order are gone. Default: 0.")
    ] = None


class MachineMatch(NonEmpty):
    """Machines that pass both selectors."""

    selector: Annotated[LabelSelector | None, Schema("Tests the Machine's labels. Default: any Machine.")] = None
    cluster_selector: Annotated[LabelSelector | None, Schema("Tests its Cluster's labels. Default: any Cluster.")] = (
        None
    )


class PodMatch(NonEmpty):
    """Pods that pass both selectors."""

    selector: Annotated[LabelSelector | None, Schema("Tests the Pod's labels. Default: any Pod.")] = None
    namespace_selector: Annotated[
        LabelSelector | None, Schema("Tests its Namespace's labels. Default: any Namespace.")
    ] = None


class MachineDrainRuleSpec(Model):
    """Which Pods on which Machines the rule is for, and what it does."""

    drain: Drain
    machines: Annotated[
        tuple[MachineMatch, ...], _MATCHES, Schema("A Machine must match one entry. Default: all in this namespace.")
    ] = ()
    pods: Annotated[tuple[PodMatch, ...], _MATCHES, Schema("A Pod must match one entry. Default: all Pods.")] = ()


class MachineDrainRule(Resource):
    """Changes how some Pods are treated when a Node is drained. Of the rules that match, the first by name counts."""

    KIND = Kind("cluster.x-k8s.io", "v1beta2", "MachineDrainRule", "machinedrainrules")

    metadata: Annotated[ObjectMeta, Schema(required=True)] = ObjectMeta()
    spec: MachineDrainRuleSpec
