"""Works out how to run one container: its command line, its environment, and what it sees of the computer.

With user namespaces the manager gets a root folder of its own, and finds its files where a Pod has them. Without, it is
told where they are, through its variables and flags.
"""

import mmap
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from capyard.plane.home import HOST
from capyard.plane.managers import executables, inputs
from capyard.plane.managers.checks import absolute
from capyard.plane.managers.deployments import Container, Mount
from capyard.plane.managers.executables import COMPUTER, Executable
from capyard.plane.managers.root import BASE, HOME, VOLUMES, Root

ACCOUNT_VOLUME, COMPUTER_VOLUME = ".account", ".computer"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
COMPUTER_FILES = ("/etc/resolv.conf", "/etc/hosts", CA_BUNDLE)

_BUNDLE = f"/{VOLUMES}/{COMPUTER_VOLUME}/{Path(CA_BUNDLE).name}"
_CERTIFICATES, _CERTIFICATES_FLAG = "/tmp/k8s-webhook-server/serving-certs", "webhook-cert-dir"
_ELECTION = re.compile(r"(--?(?:leader-elect|enable-leader-election))(=.*)?")
_LIBRARIES = [
    f"{prefix}/{folder}"
    for prefix in ("/usr/local", "/usr", "")
    for folder in (f"lib/{os.uname().machine}-linux-gnu", "lib64", "lib")
]
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


@dataclass(frozen=True, slots=True)
class Launch:
    """The launcher's instructions."""

    program: str = ""
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    folder: str = "/"
    root: str = ""
    """Empty to stay in the computer's."""
    mounts: dict[str, str] = field(default_factory=dict)
    read_only: list[str] = field(default_factory=list)
    may_run_others: bool = True


@dataclass(frozen=True, slots=True)
class Request:
    """One container, with all that it is to be given."""

    container: Container
    executable: Executable
    pod: inputs.Pod
    env: Mapping[str, str]
    """The user's own variables."""
    api_port: int


def in_own_root(request: Request, root: Root) -> Launch:
    """Arranges the folder to be the container's `/`."""
    executable = request.executable
    mounts = _mounts(request.container)
    if executable.base != COMPUTER:
        mounts = [
            *(Mount(name=COMPUTER_VOLUME, mount_path=path, sub_path=Path(path).name) for path in COMPUTER_FILES),
            *mounts,
        ]
    root.arrange(executable.base, mounts, is_root=True)
    ours = {"HOME": HOME, "KUBERNETES_SERVICE_HOST": HOST, "KUBERNETES_SERVICE_PORT": str(request.api_port)}
    ours |= {"PATH": os.environ.get("PATH", "")} if executable.base == COMPUTER else {}
    variables = _variables(request)
    return Launch(
        # By its place in the base, since a volume may cover its usual one.
        program=executable.path if not _is_under(executable.path, mounts) else BASE + executable.path,
        arguments=[executable.path, *_arguments(request)],
        environment=_environment(request, ours | {"SSL_CERT_FILE": _BUNDLE}, variables),
        folder=_folder(request),
        root=str(root.path),
        mounts={BASE: str(executable.base), "/proc": "/proc", "/dev": "/dev"},
        read_only=[] if executable.base == COMPUTER else [BASE],
    )


def among_computers_files(request: Request, root: Root) -> Launch:
    """Arranges the folder, and turns the container's paths into paths inside it."""
    executable, mounts = request.executable, _mounts(request.container)
    base = None if executable.base == COMPUTER else executable.base
    root.arrange(base, mounts, is_root=False)

    def moved(text: str) -> str:
        flag, path = found.groups() if (found := re.fullmatch(r"(-[^=]*=|)(/.+)", text)) else ("", "")
        is_ours = path and (_is_under(path, mounts) or (base and os.path.lexists(base / path.lstrip("/"))))
        return f"{flag}{root.outside(path)}" if is_ours else text

    arguments = _arguments(request)
    is_manager = request.container in request.pod.template.spec.managers
    if is_manager and _is_under(_CERTIFICATES, mounts) and _lacks_certificates_flag(executable.file, arguments):
        arguments.append(f"--{_CERTIFICATES_FLAG}={_CERTIFICATES}")
    ours = {
        "PATH": os.environ.get("PATH", ""),
        "HOME": str(root.outside(HOME)),
        "TMPDIR": str(root.outside("/tmp")),
        "KUBECONFIG": str(root.outside(f"{ACCOUNT}/kubeconfig")),
        "SSL_CERT_FILE": str(root.outside(_BUNDLE)),
        "POD_NAMESPACE": request.pod.namespace,
    }
    environment = _environment(request, ours, {name: moved(text) for name, text in _variables(request).items()})
    command = [*_loader(executable, environment), str(executable.file), *map(moved, arguments)]
    return Launch(
        program=command[0],
        arguments=command,
        environment=environment,
        folder=str(root.outside(_folder(request))),
        # In its image a static program finds no others to run. Here a kubeconfig from the API could name any.
        may_run_others=bool(executables.interpreter(executable.file)),
    )


def _loader(executable: Executable, environment: Mapping[str, str]) -> list[str]:
    """What to put before an image's program so that it gets its image's libraries, and not the computer's."""
    loader = executables.interpreter(executable.file)
    if executable.base == COMPUTER or not Path(loader).name.startswith("ld-"):
        return []
    folders = [*filter(None, environment.get("LD_LIBRARY_PATH", "").split(":")), *_LIBRARIES]
    inside = [str(executable.base) + absolute(folder) for folder in folders]
    return [str(executable.base) + absolute(loader), "--library-path", ":".join(inside)]


def _mounts(container: Container) -> list[Mount]:
    return [Mount(name=ACCOUNT_VOLUME, mount_path=ACCOUNT), *(container.volume_mounts or ())]


def _is_under(path: str, mounts: list[Mount]) -> bool:
    return any(Path(absolute(path)).is_relative_to(absolute(mount.mount_path)) for mount in mounts)


def _folder(request: Request) -> str:
    return absolute(request.container.working_dir or request.executable.defaults.working_dir)


def _variables(request: Request) -> dict[str, str]:
    return {name: value.text for name, value in request.pod.variables[request.container.name].items()}


def _environment(request: Request, ours: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Of the supervisor's own environment, only the proxy settings are passed on."""
    proxies = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
    # The file that the user names there has been copied to where the manager can reach it.
    users = {name: value for name, value in request.env.items() if name != "SSL_CERT_FILE"}
    return {**executables.environment_of(request.executable.defaults), **proxies, **ours, **variables, **users}


def _arguments(request: Request) -> list[str]:
    """Leader election is left out. Only one process runs, and a Lease would delay each start and write at rest."""
    container, executable = request.container, request.executable
    variables, written = request.pod.variables[container.name], (*(container.command or ()), *(container.args or ()))
    arguments = []
    for word in executables.command_line(container, executable.defaults)[executable.words_replaced :]:
        if not (election := _ELECTION.fullmatch(word)):
            arguments.append(inputs.expand(word, variables).text if word in written else word)
        elif election[2]:
            arguments.append(f"{election[1]}=false")
    return arguments


def _lacks_certificates_flag(program: Path, arguments: list[str]) -> bool:
    """Whether the program knows the flag and is not given it. One that does not know it looks under `$TMPDIR`."""
    if any(_CERTIFICATES_FLAG in argument for argument in arguments):
        return False
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(_CERTIFICATES_FLAG.encode()) >= 0
