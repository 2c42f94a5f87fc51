"""Management clusters in memory that share their hosts, to restore and move between.

@in_lab
async def test_something(lab):
    old, new = await lab.plane(sim_cluster()), await lab.plane()
    await lab.move(old, new)
"""

import asyncio
import copy
import functools
import inspect
import json
import random
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from capyard.commands.transfer import restore
from capyard.commands.transfer.context import TransferContext
from capyard.commands.transfer.management_cluster import ManagementCluster
from capyard.commands.transfer.move import Route
from capyard.commands.transfer.restore import Purpose
from capyard.install.stored_crds import CRD, stamped
from capyard.kube.api import Unreachable
from capyard.kube.objects import Key
from capyard.providers.api import Endpoint
from capyard.providers.sim.model.cluster import Cluster
from capyard.simulator import clock
from capyard.simulator.environment import WorldEnvironment
from capyard.simulator.hosts import Hosts
from capyard.simulator.world import World
from capyard.snapshot import live
from capyard.snapshot.scope import Scope
from tests.support import manifests as m
from tests.support.views import crd_of

START = datetime(2030, 1, 1, tzinfo=UTC)
ADDONS, ACME = "addons.cluster.x-k8s.io/v1beta2", "infrastructure.acme.example/v1"
DEFAULT = Scope("default")
PATIENCE = 20
_SETTLE_SECONDS = 60
_GROWN = {}


def with_addons(objects):
    """Labels the Cluster for the set that `addons` gives."""
    for obj in objects:
        if obj["kind"] == "Cluster":
            obj["metadata"]["labels"] = {"addons": "yes"}
    return objects


def addons(text="one"):
    delivered = json.dumps(_config_map({"a": text}, namespace="default"))
    spec = {"clusterSelector": {"matchLabels": {"addons": "yes"}}, "resources": [{"kind": "ConfigMap", "name": "cni"}]}
    return [
        _config_map({"all": delivered}),
        m.manifest(ADDONS, "ClusterResourceSet", "base", spec),
    ]


