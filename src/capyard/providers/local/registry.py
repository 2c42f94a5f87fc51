"""Serves the node image's container images to a site's machines, which ask here before any real registry.

Images are known by the last part of their name, so any `imageRepository` works, and any machine can run the
kube-proxy of any version.
"""

import hashlib
import re
import socket
from pathlib import Path

from aiohttp import web

from capyard.providers.local.image.layout import VERSIONED_IMAGES, Image
from capyard.providers.local.image.oci import MANIFEST, Shelf
from capyard.providers.local.state import SiteFolder

_OWN_REGISTRY = "capyard.local"
# One build stands in for every tag of the form that kubeadm uses. Other tags mean someone else's image.
_STAND_INS = {"etcd": r"\d+\.\d+\.\d+-\d+", "coredns": r"v\d+\.\d+\.\d+", "pause": r"\d+\.\d+(\.\d+)?"}


def manifest(folder: Path, registry: str, name: str, tag: str, *, egress: bool) -> Path | None:
    image = Image(folder, tag)
    if name in VERSIONED_IMAGES:
        return Shelf(image.kubernetes).manifest(name)
    if name in _STAND_INS and re.fullmatch(_STAND_INS[name], tag):
        return Shelf(image.base).manifest(name)
    if name == "busybox" and (registry == _OWN_REGISTRY or not egress):
        return Shelf(image.base).manifest(name)
    return None


async def serve(site: SiteFolder, listener: socket.socket) -> None:
    async def by_digest(request: web.Request) -> web.StreamResponse:
        shelves = (Shelf(shelf) for folder in site.get().images for shelf in Path(folder).glob("*"))
        for file in (shelf.blob(request.match_info["digest"]) for shelf in shelves):
            if file.exists():
                kind = MANIFEST if request.match_info["kind"] == "manifests" else "application/octet-stream"
                return web.FileResponse(file, headers={"Content-Type": kind})
        raise web.HTTPNotFound

    async def by_tag(request: web.Request) -> web.StreamResponse:
        record = site.get()
        name, tag = request.match_info["repository"].rpartition("/")[2], request.match_info["tag"]
        for folder in record.images:
            file = manifest(Path(folder), request.query.get("ns", ""), name, tag, egress=record.egress)
            if file and file.exists():
                body = file.read_bytes()
                digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
                return web.Response(body=body, content_type=MANIFEST, headers={"Docker-Content-Digest": digest})
        raise web.HTTPNotFound

    app = web.Application()
    app.router.add_get("/v2/{repository:.+}/{kind:manifests|blobs}/{digest:sha256:[0-9a-f]+}", by_digest)
    app.router.add_get(r"/v2/{repository:.+}/manifests/{tag:\w[\w.-]*}", by_tag)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()
