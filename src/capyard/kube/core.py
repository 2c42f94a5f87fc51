"""Models of Kubernetes' own kinds. They have only the fields that capyard reads, since others would cost memory."""

from datetime import datetime

from msgspec import field

from capyard.kube.objects import GroupKind, Json, Kind, Model, Resource

EVENT = Kind("", "v1", "Event", "events")


class Namespace(Resource):
    KIND = Kind("", "v1", "Namespace", "namespaces", namespaced=False)


class Service(Resource):
    KIND = Kind("", "v1", "Service", "services")


class Secret(Resource):
    KIND = Kind("", "v1", "Secret", "secrets")

    type: str = ""
    data: dict[str, bytes] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<{self}>"


class ConfigMap(Resource):
    KIND = Kind("", "v1", "ConfigMap", "configmaps")

    data: dict[str, str] = field(default_factory=dict)


class CoreCondition(Model):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def _is_true(conditions: tuple[CoreCondition, ...], type_: str) -> bool:
    return any(each.type == type_ and each.status == "True" for each in conditions)


class Taint(Model):
    """A taint with all its fields, since a Node's taints are written back as one list."""

    key: str
    effect: str
    value: str = ""
    time_added: datetime | None = None


class NodeSpec(Model):
    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class AttachedVolume(Model):
    name: str = ""


class NodeStatus(Model):
    conditions: tuple[CoreCondition, ...] = ()
    node_info: Json = field(default_factory=dict)
    volumes_attached: tuple[AttachedVolume, ...] = ()


class Node(Resource):
    KIND = Kind("", "v1", "Node", "nodes", namespaced=False)

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    def condition(self, type_: str) -> CoreCondition | None:
        return next((each for each in self.status.conditions if each.type == type_), None)

    @property
    def ready(self) -> bool:
        return _is_true(self.status.conditions, "Ready")


class ClaimSource(Model):
    claim_name: str = ""


class Volume(Model):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None


class PodSpec(Model):
    node_name: str = ""
    volumes: tuple[Volume, ...] = ()


class ContainerReason(Model):
    reason: str = ""
    message: str = ""


class ContainerState(Model):
    waiting: ContainerReason | None = None
    terminated: ContainerReason | None = None


class ContainerStatus(Model):
    name: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Model):
    phase: str = ""
    conditions: tuple[CoreCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Resource):
    KIND = Kind("", "v1", "Pod", "pods")

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ready(self) -> bool:
        return _is_true(self.status.conditions, "Ready")


class DefinedNames(Model):
    kind: str
    plural: str


class DefinedVersion(Model):
    name: str
    served: bool = False
    storage: bool = False
    deprecated: bool = False


class ConversionWebhook(Model):
    client_config: dict[str, object] | None = None


class Conversion(Model):
    webhook: ConversionWebhook = ConversionWebhook()


class DefinitionSpec(Model):
    group: str
    names: DefinedNames
    scope: str = ""
    versions: tuple[DefinedVersion, ...] = ()
    conversion: Conversion = Conversion()


class DefinitionStatus(Model):
    conditions: tuple[CoreCondition, ...] | None = None
    stored_versions: tuple[str, ...] | None = None


class CustomResourceDefinition(Resource):
    KIND = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)

    spec: DefinitionSpec
    status: DefinitionStatus = DefinitionStatus()

    @property
    def defines(self) -> GroupKind:
        return GroupKind(self.spec.group, self.spec.names.kind)

    @property
    def established(self) -> bool:
        return _is_true(self.status.conditions or (), "Established")

    def at(self, version: str) -> Kind:
        """The defined kind at one of its versions."""
        names = self.spec.names
        return Kind(self.spec.group, version, names.kind, names.plural, self.spec.scope == "Namespaced")
