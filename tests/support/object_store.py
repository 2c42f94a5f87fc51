"""A real S3-compatible server on loopback: conda-forge's MinIO, downloaded on first use."""

import asyncio
import http.client
import os
import subprocess
from contextlib import closing, contextmanager

from capyard import conda
from capyard.plane.ports import free_ports
from tests.support.kube import wait_until

BUCKET = "backups"
_MINIO = conda.Package(
    "minio-server-2025.01.20.14.49.07-hbcca054_1.conda",
    "64ec235861580506d91aea596e7459afe2587322567246a35b247318606db43b",
    32642210,
)
_USER, _PASSWORD = "tester", "not-a-real-password"


@contextmanager
def object_store(folder):
    """Yields the environment of a client. With a key and an endpoint in it, a client asks no other host."""
    program, (port,) = asyncio.run(conda.fetch(_MINIO)) / "bin/minio", free_ports(1)
    (folder / "data" / BUCKET).mkdir(parents=True)
    settings = {"ROOT_USER": _USER, "ROOT_PASSWORD": _PASSWORD, "BROWSER": "off", "UPDATE": "off"}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    env = {"HOME": str(folder), "PATH": os.environ["PATH"]} | {f"MINIO_{name}": text for name, text in settings.items()}

    def is_ready():
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    with subprocess.Popen(command, env=env) as server:
        try:
            wait_until(is_ready, "MinIO to answer")
            yield {name: None for name in os.environ if name.startswith("AWS_")} | {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "AWS_ACCESS_KEY_ID": _USER,
                "AWS_SECRET_ACCESS_KEY": _PASSWORD,
                "AWS_REGION": "us-east-1",
                "NO_PROXY": "127.0.0.1",
            }
        finally:
            server.kill()
