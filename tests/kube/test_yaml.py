import json
import re

import pytest
import yaml as pyyaml
from hypothesis import given, settings
from hypothesis import strategies as st

from capyard.kube import yaml

SCALARS = {
    "y": True, "On": True, "NO": False, "yEs": "yEs", "~": None, "": None, "Null": None,
    "0644": 420, "0o644": 420, "089": 89, "0x1F": 31, "0b11": 3, "-0": 0, "1_000": 1000, "+12": 12,
    "1e3": 1000, "1.30": 1.3, "1.0": 1, ".5": 0.5, "1e999": "1e999", "1.2.3": "1.2.3", "_1": "_1",
    "12:30:45": "12:30:45", "2024-01-02": "2024-01-02", "2024-01-02T03:04:05Z": "2024-01-02T03:04:05Z",
    "=": "=", "<<": "<<", "'y'": "y", '"0644"': "0644", "!!str 1": "1", "!!int '1'": 1, "!!binary aGk=": "hi",
}  # fmt: skip


def refusal(data):
    with pytest.raises(yaml.YamlError) as caught:
        yaml.load_all(data if isinstance(data, bytes) else data.encode(), "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_scalars_are_read_as_kubernetes_reads_them(text, value):
    read = yaml.load(f"a: {text}\n".encode(), "f")["a"]
    assert (read, type(read)) == (value, type(value))


def test_keys_become_text_as_in_json():
    assert yaml.load(b"1: a\non: b\n0644: c\n", "f") == {"1": "a", "true": "b", "420": "c"}


def test_a_merge_yields_to_later_keys_and_the_first_of_a_list_wins():
    data = b"a: &a {p: 1, q: 1}\nb: &b {p: 2, r: 2}\nc: {<<: [*a, *b], q: 3}\n"
    assert yaml.load(data, "f")["c"] == {"p": 1, "q": 3, "r": 2}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_do_not_change_the_value(encoding, newline):
    text = "a: |\n  é\n  b\n".replace("\n", newline)
    assert yaml.load(text.encode(encoding), "f") == {"a": "é\nb\n"}


@pytest.mark.parametrize("files", [("a: 1\nb: 2\n---\n", "a: 1\nb: 2\n"), ("---\na: 1\nb: 2\n",) * 2])
def test_files_that_were_joined_may_each_begin_with_a_byte_order_mark(files):
    joined = b"".join(text.encode("utf-8-sig") for text in files)
    assert [each.value for each in yaml.load_all(joined, "f")] == [{"a": 1, "b": 2}] * 2


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_is_read_as_json(indent):
    value = {"a": ["y", 1e-7, "/", "😀", "\\ud83d\\ude00", "\x7f"], "b": {}}
    text = json.dumps(value, indent=indent)
    assert yaml.load(text.encode(), "f") == value
    assert [each.value for each in yaml.load_all(f"{text}\n{text}\n".encode(), "f")] == [value, value]


def test_empty_documents_are_left_out_and_fields_know_their_lines():
    (first, second) = yaml.load_all(b"---\n# none\n---\na: 1\n---\n---\nb:\n  c:\n  - 1\n  - d: 2\n", "f")
    assert (first.line, second.line) == (4, 7)
    assert second.line_of(("b", "c", 1, "d")) == 10
    assert second.line_of(("b", "c", "absent")) == 8


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a:\n  b: 1\n  b: 2\n", "f.yaml:3: duplicate key 'b', first on line 2"),
        ("kind: A\nkind: B\n", "`---` missing"),
        ("a:\n\tb: 1\n", "f.yaml:2: .*spaces, not tabs"),
        ("a: 1\n b: 2\n", "f.yaml:2: not valid YAML"),
        ('a: "hunter2\nb: 1\n', "from line 1"),
        ("a: *hunter2\n", "f.yaml:1: this alias has no complete anchor"),
        ("a: &a [*a]\n", "no complete anchor"),
        ("a: &a 1\n---\nb: *a\n", "f.yaml:3: .*no complete anchor"),
        ("a: !hunter2 x\n", "f.yaml:1: this YAML tag"),
        ("a: !!python/object/apply:os.getpid []\n", "this YAML tag"),
        ("a: {{ hunter2 }}\n", "placeholder"),
        ("a:\xa0b\nc: d\n", "f.yaml:1: a no-break space"),
        ("a:\n\xa0\xa0b: c\n", "f.yaml:2: a no-break space"),
        ("```yaml\na: 1\n```\n", "f.yaml:1: a Markdown fence"),
        ('// note\n{\n  "a": 1\n}', "f.yaml:1: .*// comments"),
        ("a: .inf\n", "no infinity"),
        ("a: {<<: 1}\n", "takes a mapping"),
        ("a: 1\nb: caf\xe9\n".encode("latin-1"), "f.yaml:2: .*UTF-8"),
    ],
)
def test_broken_input_is_refused_with_line_and_cause_but_is_not_quoted(text, expected):
    message = refusal(text)
    assert re.search(expected, message)
    assert "hunter2" not in message


def test_limits_hold():
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
    long_text = "a: &a " + "x" * 1_000_000 + "\nb: [" + "*a," * 1000 + "]"
    chain = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))
    assert "aliases expand past the limit" in refusal(laughs)
    assert "aliases expand past the limit" in refusal(long_text)
    assert "nested deeper" in refusal(chain)
    assert "nested deeper" in refusal("[" * 1_000_000)
    assert "nested deeper" in refusal("- " * 1_000_000)
    assert "limit of 64 MiB" in refusal(b" " * (yaml.MAX_BYTES + 1))


def test_scripts_are_written_as_literal_blocks_in_the_given_order():
    assert yaml.dump({"z": "a\nb\n", "a": ["y", "0644"]}) == 'z: |\n  a\n  b\na:\n- "y"\n- "0644"\n'


texts = (
    st.text()
    | st.text(" \t\n\r#:-'\"|>!&*%@`0189eExob._~<=yn\x85\xa0\u2028\ufeff😀")
    | st.sampled_from([*SCALARS, ".nan", "---", "...", "a\n---\nb"])
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.dictionaries(texts, values, max_size=3), max_size=2))
def test_what_is_dumped_reads_back_the_same_in_kubernetes_and_in_yaml_1_1(documents):
    text = yaml.dump_all(documents)
    assert [document.value for document in yaml.load_all(text.encode(), "f")] == documents
    assert list(pyyaml.load_all(text, pyyaml.SafeLoader)) == documents
