import random

import pytest

from capyard.topology.patches import functions, templates
from capyard.topology.sandbox import Rejected
from tests.topology.patches.cases import FAILING, RENDERED, VALUES

GIVEN = VALUES | {"builtin": {"cluster": {"name": "c"}}}


@pytest.mark.parametrize("source", RENDERED)
def test_a_template_gives_what_it_gives_in_go(source):
    assert templates.value_of(source, GIVEN) == RENDERED[source]


@pytest.mark.parametrize("source", FAILING)
def test_a_template_fails_where_it_fails_in_go_and_names_the_line(source):
    with pytest.raises(Rejected, match=r"^line 1"):
        templates.value_of(source, GIVEN)


@pytest.mark.parametrize("source", ["{{ len . }}", "{{ len $ }}", "{{ with $all := .}}{{ len $all }}{{ end }}"])
def test_a_template_that_names_no_variable_still_sees_them_all(source):
    assert [templates.value_of(source, given) for given in ({"x": 1}, {"x": 1, "y": 2})] == [1, 2]


def test_keys_and_values_come_sorted_whatever_the_order_of_the_input():
    assert templates.value_of("{{ list (keys .tags) (values .tags) | toJson }}", GIVEN) == [["a", "z"], ["<2>", "1"]]


@pytest.mark.parametrize("name", ["randInt", "shuffle", "genCA", "bcrypt", "ago", "now", "uuidv4", "env"])
def test_a_function_that_is_not_repeatable_is_refused_by_name_even_in_a_dead_branch(name):
    with pytest.raises(Rejected, match=name):
        templates.check(f"{{{{ if false }}}}{{{{ 1 | {name} }}}}{{{{ end }}}}")


CHAIN = "".join(
    f'{{{{define "{n}"}}}}{{{{template "{n + 1}"}}}}{{{{template "{n + 1}"}}}}{{{{end}}}}' for n in range(50)
)


@pytest.mark.parametrize(
    "source",
    [
        "{{ range 1000000000 }}{{ end }}",
        '{{ repeat 100000000000 "a" }}',
        "{{ until 100000000000 }}",
        "{{ seq 100000000000 }}",
        '{{ indent 100000000000 "a" }}',
        '{{ printf "%999999999d" 1 }}',
        '{{ $a := repeat 100000 "a" }}{{ replace "a" $a $a }}',
        '{{ $a := "a" }}{{ range 60 }}{{ $a = print $a $a }}{{ end }}',
        "{{ $a := list 1 }}{{ range 60 }}{{ $a = list $a $a }}{{ end }}{{ toJson $a }}",
        '{{ $a := dict }}{{ set $a "a" $a }}',
        '{{ regexMatch (repeat 500 "a?") (repeat 100000 "a") }}',
        '{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}',
        pytest.param(CHAIN + '{{define "50"}}{{end}}{{template "0"}}', id="2**50 calls"),
    ],
)
def test_a_template_that_runs_away_is_stopped(source):
    with pytest.raises(Rejected, match=r"budget|too much work|more than 1 MiB|below 100000"):
        templates.render(source, {})


def test_any_function_with_any_arguments_gives_the_same_text_twice_or_is_rejected():
    def outcome(source):
        try:
            return templates.render(source, GIVEN)
        except Rejected as error:
            return str(error)

    rng, terms = random.Random(1), [*(f".{name}" for name in VALUES), ".missing", "nil", "0", "-1", "3", '"a"']
    for name in sorted(functions.ALL.keys() - {functions.IDENTITY, "derivePassword"}):
        for count in range(4):
            source = f"{{{{ {name} {' '.join(rng.choices(terms, k=count))} }}}}"
            assert outcome(source) == outcome(source), source
