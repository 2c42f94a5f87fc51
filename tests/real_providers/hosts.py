"""The servers of the mock clouds. Each is a Sim host that boots the user data which its provider gave it."""

import asyncio
import re
import threading
from contextlib import contextmanager

from capyard.kube import pki, yaml
from capyard.kube.kubeconfig import Config
from capyard.providers.api import Endpoint, HostRequest, SiteRequest
from capyard.providers.sim.provider import Sim
from capyard.providers.sim.specs import HostSpec, SiteSpec
from tests.support.kube import Kube

_K3S_KEYS = "/var/lib/rancher/k3s/server/tls"
_KUBEADM = {"apiVersion": "kubeadm.k8s.io/v1beta4"}


@contextmanager
def running():
    loop = asyncio.new_event_loop()
    sim = Sim()
    serving = loop.create_task(sim.run(lambda *_: None))
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([serving])])
    thread.start()
    try:
        yield Hosts(sim, loop)
    finally:
        loop.call_soon_threadsafe(serving.cancel)
        thread.join()
        loop.close()


class Hosts:
    """A site has the name of its cluster."""

    def __init__(self, sim, loop):
        self._sim, self._loop = sim, loop
        self._endpoints, self._k3s_authorities = {}, {}

    def add_site(self, site, host, port):
        self._endpoints[site] = f"{host}:{port}"
        self._call(self._sim.ensure_site(SiteRequest(site, SiteSpec(), f"default/{site}", Endpoint(host, port))))

    def create(self, site, name, provider_id, user_data):
        k3s = re.search(rb"INSTALL_K3S_VERSION=(\S+)", user_data)
        version = k3s[1].decode() if k3s else ""
        data = self._as_kubeadm(site, user_data, version) if k3s else user_data
        is_control_plane = b"/etc/kubernetes/pki/ca.key" in data
        request = HostRequest(name, HostSpec(), provider_id, is_control_plane, version, "", data)
        self._call(self._sim.create_host(site, request))
        if k3s and is_control_plane:
            self._mark_as_k3s_server(site, name)

    def destroy(self, site, name):
        self._call(self._sim.destroy_host(site, name))

    def _as_kubeadm(self, site, user_data, version):
        """Sim knows only kubeadm. So k3s's first server becomes an init with the same keys, and an agent a join."""
        given = {each["path"]: each["content"] for each in yaml.load(user_data, "user data")["write_files"]}
        if "cluster-init: true" in given["/etc/rancher/k3s/config.yaml"]:
            cert, key = (given[f"{_K3S_KEYS}/server-ca.{end}"] for end in ("crt", "key"))
            self._k3s_authorities[site] = pki.KeyPair(cert.encode(), key.encode())
            keys = {"ca.crt": f"{cert.strip()}\n{given[f'{_K3S_KEYS}/client-ca.crt']}", "ca.key": key}
            keys |= {f"etcd/ca.{end}": given[f"{_K3S_KEYS}/etcd/server-ca.{end}"] for end in ("crt", "key")}
            action, files = "init", {f"/etc/kubernetes/pki/{name}": text for name, text in keys.items()}
            cluster = {"kubernetesVersion": version, "controlPlaneEndpoint": self._endpoints[site]}
            documents = [{"kind": "ClusterConfiguration", **cluster}, {"kind": "InitConfiguration"}]
        else:
            cluster = {"server": f"https://{self._endpoints[site]}", "certificate-authority": "/ca"}
            action, files = "join", {"/ca": self._k3s_authorities[site].cert.decode()}
            files["/discovery"] = yaml.dump({"clusters": [{"cluster": cluster}]})
            documents = [{"kind": "JoinConfiguration", "discovery": {"file": {"kubeConfigPath": "/discovery"}}}]
        files["/kubeadm"] = yaml.dump_all(_KUBEADM | each for each in documents)
        config = {
            "write_files": [{"path": path, "content": text} for path, text in files.items()],
            "runcmd": [f"kubeadm {action} --config /kubeadm"],
        }
        return f"#cloud-config\n{yaml.dump(config)}".encode()

    def _mark_as_k3s_server(self, site, node):
        """Adds the label and the Secret by which the provider tells that a server has started."""
        ca = self._k3s_authorities[site]
        admin = pki.issue(ca, "k3s", usages=["client"], algorithm="ECDSA-P256")
        kube = Kube(Config(server=f"https://{self._endpoints[site]}", ca=ca.cert, identity=admin), "kube-system")
        kube.wait(
            lambda: kube.patch("Node", node, {"metadata": {"labels": {"node-role.kubernetes.io/master": "true"}}})
        )
        kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "k3s-serving"}})

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
