"""Reads an Ignition config as a host would: the files that it writes, and what its enabled units then run."""

import base64
import re
from urllib.parse import unquote_to_bytes

import msgspec


class _Contents(msgspec.Struct):
    source: str = ""


class _File(msgspec.Struct):
    path: str
    filesystem: str = "root"
    mode: int = 0
    append: bool = False
    contents: _Contents = msgspec.field(default_factory=_Contents)


class _Unit(msgspec.Struct):
    name: str
    enable: bool = False
    enabled: bool | None = None
    mask: bool = False
    contents: str = ""


class _Storage(msgspec.Struct):
    files: tuple[_File, ...] = ()


class _Systemd(msgspec.Struct):
    units: tuple[_Unit, ...] = ()


class _Header(msgspec.Struct):
    version: str


class _Config(msgspec.Struct):
    ignition: _Header
    storage: _Storage = msgspec.field(default_factory=_Storage)
    systemd: _Systemd = msgspec.field(default_factory=_Systemd)


def read(data: bytes) -> tuple[dict[str, bytes], str]:
    """Returns the files, and the commands that run. Raises ValueError if Ignition would refuse the data."""
    config = msgspec.json.decode(data, type=_Config)
    if not re.fullmatch(r"2\.[0-3]\.0", config.ignition.version):
        raise ValueError("its version is not from 2.0.0 to 2.3.0")
    written = [file for file in config.storage.files if file.filesystem == "root"]
    files: dict[str, bytes] = {}
    for file in written:
        files[file.path] = (files.get(file.path, b"") if file.append else b"") + _fetch(file.contents.source)
    modes = {file.path: file.mode for file in written}
    commands = [
        command
        for unit in _enabled_units(config.systemd.units)
        if all(path in files for path in _settings(unit, "ConditionPathExists") if not path.startswith("!"))
        for command in _settings(unit, "ExecStart")
    ]
    programs = dict.fromkeys(command.split()[0] for command in commands)
    scripts = (files[program].decode(errors="replace") for program in programs if modes.get(program, 0) & 0o100)
    return files, "\n".join((*commands, *scripts))


def _fetch(source: str) -> bytes:
    """The content of a data URL. A simulated host downloads nothing, so any other file is empty."""
    header, _, text = source.partition(",")
    content = unquote_to_bytes(text) if header.startswith("data:") else b""
    return base64.b64decode(content) if header.endswith(";base64") else content


def _enabled_units(units: tuple[_Unit, ...]) -> list[str]:
    """Their contents. A later entry for a unit overrides what it sets."""
    contents = {unit.name: unit.contents for unit in units if unit.contents}
    enabled = {unit.name: unit.enable or unit.enabled for unit in units if unit.enable or unit.enabled is not None}
    masked = {unit.name for unit in units if unit.mask}
    return [text for name, text in contents.items() if enabled.get(name) and name not in masked and "[Install]" in text]


def _settings(unit: str, name: str) -> list[str]:
    return re.findall(rf"(?m)^{name}=(\S.*)$", unit)
