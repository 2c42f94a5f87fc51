"""kubeadm's three configurations, as a KubeadmConfig holds them: in one form for every version of kubeadm."""

from datetime import datetime
from typing import Annotated

from msgspec import field

from capyard.api.schema import Atomic, Natural, NonEmpty, Rule, Schema, Text1K, Text253, Text256, Text512
from capyard.kube.objects import Model

_QUANTITY = (
    r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
    r"(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$"
)
_FEW = Schema(length=(1, 50))
_SOME = Schema(length=(1, 100))
_SkipPhases = Annotated[tuple[Text256, ...], _FEW, Schema("Phases of kubeadm to leave out, such as addon/kube-proxy.")]
_ImageRepository = Annotated[Text512, Schema("Where to pull the image from. Default: the cluster's imageRepository.")]
_ImageTag = Annotated[Text256, Schema("The image's tag. If set, an upgrade of Kubernetes leaves it as it is.")]
_EnvName = Annotated[str, Schema("The variable's name.")]


class Arg(Model):
    """One command-line flag."""

    name: Annotated[Text256, Schema("The flag's name, without dashes in front.")]
    value: Annotated[str, Schema("The flag's value, which may be empty.", length=(0, 1024))]


_Args = Annotated[
    tuple[Arg, ...],
    _SOME,
    Schema(
        "Flags to add, or to set in place of kubeadm's. A name may appear once.",
        merge=("name", "value"),
        rules=[Rule("self.all(x, self.exists_one(y, x.name == y.name))", "each name must be unique")],
    ),
]


class KeySelector(Atomic):
    name: Annotated[str, Schema("The object's name.", default="")] = ""
    key: Annotated[str, Schema("The key in its data.")]
    optional: Annotated[bool | None, Schema("Whether the object or the key may be missing.")] = None


class FieldSelector(Atomic):
    """A field of the Pod."""

    api_version: Annotated[str, Schema("The API version that the path is written for. Default: v1.")] = ""
    field_path: Annotated[str, Schema("The field, such as status.podIP.")]


class FileKeySelector(Atomic):
    """An entry of an environment file in one of the Pod's volumes."""

    volume_name: Annotated[str, Schema("The volume that holds the file.")]
    path: Annotated[str, Schema("The file's path within the volume.")]
    key: Annotated[str, Schema("The entry's name.")]
    optional: Annotated[bool | None, Schema("Whether the file or the entry may be missing.", default=False)] = None


class ResourceFieldSelector(Atomic):
    """One of a container's resource requests or limits."""

    container_name: Annotated[str, Schema("The container. Default: this one.")] = ""
    resource: Annotated[str, Schema("The request or limit, such as limits.memory.")]
    divisor: Annotated[int | str | None, Schema("The unit, such as 1Mi. Default: 1.", pattern=_QUANTITY)] = None


class EnvVarSource(Model):
    """Where the value comes from, in place of value."""

    config_map_key_ref: Annotated[KeySelector | None, Schema("A key of a ConfigMap.")] = None
    secret_key_ref: Annotated[KeySelector | None, Schema("A key of a Secret.")] = None
    field_ref: FieldSelector | None = None
    file_key_ref: FileKeySelector | None = None
    resource_field_ref: ResourceFieldSelector | None = None


class EnvVar(Model):
    """One environment variable."""

    name: _EnvName
    value: Annotated[str, Schema("Its value, in which $(NAME) stands for an earlier variable.")] = ""
    value_from: EnvVarSource | None = None


_Envs = Annotated[tuple[EnvVar, ...], _SOME, Schema("Environment variables to set. Needs Kubernetes 1.31 or later.")]


class HostPathMount(Model):
    """A path of the host that a component's Pod can see."""

    name: Annotated[Text512, Schema("The volume's name in the Pod.")]
    host_path: Annotated[Text512, Schema("The path on the host.")]
    mount_path: Annotated[Text512, Schema("The path in the container.")]
    path_type: Annotated[str, Schema("What the path must be, such as File or DirectoryOrCreate.")] = ""
    read_only: Annotated[bool | None, Schema("Whether the container is kept from writing to it.")] = None


