"""Promise 1: who was asked for, and who was asked to go.

It knows what the operator wrote and what befell the hosts, and nothing of how a controller decides. A controller
may act late on what was asked, so an allowance lasts until the cluster has come to rest. Each can be used only once.
"""

import asyncio
import copy
from dataclasses import dataclass, field

from capyard.kube.objects import dig
from tests.simulation import objects as o

STARTUP_SECONDS = 150
WAITING_KINDS = ("KubeadmControlPlane", "MachineDeployment")


@dataclass
class Member:
    """A Machine and its host, which have one name."""

    group: str | None
    make: tuple
    born: float
    is_control_plane: bool
    stays: bool = True
    may_have_host: bool = True
    has_host: bool = False
    has_joined: bool = False
    is_sick: bool = False
    is_outdated: bool = False
    may_go: bool = False
    is_early: bool = False
    """Made while the Nodes could not be seen. It may have a host only once something has asked for it."""


@dataclass
class Group:
    replicas: int
    make: tuple
    most: int = 0
    """The most replicas that were asked for since the last rest."""
    vacancies: dict = field(default_factory=dict)
    """By make."""
    surplus: int = 0
    is_deleted: bool = False
    deleted_sets: tuple = ()
    """How their Machines' names begin. Those may be replaced before they are marked for deletion."""


def make_of_group(obj):
    """What its Machines must be replaced for, if it changes."""
    spec = obj["spec"]
    if obj["kind"] == "KubeadmControlPlane":
        template = spec["machineTemplate"]["spec"]["infrastructureRef"]["name"]
        return _make(spec["version"], template, dig(spec, "kubeadmConfigSpec", "preKubeadmCommands"))
    machine = spec["template"]["spec"]
    return _make(machine["version"], None if obj["kind"] == "MachinePool" else machine["infrastructureRef"]["name"])


def _make(version, template=None, commands=None):
    return version.removeprefix("v"), template, *(commands or ())


def _make_of_member(obj, plane):
    if obj["kind"] == "SimMachine":
        return _make(o.annotations(obj)["capyard.dev/version"])
    host, config = (plane.get(kind, o.name(obj)) for kind in ("SimMachine", "KubeadmConfig"))
    template = host and o.annotations(host).get("cluster.x-k8s.io/cloned-from-name")
    return _make(obj["spec"]["version"], template, dig(config, "spec", "preKubeadmCommands"))


def stands_for_a_host(obj):
    """A pool's Machines only mirror its SimMachines."""
    return obj["kind"] == ("SimMachine" if o.PARENT_LABELS["MachinePool"] in o.labels(obj) else "Machine")


