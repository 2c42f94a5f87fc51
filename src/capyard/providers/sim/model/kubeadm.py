"""Simulates `kubeadm init` and `kubeadm join`.

It makes their checks and returns what they would set up, but changes nothing.
"""

import base64
import hashlib
import re
from collections.abc import Container, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from msgspec.structs import replace
from semver import Version

from capyard.api import versions
from capyard.fakeapi import kinds
from capyard.fakeapi.conditions import is_ready
from capyard.fakeapi.shapes import LABEL_VALUE, Taint, is_subdomain
from capyard.fakeapi.store import Store
from capyard.kube import durations, pki, yaml
from capyard.kube.objects import Json, Key, Kind, Model, dig
from capyard.providers.sim.model import addons, config
from capyard.providers.sim.model import kubelet as kubelet_model
from capyard.providers.sim.model.config import ClusterConfiguration
from capyard.providers.sim.model.etcd import Etcd
from capyard.providers.sim.model.hosts import Component, ControlPlane, Kubelet, SimHost
from capyard.providers.sim.model.nodes import flag_error
from capyard.providers.sim.model.userdata import Boot, BootFailure

_DEFAULT_VERSION = "v1.34.0"
_SHARED_FILES = ("ca.crt", "etcd/ca.crt", "front-proxy-ca.crt", "sa.pub")
_KUBERNETES_LABEL = re.compile(r"([^/]*\.)?(kubernetes|k8s)\.io/")
_KUBELET_LABEL = re.compile(
    r"([^/]*\.)?(kubelet|node)\.kubernetes\.io/|kubernetes\.io/(hostname|os|arch)$"
    r"|(topology|beta|failure-domain\.beta)\.kubernetes\.io/"
)


class Authority(Model):
    """A certificate authority, in PEM."""

    certificate: str
    key: str


class Identity(Model):
    """The keys and the version that `kubeadm init` gave the cluster."""

    ca: Authority
    etcd_ca: Authority | None
    """None with external etcd."""
    shared: dict[str, str]
    """Digests of the files that every control-plane host must have alike."""
    version: str


class Setup(NamedTuple):
    """What kubeadm sets up on a host. Only an init has an `identity` and `objects`."""

    kubelet: Kubelet
    control_plane: ControlPlane | None = None
    identity: Identity | None = None
    objects: Sequence[tuple[Kind, Json]] = ()


class ClusterState(NamedTuple):
    """The cluster as a booting host finds it."""

    store: Store
    port: int
    identity: Identity | None
    has_control_plane: bool
    """Whether a control-plane host still exists, running or not."""
    answering: bool
    etcd: Etcd | None
    etcd_up: Container[str]


def run(host: SimHost, boot: Boot, state: ClusterState) -> Setup:
    """Runs the kubeadm command of the host's bootstrap data.

    Raises BootFailure, with kubeadm's own words, if it would fail.
    """
    try:
        if boot.config_path not in boot.files:
            raise BootFailure(f'error: unable to read config from "{boot.config_path}": no such file or directory')
        return (_init if boot.action == "init" else _join)(host, boot, state)
    except BootFailure as failure:
        raise BootFailure(f"kubeadm {boot.action} failed: {failure}", failure.kubelet_error) from None


def _failure(phase: str, why: str) -> BootFailure:
    return BootFailure(f"error execution phase {phase}: {why}")


def _init(host: SimHost, boot: Boot, state: ClusterState) -> Setup:
    if state.has_control_plane:
        raise _failure("preflight", "a cluster was initialized at this site already, and a second init would split it")
    text, kubeadm = boot.files[boot.config_path], _version(host.version)
    document = config.find(text, "ClusterConfiguration")
    cluster = config.load(document, ClusterConfiguration, kubeadm)
    init = config.load(config.find(text, "InitConfiguration"), config.InitConfiguration, kubeadm)
    version = versions.normalize(cluster.kubernetes_version or host.version or _DEFAULT_VERSION)
    cluster = replace(cluster, kubernetes_version=version)
    identity = _identity(boot, cluster)
    kubelet = _kubelet(host, init.node_registration, version, control_plane=True)
    control_plane = _control_plane(host, kubelet, cluster, init.local_endpoint, state.store.now)
    for component in control_plane.components:
        if component.name in ("etcd", "kube-apiserver") and (error := flag_error(component)):
            raise _failure("wait-control-plane", f"{component.name} is not healthy: {error}")
    if cluster.control_plane_endpoint:
        _check_endpoint("wait-control-plane", cluster.control_plane_endpoint, state.port)

    def runs(phase: str) -> bool:
        return not {phase, phase.partition("/")[0]} & set(init.skip_phases)

    objects = list(addons.initial_objects(cluster, document, identity.ca.certificate, runs))
    return Setup(kubelet, control_plane, identity, objects)


