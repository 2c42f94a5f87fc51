"""Models of Deployments, Services and ServiceAccounts, with the fields that running a manager needs."""

from collections.abc import Iterable, Mapping

from msgspec import field

from capyard.kube import core
from capyard.kube.objects import Json, Kind, Model, ObjectMeta, Resource

_WEBHOOK_PORTS = (443, 9443)


class Reference(Model):
    """Names a Secret or a ConfigMap, and perhaps one of its keys."""

    name: str = ""
    key: str = ""
    optional: bool = False


class FieldReference(Model):
    field_path: str


class ResourceReference(Model):
    resource: str
    divisor: str | float = "1"


class ValueSource(Model):
    secret_key_ref: Reference | None = None
    config_map_key_ref: Reference | None = None
    field_ref: FieldReference | None = None
    resource_field_ref: ResourceReference | None = None


class Variable(Model):
    name: str
    value: str | None = None
    value_from: ValueSource | None = None


class VariablesSource(Model):
    prefix: str = ""
    secret_ref: Reference | None = None
    config_map_ref: Reference | None = None


class Item(Model):
    """One file of a volume."""

    path: str
    key: str = ""
    field_ref: FieldReference | None = None


class Files(Model):
    """The files that a volume takes from a Secret, a ConfigMap or the Pod's fields."""

    name: str = ""
    secret_name: str = ""
    optional: bool = False
    items: tuple[Item, ...] | None = None


class TokenFile(Model):
    path: str
    audience: str = ""
    expiration_seconds: int = 3600


class Source(Model):
    secret: Files | None = None
    config_map: Files | None = None
    downward_api: Files | None = field(default=None, name="downwardAPI")
    service_account_token: TokenFile | None = None


class Projection(Model):
    sources: tuple[Source, ...] | None = None


class Volume(Source):
    name: str
    empty_dir: Json | None = None
    projected: Projection | None = None

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.projected.sources or ()) if self.projected else (self,)

    @property
    def is_supported(self) -> bool:
        return self.empty_dir is not None or any((self.secret, self.config_map, self.downward_api, self.projected))


class Mount(Model):
    name: str
    mount_path: str
    sub_path: str = ""


class Port(Model):
    container_port: int
    name: str = ""


class Check(Model):
    port: int | str
    path: str = "/"
    scheme: str = "HTTP"


class Probe(Model):
    http_get: Check | None = None
    tcp_socket: Check | None = None
    grpc: Check | None = None
    period_seconds: int = 10
    timeout_seconds: int = 1
    failure_threshold: int = 3


class Container(Model):
    name: str
    image: str = ""
    command: tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    working_dir: str = ""
    env: tuple[Variable, ...] | None = None
    env_from: tuple[VariablesSource, ...] | None = None
    volume_mounts: tuple[Mount, ...] | None = None
    ports: tuple[Port, ...] | None = None
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None
    resources: Json | None = None
    security_context: Json | None = None
    lifecycle: Json | None = None
    restart_policy: str = ""

    def port(self, port: int | str) -> int | None:
        """The number of a port that may be given by its name."""
        if isinstance(port, int):
            return port
        return next((each.container_port for each in self.ports or () if each.name == port), None)


class PodSpec(Model):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] | None = None
    volumes: tuple[Volume, ...] | None = None
    service_account_name: str = ""

    @property
    def managers(self) -> list[Container]:
        """The containers but kube-rbac-proxy, which only guards the metrics against the rest of a cluster."""
        return [each for each in self.containers if "kube-rbac-proxy" not in f"{each.name} {each.image}"]

    @property
    def to_run(self) -> list[Container]:
        return [*(self.init_containers or ()), *self.managers]

    def webhook_ports(self, services: "Iterable[Service]") -> frozenset[int]:
        """The manager's ports to which these Services lead from a port that webhooks use."""
        manager = self.managers[0]
        skipped = {port.container_port for each in self.containers if each is not manager for port in each.ports or ()}
        targets = (each for service in services for each in service.targets(manager).items())
        return frozenset(target for port, target in targets if port in _WEBHOOK_PORTS) - skipped


class Template(Model):
    spec: PodSpec
    metadata: ObjectMeta = ObjectMeta()


class DeploymentSpec(Model):
    template: Template
    replicas: int = 1


class Deployment(Resource):
    KIND = Kind("apps", "v1", "Deployment", "deployments")

    spec: DeploymentSpec
    status: Json = field(default_factory=dict)

    @property
    def pod(self) -> PodSpec:
        return self.spec.template.spec


class ServicePort(Model):
    port: int
    target_port: int | str = 0


class ServiceSpec(Model):
    cluster_ip: str = field(default="", name="clusterIP")
    selector: dict[str, str] = field(default_factory=dict)
    ports: tuple[ServicePort, ...] = ()


class Service(Resource):
    KIND = Kind("", "v1", "Service", "services")

    spec: ServiceSpec = ServiceSpec()

    def selects(self, labels: Mapping[str, str]) -> bool:
        return bool(self.spec.selector) and self.spec.selector.items() <= labels.items()

    def targets(self, container: Container) -> dict[int, int]:
        """The container's port for each of the Service's."""
        found = {each.port: container.port(each.target_port or each.port) for each in self.spec.ports}
        return {port: target for port, target in found.items() if target}


class ServiceAccount(Resource):
    KIND = Kind("", "v1", "ServiceAccount", "serviceaccounts")


class ConfigMap(core.ConfigMap):
    binary_data: dict[str, bytes] = field(default_factory=dict)