class ExpectedMachines:
    def __init__(self, trace):
        self._trace = trace
        self.members, self.groups = {}, {}
        self.lost = set()
        """The members of whose hosts an old backup knew nothing."""
        self._given_up = set()
        """The names whose SimMachine was cleared away before there was a Machine."""
        self.has_health_check = self.is_torn_down = False
        self.is_blind = False
        """Whether the store has gone back, and the cluster that alone could show it has been out of reach since."""
        self.is_frozen = False
        """Whether a RolloutPolicy lets no change through. Only deployments and control planes wait for one."""

    def staying(self, group):
        return {name: each for name, each in self.members.items() if each.group == group and each.stays}

    def asked(self, obj):
        """The operator has written a control plane, deployment, pool or set."""
        name, replicas, make = o.name(obj), obj["spec"]["replicas"], make_of_group(obj)
        group = self.groups.setdefault(name, Group(replicas, make))
        if self.is_frozen and obj["kind"] in WAITING_KINDS:
            make = group.make
        if replicas < group.replicas:
            group.surplus = max(group.surplus, group.most - replicas)
        group.replicas, group.make, group.most = replicas, make, max(group.most, replicas)
        group.vacancies.setdefault(make, 0)
        for member in self.staying(name).values():
            member.is_outdated |= member.make != make
        self._count(name)

    def set_deleted(self, machine_set):
        group = self.groups[name := o.group_of(machine_set)]
        group.is_deleted, group.deleted_sets = True, (*group.deleted_sets, f"{o.name(machine_set)}-")
        self._count(name)

    def made(self, obj, plane):
        """capyard has made a Machine."""
        name = o.name(obj)
        if (earlier := self.members.get(name)) and earlier.stays:
            return
        member = self.members[name] = self._member(obj, plane)
        group = self.groups[member.group]
        if group.vacancies.get(member.make, 0) > 0:
            self._fill_a_vacancy(member)
        elif name.startswith(group.deleted_sets) and self._fills_a_revived_set(name, plane):
            member.may_go = True
        elif self.is_blind:
            member.stays, member.may_have_host, member.is_early = False, False, True
        elif earlier or name.startswith(group.deleted_sets) or name in self._given_up:
            # Nothing can call back a request that is on its way, from a frozen manager or for a set that has just
            # been deleted. It must get no host.
            member.stays = member.may_have_host = False
        else:
            self._trace.fail(1, f"Machine {name} was created, and no edit, health check or deletion asks for that")
        self._count(member.group)

    def _fill_a_vacancy(self, member):
        group = self.groups[member.group]
        group.vacancies[member.make] -= 1
        member.is_outdated = member.make != group.make

    def arrived(self, obj, plane):
        """The operator has made a Machine, or restored one."""
        member = self.members.get(o.name(obj)) or self.members.setdefault(o.name(obj), self._member(obj, plane))
        if not member.stays:
            member.stays = not o.is_deleting(obj)
            member.is_sick = True
        member.may_have_host |= not member.has_host and not dig(obj, "spec", "providerID")
        member.may_go |= o.is_deleting(obj)
        if group := self.groups.get(member.group):
            member.is_outdated |= member.make != group.make
        self._count(member.group)

    def deleted(self, name, *, by_operator):
        if (member := self.members.get(name)) is None:
            self._given_up.add(name)
            return
        member.may_go |= by_operator
        if not member.stays:
            return
        group = self.groups.get(member.group)
        if member.may_go or self.is_torn_down or member.is_outdated or self._is_unhealthy(member):
            member.may_go = True
        elif group and (group.is_deleted or group.surplus > 0):
            member.may_go, group.surplus = True, group.surplus - 1
        elif member.has_host:
            self._trace.fail(1, f"Machine {name} is being deleted, and no edit, health check or deletion asks for that")
        else:
            member.may_go = True
        self.lose(name)

    def lose(self, name):
        """It no longer counts, so it may be replaced."""
        self.members[name].stays = False
        self._count(self.members[name].group)

    def host_created(self, name):
        member = self.members.get(name)
        if member and member.is_early and self.groups[member.group].vacancies.get(member.make, 0) > 0:
            member.stays, member.may_have_host, member.is_early = True, True, False
            self._fill_a_vacancy(member)
            self._count(member.group)
        if member is None or not member.may_have_host:
            self._trace.fail(1, f"host {name} was created, and no edit, health check or deletion asks for that")
        else:
            member.has_host, member.may_have_host = True, False

    def host_joined(self, name):
        if member := self.members.get(name):
            member.is_sick |= self._is_overdue(member)
            member.has_joined = True

    def host_destroyed(self, name):
        if member := self.members.get(name):
            if not (member.may_go or self.is_torn_down):
                self._trace.fail(1, f"host {name} was destroyed, and no edit, health check or deletion asks for that")
            member.has_host = False

    def saved(self):
        return copy.deepcopy((self.groups, self.members))

    def rewind(self, saved):
        """A backup brings back what had been asked and not yet done when it was taken."""
        groups, members = saved
        for name, old in groups.items():
            group = self.groups[name]
            group.most, group.surplus = max(group.most, old.most), max(group.surplus, old.surplus)
            group.vacancies = dict.fromkeys(old.vacancies, 0) | group.vacancies
            group.is_deleted |= old.is_deleted
            group.deleted_sets += old.deleted_sets
        for name, old in members.items():
            self.members[name].is_outdated |= old.is_outdated
            self.members[name].is_sick |= old.is_sick
            self.members[name].may_go |= old.may_go

    def rest(self):
        """All that was asked has been done, so nothing more is allowed."""
        self.is_blind = False
        for name, group in self.groups.items():
            self.groups[name] = Group(group.replicas, group.make, group.replicas, {group.make: 0})
        for member in self.members.values():
            if member.stays:
                member.is_sick = member.is_outdated = member.may_go = False

    def _fills_a_revived_set(self, name, plane):
        """A restore drops the deletionTimestamp, so a set that was going asks for its replicas again."""
        machine_set = plane.get("MachineSet", name.rpartition("-")[0])
        if machine_set is None or o.is_deleting(machine_set) or machine_set["metadata"]["uid"] not in plane.restored:
            return False
        staying = [key for key in self.staying(o.group_of(machine_set)) if key.startswith(f"{o.name(machine_set)}-")]
        return len(staying) <= machine_set["spec"]["replicas"]

    def _member(self, obj, plane):
        return Member(o.group_of(obj), _make_of_member(obj, plane), _now(), o.is_control_plane(obj))

    def _count(self, name):
        if group := self.groups.get(name):
            staying = self.staying(name).values()
            group.surplus = max(group.surplus, sum(not each.is_outdated for each in staying) - group.replicas)
            kept = [each.make for key, each in self.staying(name).items() if not key.startswith(group.deleted_sets)]
            for make, vacancies in group.vacancies.items():
                group.vacancies[make] = max(vacancies, group.most - kept.count(make))

    def _is_unhealthy(self, member):
        return self.has_health_check and (member.is_sick or self._is_overdue(member))

    def _is_overdue(self, member):
        return not member.has_joined and _now() - member.born > STARTUP_SECONDS


def _now():
    return asyncio.get_running_loop().time()
