"""What a host does at its first boot, before that is put into cloud-config or Ignition."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capyard.api import keys
from capyard.api.bootstrap import File, KubeadmConfigSpec, User
from capyard.api.kubeadm import ClusterConfiguration
from capyard.kube.objects import Json
from capyard.kube.pki import KeyPair

SENTINEL = "/run/cluster-api/bootstrap-success.complete"

_KEY_FILES = {
    keys.CLUSTER_CA: ("ca.crt", "ca.key"),
    keys.ETCD_CA: ("etcd/ca.crt", "etcd/ca.key"),
    keys.PROXY_CA: ("front-proxy-ca.crt", "front-proxy-ca.key"),
    keys.SERVICE_ACCOUNT: ("sa.pub", "sa.key"),
}


class HostFile(NamedTuple):
    """A file to write, with its content read from its Secret and filled in. It is still in the file's encoding."""

    file: File
    content: bytes


@dataclass(frozen=True, repr=False)
class Boot:
    """A host's first boot. `action` is kubeadm's `init` or `join`, and `documents` are its configuration."""

    spec: KubeadmConfigSpec
    files: Sequence[HostFile]
    users: Sequence[User]
    action: str
    documents: Sequence[Json]

    def kubeadm_command(self, config_path: str) -> str:
        verbosity = "" if self.spec.verbosity is None else f" --v {self.spec.verbosity}"
        return f"kubeadm {self.action} --config {config_path}{verbosity}"


def own_file(path: str, content: bytes, permissions: str = "0640") -> HostFile:
    """A file that capyard adds itself."""
    return HostFile(File(path=path, owner="root:root", permissions=permissions), content)


def key_files(pairs: Mapping[str, KeyPair], configuration: ClusterConfiguration) -> list[HostFile]:
    """The cluster's keys, at the paths where kubeadm expects them."""
    folder = configuration.certificates_dir or "/etc/kubernetes/pki"
    paths = {purpose: [posixpath.join(folder, name) for name in names] for purpose, names in _KEY_FILES.items()}
    if etcd := configuration.etcd.external:
        # Should the user's Secret hold their etcd CA's key, no host gets it.
        paths |= {keys.ETCD_CA: [etcd.ca_file, ""], keys.ETCD_CLIENT: [etcd.cert_file, etcd.key_file]}
    files = []
    for purpose, (cert_path, key_path) in paths.items():
        files.append(own_file(cert_path, pairs[purpose].cert))
        if key_path:
            files.append(own_file(key_path, pairs[purpose].key, "0600"))
    return files


def with_final_line_break(text: str) -> str:
    """Manifests count on the final line break, without which cron and sudo ignore a line."""
    return text if not text or text.endswith("\n") else f"{text}\n"


def has_sudo_rule(user: User) -> bool:
    """`false` is cloud-init's word for no rule. As text it would go into sudoers, and break sudo for everybody."""
    return user.sudo.lower() not in ("", "false")
