"""KubeadmConfig and its template: what a host does at first boot to become a Node."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from msgspec import field

from capyard.api.common import Conditions, FailureReason, ObservedGeneration, OldStatus, TemplateMetadata
from capyard.api.kubeadm import ClusterConfiguration, InitConfiguration, JoinConfiguration
from capyard.api.schema import NonEmpty, Rule, Schema, Text10K, Text128, Text253, Text256, Text512
from capyard.kube.objects import Kind, Model, Resource

CLOUD_CONFIG = "cloud-config"
IGNITION = "ignition"

_GROUP = "bootstrap.cluster.x-k8s.io"
_UP_TO_100 = Schema(length=(None, 100))
_Commands = Annotated[tuple[Text10K, ...], Schema(length=(1, 1000))]
_Mount = Annotated[tuple[Text512, ...], Schema(length=(1, 100), merge="unstated")]
_PublicKey = Annotated[str, Schema(length=(1, 2048))]
_KNOWN_PARTITION_TYPE = Rule(
    "self.matches('^(Linux|LinuxSwap|LinuxRAID|LVM|Fat32|NTFS|LinuxExtended|"
    "[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12})$')",
    "use Linux, LinuxSwap, LinuxRAID, LVM, Fat32, NTFS, LinuxExtended, or a GPT partition type's GUID",
)
_ONE_LAYOUT = Rule(
    "[has(self.layout),has(self.diskLayout)].filter(x,x==true).size() == 1", "set exactly one of layout and diskLayout"
)


class Filesystem(Model):
    """A file system to make."""

    device: Annotated[Text256, Schema("The device, such as /dev/sdb.")]
    filesystem: Annotated[Text128, Schema("Its type, such as ext4.")]
    label: Annotated[Text512, Schema("Its label.")] = ""
    partition: Annotated[Text128, Schema("Where on the device: a partition's number, auto, any or none.")] = ""
    overwrite: Annotated[bool | None, Schema("Whether to destroy a file system that is there already.")] = None
    replace_fs: Annotated[Text128, Schema("A type of file system that may be replaced, with auto or any.")] = field(
        default="", name="replaceFS"
    )
    extra_opts: Annotated[tuple[Text256, ...], _UP_TO_100, Schema("Further arguments for mkfs.")] = ()


class DiskSlice(Model):
    """One partition."""

    percentage: Annotated[int, Schema("Its share of the disk.", minimum=1, maximum=100)]
    partition_type: Annotated[
        str, Schema("Its type, such as Linux or LVM, or a GPT GUID.", length=(1, 36), rules=[_KNOWN_PARTITION_TYPE])
    ] = ""


class Partition(Model):
    """How one disk is partitioned."""

    device: Annotated[Text256, Schema("The disk, such as /dev/sdb.")]
    table_type: Annotated[str, Schema("The sort of partition table. Default: mbr.", enum=("mbr", "gpt"))] = ""
    layout: Annotated[bool | None, Schema("True for one partition over the whole disk, false for none.")] = None
    disk_layout: Annotated[
        tuple[DiskSlice, ...], Schema("The partitions, in place of layout. At most 100% in all.", length=(1, 100))
    ] = ()
    overwrite: Annotated[bool | None, Schema("Whether to partition a disk that is in use already.")] = None


class DiskSetup(NonEmpty):
    """Partitions and file systems to make."""

    partitions: Annotated[
        tuple[Annotated[Partition, Schema(rules=[_ONE_LAYOUT])], ...], _UP_TO_100, Schema("The disks to partition.")
    ] = ()
    filesystems: Annotated[tuple[Filesystem, ...], _UP_TO_100, Schema("The file systems to make.")] = ()


class SecretKey(Model):
    """A key of a Secret in this namespace."""

    name: Annotated[Text253, Schema("The Secret's name.")]
    key: Annotated[Text256, Schema("The key in its data.")]


class SecretSource(Model):
    secret: SecretKey


class File(Model):
    """A file to write."""

    path: Annotated[Text512, Schema("Its full path, which no other entry may have.")]
    owner: Annotated[Text256, Schema("Its owner, such as root:root.")] = ""
    permissions: Annotated[str, Schema('Its mode in octal, such as "0640".', length=(1, 16))] = ""
    content: Annotated[Text10K, Schema("What it holds.")] = ""
    content_from: Annotated[SecretSource | None, Schema("Where to read what it holds, in place of content.")] = None
    content_format: Annotated[
        str, Schema("Raw, the default, or Template to fill the content in as a Go template.", enum=("Raw", "Template"))
    ] = ""
    encoding: Annotated[
        str, Schema("How the content is encoded. Default: not at all.", enum=("base64", "gzip", "gzip+base64"))
    ] = ""
    append: Annotated[bool | None, Schema("Whether to add to a file that exists, rather than replace it.")] = None


class ContainerLinuxConfig(NonEmpty):
    """Settings in the Container Linux format."""

    additional_config: Annotated[str, Schema("YAML to append to what is generated.", length=(1, 32768))] = ""
    strict: Annotated[bool | None, Schema("Whether a warning about that YAML is an error.")] = None


class Ignition(NonEmpty):
    """Settings for the format ignition."""

    container_linux_config: ContainerLinuxConfig = ContainerLinuxConfig()


class NTP(NonEmpty):
    """Time synchronisation."""

    enabled: Annotated[bool | None, Schema("Whether to set it up.")] = None
    servers: Annotated[tuple[Text512, ...], _UP_TO_100, Schema("The time servers to use.")] = ()


class User(Model):
    """An account to create."""

    name: Annotated[Text256, Schema("The login name.")]
    gecos: Annotated[Text256, Schema("The full name, or another comment.")] = ""
    home_dir: Annotated[Text256, Schema("The home folder.")] = ""
    shell: Annotated[Text256, Schema("The login shell.")] = ""
    primary_group: Annotated[Text256, Schema("The primary group.")] = ""
    groups: Annotated[Text256, Schema("Further groups, separated by commas.")] = ""
    sudo: Annotated[Text256, Schema("A sudoers rule, such as ALL=(ALL) NOPASSWD:ALL.")] = ""
    inactive: Annotated[bool | None, Schema("Whether the account is disabled.")] = None
    passwd: Annotated[Text256, Schema("The password's hash.")] = ""
    passwd_from: Annotated[SecretSource | None, Schema("Where to read that hash, in place of passwd.")] = None
    lock_password: Annotated[bool | None, Schema("Whether logging in by password is refused.")] = None
    ssh_authorized_keys: Annotated[tuple[_PublicKey, ...], _UP_TO_100, Schema("Public keys that may log in.")] = ()


class KubeadmConfigSpec(NonEmpty):
    """How a host is prepared, and how kubeadm is run on it."""

    cluster_configuration: ClusterConfiguration = ClusterConfiguration()
    init_configuration: InitConfiguration = InitConfiguration()
    join_configuration: JoinConfiguration = JoinConfiguration()
    files: Annotated[tuple[File, ...], Schema("Files to write before kubeadm runs.", length=(1, 200))] = ()
    users: Annotated[tuple[User, ...], Schema("Accounts to create.", length=(1, 100))] = ()
    ntp: NTP = NTP()
    disk_setup: DiskSetup = DiskSetup()
    mounts: Annotated[
        tuple[_Mount, ...], Schema("File systems to mount, each as the fields of an fstab line.", length=(1, 100))
    ] = ()
    boot_commands: Annotated[_Commands, Schema("Shell commands to run early in every boot.")] = ()
    pre_kubeadm_commands: Annotated[_Commands, Schema("Shell commands to run once, before kubeadm.")] = ()
    post_kubeadm_commands: Annotated[_Commands, Schema("Shell commands to run once, after kubeadm.")] = ()
    verbosity: Annotated[int | None, Schema("How much kubeadm logs: its --v.")] = None
    format: Annotated[
        str,
        Schema(
            "The format of the bootstrap data: cloud-config, the default, or ignition.", enum=(CLOUD_CONFIG, IGNITION)
        ),
    ] = ""
    ignition: Ignition = Ignition()

    @property
    def only_joins(self) -> bool:
        """Whether it is written for `kubeadm join`, and has nothing for `kubeadm init`."""
        for_init = (self.init_configuration, self.cluster_configuration) != (
            InitConfiguration(),
            ClusterConfiguration(),
        )
        return self.join_configuration != JoinConfiguration() and not for_init


class OldKubeadmConfigStatus(OldStatus):
    """The status as clients of v1beta1 read it."""

    failure_reason: Annotated[FailureReason, Schema(length=(1, 256))] = ""


class DeprecatedKubeadmConfigStatus(Model):
    """Fields that are kept only for older API versions."""

    v1beta1: OldKubeadmConfigStatus = OldKubeadmConfigStatus()


class KubeadmConfigInitialization(NonEmpty):
    """The milestones of first provisioning."""

    data_secret_created: Annotated[bool | None, Schema("Whether the bootstrap data has been made.")] = None


class KubeadmConfigStatus(NonEmpty):
    """How far the bootstrap data has come."""

    conditions: Conditions = ()
    observed_generation: ObservedGeneration = None
    initialization: KubeadmConfigInitialization = KubeadmConfigInitialization()
    data_secret_name: Annotated[Text253, Schema("The Secret that holds the bootstrap data.")] = ""
    deprecated: DeprecatedKubeadmConfigStatus = DeprecatedKubeadmConfigStatus()


class KubeadmConfig(Resource):
    """The source of the data with which one Machine, or one pool's hosts, boot and run kubeadm."""

    KIND = Kind(_GROUP, "v1beta2", "KubeadmConfig", "kubeadmconfigs")

    spec: KubeadmConfigSpec = KubeadmConfigSpec()
    status: KubeadmConfigStatus = KubeadmConfigStatus()


class KubeadmConfigTemplateBody(NonEmpty):
    """What each KubeadmConfig is made from."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: KubeadmConfigSpec = KubeadmConfigSpec()


class KubeadmConfigTemplateSpec(Model):
    """Holds the template."""

    template: Annotated[KubeadmConfigTemplateBody, Schema(required=True)] = KubeadmConfigTemplateBody()


class KubeadmConfigTemplate(Resource):
    """Cloned into a KubeadmConfig for each new Machine. Editing it changes no Machine that exists."""

    KIND = Kind(_GROUP, "v1beta2", "KubeadmConfigTemplate", "kubeadmconfigtemplates")

    spec: KubeadmConfigTemplateSpec = KubeadmConfigTemplateSpec()


def readable(data: bytes, data_format: str) -> bytes:
    """Bootstrap data in a form in which its text can be searched. Ignition holds files as percent-encoded URLs."""
    return unquote_to_bytes(data) if data_format == IGNITION else data
