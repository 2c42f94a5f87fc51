"""Clusters that are made from a class: their manifests, the edits to them, and what the topology may write.

What the topology writes into a control plane or a deployment counts for the other checks as an operator's edit would.
"""

import asyncio

from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from tests.simulation import edits, restores, shapes
from tests.simulation import objects as o
from tests.simulation.expected_machines import make_of_group
from tests.simulation.trace import Broken
from tests.support import manifests as m
from tests.support import topologies as t

_SINGLE = ("SimCluster", "KubeadmControlPlane", "MachineDeployment", "MachinePool")
_BOOT = "/spec/template/spec/bootSeconds"


def draw(rng):
    checks = {"healthCheck": {"checks": shapes.health_check()["spec"]["checks"]}} if rng.random() < 0.7 else {}
    boot = {"name": "boot", "required": True, "schema": {"openAPIV3Schema": {"type": "integer"}}}
    cls = t.cluster_class(worker=checks, controlPlane=checks, variables=[boot], patches=[_patch(0)])
    cluster = t.cluster(
        deployments=[t.entry("md", rng.randint(1, 3))],
        controlPlane={"replicas": rng.choice([1, 3])},
        variables=[{"name": "boot", "value": rng.choice([0, 3, 15])}],
    )
    objects = [*t.templates(), cls, cluster]
    rng.shuffle(objects)
    return [shapes.placed(obj) for obj in objects]


def _patch(digit):
    """Gives workers the variable's boot time, or with a digit, that many seconds."""
    return t.worker_patch(str(digit or "{{ .boot }}"), _BOOT, m.SIM, "SimMachineTemplate")


class ExpectedTopology:
    def __init__(self, stage):
        self._stage, self._names = stage, {}
        self._versions, self._replicas, self._may_rotate = set(), set(), False

    def stored(self, change):
        obj, stage = change.new, self._stage
        if obj is None or o.is_deleting(obj):
            return
        if change.user == o.OPERATOR:
            self._asked(obj, change.old)
        elif obj["kind"] in _SINGLE and change.old is None and not self._may_make(obj):
            stage.trace.fail(1, f"the topology made {o.title(obj)}, and had made {self._names[obj['kind']]} before")
        elif o.is_group(obj) and obj["spec"] != dig(change.old, "spec"):
            self._check(obj, change.old)
            stage.expected.asked(obj)

    def rest(self):
        """Everything that was asked for must have been written."""
        plane = self._stage.plane
        if self._stage.expected.is_frozen:
            return
        topology = plane.get("Cluster", o.CLUSTER)["spec"]["topology"]
        (control_plane,), (deployment,) = (plane.objects(kind) for kind in ("KubeadmControlPlane", "MachineDeployment"))
        template = plane.get("SimMachineTemplate", make_of_group(deployment)[1])
        text = dig(
            plane.get("ClusterClass", "k")["spec"]["patches"][0]["definitions"][0]["jsonPatches"][0], "valueFrom"
        )
        boot = int(text["template"]) if text["template"].isdecimal() else topology["variables"][0]["value"]
        wanted = topology["version"], topology["version"], *_replicas(topology), boot
        groups = control_plane, deployment
        found = *map(edits.version_of, groups), *(each["spec"]["replicas"] for each in groups)
        if (found := (*found, template["spec"]["template"]["spec"].get("bootSeconds", 0))) != wanted:
            raise Broken(0, f"the topology asks for {wanted}, and its objects have {found}")
        self._versions, self._replicas, self._may_rotate = {topology["version"]}, set(_replicas(topology)), False

    def _asked(self, obj, old):
        if topology := dig(obj, "spec", "topology"):
            self._versions.add(topology["version"])
            self._replicas |= set(_replicas(topology))
            self._may_rotate |= bool(old) and topology["variables"] != old["spec"]["topology"]["variables"]
        self._may_rotate |= obj["kind"] == "ClusterClass" and bool(old) and obj["spec"] != old["spec"]

    def _may_make(self, obj):
        """Only an old backup, from before it was made, can lack it for good."""
        return (
            self._names.setdefault(obj["kind"], o.name(obj)) == o.name(obj) or self._stage.trace.faults["old restore"]
        )

    def _check(self, obj, old):
        stage, (version, template, *_) = self._stage, make_of_group(obj)
        if stage.trace.faults["old restore"] or old is None:
            return
        was = make_of_group(old)
        if version != was[0] and (f"v{version}" not in self._versions or stage.expected.is_frozen):
            stage.trace.fail(1, f"the topology gave {o.title(obj)} the version {version}, which nobody asks for now")
        if template != was[1] and (not self._may_rotate or stage.expected.is_frozen or "version" in obj["spec"]):
            stage.trace.fail(1, f"the topology gave {o.title(obj)} a new template, and no edit asks for that")
        if obj["spec"]["replicas"] not in (old["spec"]["replicas"], *self._replicas):
            stage.trace.fail(1, f"the topology scaled {o.title(obj)}, and no edit asks for that")


def _replicas(topology):
    return topology["controlPlane"]["replicas"], topology["workers"]["machineDeployments"][0]["replicas"]


async def _edit(stage, **topology):
    if cluster := stage.plane.get("Cluster", o.CLUSTER):
        await edits.edit(stage, cluster, {"spec": {"topology": topology}})


async def scale(stage):
    if stage.rng.random() < 0.4:
        await _edit(stage, controlPlane={"replicas": stage.rng.choice([1, 3, 5])})
    else:
        await _edit(stage, workers={"machineDeployments": [t.entry("md", stage.rng.randrange(5))]})


async def upgrade(stage):
    if cluster := stage.plane.get("Cluster", o.CLUSTER):
        series, _, patch = cluster["spec"]["topology"]["version"].rpartition(".")
        await _edit(stage, version=f"{'v1.35' if stage.rng.random() < 0.3 else series}.{int(patch) + 1}")


async def change_variable(stage):
    await _edit(stage, variables=[{"name": "boot", "value": stage.rng.choice([0, 3, 10])}])


async def change_class(stage):
    if cls := stage.plane.get("ClusterClass", "k"):
        await edits.edit(stage, cls, {"spec": {"patches": [_patch(stage.rng.randrange(3))]}})


async def restore_with_the_cluster_from_git(stage):
    """Git has no references, no endpoint and no stamp. The rest comes from a backup."""
    objects = stage.plane.objects()
    if not (restores.names_the_site(objects) and stage.is_claimed) or any(map(o.is_deleting, objects)):
        return
    stage.trace.fault("Cluster from Git")
    stage.plane.stop()
    (cluster,) = (each for each in objects if each["kind"] == "Cluster")
    in_git = shapes.placed(merge_patch(t.cluster(), {"spec": {"topology": cluster["spec"]["topology"]}}))
    rest = [restores.saved(each, keeps_owners=False) for each in objects if each is not cluster]
    await restores.begin(stage, stage.rng.sample(rest, len(rest)), in_place=True)
    await asyncio.sleep(stage.rng.choice([0, 30]))
    await restores.deliver(stage, [in_git])


WAITING = {upgrade: 3, change_variable: 2, change_class: 2}
"""The edits that replace Machines."""
WEIGHTS = WAITING | {
    scale: 6,
    restore_with_the_cluster_from_git: 2,
    **{each: edits.WEIGHTS[each] for each in (edits.delete_machine, edits.delete_set, edits.strip_owners)},
    **dict.fromkeys((edits.pause, edits.add_finalizers, edits.add_hook), 1),
}
