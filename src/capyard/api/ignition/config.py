"""The sections of a Container Linux Config, each with the rules that Ignition applies to it.

Fields have the names that they have in the YAML. No problem quotes a value, since a config may hold secrets.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct, structs

from capyard.kube import durations

_SYSTEMD_SUFFIXES = (
    *(".service", ".socket", ".device", ".mount", ".automount", ".swap"),
    *(".target", ".path", ".timer", ".snapshot", ".slice", ".scope"),
)
_LONGEST_LABEL = {"ext4": 16, "btrfs": 256, "xfs": 12, "swap": 15, "vfat": 11}
_RAID_WITHOUT_SPARES = ("linear", "raid0", "0", "stripe")
_RAID_LEVELS = (*_RAID_WITHOUT_SPARES, "mirror", *(f"{raid}{n}" for n in (1, 4, 5, 6, 10) for raid in ("raid", "")))
_SCHEMES = ("http", "https", "tftp", "s3", "oem", "data")
_GUID = re.compile(r"([0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12})?")
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)(?:([KMGTPE])i?)?B|0")
PARTITION_TYPES = {
    "linux_filesystem_data": "0fc63daf-8483-4772-8e79-3d69d8477de4",
    "raid_containing_root": "be9067b9-ea49-4f15-b4f6-f36f8c9e1818",
    "raid_partition": "a19d880f-05fc-4d3b-a006-743f0f84911e",
    "swap_partition": "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f",
}


class Problem(NamedTuple):
    """An error in a config, or a doubt that is an error only under `strict`."""

    field: str
    detail: str
    is_warning: bool = False

    def __str__(self) -> str:
        return f"{self.field}: {self.detail}" if self.field else self.detail


Problems = Iterator[Problem]


class Section(Struct, frozen=True):
    """A mapping of the config."""

    def own_problems(self) -> Problems:
        yield from ()

    def problems(self, path: str = "") -> Problems:
        """The problems of this section and of all in it, with their fields under `path`."""
        for problem in self.own_problems():
            yield problem._replace(field=below(path, problem.field))
        for name, value in structs.asdict(self).items():
            if isinstance(value, Section):
                yield from value.problems(below(path, name))
            for index, item in enumerate(value if isinstance(value, tuple) else ()):
                if isinstance(item, Section):
                    yield from item.problems(f"{below(path, name)}[{index}]")


def below(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))


def mebibytes(size: str) -> int | None:
    """A size such as `2GiB` in MiB. None if it is no size, or no whole number of MiB."""
    if not (found := _SIZE.fullmatch(size)):
        return None
    value: float = float(found[1] or 0) * 1024 ** (" KMGTPE".index(found[2] or " ") - 2)
    return int(value) if value.is_integer() else None


def _absolute(field: str, path: str) -> Problems:
    if not posixpath.isabs(path):
        yield Problem(field, "must be an absolute path")


def _url(field: str, url: str) -> Problems:
    try:
        scheme = urlsplit(url).scheme
    except ValueError:
        scheme = ""
    if url and (scheme not in _SCHEMES or (scheme == "data" and "," not in url)):
        yield Problem(field, f"must be a URL with one of the schemes {', '.join(_SCHEMES)}")


def _mode(mode: int | None, default: str) -> Problems:
    if mode is None:
        yield Problem("mode", f"is not set, so it is {default}", is_warning=True)
    elif not 0 <= mode <= 0o7777:
        yield Problem("mode", "must be from 0 to 07777")


def _unit_file(name: str, contents: str, suffixes: tuple[str, ...]) -> Problems:
    if not name.endswith(suffixes):
        yield Problem("name", f"must end in {' or '.join(suffixes)}")
    in_section = continued = False
    for number, line in enumerate(map(str.strip, contents.split("\n")), 1):
        if not continued and line and line[0] not in "#;":
            if line.startswith("["):
                in_section = True
                if not line.endswith("]"):
                    yield Problem("contents", f"line {number} must be a section's name in brackets, and no more")
            elif in_section and "=" not in line:
                yield Problem("contents", f"line {number} must have the form Name=value")
        continued = line.endswith("\\")


class Hash(Section, frozen=True):
    function: str = ""
    sum: str = ""

    def own_problems(self) -> Problems:
        if self.function and self.sum and (self.function != "sha512" or len(self.sum) != 128):
            yield Problem("", "must have the function sha512, and a sum of 128 hexadecimal digits")


class Verification(Section, frozen=True):
    hash: Hash = Hash()


class Reference(Section, frozen=True):
    """Another config, or a CA's certificate, that the host fetches."""

    source: str = ""
    verification: Verification = Verification()

    def own_problems(self) -> Problems:
        return _url("source", self.source)


