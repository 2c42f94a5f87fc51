"""Classes and Clusters, each with the field for which it is refused, or None. Upstream must agree on each verdict."""

from capyard.api import keys
from capyard.api.admission.defaults import AUTOSCALER_BOUNDS
from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support.topologies import CHECKS, cluster, cluster_class, entry, worker_patch

TEXT = {"type": "string"}
AUTOSCALED = {AUTOSCALER_BOUNDS[0]: "1"}


def variable(name="v", required=False, **schema):
    return {"name": name, "required": required, "schema": {"openAPIV3Schema": schema or TEXT}}


def values(**given):
    return [{"name": name, "value": value} for name, value in given.items()]


def ruled(*rules, **schema):
    return schema | {"x-kubernetes-validations": [rule if isinstance(rule, dict) else {"rule": rule} for rule in rules]}


def _schema(field, **schema):
    return {"variables": [variable(**schema)]}, field and f"spec.variables[v].schema.openAPIV3Schema{field.strip()}"


def _change(field, **change):
    patch = worker_patch("a")
    patch["definitions"][0]["jsonPatches"] = [{"op": "add", "path": "/spec/a", **change}]
    return {
        "patches": [patch],
        "variables": [variable()],
    }, field and f"spec.patches[0].definitions[0].jsonPatches[0]{field.strip()}"


def _selector(field, **selector):
    patch = worker_patch("a")
    patch["definitions"][0]["selector"] |= selector
    return {"patches": [patch]}, field and f"spec.patches[0].definitions[0].selector.matchResources{field.strip()}"


def _names(*names):
    return {"machineDeploymentClass": {"names": list(names)}}


_RULE, _PAIR = ".x-kubernetes-validations[0]", {"type": "object", "properties": {"a": TEXT}}
_WORKER = "spec.workers.machineDeployments[w]"
_CLASSES = [
    ({}, None),
    ({"infrastructure": {"templateRef": {"kind": "SimCluster"}}}, "spec.infrastructure.templateRef.kind"),
    ({"controlPlane": {"machineInfrastructure": None, "healthCheck": CHECKS}}, "spec.controlPlane.healthCheck"),
    ({"controlPlane": {"metadata": {"labels": {"a b": "c"}}}}, "spec.controlPlane.metadata.labels"),
    ({"controlPlane": {"naming": {"template": "{{ .cluster.name }}-cp"}}}, None),
    ({"controlPlane": {"naming": {"template": "{{ .other }}"}}}, "spec.controlPlane.naming.template"),
    ({"worker": {"naming": {"template": "{{ .machineDeployment.topologyName }}"}}}, None),
    ({"worker": {"naming": {"template": "A_{{ .random }}"}}}, f"{_WORKER}.naming.template"),
    (
        {"worker": {"healthCheck": {"checks": {"nodeStartupTimeoutSeconds": 5}}}},
        f"{_WORKER}.healthCheck.checks.nodeStartupTimeoutSeconds",
    ),
    (
        {"worker": {"healthCheck": {"remediation": {"maxInFlight": "x"}}}},
        f"{_WORKER}.healthCheck.remediation.maxInFlight",
    ),
    ({"kubernetesVersions": ["v1.33.1", "v1.33.2", "v1.34.0"]}, None),
    ({"kubernetesVersions": ["v1.34.0", "v1.33.1"]}, "spec.kubernetesVersions[1]"),
    ({"kubernetesVersions": ["v1.32.0", "v1.34.0"]}, "spec.kubernetesVersions[1]"),
    ({"kubernetesVersions": ["new"]}, "spec.kubernetesVersions[0]"),
    ({"variables": [variable("builtin")]}, "spec.variables[builtin].name"),
    ({"variables": [variable("a.b")]}, "spec.variables[a.b].name"),
    ({"variables": [variable(), variable()]}, "spec.variables[v].name"),
    _schema(".type", description="No type."),
    _schema(".items", type="array"),
    _schema(".properties[a].type", type="object", properties={"a": {"type": "text"}}),
    _schema(" ", **_PAIR, additionalProperties=TEXT),
    _schema(None, type="object", properties={"a": TEXT | {"nullable": True}}),
    _schema(".pattern", **TEXT, pattern="(?=a)"),
    _schema(".default", **TEXT, default=1),
    _schema(".default.b", **_PAIR, default={"b": ""}),
    _schema(".example", **TEXT, example="ab", maxLength=1),
    _schema(".enum[1]", **TEXT, enum=["a", 1]),
    _schema(".anyOf[0].type", **TEXT, anyOf=[TEXT]),
    _schema(None, anyOf=[{"type": "integer"}, TEXT], **{"x-kubernetes-int-or-string": True}),
    _schema(".x-metadata.labels", **TEXT, **{"x-metadata": {"labels": {"a b": ""}}}),
    _schema(None, **ruled({"rule": "has(self.a)", "fieldPath": ".a", "messageExpression": "'x'"}, **_PAIR)),
    _schema(None, **ruled("[2, 1].sort()[0] == 1 && lists.range(2).reverse().distinct()[0] == 1", **TEXT, default="a")),
    _schema(f"{_RULE}.rule", **ruled("self.b == ''", **_PAIR)),
    _schema(f"{_RULE}.fieldPath", **ruled({"rule": "true", "fieldPath": ".b"}, **_PAIR)),
    _schema(f"{_RULE}.messageExpression", **ruled({"rule": "true", "messageExpression": "1"}, **TEXT)),
    _schema(f"{_RULE}.message", **ruled("true &&\ntrue", **TEXT)),
    _schema(f".items{_RULE}.rule", type="array", items=ruled("self == oldSelf", type="integer")),
    _schema(f"{_RULE}.rule", **ruled("self.all(a, self.all(b, a == b))", type="array", items=TEXT)),
    _schema(".default", **ruled("self != 'a'", **TEXT, default="a")),
    ({"patches": [worker_patch("a")] * 2}, "spec.patches[1].name"),
    ({"patches": [worker_patch("a") | {"name": "inline"}]}, "spec.patches[0].name"),
    ({"patches": [{"name": "p"}]}, "spec.patches[0]"),
    ({"patches": [worker_patch("a") | {"enabledIf": "{{ if }}"}]}, "spec.patches[0].enabledIf"),
    _change(None, value=False),
    _change(None, op="remove"),
    _change(" "),
    _change(" ", value=1, valueFrom={"variable": "v"}),
    _change(".valueFrom", valueFrom={"variable": "v", "template": "a"}),
    _change(".path", path="/metadata/labels", value={}),
    _change(None, path="/spec/a/0", value=1),
    _change(".path", path="/spec/a/1", value=1),
    _change(".path", op="replace", path="/spec/a/0/b", value=1),
    _change(None, valueFrom={"variable": "v[0].a"}),
    _change(".valueFrom.variable", valueFrom={"variable": "other"}),
    _change(None, valueFrom={"variable": "builtin.machineDeployment.bootstrap.configRef.name"}),
    _change(".valueFrom.variable", valueFrom={"variable": "builtin.cluster.other"}),
    _change(".valueFrom.template", valueFrom={"template": "{{ toYaml .v }}"}),
    _change(".valueFrom.template", valueFrom={"template": "{{ $undefined }}"}),
    _selector(None, matchResources=_names("*", "w*", "*w")),
    _selector(" ", matchResources={"controlPlane": False}),
    _selector(".controlPlane", matchResources={"controlPlane": True}),
    _selector(".infrastructureCluster", matchResources={"infrastructureCluster": True}),
    _selector(".machineDeploymentClass.names[0]", matchResources=_names("other")),
    _selector(".machineDeploymentClass.names[0]", matchResources=_names("*w*")),
    _selector(".machineDeploymentClass.names[0]", apiVersion=m.BOOTSTRAP.replace("beta2", "beta1")),
]
CLASSES = [(cluster_class("other", **spec), field) for spec, field in _CLASSES]

