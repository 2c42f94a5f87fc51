"""Once the faults stop: promises 4 to 7, and that all that was asked gets done.

Whatever still waits must say so. Then the operator does what the conditions advise, and nothing may wait any more.
"""

import asyncio
import re
from typing import NamedTuple

from capyard.fakeapi import kinds
from capyard.kube.objects import Key, dig
from capyard.providers.api import HostState
from tests.simulation import edits, faults, ownership, restores
from tests.simulation import objects as o
from tests.simulation.expected_machines import make_of_group, stands_for_a_host
from tests.simulation.trace import Broken

# Longer than every timer that a history sets off.
_QUIET_SECONDS = 170
_PATIENCE_SECONDS = 3600
_LONGEST_RETRY_OF_THE_COLLECTOR = 1000
_ROUNDS_OF_ADVICE = 12
_PROGRESS = ("ScalingUp", "ScalingDown", "RollingOut", "Remediating", "Paused", "StepWithheld", "StepFailed")


async def come_to_rest(stage):
    """Returns False if the cluster rightly stays held, because a restore lost a key or a control-plane Machine."""
    for _ in range(_ROUNDS_OF_ADVICE):
        await _settle(stage)
        waiting = list(_waiting(stage))
        stage.trace.note("at rest", "; ".join(f"{o.title(obj)} {why}" for obj, why, _ in waiting) or "nothing waits")
        _check_that_they_say_so(stage, waiting)
        if _is_beyond_repair(stage):
            return False
        if not waiting:
            break
        if not await _follow_advice(stage):
            raise Broken(5 if o.is_deleting(waiting[0][0]) else 0, _stuck(waiting))
    else:
        raise Broken(0, _stuck(waiting))
    if stage.expected.is_torn_down:
        await _check_nothing_is_left(stage)
    else:
        _check_the_graph(stage)
        stage.expected.rest()
        if stage.topology:
            stage.topology.rest()
    return True


async def check_a_restart_writes_nothing(stage):
    stage.trace.note("at rest", "the processes restart")
    before = stage.last_write
    for process in list(stage.plane.leaders.values()):
        stage.plane.restart(process)
    await asyncio.sleep(30)
    if stage.last_write != before:
        raise Broken(6, f"a restart at rest was followed by {stage.last_write[1]}")


async def _settle(stage):
    now = asyncio.get_running_loop().time
    began = now()
    while (left := max(stage.last_write[0], began) + _QUIET_SECONDS - now()) > 0.001:
        if now() - began > _PATIENCE_SECONDS:
            raise Broken(6, f"an hour after the last fault there are still writes, such as {stage.last_write[1]}")
        await asyncio.sleep(left)


def _waiting(stage):
    """Each object that is not as it was asked to be, how, and the conditions of which one must then be telling."""
    plane, hosts = stage.plane, stage.site.cluster.hosts if stage.site else {}
    for obj in plane.objects():
        if o.is_deleting(obj):
            yield obj, "is being deleted", ("Deleting", "Paused", "Ready")
        elif obj["kind"] == "Cluster" and (_held(plane) or obj["spec"].get("paused")):
            yield obj, "is held or paused", ("Held", "Paused")
        elif obj["kind"] == "Machine" and not _works(stage, hosts.get(o.name(obj))):
            # A provider that a hold has paused reports nothing, and then only the Cluster's condition can tell.
            is_unreported = stage.has_foreign_provider and _held(plane)
            yield obj, "has no working host", () if is_unreported else ("Ready", "Paused")
        elif o.is_group(obj) and (lack := _lack(stage, obj)):
            yield obj, lack, _PROGRESS
    for obj in stage.put_back:
        if not plane.get(obj["kind"], o.name(obj)):
            yield obj, "is to be made again", ()


def _works(stage, host):
    return host is not None and host.powered and host.kubelet is not None and not _has_left_etcd(stage, host)


def _has_left_etcd(stage, host):
    """A backup that was taken in the middle of its deletion brings back such a Machine."""
    members = stage.site.cluster.etcd.members if host.control_plane else None
    return members is not None and all(member.host != host.provider_id for member in members)


def _lack(stage, group):
    machines = [obj for obj in stage.plane.objects() if stands_for_a_host(obj) and o.group_of(obj) == o.name(group)]
    if len(machines) != group["spec"]["replicas"]:
        return f"has {len(machines)} Machines, not {group['spec']['replicas']}"
    is_outdated = any(stage.expected.members[o.name(each)].make != _wanted(stage, group) for each in machines)
    return "has outdated Machines" if is_outdated and group["kind"] != "MachineSet" else ""


def _wanted(stage, group):
    return stage.expected.groups[o.name(group)].make if stage.expected.is_frozen else make_of_group(group)


def _held(plane):
    found = (each for cluster in plane.objects("Cluster") for each in o.conditions(cluster))
    return next((each for each in found if (each["type"], each["status"]) == ("Held", "True")), None)


def _says(obj, types):
    telling = (each for each in o.conditions(obj) if each["type"] in types and each.get("message"))
    return "\n".join(each["message"] for each in telling if _tells_of_a_wait(each))


