import pytest

from capyard.api.deployment import MachineDeployment
from capyard.engine.shard import Shard
from capyard.kube.objects import Key
from tests.support import manifests
from tests.support.objects import having
from tests.support.views import model_of, view_of

LABEL = "cluster.x-k8s.io/watch-filter"
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def labelled(value):
    return {"labels": {LABEL: value}} if value else {}


@pytest.mark.parametrize(
    ("cluster", "own", "shards"),
    [
        (labelled("a"), {}, "a"),
        (labelled("a"), labelled("b"), "a"),
        ({}, labelled("b"), ""),
        ({}, DELETED, ""),
        (None, labelled("b"), "b"),
        (None, {}, ""),
        (None, DELETED, "ab"),
    ],
)
def test_an_object_goes_with_its_cluster(cluster, own, shards):
    clusters = [] if cluster is None else [having(manifests.cluster(), **cluster)]
    view = view_of(having(manifests.deployment(), **own), *clusters)
    deployment = view.get(MachineDeployment, Key("ns", "c-md"))
    assert "".join(name for name in "ab" if Shard(watch_filter=name).covers(deployment, view)) == shards
    assert Shard().covers(deployment, view)


def test_addons_without_a_label_are_every_shards():
    spec = {"clusterSelector": {}, "resources": []}
    addons = model_of(manifests.manifest("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet", "cni", spec))
    assert Shard(watch_filter="a").covers(addons, view_of())


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        (Shard(), Shard("x", "a"), True),
        (Shard("x"), Shard("", "a"), True),
        (Shard("x"), Shard("y"), False),
        (Shard("x", "a"), Shard("", "b"), False),
    ],
)
def test_shards_overlap_if_one_cluster_could_be_in_both(one, other, overlap):
    assert one.overlaps(other) == other.overlaps(one) == overlap
