"""Schemas and CEL rules get the verdicts that a real API server gives them in a CRD."""

import random
import re

import pytest

from capyard.topology.cel.types import BOOL
from capyard.topology.cel.values import CelError
from capyard.topology.variables import rules, schemas
from tests.support.kube import Refused
from tests.topology.variables.cases import RECENT_RULES, RECENT_VALUES, RULES, SCHEMA, VALUE, VALUES


def verdict_on(rule):
    try:
        rules.compiled(rule, SCHEMA, BOOL)
    except CelError:
        return "refused"
    errors = rules.errors(VALUE, None, SCHEMA | {rules.RULES: [{"rule": rule}]}, "value")
    return "holds" if not errors else "fails" if "evaluating rule" in errors[0].detail else "false"


def test_each_rule_gets_its_verdict():
    assert {rule: verdict_on(rule) for rule in RULES if verdict_on(rule) != RULES[rule]} == {}
    assert {verdict_on(rule) for rule in RECENT_RULES} == {"holds"}


def test_each_value_gets_its_verdict():
    cases = VALUES + RECENT_VALUES
    assert [(schema, value) for schema, value, fits in cases if fits == any(schemas.errors(value, schema, "v"))] == []


def definition(kind, spec):
    root = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.oracle.test"},
        "spec": {
            "group": "oracle.test",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": root}],
        },
    }


def refusal(kube, obj):
    try:
        kube.create(obj, dry_run=True)
    except Refused as refused:
        return refused.message
    return ""


def serving(kube, kind, spec):
    """Installs a CRD, and returns a function that says why a spec is refused."""
    kube.create(definition(kind, spec))
    kube.wait(lambda: kube.list(f"oracle.test/v1/{kind}") == [])
    return lambda value: refusal(
        kube, {"apiVersion": "oracle.test/v1", "kind": kind, "metadata": {"name": "a"}, "spec": value}
    )


@pytest.mark.e2e
def test_the_api_server_gives_the_rules_the_same_verdicts(bare):
    def with_rules(listed):
        return SCHEMA | {rules.RULES: [{"rule": rule, "message": f"<{list(RULES).index(rule)}>"} for rule in listed]}

    kube = bare.kube()
    verdicts = {rule: "refused" for rule in RULES if refusal(kube, definition("Ruled", with_rules([rule])))}
    message = serving(kube, "Ruled", with_rules(RULES.keys() - verdicts))(VALUE)
    for failure, index in re.findall(r"(rule: )?<(\d+)>", message):
        verdicts[list(RULES)[int(index)]] = "fails" if failure else "false"
    assert {rule: verdicts.get(rule, "holds") for rule in RULES if verdicts.get(rule, "holds") != RULES[rule]} == {}


@pytest.mark.e2e
def test_the_api_server_gives_the_values_the_same_verdicts(bare):
    fields = {f"f{index}": schema for index, (schema, _, _) in enumerate(VALUES)}
    why_not = serving(bare.kube(), "Shaped", {"type": "object", "properties": fields})
    assert [case for index, case in enumerate(VALUES) if case[2] == bool(why_not({f"f{index}": case[1]}))] == []


def test_a_damaged_rule_gets_a_verdict_and_never_another_exception():
    rng, words = random.Random(0), [re.findall(r"'[^']*'|\w+|\S", rule) for rule in RULES]
    for _ in range(1500):
        damaged = list(rng.choice(words))
        damaged[rng.randrange(len(damaged))] = rng.choice(rng.choice(words))
        rule = " ".join(damaged).replace("self", rng.choice(["self", "dyn(self)"]))
        assert verdict_on(rule) in ("holds", "false", "fails", "refused")


@pytest.mark.parametrize("rule", ["self.all(a, self.all(b, self.all(c, true)))", "lists.range(9999).distinct() != []"])
def test_a_rule_that_runs_away_is_stopped(rule, monkeypatch):
    monkeypatch.setattr(rules, "_STEPS", 20_000)
    schema = {
        "type": "array",
        "maxItems": 100,
        "items": {"type": "integer"},
        rules.RULES: [{"rule": f"{rule} || true"}],
    }
    (error,) = rules.errors([1] * 100, None, schema, "value")
    assert "exceed their cost budget" in error.detail