class ControlPlaneComponent(NonEmpty):
    extra_args: _Args = ()
    extra_envs: _Envs = ()
    extra_volumes: Annotated[tuple[HostPathMount, ...], _SOME, Schema("Paths of the host to mount.")] = ()


class APIServer(ControlPlaneComponent):
    """Settings for kube-apiserver."""

    cert_sans: Annotated[
        tuple[Text253, ...], _SOME, Schema("Further names and addresses for its serving certificate.")
    ] = field(default=(), name="certSANs")


class Image(NonEmpty):
    image_repository: _ImageRepository = ""
    image_tag: _ImageTag = ""


class ExternalEtcd(Model):
    """An etcd cluster that someone else runs."""

    endpoints: Annotated[tuple[Text512, ...], _FEW, Schema("The members' client URLs.")]
    ca_file: Annotated[Text512, Schema("The path on the host of etcd's CA certificate.")]
    cert_file: Annotated[Text512, Schema("The path on the host of the API server's client certificate.")]
    key_file: Annotated[Text512, Schema("The path on the host of that certificate's key.")]


class LocalEtcd(Image):
    """Settings for the etcd member on each control-plane Machine."""

    data_dir: Annotated[Text512, Schema("Where etcd keeps its data. Default: /var/lib/etcd.")] = ""
    extra_args: _Args = ()
    extra_envs: _Envs = ()
    server_cert_sans: Annotated[
        tuple[Text253, ...], _SOME, Schema("Further names and addresses for the certificate that clients see.")
    ] = field(default=(), name="serverCertSANs")
    peer_cert_sans: Annotated[
        tuple[Text253, ...], _SOME, Schema("Further names and addresses for the certificate that members see.")
    ] = field(default=(), name="peerCertSANs")


class Etcd(NonEmpty):
    """The cluster's etcd: local, which is the default, or external."""

    local: LocalEtcd = LocalEtcd()
    external: ExternalEtcd | None = None


class ClusterConfiguration(NonEmpty):
    """Settings for the whole control plane. The name, version and networks come from the Cluster and the Machine."""

    api_server: APIServer = APIServer()
    controller_manager: Annotated[ControlPlaneComponent, Schema("Settings for kube-controller-manager.")] = (
        ControlPlaneComponent()
    )
    scheduler: Annotated[ControlPlaneComponent, Schema("Settings for kube-scheduler.")] = ControlPlaneComponent()
    etcd: Etcd = Etcd()
    dns: Annotated[Image, Schema("The image of CoreDNS.")] = Image()
    control_plane_endpoint: Annotated[
        Text512, Schema("The host and port that reach any API server. Default: the Cluster's endpoint.")
    ] = ""
    image_repository: Annotated[Text512, Schema("Where to pull Kubernetes' images from. Default: kubeadm's.")] = ""
    feature_gates: Annotated[dict[str, bool], Schema("kubeadm's own feature gates.")] = field(default_factory=dict)
    certificates_dir: Annotated[Text512, Schema("Where certificates are kept. Default: /etc/kubernetes/pki.")] = ""
    certificate_validity_period_days: Annotated[
        int | None, Schema("How long certificates other than the CAs' last. Default: 365.", minimum=1, maximum=1095)
    ] = None
    ca_certificate_validity_period_days: Annotated[
        int | None, Schema("How long generated CAs last. Default: 3650.", minimum=1, maximum=36500)
    ] = None
    encryption_algorithm: Annotated[
        str,
        Schema(
            "The sort of key to generate. Default: RSA-2048.",
            enum=("ECDSA-P256", "ECDSA-P384", "RSA-2048", "RSA-3072", "RSA-4096"),
        ),
    ] = ""


class BootstrapToken(Model):
    """A token with which Nodes can join."""

    token: Annotated[str, Schema("Six lowercase letters or digits, a dot, and sixteen more.", length=(1, 23))]
    description: Annotated[Text512, Schema("What the token is for.")] = ""
    ttl_seconds: Annotated[Natural, Schema("How long it lasts. Default: a day. Excludes expires.")] = None
    expires: Annotated[datetime | None, Schema("When it ends. Excludes ttlSeconds.")] = None
    usages: Annotated[tuple[Text256, ...], _SOME, Schema("What it may do: signing, authentication, or both.")] = ()
    groups: Annotated[tuple[Text256, ...], _SOME, Schema("Further groups that its bearer is in.")] = ()


