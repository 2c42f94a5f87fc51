"""The labels, annotations and names that more than one part of capyard, or some other program, relies on."""

import base64
import re

from capyard.api.common import DNS_SUBDOMAIN

# Labels
CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"
CONTROL_PLANE = "cluster.x-k8s.io/control-plane"
CONTROL_PLANE_NAME = "cluster.x-k8s.io/control-plane-name"
DEPLOYMENT_NAME = "cluster.x-k8s.io/deployment-name"
SET_NAME = "cluster.x-k8s.io/set-name"
POOL_NAME = "cluster.x-k8s.io/pool-name"
TOPOLOGY_OWNED = "topology.cluster.x-k8s.io/owned"
TOPOLOGY_DEPLOYMENT = "topology.cluster.x-k8s.io/deployment-name"
TOPOLOGY_POOL = "topology.cluster.x-k8s.io/pool-name"
WATCH_FILTER = "cluster.x-k8s.io/watch-filter"
PROVIDER = "cluster.x-k8s.io/provider"
CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"  # Of a Node, and its taint too.
TEMPLATE_HASH = "machine-template-hash"
PROVIDER_API = "capyard.dev/provider-api"  # Of the CRDs of a provider that is written against capyard's provider API.

# Annotations
PAUSED = "cluster.x-k8s.io/paused"
MANAGED_BY = "cluster.x-k8s.io/managed-by"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
DISABLE_MACHINE_CREATE = "cluster.x-k8s.io/disable-machine-create"
REMEDIATE_MACHINE = "cluster.x-k8s.io/remediate-machine"
CLONED_FROM_NAME = "cluster.x-k8s.io/cloned-from-name"
CLONED_FROM_GROUP_KIND = "cluster.x-k8s.io/cloned-from-groupkind"
CERTIFICATES_EXPIRY = "machine.cluster.x-k8s.io/certificates-expiry"
SKIP_PREFLIGHT_CHECKS = "machineset.cluster.x-k8s.io/skip-preflight-checks"
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"
SKIP_COREDNS = "controlplane.cluster.x-k8s.io/skip-coredns"
UPGRADE_STEP = "topology.internal.cluster.x-k8s.io/upgrade-step"
UPGRADE_CONCURRENCY = "topology.cluster.x-k8s.io/upgrade-concurrency"
DEFER_UPGRADE = "topology.cluster.x-k8s.io/defer-upgrade"
HOLD_UPGRADE_SEQUENCE = "topology.cluster.x-k8s.io/hold-upgrade-sequence"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
PRE_DRAIN_HOOK = "pre-drain.delete.hook.machine.cluster.x-k8s.io"
PRE_TERMINATE_HOOK = "pre-terminate.delete.hook.machine.cluster.x-k8s.io"
CONTROL_PLANE_CLEANUP_HOOK = f"{PRE_TERMINATE_HOOK}/kcp-cleanup"
TOPOLOGY_DRY_RUN = "topology.cluster.x-k8s.io/dry-run"
DELETE_FOR_MOVE = "clusterctl.cluster.x-k8s.io/delete-for-move"

# Annotations of runtime extensions
INJECT_CA = "runtime.cluster.x-k8s.io/inject-ca-from-secret"
PENDING_HOOKS = "runtime.cluster.x-k8s.io/pending-hooks"
OK_TO_DELETE = "runtime.cluster.x-k8s.io/ok-to-delete"
BEFORE_UPGRADE_HOOK = "before-upgrade.hook.cluster.cluster.x-k8s.io"
UPGRADE_STEP = "topology.internal.cluster.x-k8s.io/upgrade-step"

# The Node's Machine annotations, which say whose Node it is
NODE_CLUSTER_NAME = CLUSTER_NAME
NODE_CLUSTER_NAMESPACE = "cluster.x-k8s.io/cluster-namespace"
NODE_MACHINE = "cluster.x-k8s.io/machine"
NODE_OWNER_KIND = "cluster.x-k8s.io/owner-kind"
NODE_OWNER_NAME = "cluster.x-k8s.io/owner-name"

