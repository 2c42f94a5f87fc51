"""Models: kubeadm."""

from datetime import datetime

import msgspec

from capyard.kube.objects import Model


class Arg(Model):
    name: str
    value: str


class KeySelector(Model):
    key: str
    name: str = ""
    optional: bool | None = None


class FieldSelector(Model):
    api_version: str = ""
    field_path: str


class FileKeySelector(Model):
    key: str
    optional: bool | None = None
    path: str
    volume_name: str


class ResourceFieldSelector(Model):
    container_name: str = ""
    divisor: int | str | None = None
    resource: str


class EnvVarSource(Model):
    config_map_key_ref: KeySelector | None = None
    field_ref: FieldSelector | None = None
    file_key_ref: FileKeySelector | None = None
    resource_field_ref: ResourceFieldSelector | None = None
    secret_key_ref: KeySelector | None = None


class EnvVar(Model):
    name: str
    value: str = ""
    value_from: EnvVarSource | None = None


class HostPathMount(Model):
    host_path: str
    mount_path: str
    name: str
    path_type: str = ""
    read_only: bool | None = None


class APIServer(Model):
    cert_sans: tuple[str, ...] = msgspec.field(default=(), name="certSANs")
    extra_args: tuple[Arg, ...] = ()
    extra_envs: tuple[EnvVar, ...] = ()
    extra_volumes: tuple[HostPathMount, ...] = ()


class ControlPlaneComponent(Model):
    extra_args: tuple[Arg, ...] = ()
    extra_envs: tuple[EnvVar, ...] = ()
    extra_volumes: tuple[HostPathMount, ...] = ()


class Image(Model):
    image_repository: str = ""
    image_tag: str = ""


class ExternalEtcd(Model):
    ca_file: str
    cert_file: str
    endpoints: tuple[str, ...]
    key_file: str


class LocalEtcd(Model):
    data_dir: str = ""
    extra_args: tuple[Arg, ...] = ()
    extra_envs: tuple[EnvVar, ...] = ()
    image_repository: str = ""
    image_tag: str = ""
    peer_cert_sans: tuple[str, ...] = msgspec.field(default=(), name="peerCertSANs")
    server_cert_sans: tuple[str, ...] = msgspec.field(default=(), name="serverCertSANs")


class Etcd(Model):
    external: ExternalEtcd | None = None
    local: LocalEtcd = LocalEtcd()


class ClusterConfiguration(Model):
    api_server: APIServer = APIServer()
    ca_certificate_validity_period_days: int | None = None
    certificate_validity_period_days: int | None = None
    certificates_dir: str = ""
    control_plane_endpoint: str = ""
    controller_manager: ControlPlaneComponent = ControlPlaneComponent()
    dns: Image = Image()
    encryption_algorithm: str = ""
    etcd: Etcd = Etcd()
    feature_gates: dict[str, bool] = msgspec.field(default_factory=dict)
    image_repository: str = ""
    scheduler: ControlPlaneComponent = ControlPlaneComponent()


class BootstrapToken(Model):
    description: str = ""
    expires: datetime | None = None
    groups: tuple[str, ...] = ()
    token: str
    ttl_seconds: int | None = None
    usages: tuple[str, ...] = ()


class LocalAPIEndpoint(Model):
    advertise_address: str = ""
    bind_port: int | None = None


class NodeTaint(Model):
    effect: str
    key: str
    time_added: datetime | None = None
    value: str = ""


class NodeRegistration(Model):
    cri_socket: str = ""
    ignore_preflight_errors: tuple[str, ...] = ()
    image_pull_policy: str = ""
    image_pull_serial: bool | None = None
    kubelet_extra_args: tuple[Arg, ...] = ()
    name: str = ""
    taints: tuple[NodeTaint, ...] | None = None


class Patches(Model):
    directory: str = ""


class Timeouts(Model):
    control_plane_component_health_check_seconds: int | None = None
    discovery_seconds: int | None = None
    etcd_api_call_seconds: int | None = msgspec.field(default=None, name="etcdAPICallSeconds")
    kubelet_health_check_seconds: int | None = None
    kubernetes_api_call_seconds: int | None = msgspec.field(default=None, name="kubernetesAPICallSeconds")
    tls_bootstrap_seconds: int | None = None


class InitConfiguration(Model):
    bootstrap_tokens: tuple[BootstrapToken, ...] = ()
    local_api_endpoint: LocalAPIEndpoint = msgspec.field(default=LocalAPIEndpoint(), name="localAPIEndpoint")
    node_registration: NodeRegistration = NodeRegistration()
    patches: Patches = Patches()
    skip_phases: tuple[str, ...] = ()
    timeouts: Timeouts = Timeouts()


class JoinControlPlane(Model):
    local_api_endpoint: LocalAPIEndpoint = msgspec.field(default=LocalAPIEndpoint(), name="localAPIEndpoint")


class TokenDiscovery(Model):
    api_server_endpoint: str = ""
    ca_cert_hashes: tuple[str, ...] = ()
    token: str = ""
    unsafe_skip_ca_verification: bool | None = msgspec.field(default=None, name="unsafeSkipCAVerification")


class KubeconfigCluster(Model):
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool | None = msgspec.field(default=None, name="insecureSkipTLSVerify")
    proxy_url: str = msgspec.field(default="", name="proxyURL")
    server: str = ""
    tls_server_name: str = ""


class AuthProvider(Model):
    config: dict[str, str] = msgspec.field(default_factory=dict)
    name: str


class ExecEnvVar(Model):
    name: str
    value: str


class ExecPlugin(Model):
    api_version: str = ""
    args: tuple[str, ...] = ()
    command: str
    env: tuple[ExecEnvVar, ...] = ()
    provide_cluster_info: bool | None = None


class KubeconfigUser(Model):
    auth_provider: AuthProvider | None = None
    exec: ExecPlugin | None = None


class DiscoveryKubeconfig(Model):
    cluster: KubeconfigCluster = KubeconfigCluster()
    user: KubeconfigUser


class FileDiscovery(Model):
    kube_config: DiscoveryKubeconfig | None = None
    kube_config_path: str


class Discovery(Model):
    bootstrap_token: TokenDiscovery = TokenDiscovery()
    file: FileDiscovery | None = None
    tls_bootstrap_token: str = ""


class JoinConfiguration(Model):
    ca_cert_path: str = ""
    control_plane: JoinControlPlane | None = None
    discovery: Discovery = Discovery()
    node_registration: NodeRegistration = NodeRegistration()
    patches: Patches = Patches()
    skip_phases: tuple[str, ...] = ()
    timeouts: Timeouts = Timeouts()
