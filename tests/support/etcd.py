"""A plane's etcd, asked directly."""

import http.client
import json
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

_WRITERS = 16


def version(plane):
    with closing(_connector(plane)()) as connection:
        connection.request("GET", "/version")
        return json.load(connection.getresponse())["etcdserver"]


def write_often(plane, times):
    """To a key that the API server does not watch. Writers share each flush to disk."""
    connect = _connector(plane)

    def write(_):
        with closing(connect()) as connection:
            for _ in range(times // _WRITERS + 1):
                connection.request("POST", "/v3/kv/put", b'{"key": "dGVzdA=="}')
                assert "header" in json.load(connection.getresponse())

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, range(_WRITERS)))


def _connector(plane):
    arguments, pki = Path(f"/proc/{plane.pid('etcd')}/cmdline").read_text(), plane.home / "plane/pki"
    (address,) = re.findall(r"--listen-client-urls=https://([^\0]+)", arguments)
    tls = ssl.create_default_context(cafile=pki / "etcd-ca.crt")
    tls.load_cert_chain(pki / "etcd.crt", pki / "etcd.key")
    return lambda: http.client.HTTPSConnection(address, context=tls, timeout=60)
