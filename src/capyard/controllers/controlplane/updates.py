"""Updates a control-plane Machine in place, if an updater can make the change and etcd can do without the Machine."""

from msgspec.structs import replace

from capyard.api import hooks, in_place, keys, versions
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.contract import Missing, ProviderObject
from capyard.api.controlplane import KubeadmControlPlane
from capyard.controllers.controlplane import kubeadm_sync, machines, member_removal, outdated, preflight
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.plan import Plan
from capyard.controllers.controlplane.replica import Replica
from capyard.engine.observations import Unknown
from capyard.engine.steps import Step
from capyard.engine.view import View
from capyard.kube.objects import to_json
from capyard.kube.patches import merge_patch
from capyard.lifecycle import creation, machine_counts
from capyard.lifecycle.in_place import marks, specs, updaters

_FILLED_IN_FOR_EACH_HOST = {
    "joinConfiguration": {"discovery": None},
    "clusterConfiguration": {"controlPlaneEndpoint": None},
}


def is_possible(view: View, facts: Facts, replica: Replica) -> bool | Unknown:
    """Whether an outdated Machine can be updated instead of replaced. While that is Unknown, it must be neither."""
    machine, config, host = replica.machine, replica.config, replica.infrastructure
    if not (facts.cluster and config and host and _is_eligible(facts, replica, host)):
        return False
    updater = updaters.find(view, facts.cluster, hooks.CAN_UPDATE_MACHINE)
    if updater is None or isinstance(updater, Unknown):
        return updater or False
    if machine.annotations.get(marks.ACCEPTED) == _record(facts, config):
        # Another update would end the same way, and restart the host for ever.
        return Unknown(f"Machine {machine.name} still differs after its update. Delete it to have it replaced")
    rewrite = _host_rewrite(view, facts.control_plane, host)
    if isinstance(rewrite, Missing):
        return Unknown(rewrite.message)
    host_spec = specs.preview(view, rewrite, host.kind) if rewrite else updaters.shown(host.obj)["spec"]
    if host_spec is None or isinstance(host_spec, Unknown):
        return host_spec or False
    have, want = outdated.side_by_side(config.spec, machines.config_spec(facts.control_plane, joins=True))
    shown = updaters.shown_model(machine)
    current = hooks.MachineObjects(
        machine=shown, infrastructure_machine=updaters.shown(host.obj), bootstrap_config=updaters.shown(config, have)
    )
    desired = hooks.MachineObjects(
        machine=replace(shown, spec=replace(shown.spec, version=versions.normalize(facts.control_plane.spec.version))),
        infrastructure_machine=updaters.shown(host.obj, host_spec),
        bootstrap_config=updaters.shown(config, want),
    )
    return updater.can_update(view, hooks.CanUpdateMachineRequest(current=current, desired=desired))


def begin(view: View, facts: Facts, replica: Replica) -> Plan:
    """Starts an update that `is_possible`, once every Machine is healthy."""
    assert replica.config
    if obstacles := preflight.to_resizing(facts):
        return Plan(obstacles=obstacles)
    return _start(
        view, facts, replica, [marks.begin(replica.machine, _record(facts, replica.config), replica.differences)]
    )


def go_on(view: View, facts: Facts) -> Plan:
    """Waits for the Machines that are being updated, and completes a start that was interrupted."""
    for replica in facts.updating:
        parts = replica.parts
        if in_place.stage(replica.machine, parts) is not in_place.Stage.STARTING or not replica.has_its_parts:
            continue
        if replica.machine.annotations.get(marks.ACCEPTED, _digest(facts)).startswith(_digest(facts)):
            return _start(view, facts, replica, [])
        # The spec has changed since, and nobody has accepted that. So the host gets only what has been written.
        if not any(in_place.IN_PROGRESS in part.annotations for part in parts):
            return Plan([marks.cancel(replica.machine)])
        return Plan([*marks.on_parts(parts), marks.hand_to_the_updater(replica.machine, {})])
    return Plan(obstacles=[machine_counts.update_progress(each.machine) for each in facts.updating])


def _is_eligible(facts: Facts, replica: Replica, host: ProviderObject) -> bool:
    """As upstream, a Machine is replaced if it is unhealthy, is marked to go, or would only be a surplus one."""
    is_unwanted = not {keys.DELETE_MACHINE, keys.REMEDIATE_MACHINE}.isdisjoint(replica.machine.annotations)
    is_needed = len(facts.staying) - len(facts.outdated) < facts.desired
    needs_a_new_host = any(each.field.startswith("spec.rollout.") for each in replica.differences)
    kind = creation.cloned_ref(facts.control_plane.spec.machine_template.spec.infrastructure_ref)
    is_same_kind = (host.kind.group, host.kind.kind) == (kind.api_group, kind.kind)
    is_sound = not (replica.problems or is_unwanted)
    return bool(replica.differences) and is_sound and is_needed and is_same_kind and not needs_a_new_host


def _start(view: View, facts: Facts, replica: Replica, first: list[Step]) -> Plan:
    control_plane, config, host = facts.control_plane, replica.config, replica.infrastructure
    assert config and host
    if risk := member_removal.risk_of_a_stop(facts, replica):
        return Plan(obstacles=[f"Machine {replica.name} is not updated yet, because {risk}"])
    if isinstance(rewrite := _host_rewrite(view, control_plane, host), Missing):
        return Plan(obstacles=[rewrite.message])
    prepared = kubeadm_sync.before_a_change(facts)
    if prepared.obstacles:
        return prepared
    steps = [
        *prepared.steps,
        *member_removal.before_a_stop(facts, replica),
        *first,
        *([rewrite] if rewrite else marks.on_parts([host.obj])),
        _config_rewrite(control_plane, config),
        marks.hand_to_the_updater(replica.machine, {"version": versions.normalize(control_plane.spec.version)}),
    ]
    return Plan(steps)


def _host_rewrite(
    view: View, control_plane: KubeadmControlPlane, host: ProviderObject
) -> specs.Rewrite | Missing | None:
    if keys.CLONED_FROM_NAME not in host.obj.annotations:
        return None  # It was adopted, so no template says what it should be.
    ref = control_plane.spec.machine_template.spec.infrastructure_ref
    return specs.from_template(view, host, ref, machines.MANAGER)


def _config_rewrite(control_plane: KubeadmControlPlane, config: KubeadmConfig) -> Step:
    """The first Machine's config becomes that of a join too, which is what the updater was asked about."""
    former = merge_patch(to_json(config.spec), _FILLED_IN_FOR_EACH_HOST)
    wanted = machines.config_body(machines.config_spec(control_plane, joins=True))
    return specs.Rewrite(config, wanted, former, machines.MANAGER, why=f"give KubeadmConfig {config.name} its new spec")


def _record(facts: Facts, config: KubeadmConfig) -> str:
    """With the UID, a config that a restore has brought back older than its Machine is updated again."""
    return f"{_digest(facts)}/{config.metadata.uid}"


def _digest(facts: Facts) -> str:
    spec = facts.control_plane.spec
    return marks.digest([spec.version, spec.kubeadm_config_spec, spec.machine_template.spec.infrastructure_ref])
