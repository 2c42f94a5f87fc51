"""Which Deployments can run as processes, and which of their fields decide what code that is."""

import hashlib
import posixpath
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec

from capyard.kube.objects import dig
from capyard.plane.managers.deployments import Container, PodSpec

_LOADS_CODE = re.compile(
    r"LD_\w*|GCONV_PATH|GLIBC_TUNABLES|OPENSSL_\w*|PATH|HOME|ENV|BASH_.*|SHELLOPTS|PS4"
    r"|PYTHON(?!UNBUFFERED)\w*|NODE_(OPTIONS|PATH)|PERL\w*|RUBY\w*|_?J\w*_OPTIONS|CLASSPATH"
)
_HOLDS_CODE = re.compile(r"/(usr/(?!(local/)?share/ca-cert).*|(s?bin|lib\w*|opt|etc/ld\.so[^/]*)(/.*)?|usr|etc)")
_RESERVED = re.compile(r"/|/(proc|dev|\.base|\.volumes)(/.*)?")
_SHELL_SCRIPT_FLAG = re.compile(r"-[a-z]*c")


def obstacles(pod: PodSpec) -> list[str]:
    """Why the Pod cannot run on the embedded plane, each as a clause that names the culprit."""
    found = []
    if len(pod.managers) != 1:
        names = ", ".join(each.name for each in pod.managers) or "none"
        found.append(f"only one container can run, besides kube-rbac-proxy and init containers, and it has {names}")
    volumes = {volume.name: volume for volume in pod.volumes or ()}
    for container in pod.to_run:
        found += (f"container {container.name} {why}" for why in _obstacles_of(container))
        for mount in container.volume_mounts or ():
            if not (mount.name in volumes and volumes[mount.name].is_supported):
                found.append(
                    f"container {container.name} mounts the volume {mount.name}, which is not a secret, configMap, "
                    "projected, downwardAPI or emptyDir volume"
                )
    return found


def _obstacles_of(container: Container) -> Iterator[str]:
    if container.restart_policy:
        yield "is a sidecar"
    if dig(container.security_context, "privileged"):
        yield "is privileged"
    if dig(container.lifecycle, "postStart"):
        yield "has a postStart hook"
    for mount in container.volume_mounts or ():
        if _RESERVED.fullmatch(absolute(mount.mount_path)) or ".." in PurePosixPath(mount.sub_path).parts:
            yield f"mounts the volume {mount.name} at {mount.mount_path}, where none can be"


def absolute(path: str) -> str:
    """A path in a container, in its shortest form."""
    return "/" + posixpath.normpath(f"/{path}").lstrip("/")


def loads_code(variable: str) -> bool:
    """Whether a loader or an interpreter takes code from this variable."""
    return bool(_LOADS_CODE.fullmatch(variable))


def code_digest(container: Container) -> str:
    """A digest of all that chooses the code which a container runs.

    It is recorded with the program. So access to the API can change a manager's settings, but not its code.
    """
    words = (*(container.command or ()), *(container.args or ()))
    is_script = any(map(_SHELL_SCRIPT_FLAG.fullmatch, words))
    choices = (
        container.image,
        container.command or (),
        words if is_script else [word for word in (container.args or ())[:1] if not word.startswith("-")],
        [(each.name, each.value or "", each.value_from) for each in container.env or () if loads_code(each.name)],
        [each for each in container.volume_mounts or () if _HOLDS_CODE.fullmatch(absolute(each.mount_path))],
    )
    return hashlib.sha256(msgspec.json.encode(choices)).hexdigest()
