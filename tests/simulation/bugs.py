"""Bugs that Cluster API's controllers have had, and safeguards taken out, by patching the product from outside."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from capyard.api import keys, versions
from capyard.api.admission import defaults, pausing
from capyard.api.machine import Machine
from capyard.engine import manager
from capyard.engine.context import Writer
from capyard.engine.executor import Executor
from capyard.engine.validation import Validation
from capyard.hold import record
from capyard.kube import fence
from capyard.kube.admission import Verdict
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from capyard.lifecycle import common_steps
from capyard.lifecycle.releases import values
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


def no_gate():
    """The executor performs what the gate denies."""
    return patch.object(manager, "Executor", lambda subject, _, *rest: Executor(subject, None, *rest))


def no_fence():
    """The API server accepts the writes of a former leader."""
    return patch.object(fence, "refuses", lambda term, lease: False)


def no_validation():
    """A step is performed on what the caches showed."""
    return patch.object(Validation, "check", lambda self: None)


@contextmanager
def no_pause():
    """A hold stops only the controllers that know of it."""

    async def admit(request):
        return Verdict()

    with patch.object(pausing, "admit", admit), patch.object(common_steps, "_pause_while_held", lambda *_: []):
        yield


def no_plane_id():
    """A record counts whichever plane wrote it."""
    of = record.of

    def of_any_plane(cluster, plane):
        found = record.stored(cluster)
        return found._replace(plane=plane) if found else of(cluster, plane)

    return patch.object(record, "of", of_any_plane)


def no_release():
    """Controllers make Machines from the spec as it is, whatever has been released."""
    return patch.object(values, "as_released", lambda obj, released: obj)


ALL = {
    bug.__name__.replace("_", "-"): bug
    for bug in (
        exact_string_versions,
        overwritten_finalizers,
        machine_owned_ca,
        scaling_before_adoption,
        stale_owner_versions,
        no_gate,
        no_fence,
        no_validation,
        no_pause,
        no_plane_id,
        no_release,
    )
}