def _tells_of_a_wait(condition):
    """`RollingOut` also says why a rollout does not begin."""
    return condition["type"] == "RollingOut" or (condition["status"] == "True") != (condition["type"] == "Ready")


def _check_that_they_say_so(stage, waiting):
    for obj, why, types in waiting:
        is_anothers = o.is_deleting(obj) and not any("cluster.x-k8s.io" in each for each in o.finalizers(obj))
        if types and not is_anothers and not _says(obj, types):
            raise Broken(7, f"{o.title(obj)} {why}, and no condition of it says what it waits for")


def _stuck(waiting):
    said = (f"{o.title(obj)} {why}: {_says(obj, types) or o.finalizers(obj)}" for obj, why, types in waiting)
    return "\n".join(["Nothing is in the way, and yet:", *said])


def _unknown_hosts(stage):
    known = {o.name(obj) for obj in stage.plane.objects() if stands_for_a_host(obj)}
    return [host for host in stage.site.cluster.hosts.values() if host.name not in known] if stage.site else []


def _is_beyond_repair(stage):
    if stage.expected.is_torn_down or not stage.trace.faults["old restore"]:
        return False
    if stage.witness.has_new_keys or not all(stage.plane.get("Secret", name) for name in o.KEYS):
        return bool(_held(stage.plane))
    return any(stage.expected.members[host.name].is_control_plane for host in _unknown_hosts(stage))


async def _follow_advice(stage):
    """The mildest thing that there is to do. Returns whether there was any."""
    for advice in (
        _stand_aside,
        _take_over,
        _take_over_what_was_adopted,
        _start_control_plane_hosts,
        _resume,
        _init_again,
        _match_versions,
        _replace_dead_machines,
        _replace_what_cannot_be_compared,
    ):
        lines = len(stage.trace.lines)
        await advice(stage)
        if len(stage.trace.lines) > lines:
            return True
    return False


async def _stand_aside(stage):
    await edits.put_back(stage)
    for obj in stage.plane.objects():
        if obj["kind"] == "Cluster" and _is_paused_by_the_operator(obj):
            await edits.edit(stage, obj, {"spec": {"paused": False}})
        if o.is_deleting(obj) and o.HOOK in o.annotations(obj):
            await edits.edit(stage, obj, {"metadata": {"annotations": {o.HOOK: None}}}, o.BYSTANDER)
        if o.is_deleting(obj) and o.FINALIZER in o.finalizers(obj):
            others = [each for each in o.finalizers(obj) if each != o.FINALIZER]
            await edits.edit(stage, obj, {"metadata": {"finalizers": others}}, o.BYSTANDER)


def _is_paused_by_the_operator(cluster):
    return cluster["spec"].get("paused") and o.annotations(cluster).get("capyard.dev/paused-by-hold", "true") == "true"


class Offer(NamedTuple):
    annotation: str
    token: str
    takes_over: bool


def offer(plane):
    last_line = (_held(plane) or {}).get("message", "").rpartition("\n")[2]
    found = re.search(r"(capyard\.dev/[\w-]+)=(\w+)$", last_line)
    return found and Offer(found[1], found[2], "--take-over" in last_line)


async def accept(stage, offered, plane):
    patch = {"metadata": {"annotations": {offered.annotation: offered.token}}}
    await edits.edit(stage, plane.get("Cluster", o.CLUSTER), patch, plane=plane)


async def _take_over(stage):
    """A plane that was put back in place needs that only if nothing can tell it that the cluster is its own."""
    if (offered := offer(stage.plane)) and offered.takes_over:
        is_owner = stage.witness.owner == stage.plane.world.plane
        if is_owner and not stage.has_foreign_provider and stage.has_had_one_plane:
            raise Broken(8, f"the owner is asked to take its own cluster over: {_held(stage.plane)['message']}")
        stage.witness.owner = stage.plane.world.plane
        await accept(stage, offered, stage.plane)


async def _take_over_what_was_adopted(stage):
    """An adopted cluster is not held, but the Machines of a deleted set wait for an owner, and say so."""
    if any("has only adopted it" in _says(each, ("StepWithheld",)) for each in stage.plane.objects("Machine")):
        await restores.take_over(stage)


async def _start_control_plane_hosts(stage):
    """Those that cannot be replaced: a Machine that stands alone, and any that etcd cannot do without."""
    hosts = stage.site.cluster.hosts.values() if stage.site else ()
    members = {host.name: stage.expected.members[host.name] for host in hosts if not host.powered}
    is_down = stage.site and not stage.site.answering
    faults.revive(
        stage, [name for name, each in members.items() if not each.group or (is_down and each.is_control_plane)]
    )


