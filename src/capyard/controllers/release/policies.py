"""A RolloutPolicy's status: how far its Clusters have come."""

from datetime import datetime

from msgspec.structs import replace

from capyard.api import conditions
from capyard.api.rollout_policy import Release, RolloutPolicy
from capyard.engine.controller import Outcome
from capyard.engine.view import View
from capyard.lifecycle.releases import schedule, turns


def decide(policy: RolloutPolicy, view: View, now: datetime, seed: int) -> Outcome:
    releases = view.lookup(Release, turns.by_policy, policy.name)
    failed = [each for each in releases if turns.has_failed(each)]
    causes = "\n".join(f"* Cluster {each.key}: {each.spec.halt.message}" for each in failed if each.spec.halt)
    halted = (
        conditions.true(turns.HALTED, "RolloutFailed", causes)
        if failed
        else conditions.false(turns.HALTED, "NotHalted")
    )
    hours = schedule.at([policy], now)
    is_open = (
        conditions.false("Open", hours.reason, hours.message)
        if isinstance(hours, schedule.Closed)
        else conditions.true("Open", "Open")
    )
    rolling = sum(map(turns.is_rolling, releases))
    status = replace(
        policy.status,
        conditions=conditions.merge(policy.status.conditions, [is_open, halted], policy.metadata.generation, now),
        clusters=len(releases),
        waiting=sum(each.spec.pending is not None for each in releases),
        rolling=rolling,
        soaking=sum(each.spec.progress is not None and not turns.has_failed(each) for each in releases) - rolling,
        failed=len(failed),
    )
    return Outcome((), status, hours.until)
