"""The Machine's decision: copy what providers report, keep the Node in sync, go on with an update or a deletion."""

from datetime import datetime

from capyard.api import keys
from capyard.api.contract import ProviderObject
from capyard.api.machine import Machine
from capyard.controllers.machine import deletion, sync, update
from capyard.controllers.machine.facts import Facts, gather
from capyard.controllers.machine.status import report
from capyard.engine.controller import Outcome, earliest
from capyard.engine.steps import Independent, Note, Patch, Steps
from capyard.engine.view import View
from capyard.kube.objects import Json, to_json
from capyard.lifecycle import deletion_stages, health_checks


def decide(machine: Machine, view: View, now: datetime, seed: int) -> Outcome:
    facts = gather(health_checks.without_stale_verdict(view, machine), view, now)
    if not machine.deleting:
        updating = update.progress(facts, view, now)
        reported = report(facts, None, updating.condition, now)
        steps: Steps = [*_copy_to_spec(facts), *sync.steps(facts)]
        if others := [each for each in (health_checks.delete_stale_requests(view, machine), updating.steps) if each]:
            steps = [Independent([steps, *others])]
        return Outcome(steps, reported.status, earliest(reported.wake_at, updating.wake_at), reported.events)
    progress = deletion.progress(facts, view, now)
    reported = report(facts, progress, update.Update().condition, now)
    # A Node that refuses its labels must not keep the deletion from going on.
    steps = progress.steps or (sync.steps(facts) if facts.has_host and not facts.held else [])
    is_host_going = progress.stage == deletion_stages.INFRASTRUCTURE or not facts.has_host
    if is_host_going and (record := _record_provider_id(facts)):
        # A patch that keeps failing must not stop the deletion either.
        steps = [Independent([record, steps])] if view.last_failure else [*record, *steps]
    return Outcome(
        steps, reported.status, earliest(reported.wake_at, progress.wake_at), [*reported.events, *progress.events]
    )


def _record_provider_id(facts: Facts) -> Steps:
    """Copies the ID of a host that is deleted while it boots, to find its Node by once the InfraMachine is gone."""
    machine, host = facts.machine, facts.infrastructure
    if machine.spec.provider_id or not isinstance(host, ProviderObject) or not host.provider_id:
        return []
    return [Note(machine, {"spec": {"providerID": host.provider_id}}, why=f"copy providerID to Machine {machine.name}")]


def _copy_to_spec(facts: Facts) -> Steps:
    """Copies what providers report into the spec, where other providers look for it and a restore keeps it."""
    machine, config, host = facts.machine, facts.bootstrap, facts.infrastructure
    spec: Json = {}
    if machine.spec.bootstrap.data_secret_name is None and isinstance(config, ProviderObject):
        is_made = config.data_secret_created and config.data_secret_name and not config.obj.deleting
        spec |= {"bootstrap": {"dataSecretName": config.data_secret_name}} if is_made else {}
    if isinstance(host, ProviderObject) and facts.provisioned and host.provider_id and not host.obj.deleting:
        if host.provider_id != machine.spec.provider_id:
            spec["providerID"] = host.provider_id
        if (domain := host.field(str, "spec", "failureDomain")) and domain != machine.spec.failure_domain:
            spec["failureDomain"] = domain
    if not spec:
        return []
    fields = " and ".join(spec).replace("bootstrap", "dataSecretName")
    patch: Json = {"spec": spec}
    if "providerID" in spec and not machine.spec.provider_id:  # Added here to save a write.
        patch["metadata"] = {"annotations": {keys.BORN: to_json(machine.metadata.creation_timestamp)}}
    return [Patch(machine, patch, why=f"copy {fields} to Machine {machine.name}")]
