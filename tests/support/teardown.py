"""Watching a teardown as the rudest provider would: one that destroys a thing the moment its object is marked."""

import json
from contextlib import closing

import pytest

from tests.support.kube import Refused

FOR_MOVE = "clusterctl.cluster.x-k8s.io/delete-for-move"
PROTECT = "capyard.dev/protect"
PRE_DRAIN = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test"
PRE_TERMINATE = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test"


class Marks:
    """From now on. Resource versions are etcd's revisions, so they order the events of different kinds."""

    def __init__(self, kube, *kinds):
        self._kube = kube
        self._since = {kind: kube.request("GET", kube.path(kind))["metadata"]["resourceVersion"] for kind in kinds}

    def in_order(self):
        """The kind and name of each object that has been marked for deletion, or has vanished."""
        first = {}
        for kind, since in self._since.items():
            for event in self._events(kind, since):
                metadata = event["object"]["metadata"]
                if event["type"] == "DELETED" or "deletionTimestamp" in metadata:
                    first.setdefault((event["object"]["kind"], metadata["name"]), int(metadata["resourceVersion"]))
        return sorted(first, key=first.get)

    def _events(self, kind, since):
        with closing(self._kube._connect(30)) as connection:
            connection.request("GET", f"{self._kube.path(kind)}?watch=true&timeoutSeconds=1&resourceVersion={since}")
            return [json.loads(line) for line in connection.getresponse()]


def refusal(kube, kind, name, propagation="Background"):
    with pytest.raises(Refused, match=r"guards\.capyard\.dev") as refused:
        kube.delete(kind, name, propagation)
    return refused.value.message


def annotate(kube, kind, name, annotations):
    return kube.patch(kind, name, {"metadata": {"annotations": annotations}})
