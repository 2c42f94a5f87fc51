"""Keeps each Cluster's record of the extensions that it relies on."""

from datetime import datetime

from capyard.api import conditions, contract, keys
from capyard.api.cluster import Cluster
from capyard.engine.controller import Outcome
from capyard.engine.steps import Note
from capyard.engine.view import View
from capyard.hooks import memory


def decide(cluster: Cluster, view: View, now: datetime, seed: int) -> Outcome:
    wanted = memory.annotation(view, cluster)
    if (
        wanted == cluster.annotations.get(keys.EXTENSIONS)
        or contract.paused(cluster, cluster).status == conditions.TRUE
    ):
        return Outcome()
    patch = {"metadata": {"annotations": {keys.EXTENSIONS: wanted}}}
    return Outcome([Note(cluster, patch, why="note which extensions have hooks for the Cluster")])
