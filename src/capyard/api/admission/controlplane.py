"""Validation of a KubeadmControlPlane: what it may be, how it may change, and how it may be scaled."""

import re
from collections.abc import Sequence

from capyard.api import conditions, coredns, downgrades, versions
from capyard.api.admission import bootstrap, checks
from capyard.api.admission.checks import FieldWarning, Findings
from capyard.api.admission.defaults import former_kubeadm_defaults
from capyard.api.bootstrap import KubeadmConfigSpec
from capyard.api.controlplane import (
    ControlPlaneSettings,
    KubeadmControlPlane,
    KubeadmControlPlaneSpec,
    KubeadmControlPlaneTemplate,
    TemplateControlPlaneSpec,
)
from capyard.api.keys import SKIP_COREDNS
from capyard.api.kubeadm import ClusterConfiguration, LocalEtcd
from capyard.api.machine import Machine
from capyard.kube.admission import forbidden, invalid, required
from capyard.kube.objects import dig, to_json
from capyard.kube.patches import diff

_CONFIG = "spec.kubeadmConfigSpec"
_CLUSTER = f"{_CONFIG}.clusterConfiguration"
_ROLLING_UPDATE = "spec.rollout.strategy.rollingUpdate"
# Every other field may change. These went into the CAs and into the Nodes that have joined.
_IMMUTABLE = ("controlPlaneEndpoint", "certificatesDir", "caCertificateValidityPeriodDays")
_SURGE_0_NEEDS = "maxSurge 0 removes a Machine before it adds one, so it needs at least 3 replicas"


def control_plane(new: KubeadmControlPlane, old: KubeadmControlPlane | None) -> Findings:
    spec, config = new.spec, new.spec.kubeadm_config_spec
    if spec.replicas is not None:
        yield from _replicas(spec, spec.replicas)
    yield from checks.version("spec.version", spec.version)
    yield from _settings(spec, old.spec.kubeadm_config_spec if old else None)
    if old:
        yield from _config_change(config, old.spec.kubeadm_config_spec)
        if SKIP_COREDNS not in new.annotations:
            before = old.spec.kubeadm_config_spec.cluster_configuration
            yield from _coredns_upgrade(config.cluster_configuration.dns.image_tag, before.dns.image_tag)


def template(new: KubeadmControlPlaneTemplate, old: KubeadmControlPlaneTemplate | None) -> Findings:
    yield from checks.metadata("spec.template.metadata", new.spec.template.metadata)
    for finding in _settings(new.spec.template.spec, old.spec.template.spec.kubeadm_config_spec if old else None):
        yield finding._replace(field=f"spec.template.{finding.field}")
    if old:
        after, before = (former_kubeadm_defaults(to_json(each)).object["spec"]["template"] for each in (new, old))
        if changed := ", ".join(diff(before["spec"], after["spec"])):
            remedy = "create a new template, and refer to it in the ClusterClass"
            yield forbidden("spec.template.spec", f"field is immutable, but {changed} has changed; {remedy}")


def _settings(
    spec: KubeadmControlPlaneSpec | TemplateControlPlaneSpec, old_config: KubeadmConfigSpec | None
) -> Findings:
    """The rules that a control plane shares with its template."""
    yield from checks.metadata("spec.machineTemplate.metadata", spec.machine_template.metadata)
    yield from checks.taints("spec.machineTemplate.spec.taints", spec.machine_template.spec.taints, worker=False)
    yield from checks.naming(spec.machine_naming, "kubeadmControlPlane")
    yield from _rolling_update(spec)
    yield from _certificate_validity(spec)
    yield from _components(spec.kubeadm_config_spec.cluster_configuration)
    yield from _timeouts(spec.kubeadm_config_spec)
    yield from bootstrap.config_spec(_CONFIG, spec.kubeadm_config_spec, old_config)


def version_change(new: KubeadmControlPlane, old: KubeadmControlPlane, machines: Sequence[Machine]) -> Findings:
    """Checks a new `spec.version` against the previous one, and against what the control plane's Machines run."""
    try:
        wanted, previous = versions.minor_of(new.spec.version), versions.minor_of(old.spec.version)
    except ValueError:  # A bad new version is reported already, and a bad stored one must be correctable.
        return
    running = _running_minors(old, machines)
    if objection := downgrades.objection(new, running):
        yield forbidden("spec.version", objection)
    # Going back to a version that still runs skips nothing, however far down the stored spec is.
    start = max(previous, min(running, default=previous))
    if wanted > start.next and wanted not in running:
        detail = f"cannot skip a minor version, from {old.spec.version} to {new.spec.version}"
        yield forbidden("spec.version", f"{detail}; upgrade to {start.next} first")
    elif running and wanted > min(running).next:
        detail = f"a Machine still runs {min(running)}, and API servers may differ by only one minor version"
        yield FieldWarning("spec.version", f"{detail}; let the upgrade to {min(running).next} finish first")


def _running_minors(stored: KubeadmControlPlane, machines: Sequence[Machine]) -> set[versions.Minor]:
    """Empty while the first Machine has not come up, so that a mistyped version can be corrected."""
    is_uninitialized = conditions.is_false(stored.status.conditions, "Initialized")
    if is_uninitialized and len(machines) <= 1 and not any(machine.status.node_ref for machine in machines):
        return set()
    return downgrades.running_minors(machines)