class LocalAPIEndpoint(NonEmpty):
    """Where this host's own API server is reached."""

    advertise_address: Annotated[
        str, Schema("Its IP address. Default: that of the interface with the default route.", length=(1, 39))
    ] = ""
    bind_port: Annotated[int | None, Schema("Its port. Default: 6443.", minimum=1)] = None


class NodeTaint(Model):
    """A taint that the Node registers with."""

    key: Annotated[str, Schema("The taint's key.")]
    value: Annotated[str, Schema("The taint's value.")] = ""
    effect: Annotated[str, Schema("NoSchedule, PreferNoSchedule or NoExecute.")]
    time_added: Annotated[datetime | None, Schema("When the taint was added.")] = None


class NodeRegistration(NonEmpty):
    """How the host registers as a Node."""

    name: Annotated[Text253, Schema("The Node's name. Default: the host's.")] = ""
    cri_socket: Annotated[Text512, Schema("The container runtime's socket. Default: the one that is found.")] = ""
    taints: Annotated[
        tuple[NodeTaint, ...] | None,
        Schema(
            "The Node's first taints. If left out, a control-plane Node gets kubeadm's; an empty list means none.",
            length=(0, 100),
            merge="unstated",
        ),
    ] = None
    kubelet_extra_args: _Args = ()
    ignore_preflight_errors: Annotated[
        tuple[Text512, ...], _FEW, Schema("kubeadm's checks whose failure is only a warning, or all.")
    ] = ()
    image_pull_policy: Annotated[
        str, Schema("When kubeadm pulls images. Default: IfNotPresent.", enum=("Always", "IfNotPresent", "Never"))
    ] = ""
    image_pull_serial: Annotated[bool | None, Schema("Whether it pulls them one by one. Default: true.")] = None


class Patches(NonEmpty):
    """Patches for the static Pods and the kubelet configuration that kubeadm writes."""

    directory: Annotated[
        Text512, Schema("A folder on the host with files named target[suffix][+patchtype].extension.")
    ] = ""


class Timeouts(NonEmpty):
    """How long kubeadm waits."""

    control_plane_component_health_check_seconds: Annotated[
        Natural, Schema("For a control-plane component to be healthy. Must be the same for init and join.")
    ] = None
    kubelet_health_check_seconds: Annotated[Natural, Schema("For the kubelet to be healthy.")] = None
    kubernetes_api_call_seconds: Annotated[Natural, Schema("For a request to the API server to succeed.")] = field(
        default=None, name="kubernetesAPICallSeconds"
    )
    etcd_api_call_seconds: Annotated[Natural, Schema("For a request to etcd to succeed.")] = field(
        default=None, name="etcdAPICallSeconds"
    )
    tls_bootstrap_seconds: Annotated[Natural, Schema("For the kubelet to get its certificate.")] = None
    discovery_seconds: Annotated[Natural, Schema("For the API server to prove its identity.")] = None


class InitConfiguration(NonEmpty):
    """Settings for kubeadm init, which runs on the first control-plane Machine."""

    bootstrap_tokens: Annotated[tuple[BootstrapToken, ...], _SOME, Schema("Tokens to create in the new cluster.")] = ()
    node_registration: NodeRegistration = NodeRegistration()
    local_api_endpoint: LocalAPIEndpoint = field(default=LocalAPIEndpoint(), name="localAPIEndpoint")
    skip_phases: _SkipPhases = ()
    patches: Patches = Patches()
    timeouts: Timeouts = Timeouts()


class JoinControlPlane(Model):
    """If present, even empty, the host joins the control plane."""

    local_api_endpoint: LocalAPIEndpoint = field(default=LocalAPIEndpoint(), name="localAPIEndpoint")


