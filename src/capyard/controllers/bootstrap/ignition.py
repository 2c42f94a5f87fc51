"""Translates a host's first boot into Ignition, which Flatcar runs before it starts systemd.

Ignition only writes to disks. So the commands go into a script, which a unit runs for as long as kubeadm's
configuration is in /etc.
"""

import base64
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from capyard.api.bootstrap import Filesystem, KubeadmConfigSpec, Partition, User
from capyard.api.ignition import config as clc
from capyard.api.ignition import reading, translation
from capyard.controllers.bootstrap.boot import SENTINEL, Boot, HostFile, has_sudo_rule, with_final_line_break
from capyard.controllers.bootstrap.facts import Refused
from capyard.controllers.bootstrap.jinja_yaml import dump_documents
from capyard.kube.objects import Json

S = TypeVar("S", bound=clc.Section)

_SCRIPT = "/etc/kubeadm.sh"
_CONFIGURATION = "/etc/kubeadm.yml"
_INSTALL = "[Install]\nWantedBy=multi-user.target\n"
_KUBEADM_UNIT = f"""\
[Unit]
Description=kubeadm
ConditionPathExists={_CONFIGURATION}
After=network.target
[Service]
Type=oneshot
ExecStart={_SCRIPT}
{_INSTALL}"""
_SSHD_SETTINGS = """\
Subsystem sftp internal-sftp
ClientAliveInterval 180
UseDNS no
UsePAM yes
PrintLastLog no
PrintMotd no
"""
_NTP_RESTRICTIONS = """\
restrict default nomodify nopeer noquery notrap limited kod
restrict 127.0.0.1
restrict [::1]
"""
_BY_TAG = {"LABEL": "by-label", "UUID": "by-uuid", "PARTLABEL": "by-partlabel", "PARTUUID": "by-partuuid"}


def build(boot: Boot) -> Json:
    """The complete Ignition config. Raises Refused if the spec asks for what Ignition cannot do."""
    spec, disks = boot.spec, boot.spec.disk_setup
    additional = reading.parse(spec.ignition.container_linux_config)
    if additional.errors:
        raise Refused(f"spec.ignition.containerLinuxConfig.additionalConfig: {additional.errors[0]}")
    files = (
        *_login_files(boot.users),
        *map(_file, boot.files),
        _own_file(_SCRIPT, _script(boot), 0o700),
        _own_file(_CONFIGURATION, dump_documents(*boot.documents), 0o600),
        *_ntp_files(spec),
    )
    units = (
        clc.Unit("kubeadm.service", enabled=True, contents=_KUBEADM_UNIT),
        *([clc.Unit("ntpd.service", enabled=True)] if spec.ntp.enabled else []),
        *(_mount_unit(index, mount, disks.filesystems) for index, mount in enumerate(spec.mounts)),
    )
    storage = clc.Storage(
        disks=tuple(_disk(index, disk) for index, disk in enumerate(disks.partitions)),
        filesystems=tuple(_filesystem(index, each) for index, each in enumerate(disks.filesystems)),
        files=files,
    )
    own = clc.Config(storage=storage, systemd=clc.Systemd(units), passwd=clc.Passwd(tuple(map(_user, boot.users))))
    return translation.to_ignition(own, additional.config)


def _checked(section: S, field: str) -> S:
    if error := next((each for each in section.problems(field) if not each.is_warning), None):
        raise Refused(str(error))
    return section


def _word(text: str, field: str, forbidden: str = "") -> str:
    """Text for a place in a configuration file that has no way to quote it."""
    if not text.isprintable() or set(text) & set(forbidden):
        others = "".join(f" or {character!r}" for character in forbidden)
        raise Refused(f"{field} cannot have a control character{others} in Ignition")
    return text


def _script(boot: Boot) -> str:
    kubeadm = (
        boot.kubeadm_command(_CONFIGURATION),
        f"mkdir -p {posixpath.dirname(SENTINEL)} && echo success > {SENTINEL}",
        f"mv {_CONFIGURATION} /tmp/",
    )
    parts = (("#!/bin/bash", "set -e"), boot.spec.pre_kubeadm_commands, kubeadm, boot.spec.post_kubeadm_commands)
    return with_final_line_break("\n\n".join("\n".join(lines) for lines in parts if lines))


def _own_file(path: str, text: str, mode: int) -> clc.File:
    return clc.File(path=path, mode=mode, contents=clc.Contents(inline=text.encode()))


