"""Builds a KubeadmConfig's bootstrap data: for `kubeadm init`, or for joining the control plane or the workers."""

import asyncio
import base64
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from msgspec.structs import replace

from capyard.api import keys
from capyard.api.bootstrap import CLOUD_CONFIG, IGNITION, KubeadmConfig
from capyard.api.cluster import Cluster
from capyard.api.contract import ProviderObject
from capyard.api.kubeadm import FileDiscovery, JoinConfiguration, NodeTaint
from capyard.controllers.bootstrap import cloudconfig, contents, ignition, jinja_yaml, lock, tokens
from capyard.controllers.bootstrap.boot import Boot, HostFile, key_files, own_file
from capyard.controllers.bootstrap.facts import Owner, Refused, Waiting
from capyard.engine.context import StepContext
from capyard.engine.observations import Unknown
from capyard.engine.steps import Patch, Premises, Step, Steps
from capyard.engine.view import View
from capyard.kube import pki
from capyard.kube.core import Secret
from capyard.kube.objects import Json, to_json
from capyard.kube.patches import without_empty
from capyard.lifecycle import bootstrap_tokens, certificates, kubeadm, kubeconfigs
from capyard.lifecycle.certificates import Keys
from capyard.ownership import graph
from capyard.ownership.table import Flags


@dataclass(frozen=True)
class Request:
    """What the bootstrap data is made from."""

    config: KubeadmConfig
    owner: Owner
    cluster: Cluster
    keys: Keys


def keys_for(view: View, cluster: Cluster, config: KubeadmConfig, owner: Owner) -> Keys:
    """The keys that the owner's hosts need. A worker needs only the CA's certificate, to recognise the cluster."""
    if owner.is_control_plane:
        return certificates.read(view, cluster, config.spec.cluster_configuration)
    ca = certificates.pair(view, cluster.key, keys.CLUSTER_CA, needs_key=False)
    if isinstance(ca, pki.KeyPair):
        return Keys({keys.CLUSTER_CA: ca})
    if ca is not None:
        return Keys({}, problems=(ca.message,))
    name = keys.named_after(cluster.name, keys.CLUSTER_CA)
    return Keys({}, problems=(f"Secret {name} does not exist. It must hold the cluster's CA certificate",))


def init(view: View, request: Request) -> Steps:
    """The next steps towards data that runs `kubeadm init`: the lock, the keys, then the data. Raises Waiting."""
    config, owner, cluster, spec = request.config, request.owner, request.cluster, request.config.spec
    files, users = contents.files(view, config, cluster), contents.users(view, config)
    endpoint = spec.cluster_configuration.control_plane_endpoint or _endpoint_for_init(view, cluster)
    if request.keys.problems or (request.keys.missing and cluster.spec.control_plane_ref):
        raise _no_keys()
    locked = lock.acquire(view, cluster, config, owner)
    if request.keys.missing:
        return [
            *locked,
            *certificates.generate(request.keys, cluster, spec.cluster_configuration, cluster, Flags.PLAIN),
        ]

    configuration = replace(spec.cluster_configuration, control_plane_endpoint=endpoint)
    health_check = spec.init_configuration.timeouts.control_plane_component_health_check_seconds
    documents = (
        kubeadm.cluster_configuration(configuration, owner.version, health_check) | _fields_from_cluster(cluster),
        kubeadm.init_configuration(spec.init_configuration, owner.version),
    )
    body = _build(Boot(spec, [*key_files(request.keys.pairs, configuration), *files], users, "init", documents))
    steps = list(locked)
    if configuration != spec.cluster_configuration:
        patch = {"spec": {"clusterConfiguration": {"controlPlaneEndpoint": endpoint}}}
        steps.append(Patch(config, patch, why="record the control plane's endpoint"))
    return [
        *steps,
        WriteData(
            config, cluster.name, body, runs_init=True, why=f"make the data with which {owner} runs kubeadm init"
        ),
    ]


def join(view: View, request: Request, now: datetime, replaces: Secret | None = None) -> Steps:
    """The next steps towards data that runs `kubeadm join`. It `replaces` a pool's earlier data. Raises Waiting."""
    config, owner = request.config, request.owner
    joining = config.spec.join_configuration
    if joining.control_plane is not None and not owner.is_control_plane:
        raise Refused(f"spec.joinConfiguration.controlPlane is set, but {owner} is a worker. Remove it")
    files, users = contents.files(view, config, request.cluster), contents.users(view, config)
    if not request.keys.complete:
        raise _no_keys()
    if step := _fill_in(view, request):
        return [step]

    if owner.is_control_plane:
        files = [*key_files(request.keys.pairs, config.spec.cluster_configuration), *files]
    else:
        joining = _tainted(joining)
    files += _discovery_kubeconfig(joining.discovery.file)
    body = _build(Boot(config.spec, files, users, "join", [kubeadm.join_configuration(joining, owner.version)]))
    token = tokens.find(view, config, owner)
    if isinstance(token, Unknown) and bootstrap_tokens.GENERATED in config.annotations:
        raise _unreachable(token)
    why = f"{'renew' if replaces else 'make'} the data with which {owner} joins"
    alive = token.keep_alive(owner, now).steps if isinstance(token, tokens.Token) else []
    return [*alive, WriteData(config, request.cluster.name, body, replaces, why=why)]


def _build(boot: Boot) -> Json:
    return ignition.build(boot) if boot.spec.format == IGNITION else cloudconfig.build(boot)


def _no_keys() -> Waiting:
    return Waiting(f"Waiting for the cluster's keys: see {certificates.CONDITION}", "DataSecretGenerationFailed")


