"""The Kubernetes programs that the plane runs: pinned builds from conda-forge, or the user's own."""

import asyncio
import os
import platform
from collections.abc import Iterable
from pathlib import Path

from capyard import conda
from capyard.errors import BadInput, Failure

ETCD, API_SERVER, CONTROLLER_MANAGER, KUBECTL = "etcd", "kube-apiserver", "kube-controller-manager", "kubectl"
SERVERS = (ETCD, API_SERVER, CONTROLLER_MANAGER)

_SERVER_PACKAGE = conda.Package(
    "kubernetes-server-1.34.3-h6950dcc_0.conda",
    "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    62080794,
)
_PINNED = {
    ETCD: conda.Package(
        "etcd-3.4.16-ha8f183a_0.tar.bz2", "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4", 23939076
    ),
    API_SERVER: _SERVER_PACKAGE,
    CONTROLLER_MANAGER: _SERVER_PACKAGE,
    KUBECTL: conda.Package(
        "kubernetes-client-1.34.3-h6950dcc_0.conda",
        "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        26335888,
    ),
}


def path_of(program: str, folder: str) -> Path:
    """Where a program is once `obtain` has returned. An empty folder means the pinned build."""
    return (Path(folder) if folder else _PINNED[program].folder / "bin") / program


async def obtain(programs: Iterable[str], folder: str, progress: conda.Progress | None = None) -> None:
    """Check that the user's folder holds the programs, or download the pinned ones that are not cached."""
    programs = list(programs)
    way_out = f"a folder that holds {', '.join(programs)} with --binaries or $CAPYARD_BINARIES"
    if folder:
        if not Path(folder).is_dir():
            raise BadInput(f"{folder} is not a folder. Name {way_out}, or pass --binaries '' for the pinned builds.")
        paths = (path_of(program, folder) for program in programs)
        if missing := [path.name for path in paths if not (path.is_file() and os.access(path, os.X_OK))]:
            raise BadInput(
                f"{folder} has no executable {', '.join(missing)}. Add what is missing, "
                "or pass --binaries '' for the pinned builds."
            )
        return
    if (system := f"{platform.system()} {platform.machine()}") != "Linux x86_64":
        raise Failure(f"The pinned Kubernetes programs are for Linux x86_64, and this is {system}. Name {way_out}.")
    try:
        await asyncio.gather(*(conda.fetch(package, progress) for package in {_PINNED[name] for name in programs}))
    except conda.DownloadFailed as error:
        raise Failure(f"{error} To work offline, name {way_out}.") from None