def _config_map(data, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cni", **metadata}, "data": data}


def owner(obj, controller=True):
    named = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"]}
    return named | {"uid": obj["metadata"]["uid"]} | ({"controller": True} if controller else {})


def graph(objects):
    """Each object's owners with their flags, by name. Fails on a reference whose UID is not its owner's."""
    uids = {(obj["kind"], obj["metadata"]["name"]): obj["metadata"]["uid"] for obj in objects}
    found = {}
    for obj in objects:
        owners = obj["metadata"].get("ownerReferences", ())
        assert all(uids.get((each["kind"], each["name"])) == each["uid"] for each in owners), obj["metadata"]
        found[obj["kind"], obj["metadata"]["name"]] = sorted(
            (each["kind"], each["name"], bool(each.get("controller")), bool(each.get("blockOwnerDeletion")))
            for each in owners
        )
    return found


class Killed(BaseException):
    pass


class Command:
    """One run of a command, which counts its writes to any server and dies right after the `limit`th.

    Each request first takes `delay()` seconds, if that is given. Renewals of its Leases are not counted.
    """

    def __init__(self, limit=None, delay=None):
        self.writes, self.limit, self.delay = [], limit, delay
        self.after_write = lambda: None

    def wrap(self, api):
        return _Mortal(api, self)

    def kill(self):
        self.limit = 0

    def check(self):
        if self.limit is not None and len(self.writes) >= self.limit:
            raise Killed


class _Mortal:
    def __init__(self, api, command):
        self._api, self._command = api, command

    def watch(self, query, resource_version):
        self._command.check()
        return self._api.watch(query, resource_version)

    def __getattr__(self, name):
        async def call(*arguments, **options):
            if self._command.delay:
                await asyncio.sleep(self._command.delay())
            self._command.check()
            result = await getattr(self._api, name)(*arguments, **options)
            is_renewal = name == "patch" and arguments[0].kind == "Lease"
            if name in ("create", "patch", "delete") and not options.get("dry_run") and not is_renewal:
                self._command.writes.append((name, *arguments))
                self._command.after_write()
                self._command.check()
            return result

        return call


class _Silent:
    def __getattr__(self, name):
        raise Unreachable("connection refused")


class Plane:
    def __init__(self, world, name, group):
        self.world, self.name, self.server, self.api = world, name, world.server, world.api()
        self._group, self._tasks = group, []
        self.server.load(stamped(self.server.store.get(CRD, Key("", "clusters.cluster.x-k8s.io"))))

    def start(self):
        parties = (self.world.collector(), self.world.manager(), self.world.provider())
        self._tasks = [self._group.create_task(party) for party in parties]

    def stop(self):
        for task in self._tasks:
            task.cancel()

    @contextmanager
    def unreachable(self):
        api, self.api = self.api, _Silent()
        try:
            yield
        finally:
            self.api = api

    def install(self, kind, api_version=ACME, **metadata):
        crd = crd_of(api_version, kind)
        crd["metadata"] |= metadata
        crd["spec"]["versions"][0]["subresources"] = {"status": {}}
        self.server.install(crd)

    def objects(self, namespace="default", kind=None):
        return [
            obj
            for obj in self.server.everything()
            if obj["metadata"].get("namespace") == namespace and obj["kind"] != "Event" and kind in (None, obj["kind"])
        ]

    def find(self, kind, name, namespace="default"):
        return next((obj for obj in self.objects(namespace, kind) if obj["metadata"]["name"] == name), None)

    def is_active(self, name="c", namespace="default"):
        """Whether it has the Cluster, and not paused."""
        cluster = self.find("Cluster", name, namespace)
        return bool(cluster) and not cluster["spec"].get("paused")

    def condition(self, type_, name="c", namespace="default"):
        found = self.find("Cluster", name, namespace)["status"]["conditions"]
        return next(each for each in found if each["type"] == type_)

    def manages(self, name="c", namespace="default"):
        return all(self.condition(type_, name, namespace)["status"] == "False" for type_ in ("Paused", "Held"))

    async def apply(self, objects, namespace="default"):
        for obj in objects:
            kind = self.server.discover(obj["apiVersion"], obj["kind"])
            key = Key(namespace if kind.namespaced else "", obj["metadata"]["name"])
            await self.api.patch(kind, key, obj, how="apply", manager="test")

    async def patch(self, kind, name, body, namespace="default", **options):
        found = self.server.kind_of(self.find(kind, name, namespace))
        await self.api.patch(found, Key(namespace, name), body, **options)

    async def delete(self, kind, name, namespace="default"):
        await self.api.delete(self.server.kind_of(self.find(kind, name, namespace)), Key(namespace, name))

    async def backup(self, scope=DEFAULT):
        return await live.take(self.api, scope, "the backup")

    def destination(self, command):
        return ManagementCluster(command.wrap(self.api), self.name)


class Lab:
    def __init__(self, group):
        self.hosts, self.planes, self.warnings = Hosts(), [], []
        self._group = group

    async def plane(self, objects=()):
        """Running, and with these objects at rest."""
        plane = await self._stopped(objects)
        plane.start()
        await asyncio.sleep(1)
        return plane

    async def lost(self, objects):
        """The backup of a plane that had these objects and is no more, and the objects as it had them."""
        plane = await self._stopped(objects)
        return await plane.backup(), plane.objects()

    async def _stopped(self, objects):
        """Growing a cluster costs more than moving it, so a lab's first plane is grown only once."""
        number = len(self.planes)
        plane = Plane(World(random.Random(number), self.hosts), f"plane-{number}", self._group)
        self.planes.append(plane)
        key = None if number else json.dumps(objects)
        if key in _GROWN:
            await settle()
            self._revive(plane, *_GROWN[key])
        elif objects:
            plane.start()
            await plane.apply(objects)
            await settle()
            plane.stop()
            sites = [site.cluster.snapshot() for site in self.hosts.sites.values()]
            _GROWN.update({key: (plane.objects(), sites, list(self.hosts.ledger))} if key else {})
        return plane

    def _revive(self, plane, objects, sites, ledger):
        for obj in objects:
            plane.server.load(obj)
        for record in sites:
            facts = record.facts
            site = self.hosts.create_site(facts.id, facts.cluster, Endpoint(facts.address, facts.port))
            site.cluster = Cluster.restored([record], clock.now())
            site.answering = site.cluster.api_servers()[-1]
        self.hosts.ledger[:] = ledger

    def events(self):
        """What has happened to any host, by kind of event."""
        return Counter(entry.event for entry in self.hosts.ledger)

    def transfer_context(self, command):
        environment = WorldEnvironment(self.hosts, random.Random(0), command.wrap)
        return TransferContext(environment, lambda text: None, self.warnings.append, PATIENCE)

    async def restore(
        self, backup, plane, command=None, namespaces=None, reuse_shared=False, purpose=Purpose.TAKE_OVER
    ):
        """The clusters that do not run."""
        command = command or Command()
        target = plane.destination(command)
        await restore.wait_for_others(target, backup, namespaces or {}, self.transfer_context(command))
        found = await restore.check(target, backup, namespaces or {}, reuse_shared=reuse_shared, purpose=purpose)
        self.warnings += found.warnings
        return await restore.restore(target, found, self.transfer_context(command), purpose, reuse_shared=reuse_shared)

    def route(self, source, target, command=None, scope=DEFAULT):
        command = command or Command()
        return Route(source.destination(command), target.destination(command), scope, self.transfer_context(command))

    async def move(self, source, target, command=None, scope=DEFAULT, reuse_shared=False):
        """What was proposed, if there was more to do than to finish."""
        route = self.route(source, target, command, scope)
        for begun in await route.pending():
            await route.finish(begun, reuse_shared=reuse_shared)
        if proposal := await route.propose(reuse_shared=reuse_shared):
            await route.begin(proposal, reuse_shared=reuse_shared)
        return proposal


async def settle():
    await asyncio.sleep(_SETTLE_SECONDS)


async def is_killed(run):
    try:
        await run
    except* Killed:
        killed = True
    else:
        killed = False
    return killed


def run_in_lab(story):
    async def main():
        try:
            async with asyncio.TaskGroup() as group:
                lab = Lab(group)
                result = await story(lab)
                for plane in lab.planes:
                    plane.stop()
        except BaseExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return result

    return clock.run(main(), START)


def in_lab(test):
    """Runs an async test on the virtual clock, with a Lab as its first argument."""

    @functools.wraps(test)
    def run(**fixtures):
        run_in_lab(lambda lab: test(lab, **fixtures))

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del run.__wrapped__
    return run


def mortal(plane, writes):
    """The same real plane, for a command that is killed after so many writes. At 0 it is not, and counts them."""
    twin = copy.copy(plane)
    twin.program = (sys.executable, "-P", Path(__file__).with_name("mortal.py"), str(writes))
    return twin


def objects_in(kube):
    plain = [*kube.list("Secret"), *kube.list("ConfigMap")]
    return [
        obj
        for obj in (*kube.cluster_api_objects(), *plain)
        if obj["metadata"]["name"] not in ("kube-root-ca.crt", "capyard-backups")
    ]