async def _resume(stage):
    """Only for what the backup did not hold, or to destroy a restored cluster whose kubeconfig has gone first."""
    unknown, held = _unknown_hosts(stage), _held(stage.plane)
    has_kubeconfig = stage.plane.get("Secret", f"{o.CLUSTER}-kubeconfig")
    is_cut_off = stage.trace.faults["lost plane"] and (stage.expected.is_torn_down or not has_kubeconfig)
    is_cut_off = is_cut_off or (stage.trace.faults["lost plane"] and stage.witness.may_init())
    if not held or not (stage.has_lost_objects or is_cut_off or _is_only_for_left_nodes(stage, held)):
        return
    if (offered := offer(stage.plane)) and offered.annotation == "capyard.dev/resume":
        for host in unknown:
            stage.expected.lose(host.name)
        await accept(stage, offered, stage.plane)


async def _init_again(stage):
    """capyard cannot tell a cluster that has yet to run from one that cannot be reached. The operator can."""
    offered = offer(stage.plane)
    if offered and offered.annotation == "capyard.dev/as-new" and stage.witness.may_init():
        await accept(stage, offered, stage.plane)


def _is_only_for_left_nodes(stage, held):
    """A Machine gives up on deleting its Node in a cluster that cannot be reached, and a restore then asks about it."""
    named = re.findall(r"^\* (?:Node (\S+) points at)?", held["message"], re.M)
    return named and all(name in stage.expected.members and not stage.expected.members[name].has_host for name in named)


async def _match_versions(stage):
    """kubeadm joins only a control plane of its own minor version."""
    if control_plane := stage.plane.get("KubeadmControlPlane", "c-cp"):
        version = _wanted(stage, control_plane)[0]
        for group in stage.plane.groups():
            if _wanted(stage, group)[0][:4] != version[:4]:
                await edits.edit(stage, group, edits.with_version(group, f"v{version}"))


async def _replace_dead_machines(stage):
    hosts = stage.site.cluster.hosts if stage.site else {}
    for machine in stage.plane.objects("Machine"):
        host = hosts.get(o.name(machine))
        if host is None:
            is_dead = _had_a_host(stage, machine)
        else:
            is_dead = not host.powered or host.state is HostState.FAILED or _has_left_etcd(stage, host)
        # A backup from the middle of a foreground deletion has the Machine, but no longer its config.
        is_dead = is_dead or (stage.has_lost_objects and _lacks_its_config(machine))
        if is_dead and not o.is_deleting(machine):
            await edits.delete(stage, machine)


async def _replace_what_cannot_be_compared(stage):
    for control_plane in stage.plane.objects("KubeadmControlPlane"):
        if named := re.search(r"replaces Machines? ([\w-]+).*for lack of", _says(control_plane, ("RollingOut",))):
            await edits.delete(stage, stage.plane.get("Machine", named[1]))


def _lacks_its_config(machine):
    is_said = f"KubeadmConfig {o.name(machine)} does not exist" in _says(machine, ("Ready",))
    return is_said and not o.is_control_plane(machine)


def _had_a_host(stage, machine):
    return dig(machine, "spec", "providerID") or dig(
        stage.plane.get("SimMachine", o.name(machine)), "spec", "providerID"
    )


def _check_the_graph(stage):
    if flaws := list(ownership.flaws(stage.plane)):
        raise Broken(4, "\n".join(flaws))
    objects = stage.plane.objects()
    left = [
        obj
        for obj in objects
        if obj["kind"] in ("SimMachine", "KubeadmConfig") and not ownership.holder_of(obj, objects)
    ]
    left = [o.title(obj) for obj in left if obj["metadata"]["uid"] not in stage.plane.restored]
    if not stage.trace.faults["old restore"]:
        left += [f"host {host.name}" for host in _unknown_hosts(stage)]
        hosts = stage.site.cluster.hosts
        left += [f"etcd member {each.name}" for each in stage.site.cluster.etcd.members if each.name not in hosts]
    if left:
        raise Broken(5, f"no Machine is left for {', '.join(left)}")


async def _check_nothing_is_left(stage):
    def left():
        objects = [obj for obj in stage.plane.objects() if not _is_the_operators(obj, stage.plane)]
        namespace = stage.plane.world.server.store.get(kinds.NAMESPACE, Key("", o.NAMESPACE))
        objects += [namespace] if namespace and o.is_deleting(namespace) else []
        return [*map(o.title, objects), *(f"site {each}" for each in stage.hosts.sites)]

    if left():
        await asyncio.sleep(_LONGEST_RETRY_OF_THE_COLLECTOR)
        await _stand_aside(stage)
        await asyncio.sleep(_QUIET_SECONDS)
    if left():
        raise Broken(5, f"the cluster was deleted, and left {', '.join(left())}")


def _is_the_operators(obj, plane):
    """Add-ons and a class outlive a cluster. So does what it did not refer to: a template, or a restored part."""
    if o.name(obj) in ("addon", "addons", "k"):
        return True
    is_restored = obj["metadata"]["uid"] in plane.restored and obj["kind"] in ("SimMachine", "KubeadmConfig", "Secret")
    is_unused = obj["kind"].endswith("Template") or (is_restored and not o.name(obj).endswith("-ca"))
    return is_unused and not o.owners(obj)
