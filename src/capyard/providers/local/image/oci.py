"""Writes container images as a registry would hold them: blobs named by digest, and a manifest for each name."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from capyard.kube.objects import Json

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class ImageStore:
    """A folder of container images."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def manifest(self, name: str) -> Path:
        return self._folder / "manifests" / name

    def blob(self, digest: str) -> Path:
        return self._folder / "blobs" / digest

    def add_layer(self, files: Mapping[str, Path | bytes]) -> Json:
        """Store a layer of files, folders and scripts, by their paths in the container. Returns its descriptor."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in files.items():
                if isinstance(content, Path):
                    archive.add(content, name, filter=_world_readable)
                else:
                    member = tarfile.TarInfo(name)
                    member.size, member.mode = len(content), 0o755
                    archive.addfile(member, io.BytesIO(content))
        return self.add_blob("application/vnd.oci.image.layer.v1.tar", buffer.getvalue())

    def add_image(self, name: str, layers: Sequence[Json], **settings: Sequence[str]) -> None:
        """Store an image. `settings` are fields of its OCI configuration, such as `Entrypoint`."""
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"], **settings},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
        }
        described = self.add_blob("application/vnd.oci.image.config.v1+json", json.dumps(config).encode())
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": layers}
        self.manifest(name).parent.mkdir(exist_ok=True)
        self.manifest(name).hardlink_to(self.blob(self.add_blob(MANIFEST, json.dumps(manifest).encode())["digest"]))

    def add_blob(self, media_type: str, data: bytes) -> Json:
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        self.blob(digest).parent.mkdir(parents=True, exist_ok=True)
        self.blob(digest).write_bytes(data)
        return {"mediaType": media_type, "digest": digest, "size": len(data)}


def _world_readable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode |= 0o555  # The cache may have been filled under a strict umask.
    return member
