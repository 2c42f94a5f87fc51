"""Translates Container Linux Configs into the JSON of Ignition's specification 2.3, which Flatcar reads."""

from typing import Any
from urllib.parse import quote

from msgspec import structs

from capyard.api.ignition import config as clc
from capyard.kube.objects import Json

_VERSION = "2.3.0"
_LOCKSMITH_VARIABLES = {
    "reboot_strategy": "REBOOT_STRATEGY",
    "window_start": "LOCKSMITHD_REBOOT_WINDOW_START",
    "window_length": "LOCKSMITHD_REBOOT_WINDOW_LENGTH",
    "group": "LOCKSMITHD_GROUP",
    "etcd_endpoints": "LOCKSMITHD_ENDPOINT",
    "etcd_cafile": "LOCKSMITHD_ETCD_CAFILE",
    "etcd_certfile": "LOCKSMITHD_ETCD_CERTFILE",
    "etcd_keyfile": "LOCKSMITHD_ETCD_KEYFILE",
}


def to_ignition(*configs: clc.Config) -> Json:
    """One Ignition config. Later configs' lists are appended to earlier ones', with no merging by name."""
    result: Json = {"ignition": {"version": _VERSION}}
    for config in configs:
        for part in (_expand_docker(config), config, _expand_updates(config)):
            sections = ("ignition", "storage", "systemd", "networkd", "passwd")
            result = _append(result, {name: _json(getattr(part, name)) for name in sections})
    return result


def _append(old: Any, new: Any) -> Any:
    if isinstance(old, dict):
        return old | {name: _append(old.get(name), value) for name, value in new.items()}
    return old + new if isinstance(old, list) else new


def _json(value: Any) -> Any:
    """Most fields differ from Ignition's only in the case of their names."""
    match value:
        case tuple():
            return [_json(item) for item in value]
        case clc.Verification(hash=digest):
            return {"hash": f"{digest.function}-{digest.sum}"} if digest.function and digest.sum else {}
        case clc.Contents(remote=remote):
            source = remote.url or f"data:,{quote(value.inline, safe='')}"
            return {"source": source} | _fields(remote, "url")
        case clc.Partition():
            sizes = {"sizeMiB": value.size, "startMiB": value.start}
            named = structs.replace(value, type_guid=clc.PARTITION_TYPES.get(value.type_guid, value.type_guid))
            return _fields(named, "size", "start") | {name: clc.mebibytes(size) for name, size in sizes.items() if size}
        case clc.File():
            return {"filesystem": "root", "mode": 0o644, "contents": _json(value.contents)} | _fields(value, "contents")
        case clc.Directory():
            return {"filesystem": "root", "mode": 0o755} | _fields(value)
        case clc.Link():
            return {"filesystem": "root"} | _fields(value)
        case clc.Section():
            return _fields(value)
    return value


def _fields(section: clc.Section, *left_out: str) -> Json:
    """The fields that are set, in camel case."""
    unset = type(section)()
    return {
        name.split("_")[0] + "".join(word.title() for word in name.split("_")[1:]): _json(value)
        for name, value in structs.asdict(section).items()
        if name not in left_out and value != getattr(unset, name)
    }


def _expand_docker(config: clc.Config) -> clc.Config:
    """The unit that the section `docker` stands for."""
    if config.docker is None:
        return clc.Config()
    contents = f'[Service]\nEnvironment="DOCKER_OPTS={" ".join(config.docker.flags)}"'
    unit = clc.Unit("docker.service", enable=True, dropins=(clc.DropIn("20-clct-docker.conf", contents),))
    return clc.Config(systemd=clc.Systemd((unit,)))


def _expand_updates(config: clc.Config) -> clc.Config:
    """The file that the sections `update` and `locksmith` stand for."""
    update, locksmith = config.update or clc.Update(), config.locksmith or clc.Locksmith()
    settings = structs.asdict(update) | {"group": update.group.lower()}
    lines = [f"{name.upper()}={value}" for name, value in settings.items() if value]
    for name, value in structs.asdict(locksmith).items():
        if value is not None:
            escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'{_LOCKSMITH_VARIABLES[name]}="{escaped}"')
    file = clc.File(path="/etc/coreos/update.conf", contents=clc.Contents(inline="\n".join(lines).encode()))
    return clc.Config(storage=clc.Storage(files=(file,) if lines else ()))