def _join(host: SimHost, boot: Boot, state: ClusterState) -> Setup:
    kubeadm = _version(host.version)
    join = config.load(
        config.find(boot.files[boot.config_path], "JoinConfiguration"), config.JoinConfiguration, kubeadm
    )
    identity = _discover(join.discovery, boot, state)
    stored = state.store.get(kinds.CONFIG_MAP, Key("kube-system", "kubeadm-config"))
    if not (text := dig(stored, "data", "ClusterConfiguration")):
        raise _failure("preflight", "unable to fetch the kubeadm-config ConfigMap")
    # A worker may be older than the control plane, whose format its kubeadm need not know.
    reading_kubeadm = kubeadm if join.control_plane else None
    cluster = config.load(config.find(text.encode(), "ClusterConfiguration"), ClusterConfiguration, reading_kubeadm)
    cluster = replace(cluster, kubernetes_version=versions.normalize(cluster.kubernetes_version or identity.version))
    kubelet = _kubelet(host, join.node_registration, cluster.kubernetes_version, bool(join.control_plane))
    if (node := state.store.get(kinds.NODE, Key("", kubelet.node))) and is_ready(node):
        raise _failure("kubelet-start", f'a Node with name "{kubelet.node}" and status "Ready" already exists')
    if not join.control_plane:
        return Setup(kubelet)
    if not cluster.control_plane_endpoint:
        raise _failure("preflight", "unable to add a control plane to a cluster that has no controlPlaneEndpoint")
    shared = _identity(boot, cluster).shared
    if differing := [name for name, digest in identity.shared.items() if shared.get(name) != digest]:
        raise _failure("control-plane-prepare/certs", f"not the same as on the other hosts: {', '.join(differing)}")
    if state.etcd and (down := state.etcd.down(state.etcd_up)):
        raise _failure("check-etcd", f"etcd cluster is not healthy: member {down[0].name} does not answer")
    return Setup(kubelet, _control_plane(host, kubelet, cluster, join.control_plane.local_endpoint, state.store.now))


def _discover(discovery: config.Discovery, boot: Boot, state: ClusterState) -> Identity:
    if discovery.bootstrap_token:
        found = discovery.bootstrap_token
    elif discovery.file:
        found = _from_kubeconfig(discovery.file.kube_config_path, boot)
    else:
        raise BootFailure("error: discovery: Invalid value: bootstrapToken or file must be set")
    _check_endpoint("preflight", found.api_server_endpoint, state.port)
    if not state.identity or not state.answering:
        why = "etcd has no quorum" if state.etcd and not state.etcd.leader else "no API server runs"
        raise _discovery_failure(f"no answer from https://{found.api_server_endpoint}: {why}")
    if discovery.bootstrap_token:
        _require_live_token(found.token, state.store)
    pin = pki.pin(state.identity.ca.certificate.encode())
    if pin not in map(str.lower, found.ca_cert_hashes) and (found.ca_cert_hashes or not found.unsafe):
        raise _discovery_failure(
            f'cluster CA found in cluster-info is invalid: none of the public keys "{pin}" are pinned'
        )
    return state.identity


def _discovery_failure(why: str) -> BootFailure:
    return _failure("preflight", f"couldn't validate the identity of the API Server: {why}")


def _from_kubeconfig(path: str, boot: Boot) -> config.TokenDiscovery:
    try:
        cluster = yaml.load(boot.files[path], path)["clusters"][0]["cluster"]
        embedded = base64.b64decode(cluster.get("certificate-authority-data", ""))
        pin = pki.pin(embedded or boot.files[cluster["certificate-authority"]])
        return config.TokenDiscovery(api_server_endpoint=cluster["server"].split("/")[2], ca_cert_hashes=(pin,))
    except (yaml.YamlError, ValueError, LookupError, TypeError, AttributeError):
        raise _discovery_failure(f"{path} is not a kubeconfig with a server and a CA") from None


def _check_endpoint(phase: str, endpoint: str, port: int) -> None:
    host, _, named = endpoint.partition(":")
    if (named or "6443") != str(port) or not (host == "localhost" or host.startswith("127.")):
        raise _failure(phase, f"dial tcp {endpoint}: connection refused (this site's endpoint has port {port})")


def _require_live_token(token: str, store: Store) -> None:
    token_id, _, secret = token.partition(".")
    stored = store.get(kinds.SECRET, Key("kube-system", f"bootstrap-token-{token_id}")) or {}
    data = {name: base64.b64decode(value).decode(errors="replace") for name, value in stored.get("data", {}).items()}
    wanted = {"token-id": token_id, "token-secret": secret}
    wanted |= {"usage-bootstrap-signing": "true", "usage-bootstrap-authentication": "true"}
    if stored.get("type") != "bootstrap.kubernetes.io/token" or not wanted.items() <= data.items():
        raise _discovery_failure("could not find a JWS signature in the cluster-info ConfigMap: the token is unknown")
    if "expiration" in data and not _is_future(data["expiration"], store.now):
        raise _discovery_failure("could not find a JWS signature in the cluster-info ConfigMap: the token has expired")
    if addons.NODE_TOKEN_GROUP not in data.get("auth-extra-groups", "").split(","):
        raise _failure("preflight", f"kubeadm-config is forbidden: the token is not in {addons.NODE_TOKEN_GROUP}")