class TokenDiscovery(NonEmpty):
    """Finds the cluster with a bootstrap token. Whatever is left out is filled in."""

    token: Annotated[Text512, Schema("The bootstrap token.")] = ""
    api_server_endpoint: Annotated[Text512, Schema("The host and port of the API server.")] = ""
    ca_cert_hashes: Annotated[
        tuple[Text512, ...], _SOME, Schema("Hashes of the public keys of CAs to trust, each as sha256:<hex>.")
    ] = ()
    unsafe_skip_ca_verification: Annotated[
        bool | None, Schema("Trusts any CA, which lets whoever has the token pose as the cluster.")
    ] = field(default=None, name="unsafeSkipCAVerification")


class KubeconfigCluster(NonEmpty):
    """How to reach the API server."""

    server: Annotated[Text512, Schema("Its URL. Default: the Cluster's endpoint.")] = ""
    tls_server_name: Annotated[Text512, Schema("The name to expect in its certificate. Default: the URL's.")] = ""
    certificate_authority_data: Annotated[
        str, Schema("The CAs to trust, as PEM in base64. Default: the Cluster's CA.", length=(1, 51200), format="byte")
    ] = ""
    insecure_skip_tls_verify: Annotated[bool | None, Schema("Accepts any certificate.")] = field(
        default=None, name="insecureSkipTLSVerify"
    )
    proxy_url: Annotated[Text512, Schema("An http, https or socks5 proxy to go through.")] = field(
        default="", name="proxyURL"
    )


class AuthProvider(Model):
    """An authentication plugin that is built into the client."""

    name: Annotated[Text256, Schema("The plugin's name.")]
    config: Annotated[dict[str, str], Schema("The plugin's settings.")] = field(default_factory=dict)


class ExecEnvVar(Model):
    """One environment variable."""

    name: Annotated[Text512, Schema("The variable's name.")]
    value: Annotated[Text512, Schema("The variable's value.")]


class ExecPlugin(Model):
    """A program on the host that prints credentials."""

    command: Annotated[Text1K, Schema("The program.")]
    args: Annotated[tuple[Text512, ...], _SOME, Schema("Its arguments.")] = ()
    env: Annotated[tuple[ExecEnvVar, ...], _SOME, Schema("Further environment variables for it.")] = ()
    api_version: Annotated[
        Text512, Schema("The version of ExecCredential that it prints. Default: client.authentication.k8s.io/v1.")
    ] = ""
    provide_cluster_info: Annotated[
        bool | None, Schema("Whether it is told of the cluster, in KUBERNETES_EXEC_INFO.")
    ] = None


class KubeconfigUser(NonEmpty):
    """How the host proves who it is. Set one field."""

    auth_provider: AuthProvider | None = None
    exec: ExecPlugin | None = None


class DiscoveryKubeconfig(Model):
    """A kubeconfig to write at kubeConfigPath."""

    cluster: KubeconfigCluster = KubeconfigCluster()
    user: KubeconfigUser


class FileDiscovery(Model):
    """Finds the cluster with a kubeconfig, in place of a token."""

    kube_config_path: Annotated[Text512, Schema("The kubeconfig's path on the host, or its URL.")]
    kube_config: DiscoveryKubeconfig | None = None


class Discovery(NonEmpty):
    """How the host finds the cluster and comes to trust it. Default: with a token that is made for it."""

    bootstrap_token: TokenDiscovery = TokenDiscovery()
    file: FileDiscovery | None = None
    tls_bootstrap_token: Annotated[
        Text512, Schema("The token with which the kubelet asks for its certificate. Default: the discovery token.")
    ] = ""


class JoinConfiguration(NonEmpty):
    """Settings for kubeadm join, which runs on every Machine but the first."""

    node_registration: NodeRegistration = NodeRegistration()
    discovery: Discovery = Discovery()
    control_plane: JoinControlPlane | None = None
    ca_cert_path: Annotated[Text512, Schema("Where to keep the cluster's CA. Default: /etc/kubernetes/pki/ca.crt.")] = (
        ""
    )
    skip_phases: _SkipPhases = ()
    patches: Patches = Patches()
    timeouts: Timeouts = Timeouts()
