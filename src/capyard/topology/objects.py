"""The objects that a topology gives before its class's patches are applied.

Where a class and a topology both have a setting, the topology's wins. Lists and `rollout` are not merged.
"""

from collections.abc import Mapping
from typing import Any

from capyard.api import keys
from capyard.api.admission.defaults import default
from capyard.api.clusterclass import DeploymentClass
from capyard.api.deployment import MachineDeployment
from capyard.api.health import MachineHealthCheck
from capyard.api.pool import MachinePool
from capyard.api.topology import (
    ControlPlaneHealthCheck,
    ControlPlaneHealthChoice,
    DeploymentTopology,
    MachineSettings,
    WorkerHealthCheck,
    WorkerHealthChoice,
)
from capyard.kube import durations
from capyard.kube.objects import Json, Resource, dig, group_of, to_json
from capyard.kube.patches import merge_patch, without_empty
from capyard.topology.blueprint import CONTROL_PLANE, Blueprint, Part, Piece, is_template, labels_of
from capyard.topology.choices import Choice

Group = dict[Piece, Json]
"""The objects of one part."""

_TIMEOUTS = ("nodeDrainTimeoutSeconds", "nodeVolumeDetachTimeoutSeconds", "nodeDeletionTimeoutSeconds")


def group(blueprint: Blueprint, choice: Choice) -> Group:
    made = {piece: _from_template(blueprint, choice, piece) for piece in blueprint.sources(choice.part)}
    if choice.part == CONTROL_PLANE:
        return made | _control_plane(blueprint, choice, made)
    return made | _workers(blueprint, choice, made) if choice.part.entry else made


def reference(obj: Json) -> Json:
    return {"apiGroup": group_of(obj["apiVersion"]), "kind": obj["kind"], "name": obj["metadata"]["name"]}


def _from_template(blueprint: Blueprint, choice: Choice, piece: Piece) -> Json:
    """A copy of a template, or the object that it describes."""
    ref = blueprint.sources(choice.part)[piece]
    template = blueprint.templates[ref]
    source = template if is_template(choice.part, piece) else dig(template, "spec", "template") or {}
    origin = {keys.CLONED_FROM_NAME: ref.name, keys.CLONED_FROM_GROUP_KIND: f"{ref.kind}.{group_of(ref.api_version)}"}
    metadata = {
        "name": choice.name_of(piece),
        "namespace": blueprint.key.namespace,
        "labels": (dig(source, "metadata", "labels") or {}) | _own_labels(blueprint, choice.part),
        "annotations": (dig(source, "metadata", "annotations") or {}) | origin,
    }
    head = {"apiVersion": ref.api_version, "kind": blueprint.kind_of(choice.part, piece), "metadata": metadata}
    return head | {"spec": source["spec"]} if "spec" in source else head


def _control_plane(blueprint: Blueprint, choice: Choice, made: Group) -> Group:
    entry, cls = blueprint.topology.control_plane, blueprint.cls.spec.control_plane
    metadata, main = _metadata(blueprint, CONTROL_PLANE, entry, cls), made[Piece.MAIN]
    is_old = blueprint.contract == "v1beta1"
    machines = _settings(entry, cls, "readinessGates", "taints")
    timeouts = _settings(entry.deletion, cls.deletion, *_TIMEOUTS)
    if is_old:
        machines |= {name.removesuffix("Seconds"): durations.spell(value) for name, value in timeouts.items()}
    else:
        machines["deletion"] = timeouts
    if hosts := made.get(Piece.INFRASTRUCTURE):
        machines["infrastructureRef"] = _old_reference(hosts, choice) if is_old else reference(hosts)
    template = (machines if is_old else {"spec": machines}) | {"metadata": metadata if hosts else {}}
    spec = _settings(entry, None, "replicas", "rollout") | {"version": choice.version, "machineTemplate": template}
    origin = {key: main["metadata"]["annotations"][key] for key in (keys.CLONED_FROM_NAME, keys.CLONED_FROM_GROUP_KIND)}
    own = merge_patch(metadata, {"annotations": origin})
    objects = {Piece.MAIN: merge_patch(main, without_empty({"metadata": own, "spec": spec}))}
    checks = _health_check(blueprint, choice, entry.health_check, cls.health_check, {keys.CONTROL_PLANE: ""})
    return objects | checks if hosts else objects


