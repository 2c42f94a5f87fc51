"""Providers' published templates meet admission. Only in dry runs, so no controller sees them."""

import pytest

from capyard.api.conversion import to_current
from capyard.manifests.templates import render
from tests.support import templates
from tests.support.admissible import KINDS
from tests.support.foreign import install
from tests.support.generated import differences, leaves


def published_objects(shared_data, namespace):
    """Cluster API's own objects, by file, kind and name."""
    found = {}
    for path in templates.published(shared_data):
        template = render.read(str(path))
        counts = {"CONTROL_PLANE_MACHINE_COUNT": "3", "WORKER_MACHINE_COUNT": "2"}
        for obj in render.render(template, templates.values_for(render.required(template)) | counts, namespace):
            if obj["kind"] in KINDS:
                found[f"{path.parent.name}/{path.name}", obj["kind"], obj["metadata"]["name"]] = obj
    assert len(found) > 50
    return found


def needs_a_gate_upstream(obj):
    return ("format", "ignition") in ((path[-1], value) for path, value in leaves(obj).items())


def admitted(kube, obj):
    """The spec and labels that would be stored."""
    stored = to_current(kube.create(obj, dry_run=True)).obj
    return {"labels": stored["metadata"].get("labels"), "spec": stored.get("spec")}


def test_each_is_admitted(shared_data, kube):
    for obj in published_objects(shared_data, kube.namespace).values():
        assert admitted(kube, obj)
        kube.apply(to_current(obj).obj, dry_run=True)


@pytest.mark.e2e
def test_each_is_stored_as_upstream_stores_it(shared_data, upstream, own_plane):
    own_plane.up()
    ours, theirs = own_plane.kube(), upstream.kube()
    for kind in ("OpenStackCluster", "OpenStackMachineTemplate"):  # Upstream converts no reference without its CRD.
        install(theirs, "infrastructure.cluster.x-k8s.io/v1beta1", kind, "v1beta1")
    found = {
        key: differences(admitted(ours, obj), admitted(theirs, obj))
        for key, obj in published_objects(shared_data, "default").items()
        if not needs_a_gate_upstream(obj)
    }
    assert {key: each for key, each in found.items() if each} == {}
