"""Keeps each Cluster's record of the extensions that it relies on, and notes where that of its patches is lost."""

from datetime import datetime

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster
from capyard.engine.controller import Outcome
from capyard.engine.steps import Note
from capyard.engine.view import View
from capyard.hooks import memory, replies


def decide(cluster: Cluster, view: View, now: datetime, seed: int) -> Outcome:
    changes: dict[str, str | None] = {}
    if (relied_on := memory.annotation(view, cluster)) != cluster.annotations.get(keys.EXTENSIONS):
        changes[keys.EXTENSIONS] = relied_on
    if lost := replies.on_arrival(view, cluster):
        changes[keys.PATCH_REPLIES] = lost
    if not changes or contract.paused(cluster, cluster).status == conditions.TRUE:
        return Outcome()
    return Outcome([Note(cluster, {"metadata": {"annotations": changes}}, why="note the Cluster's runtime extensions")])
