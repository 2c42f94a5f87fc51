"""Users' text stays text, and their Jinja stays Jinja."""

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from capyard.controllers.bootstrap.jinja_yaml import FileText, dump_cloud_config, dump_documents
from capyard.kube import yaml as kubernetes_yaml
from tests.support import bootstrap as b

seeded = settings(max_examples=100, derandomize=True, deadline=None)

_AWKWARD = [
    *" \t\n\r'\"\\:#-|>&*!%@`[],?é\x1b\x85\u2028\ufeff😀",
    "---",
    "...",
    "\nruncmd:",
    "y",
    "null",
    "1e3",
    "0o7",
    "=",
]
texts = st.text() | st.lists(st.sampled_from([*_AWKWARD, "{{", "}}", "{%", "%}"])).map("".join)

EXPRESSIONS = [
    "{{ ds.meta_data.x }}",
    '{{ ds.meta_data["x"] }}',
    "{{ ds.meta_data['x'] }}",
    """{{ ds["meta_data"]['x'] }}""",
    r"{{ ds.meta_data.x | replace('\n', '') }}",
    "{{\n  ds.meta_data.x\n}}",
    """{{ {'a': {'b': ds.meta_data.x}}["a"].b }}""",
    """{% if ds["meta_data"]['x'] %}host{% endif %}""",
    "{{ ds.meta_data.x" + " | lower" * 40 + " }}",
]


@seeded
@given(texts)
@example(" leading\ntrailing \n\n\n")
@example("\tindented\n")
@example("\n\n  a")
@example("1_000")
def test_any_text_reads_back_as_it_was_written(text):
    body = {"runcmd": [text], "write_files": [{"content": FileText(text)}], "disk_setup": {text: {"layout": True}}}
    assert yaml.safe_load(dump_cloud_config(body)) == body
    inner = {"name": text, "extraArgs": {text: text}}
    outer = yaml.safe_load(dump_cloud_config({"content": dump_documents(inner)}))
    assert kubernetes_yaml.load(outer["content"].encode(), "kubeadm.yaml") == inner


@seeded
@given(st.sampled_from(EXPRESSIONS), *[st.text(" \t'\"\\:#|-aé").map(lambda text: f"a{text}a")] * 2)
def test_jinja_works_wherever_it_is_and_whatever_is_around_it(expression, before, after):
    text, expected = f"{before}{expression}{after}", f"{before}host{after}"
    body = {"runcmd": [text], "files": [FileText(f"{text} \n"), dump_documents({"name": text})], "end": 1}
    data = dump_cloud_config(body)
    assert yaml.safe_load(data) == body
    result = b.rendered(data, x="host")
    assert (result["runcmd"], result["files"][0], result["end"]) == ([expected], f"{expected} \n", 1)
    assert yaml.safe_load(result["files"][1]) == {"name": expected}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_jinja_works_as_the_whole_of_any_field(expression):
    registration = {"name": expression, "kubeletExtraArgs": [{"name": "node-ip", "value": expression}]}
    spec = {
        "joinConfiguration": {"nodeRegistration": registration},
        "preKubeadmCommands": [expression],
        "users": [{"name": expression}],
        "files": [{"path": "/a", "content": f"{expression}\r\n"}],
    }
    data = b.rendered(b.data_for("worker", spec), x="host")
    node = b.kubeadm_documents(data)["JoinConfiguration"]["nodeRegistration"]
    assert [node["name"], node["kubeletExtraArgs"][0]["value"], data["runcmd"][0], data["users"][0]["name"]] == [
        "host"
    ] * 4
    assert b.files_of(data)["/a"]["content"] == "host\n"


def test_a_value_that_looks_like_a_number_stays_a_nodes_name():
    data = b.rendered(dump_cloud_config({"content": dump_documents({"name": "{{ ds.meta_data.x }}"})}), x="007")
    assert yaml.safe_load(data["content"]) == {"name": "007"}


def test_a_file_may_end_in_a_statement_and_indent_lines_by_six():
    looped = "hosts:\n{% for host in ds.meta_data.hosts %}{{ host }},{% endfor %}\n"
    files = [{"path": "/a", "content": looped}, {"path": "/b", "content": "{{ ds.meta_data.key | indent(6) }}"}]
    data = b.rendered(b.data_for("worker", {"files": files}), hosts=["x", "y"], key="one\ntwo")
    assert [b.files_of(data)[path]["content"] for path in ("/a", "/b")] == ["hosts:\nx,y,\n", "one\ntwo\n"]


def test_a_statement_may_span_commands():
    commands = ["{% if ds.meta_data.x %}", "echo 'x'", "{% endif %}", "echo done"]
    data = dump_cloud_config({"runcmd": commands})
    assert b.rendered(data, x=False)["runcmd"] == ["", "echo done"]
    assert b.rendered(data, x=True)["runcmd"] == ["", "echo 'x'", "", "echo done"]
