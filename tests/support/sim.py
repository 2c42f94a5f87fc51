"""Faults for a running Sim, its ledger, and bootstrap data for tests that boot hosts without the controllers."""

import json
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from capyard import places
from capyard.kube import pki, yaml
from capyard.providers.sim import commands, control

TOKEN = "abcdef.0123456789abcdef"


class SimSite:
    """One site, by the ID in its SimCluster's spec. `hosts` is the $CAPYARD_HOSTS of the process that serves it."""

    def __init__(self, site_id, hosts=None):
        self.id = site_id
        self.root = Path(hosts or places.hosts()) / "sim"

    @classmethod
    def of(cls, provider_id, hosts=None):
        """The site of a Machine, from its `sim://<site>/<host>`."""
        return cls(provider_id.split("/")[2], hosts)

    def ledger(self):
        """Entries with `event`, `host`, `detail`, `time`, `site` and `cluster`, oldest first."""
        *lines, _unfinished = (self.root / f"{self.id}.ledger.jsonl").read_text().split("\n")
        return [SimpleNamespace(**{"host": "", "detail": ""} | json.loads(line)) for line in lines]

    def hosts_with(self, event):
        """The host of each such entry, as in `site.hosts_with("host-created")`."""
        return [entry.host for entry in self.ledger() if entry.event == event]

    def living_hosts(self):
        living = set()
        for entry in self.ledger():
            if entry.event == "host-created":
                living.add(entry.host)
            elif entry.event == "host-destroyed":
                living.remove(entry.host)
        return living

    async def stop(self, host):
        await self._send(commands.Stop(host=host))

    async def start(self, host):
        await self._send(commands.Start(host=host))

    async def destroy(self, host):
        """Behind the controllers' back, as when hardware is lost."""
        await self._send(commands.DestroyHost(host=host))

    async def disconnect(self):
        await self._send(commands.Disconnect())

    async def reconnect(self):
        await self._send(commands.Reconnect())

    async def _send(self, command):
        await control.send(self.root / self.id / "control", command)


def sites(hosts=None):
    """Every site that has a ledger, destroyed ones too."""
    ledgers = (Path(hosts or places.hosts()) / "sim").glob("*.ledger.jsonl")
    return [SimSite(path.name.removesuffix(".ledger.jsonl"), hosts) for path in sorted(ledgers)]


@cache
def authority(name):
    return pki.new_ca(name, algorithm="ECDSA-P256")


def token_secret(token=TOKEN, **fields):
    token_id, secret = token.split(".")
    data = {
        "token-id": token_id,
        "token-secret": secret,
        "usage-bootstrap-signing": "true",
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
    }
    return {
        "metadata": {"name": f"bootstrap-token-{token_id}", "namespace": "kube-system"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": data | fields,
    }


def init_data(port, *, cluster=None, init=None, api_version="v1beta4"):
    """cloud-config for `kubeadm init`, with the CAs `authority("ca")` and `authority("etcd/ca")`."""
    cluster = {"controlPlaneEndpoint": f"127.0.0.1:{port}", "kubernetesVersion": "v1.34.1"} | (cluster or {})
    return _cloud_config("init", api_version, {"ClusterConfiguration": cluster, "InitConfiguration": init or {}}, "ca")


def join_data(port, *, control_plane=False, ca="ca", discovery=None, join=None, api_version="v1beta4"):
    """cloud-config for `kubeadm join`, with the token of `token_secret()`."""
    pins = pki.pins(authority("ca").cert)
    found = {"token": TOKEN, "apiServerEndpoint": f"127.0.0.1:{port}", "caCertHashes": pins} | (discovery or {})
    join = {"discovery": {"bootstrapToken": found}} | ({"controlPlane": {}} if control_plane else {}) | (join or {})
    return _cloud_config("join", api_version, {"JoinConfiguration": join}, ca if control_plane else None)


def _cloud_config(action, api_version, documents, ca):
    header = {"apiVersion": f"kubeadm.k8s.io/{api_version}"}
    files = {"/run/kubeadm.yaml": yaml.dump_all(header | {"kind": kind} | body for kind, body in documents.items())}
    for name, pair in {"ca": authority(ca), "etcd/ca": authority("etcd/ca")}.items() if ca else ():
        files[f"/etc/kubernetes/pki/{name}.crt"] = pair.cert.decode()
        files[f"/etc/kubernetes/pki/{name}.key"] = pair.key.decode()
    config = {
        "write_files": [{"path": path, "content": content} for path, content in files.items()],
        "runcmd": [f"kubeadm {action} --config /run/kubeadm.yaml && echo success > /run/done"],
    }
    return f"## template: jinja\n#cloud-config\n{yaml.dump(config)}".encode()
