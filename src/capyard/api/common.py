"""The parts that several kinds share: references, conditions, selectors and recurring fields."""

from datetime import datetime
from typing import Annotated

from msgspec import field

from capyard.api.schema import Atomic, Int64, NonEmpty, Schema, Text10K, Text253, Text256, Text512
from capyard.kube.objects import Model

DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_SUBDOMAIN = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
LABEL_WORD = r"([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"

ObjectName = Annotated[Text253, Schema("The object's name.", pattern=rf"^{DNS_SUBDOMAIN}$")]
KindName = Annotated[
    str, Schema("The object's kind.", length=(1, 63), pattern=r"^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$")
]
GroupVersion = Annotated[
    str,
    Schema(
        "The API group and version, such as infrastructure.cluster.x-k8s.io/v1beta2.",
        length=(1, 317),
        pattern=rf"^{DNS_SUBDOMAIN}\/[a-z]([-a-z0-9]*[a-z0-9])?$",
    ),
]
ConditionType = Annotated[str, Schema(length=(1, 316), pattern=rf"^({DNS_SUBDOMAIN}/)?({LABEL_WORD})$")]
ConditionStatus = Annotated[str, Schema(enum=("True", "False", "Unknown"))]
ClusterName = Annotated[str, Schema("The Cluster, in this namespace, that this belongs to. Immutable.", length=(1, 63))]
ObservedGeneration = Annotated[Int64, Schema("The metadata.generation that this status describes.", minimum=1)]
FailureReason = Annotated[str, Schema("A provider's short code for a failure. It has no effect.")]
FailureMessage = Annotated[Text10K, Schema("A provider's account of a failure. It has no effect.")]
OldReadyReplicas = Annotated[int | None, Schema("How many Machines have a Ready Node.")]
OldAvailableReplicas = Annotated[int | None, Schema("How many Machines have a Node that is Ready for minReadySeconds.")]
OldUnavailableReplicas = Annotated[int | None, Schema("How many more available Machines are needed.")]
OldUpdatedReplicas = Annotated[int | None, Schema("How many Machines match the current spec.")]
ScaleSelector = Annotated[str, Schema("The Machines' label selector as text, for /scale.", length=(1, 4096))]


class ContractRef(Model):
    """A provider's object in this namespace. Its API version is read from the contract label of its CRD."""

    api_group: Annotated[ObjectName, Schema("The object's API group, with no version.")]
    kind: KindName
    name: ObjectName


class TemplateRef(Model):
    """A provider's template in this namespace."""

    api_version: GroupVersion
    kind: KindName
    name: ObjectName


class NameRef(Model):
    """An object whose kind is implied."""

    name: ObjectName


class APIEndpoint(NonEmpty):
    """Where a cluster's API server is reached."""

    host: Annotated[Text512, Schema("The host name or IP address.")] = ""
    port: Annotated[int | None, Schema("The TCP port.", minimum=1, maximum=65535)] = None


class TemplateMetadata(NonEmpty):
    """Labels and annotations for the objects that are made from this."""

    annotations: Annotated[dict[str, str], Schema("Annotations to set.")] = field(default_factory=dict)
    labels: Annotated[dict[str, str], Schema("Labels to set.")] = field(default_factory=dict)


class ConditionGate(Model):
    """A further condition that counts towards a summary condition."""

    condition_type: Annotated[ConditionType, Schema("The type of the condition, which someone else must set.")]
    polarity: Annotated[
        str, Schema("Positive, the default, if True is good; Negative if False is.", enum=("Positive", "Negative"))
    ] = ""


Gates = Annotated[tuple[ConditionGate, ...], Schema(length=(1, 32), merge=("conditionType",))]
AvailabilityGates = Annotated[Gates, Schema("Further Cluster conditions that must be good for it to be Available.")]


class Condition(Model):
    """One aspect of an object's state."""

    type: Annotated[ConditionType, Schema("The aspect, such as Available.", length=(None, 316))]
    status: Annotated[ConditionStatus, Schema("Whether the aspect holds.")]
    reason: Annotated[
        str,
        Schema("Why, as one word for programs.", length=(1, 1024), pattern=r"^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"),
    ]
    message: Annotated[str, Schema("Why, for people. May be empty.", length=(None, 32768))]
    last_transition_time: Annotated[datetime | None, Schema("When the status last changed.", required=True)] = None
    observed_generation: Annotated[Int64, Schema("The metadata.generation that this was judged at.", minimum=0)] = None


