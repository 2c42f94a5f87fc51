"""Says why a control-plane Machine must be replaced.

Two configs that give the same host are equal here, even if one states a default or lists its flags in another order.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from capyard.api import keys, versions
from capyard.api.bootstrap import KubeadmConfig, KubeadmConfigSpec
from capyard.api.contract import ProviderObject
from capyard.api.controlplane import KubeadmControlPlane
from capyard.api.kubeadm import InitConfiguration, JoinConfiguration, JoinControlPlane
from capyard.api.machine import Machine, certificates_expiry
from capyard.engine.causes import Difference
from capyard.kube.objects import Json, to_json
from capyard.kube.patches import merge_patch
from capyard.lifecycle import rollout

LOCAL_MODE_GATE = "ControlPlaneKubeletLocalMode"
API_SERVER_PORT = 6443
_DEFAULT_REPOSITORY = "registry.k8s.io"

# Filled in for each host, or changed in the running cluster with no new host.
_IGNORED = frozenset({"dns", "controlPlaneEndpoint", "discovery", "controlPlaneComponentHealthCheckSeconds"})
# What a field means when it is left out. Each name has one meaning throughout a KubeadmConfig.
_DEFAULTS = {
    "format": "cloud-config",
    "verbosity": 0,
    "contentFormat": "Raw",
    "append": False,
    "readOnly": False,
    "optional": False,
    "overwrite": False,
    "inactive": False,
    "lockPassword": True,
    "tableType": "mbr",
    "apiVersion": "v1",
    "imagePullPolicy": "IfNotPresent",
    "imagePullSerial": True,
    "caCertPath": "/etc/kubernetes/pki/ca.crt",
    "certificatesDir": "/etc/kubernetes/pki",
    "bindPort": API_SERVER_PORT,
    "dataDir": "/var/lib/etcd",
    "encryptionAlgorithm": "RSA-2048",
    "certificateValidityPeriodDays": 365,
    "caCertificateValidityPeriodDays": 3650,
    "kubeletHealthCheckSeconds": 240,
    "kubernetesAPICallSeconds": 60,
    "etcdAPICallSeconds": 120,
    "tlsBootstrapSeconds": 300,
    "discoverySeconds": 300,
    "taints": [{"key": keys.CONTROL_PLANE_ROLE, "effect": "NoSchedule"}],
    LOCAL_MODE_GATE: True,
}
_UNORDERED = frozenset(
    {
        "extraArgs",
        "kubeletExtraArgs",
        "certSANs",
        "serverCertSANs",
        "peerCertSANs",
        "ignorePreflightErrors",
        "skipPhases",
        "taints",
    }
)


def differences(
    control_plane: KubeadmControlPlane,
    machine: Machine,
    config: KubeadmConfig | None,
    infrastructure: ProviderObject | None,
    now: datetime,
) -> list[Difference]:
    """Empty for a Machine that is up to date. A config or an InfraMachine that is missing is not a difference."""
    spec, found = control_plane.spec, []
    if machine.spec.version and not versions.same_version(machine.spec.version, spec.version):
        found.append(
            Difference("spec.version", versions.normalize(machine.spec.version), versions.normalize(spec.version))
        )
    if infrastructure is not None:
        found += _template_difference(control_plane, infrastructure)
    if config is not None:
        found += _config_differences(config.spec, spec.kubeadm_config_spec)
    found += rollout.asked_to_roll(spec.rollout.after, machine, now)
    if (due := renewal_due(control_plane, machine, config)) and due <= now:
        found.append(_Expiring("spec.rollout.before.certificatesExpiryDays"))
    return found


class _Expiring(Difference):
    def __str__(self) -> str:
        return f"certificates expire within {self.field}"


def expiry_of(machine: Machine, config: KubeadmConfig | None) -> datetime | None:
    return certificates_expiry(machine.annotations, config.annotations if config else {})


def renewal_due(control_plane: KubeadmControlPlane, machine: Machine, config: KubeadmConfig | None) -> datetime | None:
    """When `rollout.before.certificatesExpiryDays` has the Machine replaced, if it does."""
    days, expiry = control_plane.spec.rollout.before.certificates_expiry_days, expiry_of(machine, config)
    return expiry - timedelta(days=min(days, 36500)) if days and expiry else None


def _template_difference(control_plane: KubeadmControlPlane, infrastructure: ProviderObject) -> list[Difference]:
    ref, annotations = control_plane.spec.machine_template.spec.infrastructure_ref, infrastructure.obj.annotations
    kind, name = annotations.get(keys.CLONED_FROM_GROUP_KIND), annotations.get(keys.CLONED_FROM_NAME)
    wanted = f"{ref.kind}.{ref.api_group}"
    if not kind or not name or (kind, name) == (wanted, ref.name):
        return []
    old, new = (name, ref.name) if kind == wanted else (f"{kind} {name}", f"{wanted} {ref.name}")
    return [Difference("spec.machineTemplate.spec.infrastructureRef", old, new)]


def for_init(spec: KubeadmConfigSpec) -> KubeadmConfigSpec:
    """The part of a control plane's config that the first Machine gets."""
    return replace(spec, join_configuration=JoinConfiguration())


