"""A simulated host's kubelet and logs: which flags it knows, and what it and the bootstrap would have printed."""

from collections.abc import Iterable
from datetime import datetime

from capyard.providers.api import HostState, Logs
from capyard.providers.sim.model.hosts import SimHost

_FLAGS = """
address allowed-unsafe-sysctls anonymous-auth application-metrics-count-limit authentication-token-webhook
authentication-token-webhook-cache-ttl authorization-mode authorization-webhook-cache-authorized-ttl
authorization-webhook-cache-unauthorized-ttl boot-id-file bootstrap-kubeconfig cert-dir cgroup-driver cgroup-root
cgroups-per-qos client-ca-file cloud-config cloud-provider cluster-dns cluster-domain config config-dir container-hints
container-log-max-files container-log-max-size container-runtime-endpoint containerd containerd-namespace
contention-profiling cpu-cfs-quota cpu-cfs-quota-period cpu-manager-policy cpu-manager-policy-options
cpu-manager-reconcile-period enable-controller-attach-detach enable-debugging-handlers enable-load-reader enable-server
enforce-node-allocatable event-burst event-qps event-storage-age-limit event-storage-event-limit eviction-hard
eviction-max-pod-grace-period eviction-minimum-reclaim eviction-pressure-transition-period eviction-soft
eviction-soft-grace-period exit-on-lock-contention experimental-allocatable-ignore-eviction experimental-mounter-path
fail-cgroupv1 fail-swap-on feature-gates file-check-frequency global-housekeeping-interval hairpin-mode
healthz-bind-address healthz-port hostname-override housekeeping-interval http-check-frequency
image-credential-provider-bin-dir image-credential-provider-config image-gc-high-threshold image-gc-low-threshold
image-service-endpoint kernel-memcg-notification kube-api-burst kube-api-content-type kube-api-qps kube-reserved
kube-reserved-cgroup kubeconfig kubelet-cgroups local-storage-capacity-isolation lock-file log-cadvisor-usage
log-flush-frequency log-json-info-buffer-size log-json-split-stream log-text-info-buffer-size log-text-split-stream
logging-format machine-id-file make-iptables-util-chains manifest-url manifest-url-header max-open-files max-pods
maximum-dead-containers maximum-dead-containers-per-container memory-manager-policy minimum-container-ttl-duration
minimum-image-ttl-duration node-ip node-labels node-status-max-images node-status-update-frequency oom-score-adj
pod-cidr pod-infra-container-image pod-manifest-path pod-max-pids pods-per-core port protect-kernel-defaults provider-id
qos-reserved read-only-port register-node register-schedulable register-with-taints registry-burst registry-qps
reserved-cpus reserved-memory resolv-conf root-dir rotate-certificates rotate-server-certificates runonce
runtime-cgroups runtime-request-timeout seccomp-default serialize-image-pulls storage-driver-buffer-duration
storage-driver-db storage-driver-host storage-driver-password storage-driver-secure storage-driver-table
storage-driver-user streaming-connection-idle-timeout sync-frequency system-cgroups system-reserved
system-reserved-cgroup tls-cert-file tls-cipher-suites tls-min-version tls-private-key-file topology-manager-policy
topology-manager-policy-options topology-manager-scope v vmodule volume-plugin-dir volume-stats-agg-period
"""
"""The flags of the kubelets of v1.33 and v1.34."""
_FORMER_FLAGS = """
azure-container-registry-config cni-bin-dir cni-conf-dir container-runtime iptables-drop-bit iptables-masquerade-bit
keep-terminated-pod-volumes logtostderr network-plugin
"""
"""Flags that published templates give to older kubelets. Sim accepts them at any version."""
_KNOWN = frozenset((_FLAGS + _FORMER_FLAGS).split())


def flag_error(flags: Iterable[str]) -> str:
    """The error with which a kubelet that is given these flags exits. Empty if it knows them all."""
    unknown = next((flag for flag in flags if flag.replace("_", "-") not in _KNOWN), None)
    return "" if unknown is None else f"failed to parse kubelet flag: unknown flag: --{unknown}"


def exit_line(error: str) -> str:
    return f'"command failed" err="{error}"'


def logs(host: SimHost, since: datetime | None) -> Logs:
    """A few lines on how the host booted, each after the time at which it did."""
    if host.booted_at is None or (since and host.booted_at < since):
        return Logs("", "")
    bootstrap = [f"cloud-init runs the bootstrap data of the simulated host {host.name}", *host.message.splitlines()]
    kubelet = [exit_line(host.kubelet_error)] if host.kubelet_error else []
    if host.kubelet:
        role = "a control-plane node" if host.control_plane else "a worker"
        bootstrap.append(f"kubeadm {host.kubelet.version} has made this host {role} of the cluster")
        kubelet = [
            f'"Kubelet version" kubeletVersion="{host.kubelet.version}"',
            f'"Successfully registered node" node="{host.kubelet.node}"',
        ]
    bootstrap.append("The bootstrap has failed" if host.state is HostState.FAILED else "The bootstrap has succeeded")
    stamp = f"{host.booted_at:%Y-%m-%dT%H:%M:%SZ}"
    return Logs(*("".join(f"{stamp} {line}\n" for line in lines) for lines in (bootstrap, kubelet)))
