import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capyard.api import keys
from capyard.api.admission import default
from capyard.api.admission.defaults import AUTOSCALER_BOUNDS, DEFAULTERS
from capyard.kube.objects import dig
from tests.support.admissible import KINDS, edited, minimal

IN_CLUSTER = {keys.CLUSTER_NAME: "c"}
WORKERS = ["MachineSet", "MachineDeployment", "MachinePool"]
VERSIONS = {"Machine": "spec.version", "KubeadmControlPlane": "spec.version"} | dict.fromkeys(
    WORKERS, "spec.template.spec.version"
)
DEFAULTS = {
    "Machine": {"metadata.labels": IN_CLUSTER, "spec.deletion.nodeDeletionTimeoutSeconds": 10},
    "MachineSet": {
        "metadata.labels": IN_CLUSTER,
        "spec.replicas": 1,
        "spec.selector.matchLabels": {keys.SET_NAME: "x"},
        "spec.template.metadata.labels": {keys.SET_NAME: "x"},
    },
    "MachineDeployment": {
        "metadata.labels": IN_CLUSTER,
        "spec.replicas": 1,
        "spec.selector.matchLabels": {keys.DEPLOYMENT_NAME: "x", **IN_CLUSTER},
        "spec.template.metadata.labels": {keys.DEPLOYMENT_NAME: "x", **IN_CLUSTER},
        "spec.rollout.strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
    },
    "MachinePool": {
        "metadata.labels": IN_CLUSTER,
        "spec.replicas": 1,
        "spec.template.spec.deletion.nodeDeletionTimeoutSeconds": 10,
    },
    "ExtensionConfig": {"spec.namespaceSelector": {}},
    "MachineHealthCheck": {"metadata.labels": IN_CLUSTER, "spec.checks.nodeStartupTimeoutSeconds": 600},
    "KubeadmControlPlane": {
        "spec.replicas": 1,
        "spec.rollout.strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}},
    },
    "ClusterResourceSet": {"spec.strategy": "ApplyOnce"},
}


def defaulted(kind, changes, path, old=None):
    return dig(default(minimal(kind, changes), old).object, *path.split("."))


@pytest.mark.parametrize("kind", KINDS)
def test_a_minimal_object_gains_these_fields_and_no_others(kind):
    assert default(minimal(kind)).object == minimal(kind, DEFAULTS.get(kind))


@pytest.mark.parametrize(("kind", "path"), VERSIONS.items())
@pytest.mark.parametrize(("given", "stored"), [("1.34.2", "v1.34.2"), ("v1.34.2", "v1.34.2"), (1.3, 1.3), (None, None)])
def test_a_version_gains_its_v_and_nothing_else(kind, path, given, stored):
    assert defaulted(kind, {path: given}, path) == stored


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("Machine", "spec.deletion.nodeDeletionTimeoutSeconds"),
        ("MachineSet", "spec.replicas"),
        ("MachineDeployment", "spec.rollout.strategy.rollingUpdate.maxSurge"),
        ("MachineHealthCheck", "spec.checks.nodeStartupTimeoutSeconds"),
        ("KubeadmControlPlane", "spec.rollout.strategy.rollingUpdate.maxSurge"),
    ],
)
def test_zero_is_a_value_and_is_kept(kind, path):
    assert defaulted(kind, {path: 0}, path) == 0


def test_the_cluster_label_is_forced_and_other_labels_stay():
    labels = defaulted("Machine", {"metadata.labels": {keys.CLUSTER_NAME: "other", "a": "b"}}, "metadata.labels")
    assert labels == {**IN_CLUSTER, "a": "b"}


def test_a_selector_that_is_given_gains_only_the_cluster():
    changes = {"spec.selector.matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}
    assert defaulted("MachineDeployment", changes, "spec.selector.matchLabels") == IN_CLUSTER
    assert defaulted("MachineSet", changes, "spec.selector.matchLabels") is None


def test_a_set_whose_name_is_too_long_for_a_label_selects_by_its_hash():
    labels = defaulted("MachineSet", {"metadata.name": "x" * 64}, "spec.selector.matchLabels")
    assert labels[keys.SET_NAME].startswith("hash_")


def test_on_delete_gets_no_rolling_update():
    strategy = {"type": "OnDelete"}
    assert defaulted("MachineDeployment", {"spec.rollout.strategy": strategy}, "spec.rollout.strategy") == strategy


@pytest.mark.parametrize("kind", WORKERS)
@pytest.mark.parametrize(
    ("given", "bounds", "previous", "stored"),
    [
        (9, ("3", "7"), 5, 9),
        (None, (), 5, 1),
        (None, ("3",), 5, 1),
        (None, ("3", "7"), None, 3),
        (None, ("0", "7"), None, 0),
        (None, ("3", "7"), 1, 3),
        (None, ("3", "7"), 5, 5),
        (None, ("3", "7"), 9, 7),
        (None, ("3", "many"), 5, None),
        (None, (3, 7), None, None),
    ],
)
def test_replicas_follow_the_autoscaler(kind, given, bounds, previous, stored):
    changes = {"spec.replicas": given, "metadata.annotations": dict(zip(AUTOSCALER_BOUNDS, bounds, strict=False))}
    old = None if previous is None else minimal(kind, {"spec.replicas": previous})
    assert defaulted(kind, changes, "spec.replicas", old) == stored


def patched(obj, patches):
    obj = copy.deepcopy(obj)
    for patch in patches:
        assert patch["op"] == "add"
        *parents, name = (part.replace("~1", "/").replace("~0", "~") for part in patch["path"].split("/")[1:])
        dig(obj, *parents)[name] = copy.deepcopy(patch["value"])
    return obj


PATHS = st.sampled_from(
    [
        "spec",
        "spec.clusterName",
        "spec.version",
        "spec.replicas",
        "spec.deletion",
        "spec.selector",
        "spec.selector.matchLabels",
        "spec.template",
        "spec.template.metadata",
        "spec.template.spec.version",
        "spec.rollout",
        "spec.rollout.strategy.type",
        "spec.rollout.strategy.rollingUpdate",
    ]
)
VALUES = st.sampled_from([None, "", "1.2.3", 0, 1.5, True, [], ["z", "a"], {}, {"z": "1", "a": "2"}])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(sorted(DEFAULTERS)), st.lists(st.tuples(PATHS, VALUES), max_size=3))
def test_on_any_shape_the_patch_gives_the_result_and_a_second_pass_changes_nothing(kind, changes):
    unknown = {"z": [3, 1, 2], "a": {}}
    obj = minimal(kind) | {"unknown": unknown}
    for path, value in changes:
        obj = edited(obj, {path: value})
    before = copy.deepcopy(obj)
    result = default(obj)
    assert obj == before
    assert patched(obj, result.patches) == result.object
    assert list(result.object["unknown"].items()) == list(unknown.items())
    assert default(result.object).patches == []