def for_join(spec: KubeadmConfigSpec) -> KubeadmConfigSpec:
    """The part of a control plane's config that every later Machine gets."""
    join = spec.join_configuration
    join = replace(join, control_plane=join.control_plane or JoinControlPlane())
    return replace(spec, init_configuration=InitConfiguration(), join_configuration=join)


def has_joined(spec: KubeadmConfigSpec) -> bool:
    """Whether this is the config of a Machine that joined, as opposed to the one that ran `kubeadm init`."""
    return spec.join_configuration.control_plane is not None


def _config_differences(have: KubeadmConfigSpec, want: KubeadmConfigSpec) -> list[Difference]:
    def between(old: KubeadmConfigSpec, new: KubeadmConfigSpec) -> list[Difference]:
        return (
            [] if old == new else list(_changes("spec.kubeadmConfigSpec", _normalized_spec(old), _normalized_spec(new)))
        )

    if has_joined(have):
        return between(for_join(have), for_join(want))
    # The first Machine is up to date if it equals either a new first Machine or a new joining one.
    return between(_as_joined(have, want), for_join(want)) and between(for_init(have), for_init(want))


def _as_joined(first: KubeadmConfigSpec, want: KubeadmConfigSpec) -> KubeadmConfigSpec:
    """The config with which a join would have given the same host as the first Machine's."""
    init = first.init_configuration
    equivalent = JoinConfiguration(
        node_registration=init.node_registration,
        control_plane=JoinControlPlane(local_api_endpoint=init.local_api_endpoint),
        ca_cert_path=want.join_configuration.ca_cert_path,
        skip_phases=init.skip_phases,
        patches=init.patches,
        timeouts=init.timeouts,
    )
    return for_join(replace(first, join_configuration=equivalent))


def side_by_side(have: KubeadmConfigSpec, want: KubeadmConfigSpec) -> tuple[Json, Json]:
    """Two configs of a join, for an updater. They differ only where hosts would, and neither has a token."""
    have, want = for_join(have) if has_joined(have) else _as_joined(have, want), for_join(want)
    repository = want.cluster_configuration.image_repository
    if {have.cluster_configuration.image_repository, repository} == {"", _DEFAULT_REPOSITORY}:
        have = replace(have, cluster_configuration=replace(have.cluster_configuration, image_repository=repository))
    desired = merge_patch(to_json(want), {"joinConfiguration": {"discovery": None}})
    return _aligned(to_json(have), desired), desired


def _aligned(have: Json, want: Json) -> Json:
    """`have`, with whatever means the same in both spelled as in `want`."""
    aligned: Json = {}
    for name in {**have, **want}:
        ours, theirs = ({name: each[name]} if name in each else {} for each in (have, want))
        if _normalized(ours) == _normalized(theirs):
            aligned |= theirs
        elif isinstance(have.get(name, {}), dict) and isinstance(want.get(name, {}), dict):
            aligned[name] = _aligned(have.get(name, {}), want.get(name, {}))
        else:
            aligned |= ours
    return aligned


def _normalized_spec(spec: KubeadmConfigSpec) -> Any:
    # Not among the defaults, since a component's own imageRepository overrides this one, whatever it says.
    if spec.cluster_configuration.image_repository == _DEFAULT_REPOSITORY:
        spec = replace(spec, cluster_configuration=replace(spec.cluster_configuration, image_repository=""))
    return _normalized(to_json(spec))


def _normalized(value: Any) -> Any:
    """The value without anything that makes no difference to a host."""
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, each in value.items():
        normal = _normalized(each)
        # An empty list of taints means none, whereas leaving it out means kubeadm's default.
        empty = normal in ({}, []) and name != "taints"
        if name not in _IGNORED and not empty and normal != _DEFAULTS.get(name):
            kept[name] = sorted(normal, key=repr) if name in _UNORDERED else normal
    return kept


def _changes(path: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    for name in sorted(old.keys() | new.keys()):
        before, after = old.get(name), new.get(name)
        if before != after and (isinstance(before, dict) or isinstance(after, dict)):
            yield from _changes(f"{path}.{name}", before or {}, after or {})
        elif before != after:
            yield Difference(f"{path}.{name}", before, after, private=True)
