"""The controllers for maintenance windows and waves. `lifecycle.releases` explains the design."""

from functools import partial
from typing import Any

from capyard.api.cluster import Cluster
from capyard.api.rollout_policy import Release, RolloutPolicy
from capyard.controllers.release import decide, policies
from capyard.engine.controller import Controller, Outcome
from capyard.lifecycle.releases.specs import ReadClass


def controllers(read_class: ReadClass) -> tuple[Controller[Any], ...]:
    """`read_class` comes from the topology's package, which this one may not import."""
    return (
        Controller(Cluster, partial(decide.decide, read_class), secondary="release"),
        # A Release has no status, and needs only the repair of its owner that every controller gets.
        Controller(Release, lambda release, view, now, seed: Outcome()),
        Controller(RolloutPolicy, policies.decide, lambda status: status.failed),
    )
