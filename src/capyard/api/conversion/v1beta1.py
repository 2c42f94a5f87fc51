"""How v1beta1 differs from v1beta2. Both directions of conversion read this, and the v1beta1 schemas follow from it."""

from collections.abc import Iterator
from typing import Any

from capyard.api.conversion import forms
from capyard.api.conversion.rules import Added, Always, Form, Move, Removed, Rule, Table, within
from capyard.kube.objects import Json

_UNUSED = "v1beta2 has no such field"
_DEPRECATED = "deprecated.v1beta1"


def _in_form(form: Form, *paths: str) -> Iterator[Rule]:
    return (Move(path, path, form) for path in paths)


def _always(zero: Any, *paths: str) -> Iterator[Rule]:
    return (Always(path, zero) for path in paths)


def _each(path: str, *rules: Rule) -> Rule:
    return Move(path, path, items=Table(*rules))


def _flag(old: str, new: str) -> tuple[Rule, ...]:
    return Move(old, new, forms.PLAIN), Always(old, False)


def _text(most: int, least: int | None = 1) -> Json:
    return {"type": "string", "maxLength": most} | ({"minLength": least} if least else {})


def _kind(*rules: Rule) -> Table:
    return Table(Always("spec", {}), *rules)


def _status(*rules: Rule, old: tuple[str, ...] = (), new: tuple[str, ...] = ()) -> Iterator[Rule]:
    """Each version has its own conditions and counters in `status`, and nests those of the other version below."""
    yield Always("status", {})
    yield from within(
        "status",
        *(Move(name, f"{_DEPRECATED}.{name}") for name in ("conditions", *old)),
        *(Move(f"v1beta2.{name}", name) for name in ("conditions", *new)),
        Added("deprecated"),
        *rules,
    )


_FAILURE = ("failureReason", "failureMessage")
_NEW_COUNTS = ("readyReplicas", "availableReplicas", "upToDateReplicas")


def _counted(*rules: Rule, counts: tuple[str, ...], old: tuple[str, ...] = _FAILURE) -> Iterator[Rule]:
    return _status(*rules, *_always(0, "replicas", *counts), old=(*old, *counts), new=_NEW_COUNTS)


# Machines, and what makes them

_TIMEOUTS = [
    Move(name, f"deletion.{name}Seconds", forms.DURATION)
    for name in ("nodeDrainTimeout", "nodeVolumeDetachTimeout", "nodeDeletionTimeout")
]
_MACHINE_SPEC = (
    *_TIMEOUTS,
    *_in_form(forms.CONTRACT_REF, "infrastructureRef", "bootstrap.configRef"),
    *_in_form(forms.VERSION, "version"),
    *_always({}, "infrastructureRef", "bootstrap"),
)
_MACHINE_FLAGS = (
    *_flag("bootstrapReady", "initialization.bootstrapDataSecretCreated"),
    *_flag("infrastructureReady", "initialization.infrastructureProvisioned"),
)
_MACHINE_TEMPLATE = (
    *within("template.spec", *_MACHINE_SPEC),
    *_always({}, "template", "template.metadata", "template.spec"),
)
_MIN_READY = Move("minReadySeconds", "template.spec.minReadySeconds")
_MACHINE_NAMING = Move("machineNamingStrategy", "machineNaming")
_STRATEGY = (Move("strategy", "rollout.strategy"), Move("strategy.rollingUpdate.deletePolicy", "deletion.order"))