class OtherConfigs(Section, frozen=True):
    append: tuple[Reference, ...] = ()
    replace: Reference | None = None


class Timeouts(Section, frozen=True):
    http_response_headers: int | None = None
    http_total: int | None = None


class Tls(Section, frozen=True):
    certificate_authorities: tuple[Reference, ...] = ()


class Security(Section, frozen=True):
    tls: Tls = Tls()


class Ignition(Section, frozen=True):
    config: OtherConfigs = OtherConfigs()
    timeouts: Timeouts = Timeouts()
    security: Security = Security()


class Partition(Section, frozen=True):
    label: str | None = None
    number: int = 0
    size: str = ""
    start: str = ""
    guid: str = ""
    type_guid: str = ""

    def own_problems(self) -> Problems:
        for field, size in (("size", self.size), ("start", self.start)):
            if size and mebibytes(size) is None:
                yield Problem(field, "must be a whole number of MiB with its unit, such as 512MiB or 2GiB")
        for field, guid in (("guid", self.guid), ("type_guid", PARTITION_TYPES.get(self.type_guid, self.type_guid))):
            if not _GUID.fullmatch(guid):
                yield Problem(field, "must be a GUID")
        if len((self.label or "").encode()) > 36:
            yield Problem("label", "must have at most 36 bytes")
        if ":" in (self.label or ""):
            yield Problem("label", "will be cut off at its colon", is_warning=True)


class Disk(Section, frozen=True):
    device: str = ""
    wipe_table: bool = False
    partitions: tuple[Partition, ...] = ()

    def own_problems(self) -> Problems:
        yield from _absolute("device", self.device)
        numbers = [partition.number for partition in self.partitions if partition.number]
        if len(numbers) != len(set(numbers)):
            yield Problem("partitions", "must each have a number of their own")


class Raid(Section, frozen=True):
    name: str = ""
    level: str = ""
    devices: tuple[str, ...] = ()
    spares: int = 0
    options: tuple[str, ...] = ()

    def own_problems(self) -> Problems:
        if self.level not in _RAID_LEVELS:
            yield Problem("level", f"must be one of {', '.join(_RAID_LEVELS)}")
        if self.spares and self.level in _RAID_WITHOUT_SPARES:
            yield Problem("spares", "are not possible at this level")
        for index, device in enumerate(self.devices):
            yield from _absolute(f"devices[{index}]", device)


class MountCreate(Section, frozen=True):
    force: bool = False
    options: tuple[str, ...] = ()


class Mount(Section, frozen=True):
    device: str = ""
    format: str = ""
    create: MountCreate | None = None
    wipe_filesystem: bool = False
    label: str | None = None
    uuid: str | None = None
    options: tuple[str, ...] = ()

    def own_problems(self) -> Problems:
        yield from _absolute("device", self.device)
        if self.format not in _LONGEST_LABEL:
            yield Problem("", f"Ignition can make only the file systems {', '.join(_LONGEST_LABEL)}")
        elif len((self.label or "").encode()) > _LONGEST_LABEL[self.format]:
            yield Problem("label", f"must have at most {_LONGEST_LABEL[self.format]} bytes on {self.format}")
        if self.create:
            alone = not (self.wipe_filesystem or self.options)
            yield Problem("create", "is deprecated: use only wipe_filesystem and options", is_warning=alone)


