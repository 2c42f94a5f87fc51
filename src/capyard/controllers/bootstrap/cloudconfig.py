"""Translates a host's first boot into the cloud-config that cloud-init runs."""

import base64
import posixpath

from capyard.api.bootstrap import DiskSlice, Filesystem, Partition, User
from capyard.controllers.bootstrap.boot import SENTINEL, Boot, HostFile, has_sudo_rule, own_file, with_final_line_break
from capyard.controllers.bootstrap.jinja_yaml import FileText, dump_documents, has_jinja
from capyard.kube.objects import Json, Model, to_json

_KUBEADM_FILES = {"init": "/run/kubeadm/kubeadm.yaml", "join": "/run/kubeadm/kubeadm-join-config.yaml"}
_PARTITION_TYPES = {
    "Linux": "83",
    "LinuxSwap": "82",
    "LinuxRAID": "fd",
    "LVM": "8e",
    "Fat32": "0c",
    "NTFS": "07",
    "LinuxExtended": "85",
}


def build(boot: Boot) -> Json:
    """The complete cloud-config."""
    spec, path = boot.spec, _KUBEADM_FILES[boot.action]
    kubeadm = f"{boot.kubeadm_command(path)} && echo success > {SENTINEL}"
    configuration = own_file(path, dump_documents(*boot.documents).encode())
    # A file makes the sentinel's folder on Windows too, where `mkdir -p` does not.
    placeholder = own_file(posixpath.join(posixpath.dirname(SENTINEL), "placeholder"), b"Keeps this folder.")
    body = {
        "write_files": [_file(each) for each in (*boot.files, configuration, placeholder)],
        "bootcmd": list(spec.boot_commands),
        "runcmd": [*spec.pre_kubeadm_commands, kubeadm, *spec.post_kubeadm_commands],
        "ntp": to_json(spec.ntp),
        "users": [_user(user) for user in boot.users],
        "disk_setup": {disk.device: _disk(disk) for disk in spec.disk_setup.partitions},
        "fs_setup": [_filesystem(each) for each in spec.disk_setup.filesystems],
        "mounts": to_json(spec.mounts),
    }
    return {name: section for name, section in body.items() if section}


def _file(written: HostFile) -> Json:
    """One item of `write_files`. Content that is not text is written in base64."""
    file, content = written
    entry = _renamed(file, content=None, contentFrom=None, contentFormat=None)
    try:
        text = content.decode()
    except UnicodeDecodeError:
        encoding = "gzip+base64" if file.encoding.startswith("gzip") else "base64"
        return entry | {"encoding": encoding, "content": base64.b64encode(content).decode()}
    if has_jinja(text):
        # A carriage return would rule out a block, the one style in which any Jinja works.
        text = text.replace("\r\n", "\n")
    return entry | {"content": FileText(with_final_line_break(text))}


def _renamed(model: Model, **names: str | None) -> Json:
    """The fields that are set, under cloud-init's names. Those renamed to None are left out."""
    renamed = ((names.get(name, name), value) for name, value in to_json(model).items())
    return {name: value for name, value in renamed if name}


def _user(user: User) -> Json:
    entry = _renamed(
        user,
        homeDir="homedir",
        primaryGroup="primary_group",
        lockPassword="lock_passwd",
        sshAuthorizedKeys=None,
        passwdFrom=None,
    )
    if user.passwd:
        entry["passwd"] = user.passwd.strip()
    if user.ssh_authorized_keys:
        entry["ssh_authorized_keys"] = [key.strip() for key in user.ssh_authorized_keys]
    if user.sudo and not has_sudo_rule(user):
        entry["sudo"] = False
    return entry


def _disk(disk: Partition) -> Json:
    entry = _renamed(disk, device=None, tableType="table_type", diskLayout=None)
    return entry | {"layout": [_slice(each) for each in disk.disk_layout]} if disk.disk_layout else entry


def _slice(part: DiskSlice) -> int | list[int | str]:
    if not part.partition_type:
        return part.percentage
    return [part.percentage, _number_or_word(_PARTITION_TYPES.get(part.partition_type, part.partition_type))]


def _filesystem(filesystem: Filesystem) -> Json:
    entry = _renamed(filesystem, replaceFS="replace_fs", extraOpts="extra_opts")
    return entry | {"partition": _number_or_word(filesystem.partition)} if filesystem.partition else entry


def _number_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() and str(int(text)) == text else text
