"""Models: bootstrap."""

import msgspec

from capyard.api.common import Condition, OldCondition, TemplateMetadata
from capyard.api.kubeadm import ClusterConfiguration, InitConfiguration, JoinConfiguration
from capyard.kube.objects import Kind, Model, Resource


class Filesystem(Model):
    device: str
    extra_opts: tuple[str, ...] = ()
    filesystem: str
    label: str = ""
    overwrite: bool | None = None
    partition: str = ""
    replace_fs: str = msgspec.field(default="", name="replaceFS")


class DiskSlice(Model):
    partition_type: str = ""
    percentage: int


class Partition(Model):
    device: str
    disk_layout: tuple[DiskSlice, ...] = ()
    layout: bool | None = None
    overwrite: bool | None = None
    table_type: str = ""


class DiskSetup(Model):
    filesystems: tuple[Filesystem, ...] = ()
    partitions: tuple[Partition, ...] = ()


class SecretKey(Model):
    key: str
    name: str


class SecretSource(Model):
    secret: SecretKey


class File(Model):
    append: bool | None = None
    content: str = ""
    content_format: str = ""
    content_from: SecretSource | None = None
    encoding: str = ""
    owner: str = ""
    path: str
    permissions: str = ""


class ContainerLinuxConfig(Model):
    additional_config: str = ""
    strict: bool | None = None


class Ignition(Model):
    container_linux_config: ContainerLinuxConfig = ContainerLinuxConfig()


class NTP(Model):
    enabled: bool | None = None
    servers: tuple[str, ...] = ()


class User(Model):
    gecos: str = ""
    groups: str = ""
    home_dir: str = ""
    inactive: bool | None = None
    lock_password: bool | None = None
    name: str
    passwd: str = ""
    passwd_from: SecretSource | None = None
    primary_group: str = ""
    shell: str = ""
    ssh_authorized_keys: tuple[str, ...] = ()
    sudo: str = ""


class KubeadmConfigSpec(Model):
    boot_commands: tuple[str, ...] = ()
    cluster_configuration: ClusterConfiguration = ClusterConfiguration()
    disk_setup: DiskSetup = DiskSetup()
    files: tuple[File, ...] = ()
    format: str = ""
    ignition: Ignition = Ignition()
    init_configuration: InitConfiguration = InitConfiguration()
    join_configuration: JoinConfiguration = JoinConfiguration()
    mounts: tuple[tuple[str, ...], ...] = ()
    ntp: NTP = NTP()
    post_kubeadm_commands: tuple[str, ...] = ()
    pre_kubeadm_commands: tuple[str, ...] = ()
    users: tuple[User, ...] = ()
    verbosity: int | None = None


class OldKubeadmConfigStatus(Model):
    conditions: tuple[OldCondition, ...] = ()
    failure_message: str = ""
    failure_reason: str = ""


class DeprecatedKubeadmConfigStatus(Model):
    v1beta1: OldKubeadmConfigStatus = OldKubeadmConfigStatus()


class KubeadmConfigInitialization(Model):
    data_secret_created: bool | None = None


class KubeadmConfigStatus(Model):
    conditions: tuple[Condition, ...] = ()
    data_secret_name: str = ""
    deprecated: DeprecatedKubeadmConfigStatus = DeprecatedKubeadmConfigStatus()
    initialization: KubeadmConfigInitialization = KubeadmConfigInitialization()
    observed_generation: int | None = None


class KubeadmConfig(Resource):
    KIND = Kind("bootstrap.cluster.x-k8s.io", "v1beta2", "KubeadmConfig", "kubeadmconfigs")

    spec: KubeadmConfigSpec = KubeadmConfigSpec()
    status: KubeadmConfigStatus = KubeadmConfigStatus()


class KubeadmConfigTemplateBody(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: KubeadmConfigSpec = KubeadmConfigSpec()


class KubeadmConfigTemplateSpec(Model):
    template: KubeadmConfigTemplateBody = KubeadmConfigTemplateBody()


class KubeadmConfigTemplate(Resource):
    KIND = Kind("bootstrap.cluster.x-k8s.io", "v1beta2", "KubeadmConfigTemplate", "kubeadmconfigtemplates")

    spec: KubeadmConfigTemplateSpec = KubeadmConfigTemplateSpec()
