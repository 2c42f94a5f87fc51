"""Builds a kustomization, with the kustomize that is part of kubectl."""

import subprocess
from pathlib import Path

from capyard.errors import BadInput
from capyard.manifests.reading import Built

_FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def is_kustomization(folder: str) -> bool:
    return bool(folder) and any(Path(folder, name).is_file() for name in _FILE_NAMES)


def build(kubectl: Path, folder: str) -> Built:
    """Raises BadInput with kustomize's own message."""
    if not is_kustomization(folder):
        raise BadInput(f"-k {folder}: this is not a folder with a kustomization.yaml. Pass plain manifests with -f.")
    # An absolute path cannot be taken for a flag or for a repository's address.
    command = [str(kubectl), "kustomize", str(Path(folder).absolute())]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("error: ")[2]
        raise BadInput(f"kustomize cannot build {folder}: {cause}")
    return Built(f"<kustomize {folder}>", done.stdout)
