from hypothesis import given, settings
from hypothesis import strategies as st

from capyard.kube.patches import diff, merge_patch, without_empty

KEYS = st.sampled_from("abc")
LEAVES = st.integers(0, 2) | st.text("xy", max_size=1) | st.lists(st.integers(0, 1), max_size=2)
OBJECTS = st.dictionaries(KEYS, st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner), max_leaves=8))


@settings(derandomize=True, deadline=None)
@given(OBJECTS, OBJECTS)
def test_a_diff_turns_the_one_into_the_other_and_is_empty_only_if_they_are_equal(before, after):
    patch = diff(before, after)
    assert merge_patch(before, patch) == after
    assert (patch == {}) == (before == after)


def test_empty_objects_are_dropped_but_not_empty_lists_or_zeros():
    assert without_empty({"a": {"b": {}}, "c": [], "d": [{}], "e": 0}) == {"c": [], "d": [{}], "e": 0}
