#!/usr/bin/env python3
"""The manager of `tiny`, a provider for tests. Like a real one it has fixed ports and paths, and listens everywhere.

It needs only the standard library. `manager.py prepare` is its init container.
"""

import hashlib
import http.server
import json
import os
import signal
import socket
import ssl
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
CERTIFICATES = Path(os.environ.get("TMPDIR", "/tmp"), "k8s-webhook-server/serving-certs")
CLUSTERS = "/apis/infrastructure.cluster.x-k8s.io/v1alpha2"


def call(method, path, body=None):
    """As controller-runtime does, it prefers $KUBECONFIG to the files of a Pod."""
    if kubeconfig := os.environ.get("KUBECONFIG"):
        folder = Path(kubeconfig).parent
        server = json.loads(Path(kubeconfig).read_text())["clusters"][0]["cluster"]["server"]
    else:
        folder, server = ACCOUNT, "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format_map(os.environ)
    headers = {"Authorization": f"Bearer {(folder / 'token').read_text()}"}
    headers["Content-Type"] = "application/merge-patch+json"
    request = urllib.request.Request(server + path, body and json.dumps(body).encode(), headers, method=method)
    with urllib.request.urlopen(request, context=ssl.create_default_context(cafile=folder / "ca.crt")) as response:
        return json.load(response)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        socket.create_connection(("0.0.0.0", 9443), timeout=5).close()  # As controller-runtime's health check does.
        self.answer({})

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if self.path.startswith("/convert"):
            converted = [each | {"apiVersion": request["desiredAPIVersion"]} for each in request["objects"]]
            response = {"result": {"status": "Success"}, "convertedObjects": converted}
        else:
            response = {"allowed": request["object"]["spec"].get("size", 0) < 10, "status": {"message": "not tiny"}}
        self.answer(review | {"response": response | {"uid": request["uid"]}})

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(data := json.dumps(body).encode()))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def server_bind(self):
        self.socket.bind(self.server_address)


def serve(port, tls=None):
    server = Server(("", port), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def may_list_secrets():
    try:
        return bool(call("GET", "/api/v1/secrets?limit=1"))
    except urllib.error.HTTPError as error:
        return error.code != 403


def reconcile(status):
    for cluster in call("GET", f"{CLUSTERS}/tinyclusters")["items"]:
        if cluster.get("status") != status:
            path = "{}/namespaces/{namespace}/tinyclusters/{name}/status".format(CLUSTERS, **cluster["metadata"])
            call("PATCH", path, {"status": status})


def manage(flags):
    token = Path(os.environ["TOKEN_FILE"]).read_text()
    print(f"Logging in with {token}", flush=True)  # As careless programs do.
    if "--broken" in flags:
        print('E0102 03:04:05.000000 1 main.go:9] "problem running manager" err="the cloud is on fire"')
        print('I0102 03:04:05.000001 1 main.go:9] "Stopping and waiting for caches"')
        sys.exit(1)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(CERTIFICATES / "tls.crt", CERTIFICATES / "tls.key")
    serve(9443, tls)
    serve(9440)
    status = {
        "initialization": {"provisioned": True},
        "flags": flags,
        "token": hashlib.sha256(token.encode()).hexdigest(),
        "mayListSecrets": may_list_secrets(),
        "hasOwnRoot": "KUBECONFIG" not in os.environ,
        "host": socket.gethostname(),
    }
    while True:
        try:
            reconcile(status)
        except OSError as error:
            print(error, flush=True)
        time.sleep(0.5)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    match sys.argv[1:]:
        case ["prepare"]:
            Path(os.environ["WORK"], "note").write_text("prepared by the init container")
        case ["operate"]:
            print(Path(os.environ["WORK"], "note").read_text(), flush=True)
            serve(9440)
            signal.pause()
        case flags:
            manage(flags)
