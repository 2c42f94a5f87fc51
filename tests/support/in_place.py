"""A simulated cluster with an extension that updates its hosts in place, by restarting them."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress

from capyard.api import in_place, keys
from capyard.extensions import Extension, Refusal, hooks, patch_between
from capyard.kube.api import Conflict
from capyard.kube.objects import Key, dig, to_json
from capyard.kube.patches import merge_patch
from capyard.simulator.world import USER, World
from tests.support import backups, extensions
from tests.support import manifests as m

NEXT = "v1.34.9"
FILES = [{"path": "/etc/motd", "content": "updated"}]
NO_SURGE = {"rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0}}}}
ONE_AT_A_TIME = merge_patch(NO_SURGE, {"rollout": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}})
_SERVERS = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "ownerReferences")


def name_of(obj):
    return obj["metadata"]["name"]


def cluster(control_planes=3, workers=2, control_plane=NO_SURGE, deployment=ONE_AT_A_TIME):
    specs = {"KubeadmControlPlane": control_plane if control_planes > 1 else {}, "MachineDeployment": deployment}
    objects = m.sim_cluster("c", control_planes, workers)
    return [merge_patch(obj, {"spec": specs[obj["kind"]]}) if obj["kind"] in specs else obj for obj in objects]


def _with(current, desired, *paths):
    """The patch that takes over the fields at these paths."""
    patched = current = to_json(current)
    for path in paths:
        change = dig(to_json(desired), *path)
        for name in reversed(path):
            change = {name: change}
        patched = merge_patch(patched, change)
    return patch_between(current, patched)


class Updater:
    """Changes versions, files and `bootSeconds`. An update stops the host for a while."""

    def __init__(self, hosts):
        self.hosts, self.extension = hosts, Extension("updater")
        self.requests, self.done = [], defaultdict(list)
        """Each call of UpdateMachine, and by Machine those that it has answered as done."""
        self.accepts, self.fails, self.is_stuck = True, False, False
        self.extension.on(hooks.CAN_UPDATE_MACHINE)(self.can_update_machine)
        self.extension.on(hooks.CAN_UPDATE_MACHINE_SET)(self.can_update_set)
        self.extension.on(hooks.UPDATE_MACHINE, optional=True)(self.update)

    async def can_update_machine(self, request):
        have, want = request.current, request.desired
        return (
            self.accepts
            and hooks.CanUpdateMachineResponse(
                machine_patch=_with(have.machine, want.machine, ("spec", "version")),
                bootstrap_config_patch=_with(have.bootstrap_config, want.bootstrap_config, ("spec", "files")),
                infrastructure_machine_patch=_with(
                    have.infrastructure_machine, want.infrastructure_machine, ("spec", "bootSeconds")
                ),
            )
        ) or None

    async def can_update_set(self, request):
        have, want, spec = request.current, request.desired, ("spec", "template", "spec")
        return (
            self.accepts
            and hooks.CanUpdateMachineSetResponse(
                machine_set_patch=_with(have.machine_set, want.machine_set, (*spec, "version")),
                bootstrap_config_template_patch=_with(
                    have.bootstrap_config_template, want.bootstrap_config_template, (*spec, "files")
                ),
                infrastructure_machine_template_patch=_with(
                    have.infrastructure_machine_template, want.infrastructure_machine_template, (*spec, "bootSeconds")
                ),
            )
        ) or None

    async def update(self, request):
        self.requests.append(request)
        if self.fails:
            raise Refusal("the disk is full")
        desired, name = request.desired, request.desired.machine.name
        goal = (desired.machine.spec.version, dig(desired.bootstrap_config, "spec", "files"))
        with next(iter(self.hosts.sites.values())).change() as site:
            if self.is_stuck:
                return hooks.RetryResponse(retry_after_seconds=5, message="downloading")
            if self.done[name][-1:] == [goal]:
                return None
            if site.hosts[name].powered:
                site.set_power(name, on=False)
                return hooks.RetryResponse(retry_after_seconds=8, message="restarting")
            site.set_power(name, on=True)
            site.upgrade_host(name, desired.machine.spec.version)
        self.done[name].append(goal)
        return None


class _Connection:
    """A manager's client. Cancelling a manager takes a while, and after its crash no write may get out."""

    def __init__(self, api):
        self._api, self.is_cut = api, False

    def __getattr__(self, name):
        if self.is_cut and name in ("create", "patch", "delete"):
            return lambda *arguments, **options: asyncio.Event().wait()
        return getattr(self._api, name)