# Our own annotations, which are never passed on to a child
OURS = "capyard.dev/"
STAMP = f"{OURS}seen-"
CUSTODY = f"{OURS}custody-"
MANAGER = f"{OURS}manager-"
TAKE_OVER = f"{OURS}take-over"
DRILL = f"{OURS}drill"
PAUSED_BY_HOLD = f"{OURS}paused-by-hold"
RESUME = f"{OURS}resume"
AS_NEW = f"{OURS}as-new"
RESTORE_WAIT = f"{OURS}restore-wait-seconds"
RELEASED = f"{OURS}released"
CREATING = f"{OURS}creating"
UPGRADE_PATH = f"{OURS}upgrade-path"
REMAKE = f"{OURS}remake"
APPLIED_WITH = f"{OURS}applied-with"
BORN = f"{OURS}born"
MADE_AFTER = f"{OURS}made-after"
HAS_RELEASE = f"{OURS}has-release"
RELEASE_NOW = f"{OURS}release-now"
ACCEPT_FAILURE = f"{OURS}accept-failure"
LAST_RELEASE = f"{OURS}last-release"

# Our own annotations for runtime extensions
OFFERED_HOOKS = f"{OURS}hooks"  # On an ExtensionConfig: the hooks that its extension last offered.
EXTENSIONS = f"{OURS}extensions"  # On a Cluster: the extensions that it relies on.
SKIP_EXTENSIONS = f"{OURS}skip-extensions"
PATCH_REPLIES = f"{OURS}patch-replies"  # On a Cluster: digests of what its external patches last did.
ACCEPT_PATCHES = f"{OURS}accept-patches"

# Our own annotations on a provider's objects
FOUNDER = f"{OURS}founder"  # An InfraCluster's own UID, noted before its site is made. No copy has that UID.
SERVER_CLAIM = f"{OURS}claim"  # The provider ID of the Machine that uses a server.
SERVER_CLEAN_UP = f"{OURS}clean-up"  # The provider ID of the host that is to be wiped from a server.
SERVER_QUARANTINE = f"{OURS}quarantine"  # Why a server must not be used.
MEMBER_VERSION = f"{OURS}version"  # What a pool member's host is made with. Its Machine says so only once it runs.
MEMBER_FAILURE_DOMAIN = f"{OURS}failure-domain"

CLUSTER_FINALIZER = "cluster.cluster.x-k8s.io"

# Taints
OUTDATED_TAINT = "node.cluster.x-k8s.io/outdated-revision"
UNINITIALIZED_TAINT = "node.cluster.x-k8s.io/uninitialized"

# Secrets of this type are ours to own. One of any other type is the user's.
SECRET_TYPE = "cluster.x-k8s.io/secret"
ADDON_SECRET_TYPE = "addons.cluster.x-k8s.io/resource-set"

# Purposes, for `named_after`
CLUSTER_CA, ETCD_CA, PROXY_CA, SERVICE_ACCOUNT = KEY_SECRETS = ("ca", "etcd", "proxy", "sa")
ETCD_CLIENT = "apiserver-etcd-client"
KUBECONFIG = "kubeconfig"
INIT_LOCK = "lock"

_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")


def named_after(cluster_name: str, purpose: str) -> str:
    """The name of one of a cluster's Secrets, or of its init lock."""
    return f"{cluster_name}-{purpose}"


def is_label_value(text: str) -> bool:
    return bool(_LABEL_VALUE.fullmatch(text))


def is_dns_label(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text))


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_subdomain(prefix))


def is_subdomain(text: str) -> bool:
    return len(text) <= 253 and bool(re.fullmatch(DNS_SUBDOMAIN, text))


def label_value(name: str) -> str:
    """An object's name as a label value. A name that is too long for one becomes its FNV-1a hash."""
    if is_label_value(name):
        return name
    digest = 0x811C9DC5
    for byte in name.encode():
        digest = ((digest ^ byte) * 0x01000193) & 0xFFFFFFFF
    return f"hash_{base64.urlsafe_b64encode(digest.to_bytes(4)).decode().rstrip('=')}_z"