class Filesystem(Section, frozen=True):
    name: str = ""
    mount: Mount | None = None
    path: str | None = None

    def own_problems(self) -> Problems:
        if (self.mount is None) == (self.path is None):
            yield Problem("", "set exactly one of mount and path")
        if self.path is not None:
            yield from _absolute("path", self.path)


class Owner(Section, frozen=True):
    """A file's user or group."""

    id: int | None = None
    name: str = ""

    def own_problems(self) -> Problems:
        if self.id is not None and self.name:
            yield Problem("", "set only one of id and name")


class Remote(Section, frozen=True):
    url: str = ""
    compression: str = ""
    verification: Verification = Verification()

    def own_problems(self) -> Problems:
        yield from _url("url", self.url)
        if self.compression not in ("", "gzip"):
            yield Problem("compression", "must be gzip, or left out")


class Contents(Section, frozen=True):
    remote: Remote = Remote()
    inline: bytes = b""
    local: str = ""

    def own_problems(self) -> Problems:
        if self.local:
            yield Problem("local", "cannot be read from inside a cluster: use inline or remote")
        if self.inline and self.remote.url:
            yield Problem("", "set only one of inline and remote")


class Entry(Section, frozen=True):
    """What files, directories and links share."""

    filesystem: str = ""
    path: str = ""
    user: Owner | None = None
    group: Owner | None = None
    overwrite: bool | None = None


class File(Entry, frozen=True):
    mode: int | None = None
    contents: Contents = Contents()
    append: bool = False

    def own_problems(self) -> Problems:
        yield from _absolute("path", self.path)
        yield from _mode(self.mode, "0644")
        if self.append and self.overwrite:
            yield Problem("", "set only one of append and overwrite")


class Directory(Entry, frozen=True):
    mode: int | None = None

    def own_problems(self) -> Problems:
        yield from _absolute("path", self.path)
        yield from _mode(self.mode, "0755")


class Link(Entry, frozen=True):
    hard: bool = False
    target: str = ""

    def own_problems(self) -> Problems:
        return _absolute("path", self.path)


class Storage(Section, frozen=True):
    disks: tuple[Disk, ...] = ()
    raid: tuple[Raid, ...] = ()
    filesystems: tuple[Filesystem, ...] = ()
    files: tuple[File, ...] = ()
    directories: tuple[Directory, ...] = ()
    links: tuple[Link, ...] = ()

    def own_problems(self) -> Problems:
        known = {"root"}
        for index, filesystem in enumerate(self.filesystems):
            if filesystem.name in known:
                yield Problem(f"filesystems[{index}].name", "hides another file system", is_warning=True)
            known.add(filesystem.name)
        for field in ("files", "directories", "links"):
            for index, entry in enumerate(getattr(self, field)):
                if entry.filesystem and entry.filesystem not in known:
                    yield Problem(f"{field}[{index}].filesystem", "is not defined in this config", is_warning=True)


class DropIn(Section, frozen=True):
    name: str = ""
    contents: str = ""

    def own_problems(self) -> Problems:
        return _unit_file(self.name, self.contents, (".conf",))


class Unit(Section, frozen=True):
    name: str = ""
    enable: bool = False
    enabled: bool | None = None
    mask: bool = False
    contents: str = ""
    dropins: tuple[DropIn, ...] = ()

    def own_problems(self) -> Problems:
        yield from _unit_file(self.name, self.contents, _SYSTEMD_SUFFIXES)
        if (self.enable or self.enabled) and "=" in self.contents and "[Install]" not in self.contents:
            yield Problem("contents", "has no [Install] section, so enabling the unit does nothing", is_warning=True)