_MACHINE = _kind(
    *within("spec", *_MACHINE_SPEC, Added("minReadySeconds")),
    *_status(
        *_MACHINE_FLAGS,
        *_in_form(forms.NODE_REF, "nodeRef"),
        *_in_form(forms.PHASE, "phase"),
        Added("failureDomain"),
        old=_FAILURE,
    ),
)
_SET = _kind(
    *within(
        "spec",
        *_MACHINE_TEMPLATE,
        _MIN_READY._replace(form=forms.PLAIN),
        _MACHINE_NAMING,
        Move("deletePolicy", "deletion.order"),
        Always("selector", {}),
    ),
    *_counted(counts=("readyReplicas", "availableReplicas", "fullyLabeledReplicas")),
)
_DEPLOYMENT = _kind(
    *within(
        "spec",
        *_MACHINE_TEMPLATE,
        _MIN_READY,
        _MACHINE_NAMING,
        *_STRATEGY,
        Move("strategy.remediation", "remediation"),
        Move("rolloutAfter", "rollout.after"),
        *_in_form(forms.PLAIN, "paused"),
        Removed("progressDeadlineSeconds", _UNUSED, {"type": "integer", "format": "int32"}),
        Removed("revisionHistoryLimit", "old MachineSets go once empty", {"type": "integer", "format": "int32"}),
        Always("selector", {}),
    ),
    *_counted(counts=("readyReplicas", "availableReplicas", "updatedReplicas", "unavailableReplicas"), old=()),
)
_POOL = _kind(
    *within("spec", *_MACHINE_TEMPLATE, _MIN_READY),
    *_status(
        *_MACHINE_FLAGS,
        *(
            Move(name, f"{_DEPRECATED}.{name}", forms.PLAIN)
            for name in ("readyReplicas", "availableReplicas", "unavailableReplicas")
        ),
        Always("replicas", 0),
        old=_FAILURE,
        new=_NEW_COUNTS,
    ),
)

# Health checks

_UNHEALTHY = Table(Move("timeout", "timeoutSeconds", forms.DURATION), Always("timeout", "0s"))
_CHECKS = (
    Move("unhealthyConditions", "checks.unhealthyNodeConditions", items=_UNHEALTHY),
    Move("unhealthyMachineConditions", "checks.unhealthyMachineConditions", items=_UNHEALTHY),
    Move("nodeStartupTimeout", "checks.nodeStartupTimeoutSeconds", forms.DURATION),
    Move("remediationTemplate", "remediation.templateRef", forms.TEMPLATE_REF),
    Move("maxUnhealthy", "remediation.triggerIf.unhealthyLessThanOrEqualTo"),
    Move("unhealthyRange", "remediation.triggerIf.unhealthyInRange"),
)
_HEALTH_COUNTS = ("expectedMachines", "currentHealthy", "remediationsAllowed")
_HEALTH_CHECK = _kind(
    *within("spec", *_CHECKS, Always("selector", {})),
    *_status(*_in_form(forms.PLAIN, *_HEALTH_COUNTS), *_always(0, *_HEALTH_COUNTS)),
)

# Clusters and their classes

_NESTED_CHECKS = (Move("machineHealthCheck", "healthCheck"), *within("machineHealthCheck", *_CHECKS, new="healthCheck"))
_WORKER_STRATEGY = (*_STRATEGY, Move("strategy.remediation.maxInFlight", "healthCheck.remediation.maxInFlight"))
_VARIABLE = Removed("definitionFrom", _UNUSED, _text(256, least=None))
_TOPOLOGY_PART = (*_TIMEOUTS, _each("variables.overrides", _VARIABLE), Always("metadata", {}))
_CHECKED_TOPOLOGY_PART = (*_TOPOLOGY_PART, *_NESTED_CHECKS, Move("machineHealthCheck.enable", "healthCheck.enabled"))

_CLUSTER = _kind(
    *within(
        "spec",
        *_in_form(forms.CONTRACT_REF, "infrastructureRef", "controlPlaneRef"),
        *_in_form(forms.PLAIN, "paused"),
        Always("controlPlaneEndpoint", {}),
        Always("controlPlaneEndpoint.host", ""),
        Always("controlPlaneEndpoint.port", 0),
    ),
    *within(
        "spec.topology",
        Move("class", "classRef.name"),
        Move("classNamespace", "classRef.namespace"),
        *_in_form(forms.VERSION, "version"),
        Removed("rolloutAfter", _UNUSED, {"type": "string", "format": "date-time"}),
        _each("variables", _VARIABLE),
        Always("controlPlane", {}),
        *within("controlPlane", *_CHECKED_TOPOLOGY_PART),
        _each("workers.machineDeployments", *_CHECKED_TOPOLOGY_PART, *_WORKER_STRATEGY),
        _each("workers.machinePools", *_TOPOLOGY_PART),
    ),
    *_status(
        *_flag("infrastructureReady", "initialization.infrastructureProvisioned"),
        *_flag("controlPlaneReady", "initialization.controlPlaneInitialized"),
        *_in_form(forms.FAILURE_DOMAINS, "failureDomains"),
        old=_FAILURE,
        new=("controlPlane", "workers"),
    ),
)