_DISK = {"type": "object", "properties": {"size": {"type": "integer", "default": 10}, "name": TEXT}}
CLASS = cluster_class(
    kubernetesVersions=[m.VERSION],
    variables=[
        variable("region", required=True, **TEXT, enum=["eu", "us"]),
        variable("zone", **TEXT, default="a", format="k8s-short-name"),
        variable("port", type="integer", format="int32"),
        variable("disks", type="array", items=ruled("self.size <= 100", **_DISK)),
        variable("unique", type="array", items=_DISK, uniqueItems=True),
    ],
)
_ENTRY, _VALUES = "spec.topology.workers.machineDeployments[a]", "spec.topology.variables"
_OVERRIDDEN = {"overrides": values(region="mars")}
_CLUSTERS = [
    ({}, None),
    ({"version": m.VERSION.removeprefix("v")}, None),
    ({"version": "v1.34"}, "spec.topology.version"),
    ({"version": "v1.34.99"}, "spec.topology.version"),
    ({"classRef": {"name": "absent"}}, None),
    ({"variables": None}, _VALUES),
    ({"variables": values(region="mars")}, f"{_VALUES}[region].value"),
    ({"variables": values(region="eu", other=1)}, f"{_VALUES}[other]"),
    ({"variables": values(region="eu", zone="a.b")}, f"{_VALUES}[zone].value"),
    ({"variables": values(region="eu", port=2**31)}, f"{_VALUES}[port].value"),
    ({"variables": values(region="eu", disks=[{"sise": 1}])}, f"{_VALUES}[disks].value[0].sise"),
    ({"variables": values(region="eu", unique=[{}, {"size": 10}])}, f"{_VALUES}[unique].value"),
    ({"variables": values(region="eu", disks=[{}, {"size": 101}])}, f"{_VALUES}[disks].value[1]"),
    ({"controlPlane": {"variables": _OVERRIDDEN}}, "spec.topology.controlPlane.variables.overrides[region].value"),
    ({"deployments": [entry(variables=_OVERRIDDEN)]}, f"{_ENTRY}.variables.overrides[region].value"),
    ({"deployments": [entry(variables={"overrides": values(disks=[{}])})]}, None),
    ({"deployments": [entry() | {"class": "other"}]}, f"{_ENTRY}.class"),
    ({"pools": [entry() | {"class": "other"}]}, "spec.topology.workers.machinePools[a].class"),
    ({"deployments": [entry(annotations=AUTOSCALED)]}, f"{_ENTRY}.replicas"),
    ({"deployments": [entry(replicas=None, annotations=AUTOSCALED)]}, None),
    ({"deployments": [entry(healthCheck={"enabled": True})]}, f"{_ENTRY}.healthCheck.enabled"),
    ({"deployments": [entry(healthCheck={"enabled": True, **CHECKS})]}, None),
    ({"controlPlane": {"healthCheck": {"enabled": True}}}, "spec.topology.controlPlane.healthCheck.enabled"),
    (
        {"deployments": [entry(rollout={"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "x"}}})]},
        f"{_ENTRY}.rollout.strategy.rollingUpdate.maxSurge",
    ),
]
CLUSTERS = [(cluster(**{"variables": values(region="eu")} | topology), field) for topology, field in _CLUSTERS]
_SERIAL = {"metadata": {"annotations": {keys.UPGRADE_CONCURRENCY: "0"}}}
CLUSTERS.append((merge_patch(CLUSTERS[0][0], _SERIAL), f"metadata.annotations[{keys.UPGRADE_CONCURRENCY}]"))
