import pytest

from capyard.api.common import LabelSelector, LabelSelectorRequirement
from capyard.kube.selectors import field_is, parse_fields, parse_labels, selector_of


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("", True),
        ("a=1", True),
        ("a==1,b=", True),
        ("a!=1", False),
        ("c!=1", True),
        ("a in (1, 2),!c", True),
        ("a notin (1,2)", False),
        ("c notin (1)", True),
        ("b", True),
        ("c=", False),
    ],
)
def test_label_selectors_select_as_kubernetes_does(text, selected):
    assert parse_labels(text).matches({"a": "1", "b": ""}) is selected


@pytest.mark.parametrize("text", ["a=1,", "a in 1", "a b", "=1"])
def test_a_broken_label_selector_is_refused(text):
    with pytest.raises(ValueError, match="cannot parse"):
        parse_labels(text)


def test_a_selector_is_written_sorted_in_the_form_that_scale_clients_read():
    expressions = (
        LabelSelectorRequirement(key="m", operator="NotIn", values=("y", "x")),
        LabelSelectorRequirement(key="b", operator="DoesNotExist"),
    )
    selector = selector_of(LabelSelector(match_labels={"z": "1", "a": ""}, match_expressions=expressions))
    assert str(selector) == "a=,!b,m notin (x,y),z=1"
    assert parse_labels(str(selector)).matches({"a": "", "z": "1"})


def test_a_field_value_cannot_add_terms_of_its_own():
    name = r"a,type!=b\c"
    selector = parse_fields(field_is("metadata.name", name))
    assert selector.matches({"metadata": {"name": name}})
    assert not selector.matches({"metadata": {"name": "a"}})