class Systemd(Section, frozen=True):
    units: tuple[Unit, ...] = ()


class NetworkUnit(Section, frozen=True):
    name: str = ""
    contents: str = ""
    dropins: tuple[DropIn, ...] = ()

    def own_problems(self) -> Problems:
        return _unit_file(self.name, self.contents, (".link", ".netdev", ".network"))


class Networkd(Section, frozen=True):
    units: tuple[NetworkUnit, ...] = ()


class Account(Section, frozen=True):
    """The arguments of `useradd`."""

    uid: int | None = None
    gecos: str = ""
    home_dir: str = ""
    no_create_home: bool = False
    primary_group: str = ""
    groups: tuple[str, ...] = ()
    no_user_group: bool = False
    system: bool = False
    no_log_init: bool = False
    shell: str = ""


class User(Account, frozen=True):
    name: str = ""
    password_hash: str | None = None
    ssh_authorized_keys: tuple[str, ...] = ()
    create: Account | None = None

    def own_problems(self) -> Problems:
        if self.create:
            alone = all(getattr(self, name) == unset for name, unset in structs.asdict(Account()).items())
            yield Problem("create", "is deprecated: set its fields only on the user", is_warning=alone)


class Group(Section, frozen=True):
    name: str = ""
    gid: int | None = None
    password_hash: str = ""
    system: bool = False


class Passwd(Section, frozen=True):
    users: tuple[User, ...] = ()
    groups: tuple[Group, ...] = ()


class Update(Section, frozen=True):
    group: str = ""
    server: str = ""
    pcr_policy_server: str = ""
    download_user: str = ""
    download_password: str = ""
    machine_alias: str = ""

    def own_problems(self) -> Problems:
        if not self.server and self.group.lower() not in ("stable", "beta", "alpha"):
            yield Problem("group", "is not stable, beta or alpha, and no server is set", is_warning=True)


class Locksmith(Section, frozen=True):
    reboot_strategy: str | None = None
    window_start: str | None = None
    window_length: str | None = None
    group: str | None = None
    etcd_endpoints: str | None = None
    etcd_cafile: str | None = None
    etcd_certfile: str | None = None
    etcd_keyfile: str | None = None

    def own_problems(self) -> Problems:
        if (self.reboot_strategy or "off").lower() not in ("reboot", "etcd-lock", "off"):
            yield Problem("reboot_strategy", "must be reboot, etcd-lock or off")
        if bool(self.window_start) != bool(self.window_length):
            yield Problem("", "set both window_start and window_length, or neither")
        start = r"(?i)((sun|mon|tue|wed|thu|fri|sat) +)?([01]?\d|2[0-3]):[0-5]\d"
        if self.window_start and not re.fullmatch(start, self.window_start):
            yield Problem("window_start", "must be a time such as 14:00 or Thu 14:00")
        if self.window_length and durations.parse(self.window_length) is None:
            yield Problem("window_length", "must be a duration such as 1h30m")


class Docker(Section, frozen=True):
    flags: tuple[str, ...] = ()


class Unsupported(Section, frozen=True):
    """A section that sets up a service which kubeadm or a CNI runs in a cluster."""

    def own_problems(self) -> Problems:
        yield Problem("", "capyard does not support this section: write the service's drop-in under systemd.units")


class Config(Section, frozen=True):
    """A whole Container Linux Config."""

    version: int = 0
    ignition: Ignition = Ignition()
    storage: Storage = Storage()
    systemd: Systemd = Systemd()
    networkd: Networkd = Networkd()
    passwd: Passwd = Passwd()
    update: Update | None = None
    locksmith: Locksmith | None = None
    docker: Docker | None = None
    etcd: Unsupported | None = None
    flannel: Unsupported | None = None

    def own_problems(self) -> Problems:
        if self.version:
            yield Problem("version", "must be 0, or left out")
