"""Two planes and the mocks around them, in a network namespace that has only loopback."""

import asyncio
import base64
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from capyard.images.crane import Crane
from capyard.kube import yaml
from capyard.plane import binaries
from capyard.providers.local.image.oci import ImageStore
from tests.real_providers import aws, hetzner, hosts, internet
from tests.support import loopback, registry, sim
from tests.support.plane import Plane
from tests.support.upstream import sealed_network

_K3S = "https://github.com/k3s-io/cluster-api-k3s/releases/latest"
_AWS_LOGIN = b"[default]\naws_access_key_id = mock-key\naws_secret_access_key = mock-secret\n"
_VARIABLES = {
    "AWS_B64ENCODED_CREDENTIALS": base64.b64encode(_AWS_LOGIN).decode(),
    "CAPA_EKS": "false",
    "EXP_MACHINE_POOL": "true",
    "EXTERNAL_RESOURCE_GC": "false",
    "HCLOUD_REGION": "fsn1",
    "HCLOUD_CONTROL_PLANE_MACHINE_TYPE": "cpx32",
    "HCLOUD_WORKER_MACHINE_TYPE": "cpx32",
    "SSH_KEY_NAME": "key",
}


@dataclass
class World:
    programs: Path
    scratch: Path
    first: Plane
    second: Plane
    aws: aws.Aws
    hetzner: hetzner.Hetzner
    aws_url: str
    charts_url: str

    def shell(self, plane, line):
        """Runs a line of the manual."""
        script = f'capyard() {{ "{sys.executable}" -m capyard "$@"; }}; {line}'
        command = ["bash", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, env=plane.env(), capture_output=True, text=True, timeout=600, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    def hosts(self):
        """For each cluster, how many hosts were ever made and how many were destroyed."""
        entries = [entry for site in sim.sites(self.first.hosts) for entry in site.ledger()]
        counts = Counter((entry.cluster.removeprefix("default/"), entry.event) for entry in entries)
        assert not [entry for entry in entries if entry.event == "boot-failed"]
        return {name: (counts[name, "host-created"], counts[name, "host-destroyed"]) for name, _ in counts}

    @contextmanager
    def autoscaler(self, plane, cluster):
        """Runs cluster-autoscaler for one cluster, without its usual delays."""
        (workload := self.scratch / "workload").write_bytes(plane.kube().secret(f"{cluster}-kubeconfig")["value"])
        flags = {
            "cloud-provider": "clusterapi",
            "kubeconfig": workload,
            "cloud-config": plane.kubeconfig,
            "node-group-auto-discovery": f"clusterapi:clusterName={cluster}",
            "kube-api-content-type": "application/json",
            "address": "127.0.0.1:0",
            "leader-elect": "false",
            "skip-nodes-with-system-pods": "false",
            "skip-nodes-with-custom-controller-pods": "false",  # In Sim, a Deployment owns its Pods itself.
        } | dict.fromkeys(("scan-interval", "scale-down-unneeded-time", "scale-down-delay-after-add"), "2s")
        command = [self.programs / "cluster-autoscaler", *(f"--{name}={value}" for name, value in flags.items())]
        with (self.scratch / "autoscaler.log").open("a") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                yield
            finally:
                process.kill()


@contextmanager
def made_from(folder):
    """Neither plane is started."""
    asyncio.run(binaries.obtain((*binaries.SERVERS, binaries.KUBECTL), ""))
    asyncio.run(Crane().program())
    with ExitStack() as stack:
        enter = stack.enter_context
        scratch = Path(enter(tempfile.TemporaryDirectory(prefix="capyard-")))
        first, second = Plane(scratch, "first"), Plane(scratch, "second")
        enter(pytest.MonkeyPatch.context()).setenv("CAPYARD_HOSTS", str(first.hosts))
        enter(sealed_network())
        servers = enter(hosts.running())
        amazon, cloud = enter(aws.running(folder / "bin/moto_server", servers)), hetzner.Hetzner(servers)
        github = partial(internet.github, folder)
        proxy = enter(
            internet.serving({"github.com": github, "api.github.com": github, "api.hetzner.cloud": cloud.answer})
        )
        aws_url, charts_url = (
            enter(internet.serving({"127.0.0.1": site})) for site in (amazon.answer, internet.charts)
        )

        store = ImageStore(scratch / "images")
        store.add_image("v1", [store.add_layer({"manager": (folder / "bin/caph").resolve()})], Entrypoint=["/manager"])
        _configure_clusterctl(scratch / "config", enter(registry.serving(store)))
        (scratch / "ca.crt").write_bytes(loopback.authority().cert)
        environment = _VARIABLES | {
            **dict.fromkeys(("https_proxy", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY", "GITHUB_TOKEN")),
            "HTTPS_PROXY": proxy,
            "SSL_CERT_FILE": scratch / "ca.crt",
            "XDG_CONFIG_HOME": scratch / "config",
            "XDG_CACHE_HOME": registry.cache_without_images(scratch / "cache"),
        }
        for plane in first, second:
            plane.environment |= environment
            stack.callback(plane.run, "down")
        yield World(folder / "bin", scratch, first, second, amazon, cloud, aws_url, charts_url)


def _configure_clusterctl(folder, registry_address):
    config = {
        "providers": [
            {"name": "k3s", "type": "BootstrapProvider", "url": f"{_K3S}/bootstrap-components.yaml"},
            {"name": "k3s", "type": "ControlPlaneProvider", "url": f"{_K3S}/control-plane-components.yaml"},
        ],
        "images": {"infrastructure-hetzner": {"repository": registry_address, "tag": "v1"}},
    }
    (folder / "cluster-api").mkdir(parents=True)
    (folder / "cluster-api/clusterctl.yaml").write_text(yaml.dump(config))
