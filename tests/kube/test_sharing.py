import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from capyard.api.machine import Machine
from capyard.kube.objects import Unstructured
from capyard.kube.sharing import compacted
from tests.support import manifests as m

SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 2**70, "", "a", "1"])
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner))


def decoded(body, model):
    return msgspec.json.decode(msgspec.json.encode(body), type=model)


def machine(name, time):
    said = {"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": time}
    body = m.standalone_machine(name)[-1] | {"status": {"conditions": [said]}}
    body["metadata"]["labels"] = {"team": "blue"}
    return decoded(body, Machine)


def test_like_objects_share_their_equal_parts_and_the_words_of_the_rest():
    times = {"a": "2030-01-01T00:00:00Z", "b": "2030-01-02T00:00:00Z"}
    a, b = (compacted(machine(name, time)) for name, time in times.items())
    assert [a, b] == [machine(name, time) for name, time in times.items()]
    assert a.labels is b.labels and a.status.conditions[0].reason is b.status.conditions[0].reason


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(JSON, JSON), max_size=4))
def test_no_object_is_changed_by_those_that_came_before(parts):
    for spec, status in parts:
        obj = decoded({"kind": "Odd", "spec": spec, "status": {"field": status}}, Unstructured)
        before = msgspec.json.encode(obj)
        assert msgspec.json.encode(compacted(obj)) == before