def _unreachable(cause: Unknown) -> Waiting:
    return Waiting(f"Waiting to reach the workload cluster, where the bootstrap token goes: {cause.reason}")


def _no_endpoint(cluster: Cluster) -> Waiting:
    return Waiting(
        f"Waiting for Cluster {cluster.name} to have a controlPlaneEndpoint", "WaitingForClusterInfrastructure"
    )


def _endpoint_for_init(view: View, cluster: Cluster) -> str:
    """The Cluster's endpoint. A single host needs none, but waits for one that the InfraCluster has already."""
    endpoint, ref = kubeconfigs.address(cluster.spec.control_plane_endpoint), cluster.spec.infrastructure_ref
    infrastructure = view.resolve(cluster.namespace, ref) if ref and not endpoint else None
    if isinstance(infrastructure, ProviderObject) and infrastructure.endpoint:
        raise _no_endpoint(cluster)
    return endpoint


def _fields_from_cluster(cluster: Cluster) -> Json:
    network = cluster.spec.cluster_network
    networking = {
        "dnsDomain": network.service_domain,
        "podSubnet": ",".join(network.pods.cidr_blocks),
        "serviceSubnet": ",".join(network.services.cidr_blocks),
    }
    return {"clusterName": cluster.name, "networking": {name: value for name, value in networking.items() if value}}


def _fill_in(view: View, request: Request) -> Step | None:
    """Completes the JoinConfiguration in the spec, which is where a restore will find it."""
    config, owner = request.config, request.owner
    joining = config.spec.join_configuration
    patch = without_empty({"discovery": _missing_discovery(request)})
    if owner.is_control_plane and joining.control_plane is None:
        patch["controlPlane"] = {}
    if joining.discovery.file is None and not joining.discovery.bootstrap_token.token:
        if isinstance(workload := view.workload(owner.cluster), Unknown):
            raise _unreachable(workload)
        return tokens.RecordToken(config, patch, why=f"draw a bootstrap token for {owner}")
    return Patch(config, {"spec": {"joinConfiguration": patch}}, why="record how to join") if patch else None


def _missing_discovery(request: Request) -> Json:
    def endpoint() -> str:
        if found := kubeconfigs.address(request.cluster.spec.control_plane_endpoint):
            return found
        raise _no_endpoint(request.cluster)

    discovery, ca = request.config.spec.join_configuration.discovery, request.keys.pairs[keys.CLUSTER_CA].cert
    missing: Json = {}
    if discovery.file is None:
        if not discovery.bootstrap_token.api_server_endpoint:
            missing["apiServerEndpoint"] = endpoint()
        if not discovery.bootstrap_token.ca_cert_hashes:
            missing["caCertHashes"] = pki.pins(ca)
        return {"bootstrapToken": missing}
    if kubeconfig := discovery.file.kube_config:
        if not kubeconfig.cluster.server:
            missing["server"] = f"https://{endpoint()}"
        # A kubeconfig may not both name a CA and skip verification.
        if not kubeconfig.cluster.certificate_authority_data and not kubeconfig.cluster.insecure_skip_tls_verify:
            missing["certificateAuthorityData"] = base64.b64encode(ca).decode()
    return {"file": {"kubeConfig": {"cluster": missing}}}


def _discovery_kubeconfig(file: FileDiscovery | None) -> list[HostFile]:
    if file is None or file.kube_config is None:
        return []
    cluster, user = file.kube_config.cluster, file.kube_config.user
    connection = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "certificate-authority-data": cluster.certificate_authority_data,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "proxy-url": cluster.proxy_url,
    }
    login: Json = {"auth-provider": to_json(user.auth_provider)} if user.auth_provider else {}
    if user.exec:
        login["exec"] = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"} | to_json(
            user.exec
        )
    body = kubeconfigs.document(connection, login, cluster_name="default", user_name="default", context_name="default")
    return [own_file(file.kube_config_path, jinja_yaml.dump_documents(body).encode())]


def _tainted(joining: JoinConfiguration) -> JoinConfiguration:
    """Keeps Pods off a worker until its Machine's labels have reached it."""
    taints = joining.node_registration.taints or ()
    if not any((each.key, each.effect) == (keys.UNINITIALIZED_TAINT, "NoSchedule") for each in taints):
        taints = (*taints, NodeTaint(key=keys.UNINITIALIZED_TAINT, effect="NoSchedule"))
    return replace(joining, node_registration=replace(joining.node_registration, taints=taints))


@dataclass(frozen=True)
class WriteData(Step):
    """Writes the bootstrap data to its Secret. It overwrites no Secret except the one that it `replaces`."""

    config: KubeadmConfig = field(repr=False)
    cluster_name: str
    body: Json = field(repr=False)
    replaces: Secret | None = None
    runs_init: bool = False

    @property
    def premises(self) -> Premises:
        """Data that joins a host can do no harm by itself."""
        return Premises.ALL if self.runs_init else Premises(0)

    def encoded(self) -> bytes:
        if self.config.spec.format == IGNITION:
            return msgspec.json.encode(self.body)
        return jinja_yaml.dump_cloud_config(self.body).encode()

    async def perform(self, io: StepContext) -> None:
        data = {
            "value": await asyncio.to_thread(self.encoded),
            "format": (self.config.spec.format or CLOUD_CONFIG).encode(),
        }
        if self.replaces is not None:
            await io.cluster().patch(self.replaces, {"data": to_json(data)})
        else:
            owner = graph.reference(self.config, Flags.CONTROLLER)
            await io.cluster().create(certificates.secret_body(self.config.key, self.cluster_name, owner, data))
