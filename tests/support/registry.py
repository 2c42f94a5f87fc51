"""A container registry on loopback."""

import hashlib
import http.server
import threading
from contextlib import contextmanager

from capyard import places
from capyard.providers.local.image.oci import MANIFEST, ImageStore


@contextmanager
def serving(store: ImageStore):
    """Yields its address. Every repository there has the store's images, with their names as tags."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            file = store.blob(name) if name.startswith("sha256:") else store.manifest(name)
            data = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if data or self.path == "/v2/" else 404)
            self.send_header("Content-Type", MANIFEST)
            self.send_header("Content-Length", len(data))
            self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(data).hexdigest()}")
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def cache_without_images(folder):
    """A value for $XDG_CACHE_HOME that shares the downloaded programs, so that tests leave no image behind."""
    (folder / "capyard").mkdir(parents=True)
    for name in "conda", "debian", "nodes":
        (places.cache() / name).mkdir(parents=True, exist_ok=True)
        (folder / "capyard" / name).symlink_to(places.cache() / name)
    return str(folder)
