"""A class for Sim, Clusters of it, and a plane in memory on which to tell their stories."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from capyard.api import keys
from capyard.kube.objects import Key, dig
from capyard.kube.patches import merge_patch
from capyard.simulator import clock
from capyard.simulator.world import World, running
from tests.support import manifests as m

CHECKS = {"checks": {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 300}]}}
COMMANDS = "/spec/template/spec/preKubeadmCommands"


def template_ref(api_version, kind, name):
    return {"templateRef": {"apiVersion": api_version, "kind": kind, "name": name}}


def templates(name="k"):
    kubeadm = {"kubeadmConfigSpec": {"format": "cloud-config"}}
    return [
        m.manifest(m.SIM, "SimClusterTemplate", name, {"template": {"spec": {}}}),
        m.manifest(m.CONTROL_PLANE, "KubeadmControlPlaneTemplate", name, {"template": {"spec": kubeadm}}),
        m.machine_template(name),
        m.config_template(name),
        m.manifest(m.SIM, "SimMachinePoolTemplate", name, {"template": {"spec": {}}}),
    ]


def cluster_class(name="k", worker=None, **spec):
    """Has the worker class `w`, both for deployments and for pools. `worker` is merged into the first."""
    hosts = template_ref(m.SIM, "SimMachineTemplate", name)
    workers = {"class": "w", "bootstrap": template_ref(m.BOOTSTRAP, "KubeadmConfigTemplate", name)}
    base = {
        "infrastructure": template_ref(m.SIM, "SimClusterTemplate", name),
        "controlPlane": template_ref(m.CONTROL_PLANE, "KubeadmControlPlaneTemplate", name)
        | {"machineInfrastructure": hosts},
        "workers": {
            "machineDeployments": [merge_patch(workers | {"infrastructure": hosts}, worker or {})],
            "machinePools": [workers | {"infrastructure": template_ref(m.SIM, "SimMachinePoolTemplate", name)}],
        },
    }
    return m.manifest(m.CORE, "ClusterClass", name, merge_patch(base, spec))


def worker_patch(template, path=COMMANDS, api_version=m.BOOTSTRAP, kind="KubeadmConfigTemplate"):
    """Sets a field of the deployments' templates from a Go template."""
    targets = {"machineDeploymentClass": {"names": ["w"]}}
    definition = {
        "selector": {"apiVersion": api_version, "kind": kind, "matchResources": targets},
        "jsonPatches": [{"op": "add", "path": path, "valueFrom": {"template": template}}],
    }
    return {"name": f"{kind}{path}".lower().replace("/", "-"), "definitions": [definition]}


def usual_class(**spec):
    """The templates and a class with no pools, which has a variable with a default, and a patch that uses it."""
    schema = {"openAPIV3Schema": {"type": "string", "default": "hello"}}
    usual = {
        "variables": [{"name": "greeting", "required": False, "schema": schema}],
        "patches": [worker_patch('["echo {{ .greeting }} from {{ .builtin.cluster.name }}"]')],
        "workers": {"machinePools": None},
    }
    return [*templates()[:-1], cluster_class(**usual | spec)]


def entry(name="a", replicas=1, annotations=None, **fields):
    given = {"replicas": replicas, "metadata": annotations and {"annotations": annotations}}
    return {"class": "w", "name": name, **{key: value for key, value in given.items() if value is not None}, **fields}


def cluster(name="c", deployments=None, pools=(), version=m.VERSION, **topology):
    """A Cluster of the class `k`, as it is kept in Git."""
    workers = {"machineDeployments": [entry()] if deployments is None else deployments, "machinePools": list(pools)}
    workers = {role: entries for role, entries in workers.items() if entries}
    base = {"classRef": {"name": "k"}, "version": version, "controlPlane": {"replicas": 1}}
    base |= {"workers": workers} if workers else {}
    return m.manifest(m.CORE, "Cluster", name, {"topology": merge_patch(base, topology)})


def name_of(obj):
    return obj["metadata"]["name"]


class Plane:
    """What somebody with kubectl can do and see. `requests` counts the controllers' writes, dry runs included."""

    def __init__(self, world):
        self.world, self.requests, self._manager = world, Counter(), None

    def start(self):
        self._manager = asyncio.create_task(self.world.manager(lambda api: _Counting(api, self.requests)))

    def crash(self):
        self._manager.cancel()

    async def stop(self):
        self.crash()
        await asyncio.wait([self._manager])

    def all(self, kind, entry=None):
        found = (each for each in self.world.server.everything() if each["kind"] == kind)
        labels = (keys.TOPOLOGY_DEPLOYMENT, keys.TOPOLOGY_POOL)
        return [
            each for each in found if entry is None or entry in (dig(each, "metadata", "labels", x) for x in labels)
        ]

    def one(self, kind, entry=None):
        (found,) = self.all(kind, entry)
        return found

    def names(self, kind, entry=None):
        return {name_of(each) for each in self.all(kind, entry)}

    def condition(self, type_="TopologyReconciled", name="c"):
        (found,) = (each for each in self.all("Cluster") if name_of(each) == name)
        return next(each for each in found["status"]["conditions"] if each["type"] == type_)

    def is_settled(self):
        return all(self.condition(each)["status"] == "True" for each in ("TopologyReconciled", "Available"))

    async def apply(self, *objects, wait=60, namespace="default", manager="git"):
        for obj in objects:
            placed = merge_patch({"metadata": {"namespace": namespace}}, obj)
            await self.world.api().patch(*self._place(placed), placed, how="apply", manager=manager)
        await asyncio.sleep(wait)

    async def create(self, *objects, wait=60):
        for obj in objects:
            await self.world.api().create(self._place(obj)[0], obj, manager="restorer")
        await asyncio.sleep(wait)

    async def patch(self, obj, patch, wait=60, **options):
        await self.world.api().patch(*self._place(obj), patch, **options)
        await asyncio.sleep(wait)

    async def delete(self, obj, wait=60, **options):
        await self.world.api().delete(*self._place(obj), **options)
        await asyncio.sleep(wait)

    def _place(self, obj):
        kind = self.world.server.discover(obj["apiVersion"], obj["kind"])
        return kind, Key(obj["metadata"].get("namespace", "default") if kind.namespaced else "", name_of(obj))


class _Counting:
    def __init__(self, api, requests):
        self._api, self._requests = api, requests

    def __getattr__(self, name):
        call = getattr(self._api, name)

        async def counted(kind, *arguments, **options):
            self._requests["dry run" if options.get("dry_run") else name, kind.kind] += 1
            return await call(kind, *arguments, **options)

        return counted if name in ("create", "patch", "delete") else call


@asynccontextmanager
async def plane(*objects, hosts=None, seed=0):
    """Runs a plane, with the templates and these objects if there are any."""
    world = World(random.Random(seed), hosts)
    async with running(world.collector(), world.provider()):
        operated = Plane(world)
        operated.start()
        try:
            if objects:
                await operated.apply(*templates(), *objects)
            yield operated
        finally:
            await operated.stop()


def tell(story):
    clock.run(story(), datetime.now(UTC) - timedelta(hours=6))


def grown(*objects):
    """What a plane stores once it has made these, and the templates."""
    saved = []

    async def story():
        async with plane(*objects) as operated:
            saved.extend(obj for obj in operated.world.server.everything() if obj["metadata"].get("namespace"))

    tell(story)
    return [obj for obj in saved if obj["kind"] != "Event"]
