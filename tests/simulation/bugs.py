"""Five bugs that Cluster API's controllers have had, put back by patching the product from outside."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from capyard.api import keys, versions
from capyard.api.admission import defaults
from capyard.api.machine import Machine
from capyard.engine.effects import Writer
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from capyard.ownership import graph, repair, table


@contextmanager
def exact_string_versions():
    """`1.34.3` is taken for another version than `v1.34.3`."""
    with patch.object(versions, "normalize", str), patch.object(defaults, "normalize", str):
        yield


def overwritten_finalizers():
    """A controller writes its own finalizer as the whole list."""
    write = Writer.patch

    async def overwriting(self, obj, body, **options):
        if finalizers := dig(body, "metadata", "finalizers"):
            body = merge_patch(body, {"metadata": {"finalizers": [each for each in finalizers if "x-k8s.io" in each]}})
        await write(self, obj, body, **options)

    return patch.object(Writer, "patch", overwriting)


@contextmanager
def machine_owned_ca():
    """The cluster's keys belong to the Machine that ran `kubeadm init`, and so are collected with it."""
    first = {}

    def is_first(machine):
        uid, parent = machine.metadata.uid, machine.controller
        return keys.CONTROL_PLANE in machine.labels and parent and first.setdefault(parent.uid, uid) == uid

    of_control_plane, *others = table.NAMED
    rows = (
        replace(of_control_plane, holder=Machine, purposes=keys.KEY_SECRETS, when=is_first),
        replace(of_control_plane, purposes=(keys.KUBECONFIG,)),
    )
    with patch.object(table, "NAMED", (*rows, *others)):
        yield


def scaling_before_adoption():
    """A parent counts only the children that already name it as their owner."""
    members = graph.members

    def owned(objects, parent, model):
        return [child for child in members(objects, parent, model) if graph.bears_uid(child, parent)]

    return patch.object(graph, "members", owned)


def stale_owner_versions():
    """An owner reference keeps the API version at which it was written."""
    return patch.object(repair, "_is_outdated", lambda reference: False)


ALL = {
    bug.__name__.replace("_", "-"): bug
    for bug in (
        exact_string_versions,
        overwritten_finalizers,
        machine_owned_ca,
        scaling_before_adoption,
        stale_owner_versions,
    )
}
