"""Reads bootstrap data as cloud-init or Ignition would, as far as kubeadm is concerned: its files and its command."""

import base64
import gzip
import io
import re
import shlex
import zlib
from typing import NamedTuple

import msgspec

from capyard.kube import yaml
from capyard.providers.sim.model import ignition
from capyard.providers.sim.model.hosts import SimHost

# The data is the user's, and one process serves every cluster, so no pattern or file may cost without bound.
_MOST_FILE_MIB = 16
_VARIABLE = re.compile(r"\{\{((?:(?!\{\{).)*?)\}\}")
_SHELL_VARIABLE = re.compile(r"\$\{(\w+)\}")
_KUBEADM = re.compile(r"\bkubeadm (init|join)\b[^;&|\n]{0,500}?--config[ =]['\"]?([^\s;&|'\"]+)")


class BootFailure(Exception):
    """A host's bootstrap failed. The text gives the failing step and the end of its output."""

    def __init__(self, message: str, kubelet_error: str = "") -> None:
        super().__init__(message)
        self.kubelet_error = kubelet_error


class _File(msgspec.Struct):
    path: str
    content: str = ""
    encoding: str = ""
    append: bool = False


class _CloudConfig(msgspec.Struct):
    write_files: list[_File] | None = None
    runcmd: list[str | list[str]] | None = None


class Boot(NamedTuple):
    """The kubeadm command that bootstrap data runs, and the files that it writes."""

    action: str
    """`init` or `join`."""
    config_path: str
    files: dict[str, bytes]


def read(host: SimHost) -> Boot | None:
    """Returns None if the data runs no kubeadm. Raises BootFailure if it is not valid."""
    if host.bootstrap_data.lstrip().startswith(b"{"):
        return _read_ignition(host)
    text = host.bootstrap_data.decode(errors="replace")
    header, _, rest = text.partition("\n")
    if re.fullmatch(r"##\s*template:\s*jinja\s*", header):
        text = _VARIABLE.sub(lambda found: _variable(found[1], host), rest)
    if not text.startswith("#cloud-config"):
        return None
    try:
        config = msgspec.convert(yaml.load(text.encode(), "user-data") or {}, _CloudConfig)
        files = _files(config.write_files or [])
    except (yaml.YamlError, ValueError, OSError, EOFError, zlib.error) as error:
        raise BootFailure(f"cloud-init: cannot read the cloud-config: {error}") from None
    script = "\n".join(line if isinstance(line, str) else shlex.join(line) for line in config.runcmd or ())
    found = _KUBEADM.search(script)
    return Boot(found[1], found[2], files) if found else None


def _read_ignition(host: SimHost) -> Boot | None:
    try:
        files, script = ignition.read(host.bootstrap_data)
    except ValueError as error:
        raise BootFailure(f"Ignition: cannot read the config: {error}") from None
    if not (found := _KUBEADM.search(script)):
        return None
    # Ignition has no Jinja, so Flatcar's users put the host's name and address into the configuration with envsubst.
    if "envsubst" in script[: found.start()] and found[2] in files:
        text = files[found[2]].decode(errors="replace")
        files[found[2]] = _SHELL_VARIABLE.sub(lambda name: _environment(name[1], host), text).encode()
    return Boot(found[1], found[2], files)


def _environment(name: str, host: SimHost) -> str:
    """The value of a variable such as `COREOS_EC2_HOSTNAME`, by what its name contains."""
    known = {"HOSTNAME": host.name, "IPV4": host.address, "PROVIDER_ID": host.provider_id, "INSTANCE": host.name}
    return next((value for word, value in known.items() if word in name), "")


def _files(entries: list[_File]) -> dict[str, bytes]:
    parts: dict[str, list[bytes]] = {}
    room = _MOST_FILE_MIB << 20
    for file in entries:
        content = _content(file, room + 1)
        if (room := room - len(content)) < 0:
            raise ValueError(f"its files take more than {_MOST_FILE_MIB} MiB")
        if not file.append:
            parts.pop(file.path, None)
        parts.setdefault(file.path, []).append(content)
    return {path: b"".join(contents) for path, contents in parts.items()}


def _content(file: _File, most_bytes: int) -> bytes:
    content = file.content.encode()
    if "64" in file.encoding:
        content = base64.b64decode(content)
    return gzip.GzipFile(fileobj=io.BytesIO(content)).read(most_bytes) if file.encoding.startswith("gz") else content


def _variable(expression: str, host: SimHost) -> str:
    """Returns the value of the expression's first name that a datasource would know.

    Filters and methods are ignored.
    """
    known = {"local_ipv4": host.address, "provider_id": host.provider_id, "availability_zone": host.zone}
    known |= dict.fromkeys(("hostname", "local_hostname", "instance_id"), host.name)
    names = re.findall(r"\w+", expression.replace("-", "_"))
    return next((known[name] for name in names if name in known), "/".join(["CI_MISSING_JINJA_VAR", *names[-1:]]))