def _file(entry: HostFile) -> clc.File:
    file, content = entry
    field = f"spec.files ({file.path})"
    if file.encoding == "base64":
        try:
            content = base64.b64decode(b"".join(content.split()), validate=True)
        except ValueError:
            raise Refused(f"{field} has the encoding base64, but its content is not base64") from None
    elif file.encoding:
        raise Refused(f"{field} has the encoding {file.encoding}, which is not supported with Ignition")
    else:
        with suppress(UnicodeDecodeError):
            content = with_final_line_break(content.decode()).encode()
    if not re.fullmatch(r"(0o)?[0-7]+|", file.permissions):
        raise Refused(f'{field} needs its permissions in octal, such as "0640"')
    user, _, group = (part.strip() for part in file.owner.partition(":"))
    written = clc.File(
        path=file.path,
        user=clc.Owner(name=user) if user else None,
        group=clc.Owner(name=group) if group else None,
        mode=int(file.permissions, 8) if file.permissions else None,
        contents=clc.Contents(inline=content),
        append=bool(file.append),
    )
    return _checked(written, field)


def _user(user: User) -> clc.User:
    return clc.User(
        name=user.name,
        gecos=user.gecos,
        groups=tuple(filter(None, user.groups.split(", "))),
        home_dir=user.home_dir,
        shell=user.shell,
        password_hash=user.passwd.strip() or None,
        primary_group=user.primary_group,
        ssh_authorized_keys=tuple(key.strip() for key in user.ssh_authorized_keys),
    )


def _login_files(users: Sequence[User]) -> Iterator[clc.File]:
    for index, user in enumerate(users):
        name = _word(user.name, f"spec.users[{index}].name", " ,/")
        if has_sudo_rule(user):
            yield _own_file(f"/etc/sudoers.d/{name}", with_final_line_break(f"{name} {user.sudo}"), 0o600)
    if names := ",".join(user.name for user in users if user.lock_password is False):
        text = f"{_SSHD_SETTINGS}\nMatch User {names}\n  PasswordAuthentication yes\n"
        yield _own_file("/etc/ssh/sshd_config", text, 0o600)


def _ntp_files(spec: KubeadmConfigSpec) -> Iterator[clc.File]:
    if spec.ntp.enabled and spec.ntp.servers:
        servers = "".join(f"server {_word(server, 'spec.ntp.servers')}\n" for server in spec.ntp.servers)
        yield _own_file("/etc/ntp.conf", f"{servers}\n{_NTP_RESTRICTIONS}", 0o644)


def _disk(index: int, disk: Partition) -> clc.Disk:
    partitions = (clc.Partition(),) if disk.layout else ()
    return _checked(clc.Disk(disk.device, bool(disk.overwrite), partitions), f"spec.diskSetup.partitions[{index}]")


def _filesystem(index: int, filesystem: Filesystem) -> clc.Filesystem:
    mount = clc.Mount(
        device=filesystem.device,
        format=filesystem.filesystem,
        wipe_filesystem=bool(filesystem.overwrite),
        label=filesystem.label or None,
        options=filesystem.extra_opts,
    )
    return clc.Filesystem(filesystem.label, _checked(mount, f"spec.diskSetup.filesystems[{index}]"))


def _mount_unit(index: int, mount: Sequence[str], filesystems: Sequence[Filesystem]) -> clc.Unit:
    field = f"spec.mounts[{index}]"
    if len(mount) < 2 or not posixpath.isabs(mount[1]):
        raise Refused(f"{field} needs a file system's label or device, and then an absolute path")
    source, path, *options = (_word(part, field, "\\") for part in mount)
    settings = (
        f"[Unit]\nDescription = Mount {source}\n\n"
        f"[Mount]\nWhat={_device(source, filesystems)}\nWhere={path}\nOptions={','.join(options)}\n\n"
    )
    return clc.Unit(f"{_unit_name(path)}.mount", enabled=True, contents=settings.replace("%", "%%") + _INSTALL)


def _device(source: str, filesystems: Sequence[Filesystem]) -> str:
    """The device that the first field of a mount means: a label, a tag such as `UUID=`, or the device itself."""
    if device := {each.label: each.device for each in filesystems}.get(source):
        return _word(device, "spec.diskSetup.filesystems", "\\")
    tag, _, value = source.partition("=")
    if tag in _BY_TAG:
        return f"/dev/disk/{_BY_TAG[tag]}/{value}"
    return source if "/" in source else f"/dev/disk/by-label/{source}"


def _unit_name(path: str) -> str:
    """The only name under which systemd accepts a mount at this path: what `systemd-escape --path` gives."""
    plain = posixpath.normpath(path).strip("/").encode()
    escaped = re.sub(rb"^\.|[^\w:./]", lambda found: b"\\x%02x" % found[0][0], plain)
    return escaped.decode().replace("/", "-") or "-"
