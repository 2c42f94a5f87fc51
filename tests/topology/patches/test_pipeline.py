import json

import msgspec
import pytest

from capyard.api.clusterclass import ClusterClass
from capyard.kube.objects import to_json
from capyard.topology.patches import ItemPatch, Write, apply_patches
from capyard.topology.sandbox import INLINE, Rejected
from tests.support import manifests as m
from tests.support.topologies import cluster_class
from tests.topology.admission.cases import variable
from tests.topology.patches.requests import request

SPEC = "/spec/template/spec"
EXTERNAL = {"name": "far", "external": {"generatePatchesExtension": "g.far", "validateTopologyExtension": "v.far"}}


def patch(*changes, name="p", classes=("*",), **fields):
    targets = {"machineDeploymentClass": {"names": classes}}
    selector = {"apiVersion": m.BOOTSTRAP, "kind": "KubeadmConfigTemplate", "matchResources": targets}
    return {"name": name, "definitions": [{"selector": selector, "jsonPatches": changes}], **fields}


def change(field, op="add", value=None, **source):
    return {"op": op, "path": f"{SPEC}/{field}", **({"valueFrom": source} if source else {"value": value})}


async def patched(*patches, given=None, extensions=None):
    far = variable("theirs") | {"from": "far"}
    cls = cluster_class(variables=[variable("v")], patches=patches)
    cls["status"] = {"variables": [{"name": "theirs", "definitions": [far]}]}
    return await apply_patches(msgspec.convert(cls, ClusterClass), given or request(), INLINE, extensions)


def specs(result):
    return [each["spec"]["template"]["spec"] for each in result.objects.values()]


@pytest.mark.parametrize(("name", "chosen"), [("w", "a"), ("*w", "ab"), ("gpu*", "b"), ("*", "ab"), ("gpu", "")])
async def test_a_selector_chooses_worker_classes_by_name(name, chosen):
    result = await patched(patch(change("x", value=1), classes=[name]))
    assert result.writes == tuple(Write("p", uid, f"{SPEC}/x") for uid in chosen)


async def test_each_patch_sees_the_last_ones_result_and_the_request_stays_as_it_is():
    given = request(v={"a": [{"b": 2}]})
    before = to_json(given)
    first = patch(change("files/0", value=0), change("files/-", variable="v.a[0].b"), change("x", variable="v"))
    result = await patched(first, patch(change("x/a", "replace", False), name="q"), given=given)
    assert specs(result) == [{"files": [0, 1, 2], "x": {"a": False}}] * 2
    assert to_json(given) == before


async def test_an_override_replaces_its_variable_whole_and_decides_enabled_if_for_its_entry():
    given = request({"v": {"on": True}}, v={"on": False, "size": 1})
    text = "{{ .builtin.cluster.name }} {{ .builtin.machineDeployment.class }} {{ .v.size }}"
    result = await patched(patch(change("x", template=text), enabledIf="{{ .v.on }}"), given=given)
    assert [each.get("x") for each in specs(result)] == [None, "c gpu-w <no value>"]


@pytest.mark.parametrize(("text", "is_enabled"), [("true", True), ("yes", True), ('"true"', False), ("1", False)])
async def test_only_the_boolean_true_enables_a_patch(text, is_enabled):
    assert bool((await patched(patch(change("files", "remove"), enabledIf=text))).writes) == is_enabled


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (change("x", "replace", "secret"), f"the template has no {SPEC}/x; use add instead"),
        (change("x", "remove"), f"the template has no {SPEC}/x"),
        (change("x/y", value="secret"), f"the template has no {SPEC}/x; add that first"),
        (change("files/0/y", value="secret"), f"{SPEC}/files/0 is neither an object nor a list"),
        (change("x", variable="v.a[1]"), 'variable "v.a[1]" has no value'),
        (change("x", variable="theirs"), 'variable "theirs" has no value'),
        (change("x", template="\n{{ len 1 }}"), "line 2, column 4 of the template"),
    ],
)
async def test_a_failure_names_the_patch_the_template_and_the_path_but_no_value(broken, cause):
    with pytest.raises(Rejected) as failure:
        await patched(patch(broken), given=request(v={"a": ["secret"]}, theirs=1))
    assert str(failure.value).startswith(
        f'patch "p", KubeadmConfigTemplate of a: {broken["op"]} {broken["path"]}: {cause}'
    )
    assert "secret" not in str(failure.value)


class Extension:
    def __init__(self, *answers):
        self.seen, self._answers = [], answers

    async def generate(self, patch, request):
        self.seen.append(request)
        return [ItemPatch(uid=uid, patch_type=how, patch=json.dumps(body).encode()) for uid, how, body in self._answers]

    async def validate(self, patch, request):
        self.seen.append(request)


async def test_an_external_patch_takes_its_turn_with_its_own_variables_and_its_reach_is_limited():
    merged = {
        "kind": "Other",
        "metadata": {"name": "other", "labels": {"a": "b"}},
        "spec": {"template": {"spec": {"x": 2}}},
    }
    extension = Extension(("a", "JSONMergePatch", merged), ("b", "JSONPatch", [change("x", "replace", 3)]))
    patches = patch(change("x", value=1)), EXTERNAL, patch(change("files", "remove"), name="q")
    result = await patched(*patches, given=request(v=1, theirs=2), extensions=extension)

    assert specs(result) == [{"x": 2}, {"x": 3}]
    assert (result.objects["a"]["kind"], result.objects["a"]["metadata"]) == (
        "KubeadmConfigTemplate",
        {"name": "k", "labels": {"a": "b"}},
    )
    assert Write("far", "b", f"{SPEC}/x") in result.writes
    asked, validated = extension.seen
    assert [each.name for each in asked.variables] == ["builtin", "theirs"]
    assert asked.items[0].object["spec"]["template"]["spec"] == {"files": [1], "x": 1}
    assert validated.items[0].object == result.objects["a"]


@pytest.mark.parametrize(
    "answer", [("z", "JSONPatch", []), ("a", "Other", {}), ("a", "JSONPatch", {}), ("a", "JSONPatch", [{}])]
)
async def test_a_malformed_answer_is_rejected(answer):
    with pytest.raises(Rejected, match=r'patch "far".*the extension answered'):
        await patched(EXTERNAL, extensions=Extension(answer))
