import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from capyard.api import keys
from capyard.controllers.machine.sync import node_patch
from capyard.kube.core import Node
from capyard.kube.patches import merge_patch
from tests.support.machines import machine, node, owner
from tests.support.views import model_of

FOREIGN = {"key": "example.com/theirs", "effect": "NoExecute", "timeAdded": "2029-01-01T00:00:00Z"}


def patch_for(body, subject, interruptible=False, superseded=False):
    return node_patch(
        msgspec.convert(body, Node), model_of(subject), interruptible=interruptible, superseded=superseded
    )


def synced(body, subject, **flags):
    return merge_patch(body, patch_for(body, subject, **flags))


def tainted(*taints):
    return machine(spec={"taints": [{"key": key, "effect": "NoSchedule", "propagation": how} for key, how in taints]})


def taint_keys(body):
    return [each["key"] for each in body["spec"].get("taints", [])]


def test_the_first_patch_points_back_and_lifts_the_uninitialized_taint():
    fresh = node(spec={"taints": [{"key": keys.UNINITIALIZED_TAINT, "effect": "NoSchedule"}, FOREIGN]})
    after = synced(fresh, machine(metadata={"ownerReferences": [owner("MachineSet", "s")]}))
    assert after["spec"]["taints"] == [FOREIGN]
    assert {key.partition("/")[2]: value for key, value in after["metadata"]["annotations"].items() if value} == {
        "cluster-name": "c",
        "cluster-namespace": "ns",
        "machine": "m",
        "owner-kind": "MachineSet",
        "owner-name": "s",
    }
    assert keys.NODE_OWNER_KIND not in synced(after, machine())["metadata"]["annotations"]


def test_only_keys_of_the_node_domains_are_passed_on():
    everywhere = ["node.cluster.x-k8s.io/a", "team.node.cluster.x-k8s.io/a"]
    labels_only = [
        "node-role.kubernetes.io/a",
        "node-restriction.kubernetes.io/a",
        "x.node-restriction.kubernetes.io/a",
    ]
    never = ["a", "x.node-role.kubernetes.io/a", "notnode.cluster.x-k8s.io/a", "example.com/node.cluster.x-k8s.io"]
    given = dict.fromkeys(everywhere + labels_only + never, "v")
    after = synced(node(), machine(metadata={"labels": given, "annotations": given}))["metadata"]
    assert list(after["labels"]) == everywhere + labels_only
    assert [key for key in after["annotations"] if key in given] == everywhere


def test_the_interruptible_label_comes_and_goes():
    spot = synced(node(), machine(), interruptible=True)
    assert spot["metadata"]["labels"] == {"cluster.x-k8s.io/interruptible": ""}
    assert synced(spot, machine())["metadata"]["labels"] == {}


def test_always_is_enforced_and_on_initialization_is_set_once():
    subject = tainted(("always", "Always"), ("once", "OnInitialization"))
    first = synced(node(), subject)
    assert taint_keys(first) == ["always", "once"]
    assert taint_keys(synced(merge_patch(first, {"spec": {"taints": None}}), subject)) == ["always"]
    assert taint_keys(synced(first, machine())) == ["once"]


def test_a_taint_that_is_no_longer_enforced_but_still_listed_stays():
    assert taint_keys(synced(synced(node(), tainted(("a", "Always"))), tainted(("a", "OnInitialization")))) == ["a"]


pairs = st.dictionaries(
    st.sampled_from(["node.cluster.x-k8s.io/a", "node-role.kubernetes.io/b", "c"]), st.sampled_from("xy")
)
taints = st.dictionaries(st.sampled_from("ab"), st.sampled_from(["x", "y", ""]))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(pairs, pairs, taints, st.booleans(), st.booleans()), min_size=1, max_size=4))
def test_after_any_edits_one_patch_settles_the_node_and_others_keys_survive(edits):
    theirs = {"node-role.kubernetes.io/theirs": "1", "node.cluster.x-k8s.io/theirs": "1"}
    body = original = node(metadata={"labels": theirs, "annotations": theirs}, spec={"taints": [FOREIGN]})
    for labels, annotations, values, interruptible, superseded in edits:
        wanted = [{"key": k, "value": v, "effect": "NoSchedule", "propagation": "Always"} for k, v in values.items()]
        subject = machine(metadata={"labels": labels, "annotations": annotations}, spec={"taints": wanted})
        body = synced(body, subject, interruptible=interruptible, superseded=superseded)
        assert patch_for(body, subject, interruptible, superseded) == {}
    assert synced(body, machine()) == synced(original, machine())