class Fleet:
    """A plane whose manager can crash, with the checks that must hold after every change."""

    def __init__(self, tasks):
        self._tasks, self._running, self._writes = tasks, [], 0
        self.world = World(random.Random(0))
        self.updater = Updater(self.world.hosts)
        self.ledger, self.most_at_once, self.crashes = Counter(), Counter(), 0
        self.after_write = lambda change: None

    @property
    def site(self):
        return next(iter(self.world.hosts.sites.values()))

    def objects(self, kind):
        return {name_of(each): each for each in self.world.server.everything() if each["kind"] == kind}

    def machines(self, *, control_plane):
        found = self.objects("Machine").items()
        return {
            name: each for name, each in found if (keys.CONTROL_PLANE in each["metadata"]["labels"]) == control_plane
        }

    def updating(self):
        found = self.objects("Machine").values()
        return [each for each in found if in_place.IN_PROGRESS in each["metadata"].get("annotations", {})]

    def says(self, kind, name, type_):
        found = self.objects(kind)[name]["status"]["conditions"]
        return next(each for each in found if each["type"] == type_)

    async def patch(self, kind, name, patch, wait=0):
        obj = self.objects(kind)[name]
        place = self.world.server.discover(obj["apiVersion"], kind), Key(obj["metadata"].get("namespace", ""), name)
        await (self.world.api().patch(*place, patch) if patch else self.world.api().delete(*place))
        await asyncio.sleep(wait)

    async def delete(self, kind, name, wait=0):
        await self.patch(kind, name, None, wait)

    async def edit_control_plane(self, wait=0, **spec):
        await self.patch("KubeadmControlPlane", "c-cp", {"spec": spec}, wait)

    async def edit_workers(self, wait=0, **spec):
        await self.patch("MachineDeployment", "c-md", {"spec": {"template": {"spec": spec}}}, wait)

    async def upgrade(self):
        """Changes the version, the files and the hosts' template, of the control plane and of the workers."""
        await backups.apply(
            self.world, [m.machine_template("new", bootSeconds=1), m.config_template("new", files=FILES)]
        )
        host = {"infrastructureRef": {"name": "new"}}
        await self.edit_control_plane(version=NEXT, kubeadmConfigSpec={"files": FILES}, machineTemplate={"spec": host})
        await self.edit_workers(version=NEXT, bootstrap={"configRef": {"name": "new"}}, **host)
        await self.settle()

    def start(self):
        world = self.world
        world.server.observers.append(self._note)
        extensions.serve(world, self.updater.extension)
        self._running = [
            self._tasks.create_task(each) for each in (world.collector(), world.provider(), self._manager())
        ]

    def _manager(self):
        connection = self._connection = _Connection(self.world.api(USER))
        return self.world.manager(lambda api: connection)

    async def settle(self):
        """Waits until nothing has been written for longer than an update pauses."""
        seen = None
        while seen != self._writes:
            seen = self._writes
            await asyncio.sleep(30)

    def stop(self):
        self._connection.is_cut = True
        for task in self._running:
            task.cancel()

    def crash(self):
        self.crashes += 1
        self._connection.is_cut = True
        self._running.pop().cancel()
        self._running.append(self._tasks.create_task(self._manager()))

    def backup(self):
        """What a backup of the namespace restores: no ExtensionConfig, status, UIDs, owners or field managers."""
        found = (each for each in self.world.server.everything() if each["metadata"].get("namespace") == "default")
        stripped = {"status": None, "metadata": dict.fromkeys(_SERVERS)}
        return [merge_patch(each, stripped) for each in found if each["kind"] != "Event"]

    async def restore(self, objects, rng, *, as_the_owner=True, with_extension=True):
        """Replaces the plane with one that gets these objects in a random order."""
        self.stop()
        old, self.world = self.world, World(random.Random(rng.random()), self.world.hosts)
        self.world.plane = old.plane if as_the_owner else self.world.plane
        self.start()
        for obj in rng.sample(objects, len(objects)):
            with suppress(Conflict):
                await self.world.api().create(self.world.server.discover(obj["apiVersion"], obj["kind"]), obj)
            await asyncio.sleep(rng.choice([0, 0.2]))
        if with_extension:
            await extensions.install(self.world, self.updater.extension)

    def watch_the_hosts(self):
        self.site.listeners[lambda record: self.ledger.update(entry.event for entry in record.entries)] = None

    def _note(self, change):
        if change.kind.kind == "Machine":
            roles = Counter(keys.CONTROL_PLANE in each["metadata"]["labels"] for each in self.updating())
            self.most_at_once |= roles
        if change.user == USER and change.kind.kind != "Event":
            self._writes += 1
            self.after_write(change)

    def assert_upgraded(self, replaced=0):
        """Every Machine has the new specs, each kept host was updated once, and nothing of the update is left."""
        assert (self.ledger["host-created"], self.ledger["host-destroyed"]) == (replaced, replaced)
        assert not self.ledger["quorum-lost"] and max(self.most_at_once.values()) == 1
        machines = self.objects("Machine")
        assert len(self.updater.done) == len(machines) - replaced
        assert all(goals == [(NEXT, FILES)] for goals in self.updater.done.values())
        for name, machine in machines.items():
            assert (machine["spec"]["version"], machine["status"]["phase"]) == (NEXT, "Running")
            assert [self.says("Machine", name, each)["status"] for each in ("UpToDate", "Available")] == ["True"] * 2
            host, config = self.objects("SimMachine")[name], self.objects("KubeadmConfig")[name]
            assert host["spec"]["bootSeconds"] == 1 and host["spec"]["providerID"] and config["spec"]["files"] == FILES
            assert host["metadata"]["annotations"][keys.CLONED_FROM_NAME] == "new"
            assert all(each["metadata"]["labels"][keys.CLUSTER_NAME] == "c" for each in (host, config))
        (machine_set,) = self.objects("MachineSet")
        for machine in self.machines(control_plane=False).values():
            assert [each["name"] for each in machine["metadata"]["ownerReferences"]] == [machine_set]
        annotations = {key for obj in self.world.server.everything() for key in obj["metadata"].get("annotations", ())}
        assert not {key for key in annotations if "in-place" in key or key == keys.PENDING_HOOKS}


@asynccontextmanager
async def fleet_of(objects):
    async with asyncio.TaskGroup() as tasks:
        fleet = Fleet(tasks)
        fleet.start()
        await extensions.install(fleet.world, fleet.updater.extension)
        await backups.apply(fleet.world, objects)
        await fleet.settle()
        fleet.watch_the_hosts()
        yield fleet
        fleet.stop()