_CLASS_REF = Move("ref", "templateRef", forms.TEMPLATE_REF)
_CLASS_PART = (*_TIMEOUTS, Move("namingStrategy", "naming"))
_WORKER_CLASS = (
    *_CLASS_PART,
    *(Move(f"template.{name}", name) for name in ("metadata", "bootstrap", "infrastructure")),
    *within("template.bootstrap", _CLASS_REF, new="bootstrap"),
    *within("template.infrastructure", _CLASS_REF, new="infrastructure"),
    Always("template.metadata", {}),
)
_SCHEMA_FLAGS = (
    "uniqueItems",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-int-or-string",
)
_VARIABLE_DEFINITION = (
    Move("metadata", "deprecatedV1Beta1Metadata"),
    Always("metadata", {}),
    *within("schema.openAPIV3Schema", *_in_form(forms.PLAIN, *_SCHEMA_FLAGS)),
    *_always({}, "schema", "schema.openAPIV3Schema"),
)
_CLASS = _kind(
    *within(
        "spec",
        *within("infrastructure", _CLASS_REF),
        Move("infrastructureNamingStrategy", "infrastructure.naming"),
        *within("controlPlane", _CLASS_REF, *_CLASS_PART, *_NESTED_CHECKS, Always("metadata", {})),
        *within("controlPlane.machineInfrastructure", _CLASS_REF),
        Always("workers", {}),
        _each("workers.machineDeployments", *_WORKER_CLASS, *_NESTED_CHECKS, *_WORKER_STRATEGY),
        _each("workers.machinePools", *_WORKER_CLASS),
        _each("variables", *_VARIABLE_DEFINITION),
        _each(
            "patches",
            Move("external.generateExtension", "external.generatePatchesExtension"),
            Move("external.validateExtension", "external.validateTopologyExtension"),
            _each(
                "definitions",
                *within("selector.matchResources", *_in_form(forms.PLAIN, "controlPlane", "infrastructureCluster")),
                Always("selector.matchResources", {}),
            ),
        ),
    ),
    *_status(
        _each(
            "variables",
            *_flag("definitionsConflict", "definitionsConflict"),
            _each("definitions", *_VARIABLE_DEFINITION),
        )
    ),
)

# kubeadm

_TYPE_FIELDS = [
    Removed(name, "kubeadm's own API version follows from the Kubernetes version", {"type": "string"})
    for name in ("apiVersion", "kind")
]
_COMPONENT = (*_in_form(forms.ARGS, "extraArgs"), _each("extraVolumes", *_in_form(forms.PLAIN, "readOnly")))
_NODE = (
    *_TYPE_FIELDS,
    *_in_form(forms.ARGS, "nodeRegistration.kubeletExtraArgs"),
    Added("timeouts"),
    Always("nodeRegistration", {}),
)
_NETWORKING = {
    "type": "object",
    "properties": {"dnsDomain": _text(253), "podSubnet": _text(1024), "serviceSubnet": _text(1024)},
}
_KUBEADM_SPEC = (
    *within(
        "clusterConfiguration",
        *_TYPE_FIELDS,
        Removed("clusterName", "it now comes from the Cluster's name", _text(63)),
        Removed("kubernetesVersion", "it now comes from the Machine's version", _text(256)),
        Removed("networking", "it now comes from the Cluster's spec.clusterNetwork", _NETWORKING),
        *within("apiServer", *_COMPONENT),
        *within("controllerManager", *_COMPONENT),
        *within("scheduler", *_COMPONENT),
        *_in_form(forms.ARGS, "etcd.local.extraArgs"),
        *_always({}, "apiServer", "controllerManager", "scheduler", "etcd", "dns", "networking"),
    ),
    *(
        Move(
            "clusterConfiguration.apiServer.timeoutForControlPlane",
            f"{part}.timeouts.controlPlaneComponentHealthCheckSeconds",
            forms.DURATION,
        )
        for part in ("initConfiguration", "joinConfiguration")
    ),
    *within(
        "initConfiguration",
        *_NODE,
        _each("bootstrapTokens", Move("ttl", "ttlSeconds", forms.DURATION)),
        Always("localAPIEndpoint", {}),
    ),
    *within(
        "joinConfiguration",
        *_NODE,
        Move("discovery.timeout", "timeouts.tlsBootstrapSeconds", forms.DURATION),
        *_in_form(
            forms.PLAIN,
            "discovery.bootstrapToken.unsafeSkipCAVerification",
            "discovery.file.kubeConfig.cluster.insecureSkipTLSVerify",
            "discovery.file.kubeConfig.user.exec.provideClusterInfo",
        ),
        *_always({}, "discovery", "controlPlane.localAPIEndpoint"),
    ),
    _each("files", *_in_form(forms.PLAIN, "append")),
    Move("diskSetup.partitions", "diskSetup.partitions", forms.PARTITIONS, Table(Always("layout", False))),
    *_in_form(forms.PLAIN, "ignition.containerLinuxConfig.strict"),
    Removed("useExperimentalRetryJoin", _UNUSED, {"type": "boolean"}),
)
_TEMPLATE = (*_always({}, "spec.template", "spec.template.metadata", "spec.template.spec"),)