def _old_reference(template: Json, choice: Choice) -> Json:
    named = {name: template["metadata"][name] for name in ("name", "namespace")}
    return {"apiVersion": choice.referenced_as or template["apiVersion"], "kind": template["kind"], **named}


def _workers(blueprint: Blueprint, choice: Choice, made: Group) -> Group:
    part, (entry, cls) = choice.part, blueprint.workers[choice.part]
    metadata = _metadata(blueprint, part, entry, cls)
    for key in (keys.DEFER_UPGRADE, keys.HOLD_UPGRADE_SEQUENCE):
        metadata["annotations"].pop(key, None)
    machine = {
        "clusterName": blueprint.key.name,
        "version": choice.version,
        "bootstrap": {"configRef": reference(made[Piece.BOOTSTRAP])},
        "infrastructureRef": reference(made[Piece.INFRASTRUCTURE]),
        "deletion": _settings(entry.deletion, cls.deletion, *_TIMEOUTS),
        **_settings(entry, cls, "failureDomain", "minReadySeconds", "readinessGates", "taints"),
    }
    spec = {
        "clusterName": blueprint.key.name,
        "template": {"metadata": metadata, "spec": machine},
        **_settings(entry, cls, "replicas", "rollout", "failureDomains"),
    }
    if not (isinstance(entry, DeploymentTopology) and isinstance(cls, DeploymentClass)):
        return {Piece.MAIN: _of_ours(MachinePool, blueprint, choice, metadata, spec)}
    spec |= {
        "selector": {"matchLabels": _own_labels(blueprint, part)},
        "deletion": _settings(entry.deletion, cls.deletion, "order"),
        "remediation": _settings(entry.health_check.remediation, cls.health_check.remediation, "maxInFlight"),
    }
    checks = _health_check(blueprint, choice, entry.health_check, cls.health_check, part.labels)
    return {Piece.MAIN: _of_ours(MachineDeployment, blueprint, choice, metadata, spec)} | checks


def _health_check(
    blueprint: Blueprint,
    choice: Choice,
    chosen: ControlPlaneHealthChoice | WorkerHealthChoice,
    offered: ControlPlaneHealthCheck | WorkerHealthCheck,
    selects: Mapping[str, str],
) -> Group:
    """The topology's checks replace the class's whole."""
    given = _settings(chosen, None, "checks", "remediation") or _settings(offered, None, "checks", "remediation")
    if not given or chosen.enabled is False:
        return {}
    owned = {keys.TOPOLOGY_OWNED: ""}
    spec = merge_patch(given, {"remediation": {"maxInFlight": None}})
    spec |= {"clusterName": blueprint.key.name, "selector": {"matchLabels": {**owned, **selects}}}
    check = _of_ours(MachineHealthCheck, blueprint, choice, {"labels": owned}, spec)
    return {Piece.HEALTH_CHECK: default(check).object}


def _of_ours(model: type[Resource], blueprint: Blueprint, choice: Choice, metadata: Json, spec: Json) -> Json:
    named = {"name": choice.main, "namespace": blueprint.key.namespace, **metadata}
    return without_empty(
        {"apiVersion": model.KIND.api_version, "kind": model.KIND.kind, "metadata": named, "spec": spec}
    )


def _own_labels(blueprint: Blueprint, part: Part) -> dict[str, str]:
    return labels_of(blueprint.key.name) | part.labels


def _metadata(blueprint: Blueprint, part: Part, entry: MachineSettings, cls: MachineSettings) -> Json:
    return {
        "labels": cls.metadata.labels | entry.metadata.labels | _own_labels(blueprint, part),
        "annotations": cls.metadata.annotations | entry.metadata.annotations,
    }


def _settings(entry: object, cls: object, *names: str) -> Json:
    """The fields that the topology's entry sets, or else the class."""
    found = ((name, to_json(dig(source, name))) for source in (cls, entry) for name in names)
    return {name: value for name, value in found if _is_set(value)}


def _is_set(value: Any) -> bool:
    return value not in (None, "", [], {})
