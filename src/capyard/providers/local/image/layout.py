"""Where a node image lies in the cache, for those who use it."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from capyard import places
from capyard.errors import Failure

VERSIONED_IMAGES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
"""The container images on each Kubernetes version's shelf."""

_RECIPE = "1"
"""Raised whenever a build gives something else. Machines go on using the image that they booted from."""


def current() -> Path:
    return places.cache() / "nodes" / _RECIPE


@dataclass(frozen=True, slots=True)
class Image:
    """Each of the two folders exists only once it is whole. Each holds a `root` and a shelf of container images."""

    folder: Path
    version: str = ""
    """Empty for one who needs only the base."""

    @property
    def base(self) -> Path:
        return self.folder / "base"

    @property
    def kubernetes(self) -> Path:
        return self.folder / self.version

    @property
    def built(self) -> bool:
        return self.base.exists() and self.kubernetes.exists()

    def command(self, program: str) -> list[str]:
        """Runs one of the image's programs outside it, in place of one that the host may lack."""
        root = self.base / "root"
        libraries = root / "usr/lib/x86_64-linux-gnu"
        loader = libraries / "ld-linux-x86-64.so.2"
        return [str(loader), "--inhibit-cache", "--library-path", str(libraries), str(root / "usr/bin" / program)]

    def ip(self, *commands: str, descriptors: tuple[int, ...] = ()) -> None:
        """Sets up links, addresses and routes in the caller's network namespace."""
        result = subprocess.run(
            [*self.command("ip"), "-batch", "-"],
            input="\n".join(commands) + "\n",
            env={},
            pass_fds=descriptors,
            text=True,
            capture_output=True,
            check=False,
        )
        if result.returncode:
            raise Failure(f"Cannot set up the network ({result.stderr.strip()}). The kernel needs veth and bridge.")