_CONFIG = _kind(
    *within("spec", *_KUBEADM_SPEC), *_status(*_flag("ready", "initialization.dataSecretCreated"), old=_FAILURE)
)
_CONFIG_TEMPLATE = _kind(*_TEMPLATE, *within("spec.template.spec", *_KUBEADM_SPEC))

_CONTROL_PLANE_SPEC = (
    *within("kubeadmConfigSpec", *_KUBEADM_SPEC),
    *within("machineTemplate", *_TIMEOUTS, Move("taints", "taints"), new="machineTemplate.spec"),
    Move("rolloutAfter", "rollout.after"),
    Move("rolloutBefore", "rollout.before"),
    Move("rolloutStrategy", "rollout.strategy"),
    _MACHINE_NAMING,
    Move("remediationStrategy", "remediation"),
    *within(
        "remediationStrategy",
        Move("retryPeriod", "retryPeriodSeconds", forms.PLAIN_DURATION),
        Move("minHealthyPeriod", "minHealthyPeriodSeconds", forms.DURATION),
        Always("retryPeriod", "0s"),
        new="remediation",
    ),
    *_always({}, "kubeadmConfigSpec", "machineTemplate.metadata"),
)
_CONTROL_PLANE = _kind(
    *within("spec", *_CONTROL_PLANE_SPEC, *_in_form(forms.VERSION, "version")),
    *within(
        "spec.machineTemplate",
        *_in_form(forms.CONTRACT_REF, "infrastructureRef"),
        Move("readinessGates", "readinessGates"),
        new="spec.machineTemplate.spec",
    ),
    *_counted(
        *_flag("initialized", "initialization.controlPlaneInitialized"),
        Move("ready", f"{_DEPRECATED}.readyReplicas", forms.ANY_READY),
        Always("ready", False),
        Move("lastRemediation.timestamp", "lastRemediation.time"),
        counts=("readyReplicas", "updatedReplicas", "unavailableReplicas"),
    ),
)
_CONTROL_PLANE_TEMPLATE = _kind(*_TEMPLATE, *within("spec.template.spec", *_CONTROL_PLANE_SPEC))

TABLES = {
    "Cluster": _CLUSTER,
    "ClusterClass": _CLASS,
    "Machine": _MACHINE,
    "MachineSet": _SET,
    "MachineDeployment": _DEPLOYMENT,
    "MachinePool": _POOL,
    "MachineHealthCheck": _HEALTH_CHECK,
    "MachineDrainRule": _kind(),
    "KubeadmConfig": _CONFIG,
    "KubeadmConfigTemplate": _CONFIG_TEMPLATE,
    "KubeadmControlPlane": _CONTROL_PLANE,
    "KubeadmControlPlaneTemplate": _CONTROL_PLANE_TEMPLATE,
    "ClusterResourceSet": _kind(*_status()),
    "ClusterResourceSetBinding": _kind(),
    "IPAddress": _kind(),
    "IPAddressClaim": _kind(*_status(Always("addressRef", {}))),
    "ExtensionConfig": _kind(*_status(), Always("spec.clientConfig", {})),
}