Conditions = Annotated[
    tuple[Condition, ...],
    Schema("The object's state, and what it is waiting for.", length=(None, 32), merge=("type",)),
]


class OldCondition(Model):
    """One aspect of an object's state, in the form of v1beta1."""

    type: Annotated[Text256, Schema("The aspect, such as Ready.")]
    status: Annotated[str, Schema("True, False or Unknown.")]
    severity: Annotated[str, Schema("How bad a False status is: Error, Warning or Info.", length=(None, 32))] = ""
    reason: Annotated[Text256, Schema("Why, as one word for programs.")] = ""
    message: Annotated[Text10K, Schema("Why, for people.")] = ""
    last_transition_time: Annotated[datetime | None, Schema("When the status last changed.", required=True)] = None


class OldConditions(Model):
    """The status as clients of v1beta1 read it."""

    conditions: Annotated[tuple[OldCondition, ...], Schema("The conditions of v1beta1.", merge="unstated")] = ()


class OldStatus(OldConditions):
    """The status as clients of v1beta1 read it."""

    failure_message: FailureMessage = ""
    failure_reason: FailureReason = ""


class DeprecatedConditions(Model):
    """Fields that are kept only for older API versions."""

    v1beta1: OldConditions = OldConditions()


class DeprecatedStatus(Model):
    """Fields that are kept only for older API versions."""

    v1beta1: OldStatus = OldStatus()


class VersionCount(Model):
    """How many Machines run one Kubernetes version."""

    version: Annotated[Text256, Schema("The Kubernetes version.")]
    replicas: Annotated[int | None, Schema("How many Machines run it.", minimum=1)] = None


class ReplicaCounts(Model):
    """The counters of anything that has Machines."""

    replicas: Annotated[int | None, Schema("How many Machines exist.")] = None
    ready_replicas: Annotated[int | None, Schema("How many Machines have the condition Ready.")] = None
    available_replicas: Annotated[int | None, Schema("How many Machines have the condition Available.")] = None
    up_to_date_replicas: Annotated[int | None, Schema("How many Machines have the condition UpToDate.")] = None


class ReplicatedStatus(ReplicaCounts, NonEmpty):
    """What the statuses of sets, deployments, pools and control planes have in common."""

    conditions: Conditions = ()
    observed_generation: ObservedGeneration = None
    versions: Annotated[
        tuple[VersionCount, ...],
        Schema("The Kubernetes versions that the Machines run, lowest first.", length=(1, 100), merge=("version",)),
    ] = ()


class FailureDomain(Model):
    """A zone that fails apart from the others."""

    name: Annotated[Text256, Schema("The name by which Machines ask for it.")]
    control_plane: Annotated[bool | None, Schema("Whether control-plane Machines may be placed in it.")] = None
    attributes: Annotated[dict[str, str], Schema("Whatever else the provider says of it.")] = field(
        default_factory=dict
    )


class MachineAddress(Model):
    """An address of a host."""

    type: Annotated[
        str,
        Schema("The sort of address.", enum=("Hostname", "ExternalIP", "InternalIP", "ExternalDNS", "InternalDNS")),
    ]
    address: Annotated[Text256, Schema("The name or IP address.")]


class LabelSelectorRequirement(Model):
    """A test of one label."""

    key: Annotated[str, Schema("The label's key.")]
    operator: Annotated[str, Schema("In, NotIn, Exists or DoesNotExist.")]
    values: Annotated[tuple[str, ...], Schema("Needed by In and NotIn; refused with the other operators.")] = ()


class LabelSelector(Atomic):
    """Selects the objects whose labels pass every test."""

    match_expressions: Annotated[tuple[LabelSelectorRequirement, ...], Schema("Tests that must all pass.")] = ()
    match_labels: Annotated[dict[str, str], Schema("Labels that must all be there, with these values.")] = field(
        default_factory=dict
    )
