"""One loopback server that plays GitHub, a chart repository and the clouds. It forwards nothing to the outside."""

import http.server
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from capyard.kube import pki, yaml
from tests.support import loopback

CHART_VERSIONS = ("1.0.0", "1.1.0")


class Request(NamedTuple):
    method: str
    path: list[str]
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes


@contextmanager
def serving(sites):
    """Yields the server's URL, which is also that of an HTTPS proxy.

    `sites` has a function for each host name, from a Request to a status and bytes or JSON.
    """
    leaf = pki.issue(loopback.authority(), "mock", usages=["server"], sans=list(sites), algorithm="ECDSA-P256")
    tls = pki.server_context(leaf)

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_CONNECT(self):
            if self.path.partition(":")[0] not in sites:
                return self.send_error(403)
            self.send_response(200)
            self.end_headers()
            with tls.wrap_socket(self.request, server_side=True) as tunnel:
                Handler(tunnel, self.client_address, self.server)
            self.close_connection = True
            return None

        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.command, url.path.split("/")[1:], dict(parse_qsl(url.query)), self.headers, body)
            status, answer = sites[self.headers["Host"].partition(":")[0]](request)
            data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain" if data is answer else "application/json")
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def github(folder, request):
    """Serves FOLDER/REPOSITORY/VERSION/FILE as the releases of any owner."""
    match request.path:
        case ["repos", _, repository, "releases"]:
            return 200, [{"tag_name": each.name} for each in (folder / repository).iterdir()]
        case [_, repository, "releases", "download", version, name] if (folder / repository / version / name).exists():
            return 200, (folder / repository / version / name).read_bytes()
    return 404, b""


def charts(request):
    """The chart `greeting`, whose ConfigMap holds the release's revision and the chart's version."""
    described = {each: {"apiVersion": "v2", "name": "greeting", "version": each} for each in CHART_VERSIONS}
    if request.path == ["index.yaml"]:
        entries = [chart | {"urls": [f"{version}.tgz"]} for version, chart in described.items()]
        return 200, {"apiVersion": "v1", "entries": {"greeting": entries}}
    data = {"revision": "r{{ .Release.Revision }}", "chart": "v{{ .Chart.Version }}"}
    files = {
        "Chart.yaml": described[request.path[0].removesuffix(".tgz")],
        "templates/map.yaml": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "greeting"}, "data": data},
    }
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name, content in files.items():
                member, text = tarfile.TarInfo(f"greeting/{name}"), yaml.dump(content).encode()
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))
        return 200, packed.getvalue()