def _is_future(text: str, now: datetime) -> bool:
    try:
        return msgspec.convert(text, datetime) > now
    except (ValueError, TypeError):
        return False


def _identity(boot: Boot, cluster: ClusterConfiguration) -> Identity:
    folder = cluster.certificates_dir.rstrip("/")
    files = {path.removeprefix(f"{folder}/"): content.strip() for path, content in boot.files.items()}
    return Identity(
        ca=_authority(files, folder, "ca"),
        etcd_ca=None if cluster.etcd.external else _authority(files, folder, "etcd/ca"),
        shared={name: hashlib.sha256(files[name]).hexdigest() for name in _SHARED_FILES if name in files},
        version=cluster.kubernetes_version,
    )


def _authority(files: dict[str, bytes], folder: str, name: str) -> Authority:
    try:
        certificate, key = files[f"{name}.crt"], files[f"{name}.key"]
        if pki.certificate(certificate).public_key() == load_pem_public_key(pki.public_key(key)):
            return Authority(certificate=certificate.decode() + "\n", key=key.decode() + "\n")
    except (KeyError, ValueError):
        pass
    raise _failure("certs", f"the bootstrap data must write {folder}/{name}.crt and the {name}.key that belongs to it")


def _version(text: str) -> Version | None:
    try:
        return versions.parse_strictly(text) if text else None
    except ValueError as error:
        raise BootFailure(f"error: {error}") from None


def _kubelet(host: SimHost, registration: config.Registration, version: str, control_plane: bool) -> Kubelet:
    name = (registration.name or host.name).lower()
    if not is_subdomain(name):
        raise BootFailure(f'error: nodeRegistration.name: Invalid value: "{name}": not an RFC 1123 subdomain')
    if error := kubelet_model.flag_error(flag for flag, _ in config.pairs(registration.kubelet_extra_args)):
        raise BootFailure("error execution phase kubelet-wait-bootstrap: the kubelet is not healthy after 4m0s", error)
    flags = [value for flag, value in config.pairs(registration.kubelet_extra_args) if flag == "node-labels"]
    labels = {key.strip(): value for key, value in re.findall(r"([^,=]+)=?([^,]*)", ",".join(flags))}
    if refused := [key for key in labels if _KUBERNETES_LABEL.match(key) and not _KUBELET_LABEL.match(key)]:
        raise _failure("kubelet-start", f"the kubelet may not set these labels with --node-labels: {refused}")
    if invalid := [value for value in labels.values() if not LABEL_VALUE.fullmatch(value)]:
        raise _failure("kubelet-start", f"invalid label values in --node-labels: {invalid}")
    taints = registration.taints
    if control_plane:
        labels |= {addons.CONTROL_PLANE_ROLE: "", "node.kubernetes.io/exclude-from-external-load-balancers": ""}
        taints = (Taint(key=addons.CONTROL_PLANE_ROLE, effect="NoSchedule"),) if taints is None else taints
    return Kubelet(node=name, version=host.version or version, labels=labels, taints=taints or ())


def _control_plane(
    host: SimHost, kubelet: Kubelet, cluster: ClusterConfiguration, local: config.LocalEndpoint, now: datetime
) -> ControlPlane:
    def component(name: str, program: config.Program, image: str = "") -> Component:
        flags = tuple(f"--{flag}={value}" for flag, value in config.pairs(program.extra_args))
        return Component(name=name, image=image or addons.image(cluster, name), flags=flags)

    _version(cluster.kubernetes_version)  # Fails the boot if it is no version.
    components = [
        component("kube-apiserver", cluster.api_server),
        component("kube-controller-manager", cluster.controller_manager),
        component("kube-scheduler", cluster.scheduler),
    ]
    if not cluster.etcd.external:
        etcd = cluster.etcd.local
        image = f"{etcd.image_repository or cluster.image_repository}/etcd:{etcd.image_tag or '3.6.4-0'}"
        components.append(component("etcd", etcd, image))
    service = ("kubernetes", "kubernetes.default", "kubernetes.default.svc")
    names: tuple[str, ...] = (
        *service,
        f"{service[-1]}.{cluster.networking.dns_domain}",
        kubelet.node,
        host.address,
        "127.0.0.1",
    )
    names += (cluster.control_plane_endpoint.partition(":")[0] or host.address, *cluster.api_server.cert_sans)
    if invalid := [name for name in names if not re.fullmatch(r"(\*\.)?[A-Za-z0-9.:-]+", name)]:
        raise BootFailure(f'error: apiServer.certSANs: Invalid value: "{invalid[0]}": not a DNS name or an IP address')
    return ControlPlane(
        version=cluster.kubernetes_version,
        components=tuple(components),
        port=local.bind_port or config.LocalEndpoint().bind_port,
        names=tuple(dict.fromkeys(names)),
        issued=now,
        validity=_validity(cluster.certificate_validity_period),
    )


def _validity(text: str) -> timedelta:
    seconds = durations.parse(text)
    if seconds is None or not 0 <= seconds <= durations.LONGEST_SECONDS:
        raise BootFailure(f'error: certificateValidityPeriod: invalid duration "{text}"')
    return timedelta(seconds=float(seconds))
