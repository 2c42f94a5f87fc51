"""The command line of each part of the plane, with the reason for every flag that is not obvious."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from capyard.plane import binaries, services
from capyard.plane.binaries import API_SERVER, CONTROLLER_MANAGER, ETCD
from capyard.plane.home import HOST, Home, Settings

# -P, so that nothing is imported from the working folder.
PYTHON = (sys.executable, "-P", "-m")


@dataclass(frozen=True, slots=True)
class Command:
    """How to start one part."""

    part: str
    arguments: tuple[str | Path, ...]
    port: int = 0
    """Where it answers probes; 0 for capyard's own parts."""
    folder: Path = Path("/")
    environment: tuple[tuple[str, str], ...] = ()
    """Variables that it gets besides the supervisor's."""


def etcd(home: Home, settings: Settings, port: int, peer_port: int) -> Command:
    client, peer = f"https://{HOST}:{port}", f"https://{HOST}:{peer_port}"
    flags = [
        f"--data-dir={home.etcd}",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        f"--quota-backend-bytes={8 << 30}",  # An etcd that reaches its quota refuses every write.
    ]
    # As kubeadm sets it. It keeps the watches of quiet kinds current, so that they can resume after a compaction.
    progress = "watch-progress-notify-interval=5s"
    if binaries.etcd_version(settings.binaries) >= (3, 6):
        flags += [f"--{progress}"]
    else:
        flags += [f"--experimental-{progress}", "--snapshot-count=5000"]  # 3.5 would keep 100,000 writes in memory.
    for side in ("", "peer-"):
        flags += [
            f"--{side}cert-file={home.pki / 'etcd.crt'}",
            f"--{side}key-file={home.pki / 'etcd.key'}",
            f"--{side}trusted-ca-file={home.pki / 'etcd-ca.crt'}",
            f"--{side}client-cert-auth",
        ]
    return Command(ETCD, (binaries.path_of(ETCD, settings.binaries), *flags), port)


def api_server(home: Home, settings: Settings, etcd_port: int) -> Command:
    flags = [
        *_serving(home, settings.port),
        f"--etcd-servers=https://{HOST}:{etcd_port}",
        f"--etcd-cafile={home.pki / 'etcd-ca.crt'}",
        f"--etcd-certfile={home.pki / 'etcd.crt'}",
        f"--etcd-keyfile={home.pki / 'etcd.key'}",
        f"--advertise-address={HOST}",
        "--endpoint-reconciler-type=none",  # It would refuse a loopback address.
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={home.pki / 'service-account.key'}",
        f"--service-account-signing-key-file={home.pki / 'service-account.key'}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-cluster-ip-range={services.ADDRESSES}",
        f"--egress-selector-config-file={home.egress_settings}",
        "--disable-admission-plugins=ServiceAccount",
        f"--admission-control-config-file={home.pki / 'admission.json'}",
        "--shutdown-watch-termination-grace-period=1s",  # Else one open watch holds up the exit.
    ]
    program, environment = binaries.path_of(API_SERVER, settings.binaries), services.without_proxy(os.environ)
    return Command(API_SERVER, (program, *flags), settings.port, home.run, tuple(environment.items()))


def controller_manager(home: Home, settings: Settings, port: int) -> Command:
    flags = [
        *_serving(home, port),
        "--authorization-always-allow-paths=",  # By default anyone may read its health.
        f"--kubeconfig={home.pki / 'controller-manager.kubeconfig'}",
        "--leader-elect=false",
        "--controllers=garbage-collector-controller,namespace-controller,clusterrole-aggregation-controller",
        "--kube-api-qps=500",  # The default of 20 throttles cascading deletions.
        "--kube-api-burst=1000",
    ]
    return Command(CONTROLLER_MANAGER, (binaries.path_of(CONTROLLER_MANAGER, settings.binaries), *flags), port)


def own_part(home: Home, part: str) -> Command:
    """The command for the controllers or for a provider."""
    flags = [
        f"--only={part}",
        f"--kubeconfig={home.pki / 'capyard.kubeconfig'}",
        f"--webhook-client-ca={home.pki / 'webhook-client-ca.crt'}",
    ]
    if part == "controllers" and (settings := home.settings()) and settings.diagnostics:
        flags.append(f"--diagnostics-listen={settings.diagnostics}")
    return Command(part, (*PYTHON, "capyard", "run", *flags))


def _serving(home: Home, port: int) -> list[str]:
    return [
        f"--bind-address={HOST}",
        f"--secure-port={port}",
        f"--tls-cert-file={home.pki / 'server.crt'}",
        f"--tls-private-key-file={home.pki / 'server.key'}",
        f"--client-ca-file={home.pki / 'ca.crt'}",
    ]