def scale(stored: KubeadmControlPlane, replicas: int) -> Findings:
    """Checks a write to the scale subresource."""
    if errors := list(_replicas(stored.spec, replicas)):
        yield from errors
    elif stored.spec.surge == 0 and replicas < 3:
        yield FieldWarning(_ROLLING_UPDATE, f"{_SURGE_0_NEEDS}; set it to 1 before the next rollout")


def _replicas(spec: KubeadmControlPlaneSpec, replicas: int) -> Findings:
    if replicas <= 0:
        yield forbidden("spec.replicas", "must be greater than zero; to remove the control plane, delete the Cluster")
    elif replicas % 2 == 0 and spec.has_stacked_etcd:
        detail = f"cannot be an even number when etcd is stacked; use {replicas - 1} or {replicas + 1}"
        yield forbidden("spec.replicas", detail)


def _rolling_update(spec: ControlPlaneSettings) -> Findings:
    surge, written = spec.surge, spec.rollout.strategy.rolling_update.max_surge
    if surge not in (0, 1):
        yield required(f"{_ROLLING_UPDATE}.maxSurge", "must be 1 or 0: etcd members are changed one at a time")
    elif surge == 0 and dig(spec, "replicas") in range(3):
        yield required(_ROLLING_UPDATE, _SURGE_0_NEEDS)
    if surge == 0 and written not in (0, "0"):
        yield FieldWarning(f"{_ROLLING_UPDATE}.maxSurge", f'"{written}" counts as 0; write 0 or 1')


def _certificate_validity(spec: ControlPlaneSettings) -> Findings:
    cluster = spec.kubeadm_config_spec.cluster_configuration
    margin = spec.rollout.before.certificates_expiry_days or 0
    margin_path = "spec.rollout.before.certificatesExpiryDays"
    if (days := cluster.certificate_validity_period_days) is None:
        if margin >= 365:
            yield FieldWarning(margin_path, "certificates last 365 days, so every new Machine will be replaced at once")
        return
    # Where the CAs' period is not given, the schema's limit on `days` is below it already.
    if (ca_days := cluster.ca_certificate_validity_period_days) and days > ca_days:
        detail = f"must be at most caCertificateValidityPeriodDays, {ca_days}"
        yield invalid(f"{_CLUSTER}.certificateValidityPeriodDays", days, detail)
    if margin >= days:
        detail = f"must be less than certificateValidityPeriodDays, {days}, or every new Machine is replaced at once"
        yield invalid(margin_path, margin, detail)


def _components(cluster: ClusterConfiguration) -> Findings:
    for name, image in (("dns", cluster.dns), ("etcd.local", cluster.etcd.local)):
        if not re.fullmatch(r"[-a-zA-Z0-9_.]*", image.image_tag):
            detail = f'"{image.image_tag}" is not an image tag, which has only letters, digits, "-", "_" and "."'
            yield forbidden(f"{_CLUSTER}.{name}.imageTag", detail)
    try:
        if tag := cluster.dns.image_tag:
            versions.parse_image_tag(tag)
    except ValueError:
        yield invalid(f"{_CLUSTER}.dns.imageTag", tag, "must be a version of CoreDNS, such as v1.12.1")
    if cluster.etcd.external and cluster.etcd.local != LocalEtcd():
        yield forbidden(f"{_CLUSTER}.etcd.local", "set only one of local and external etcd")


def _timeouts(config: KubeadmConfigSpec) -> Findings:
    """The init and the join timeout must be equal, since v1beta1 and kubeadm's v1beta3 have one field for both."""
    field = "controlPlaneComponentHealthCheckSeconds"
    seconds = {
        section: dig(config, section, "timeouts", field) for section in ("initConfiguration", "joinConfiguration")
    }
    if len(set(seconds.values())) > 1:
        for section, value in seconds.items():
            detail = "must be the same in initConfiguration and joinConfiguration"
            yield invalid(f"{_CONFIG}.{section}.timeouts.{field}", value, detail)


def _config_change(new: KubeadmConfigSpec, old: KubeadmConfigSpec) -> Findings:
    after, before = new.cluster_configuration, old.cluster_configuration
    for field in _IMMUTABLE:
        if dig(after, field) != dig(before, field):
            yield forbidden(f"{_CLUSTER}.{field}", "cannot be modified; only a new cluster can have another value")
    if bool(after.etcd.external) != bool(before.etcd.external):
        yield forbidden(f"{_CLUSTER}.etcd.external", "cannot change between external and local etcd")


def _coredns_upgrade(new: str, old: str) -> Findings:
    try:
        objection = coredns.objection(coredns.release_of(old), coredns.release_of(new))
    except ValueError:  # As in `version_change`; and a tag that is left out is kubeadm's choice.
        return
    if objection:
        detail = f"cannot migrate CoreDNS from {old} to {new}: {objection}"
        yield forbidden(f"{_CLUSTER}.dns.imageTag", f"{detail}. To manage it yourself, annotate {SKIP_COREDNS}")
