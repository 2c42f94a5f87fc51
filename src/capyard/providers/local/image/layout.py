"""The folders of a node image, for the code that uses one."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from capyard import places
from capyard.errors import Failure

VERSIONED_IMAGES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
"""The container images that are built for each Kubernetes version."""

_RECIPE = "1"
"""Increase this whenever a build's result changes. Machines go on using the image that they booted from."""


def current() -> Path:
    """The folder in the cache that this release builds its images in."""
    return places.cache() / "nodes" / _RECIPE


@dataclass(frozen=True, slots=True)
class Image:
    """A node image: the base that all versions share, and one Kubernetes version's layer over it.

    Each of the two folders exists only once it is complete, and holds a `root` and a store of container images.
    """

    folder: Path
    version: str = ""
    """Empty for a caller that needs only the base."""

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
        """The command that runs one of the image's programs on the host, which may not have that program."""
        root = self.base / "root"
        loader = root / "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
        # Relative to the program, since the loader would split an absolute path at any colon in it.
        libraries = "$ORIGIN/../lib/x86_64-linux-gnu:$ORIGIN/../lib/x86_64-linux-gnu/systemd"
        return [str(loader), "--inhibit-cache", "--library-path", libraries, str(root / "usr/bin" / program)]

    def ip(self, *commands: str, descriptors: tuple[int, ...] = ()) -> None:
        """Run `ip` commands in the caller's network namespace."""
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
