import json
from datetime import UTC, datetime

import pytest

from capyard.kube.api import Listing, NotFound
from capyard.query.logs import nodes, pods
from capyard.query.logs.lines import Filter, parse
from capyard.query.logs.machines import MachineLogs

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Server:
    """Answers each path that has one of the keys in it."""

    def __init__(self, answers, pods=()):
        self.answers, self.pods, self.asked = answers, pods, []

    async def request(self, method, path):
        self.asked.append(path)
        if found := [answer for part, answer in self.answers.items() if part in path]:
            return found[0].encode()
        raise NotFound(404, "NotFound", "404 page not found")

    async def list(self, query):
        chosen = (pod for pod in self.pods if query.labels in pod["metadata"]["labels"])
        return Listing("1", [json.dumps(pod).encode() for pod in chosen])


@pytest.mark.parametrize(
    "form",
    [
        'Machine prod/m: create it cluster="{}/{}"',
        "Cluster {}/{}: cannot list nodes",
        '"Reconciling" controller="machine" Cluster="{}/{}" reconcileID="1"',
        '{{"msg":"Reconciling","Cluster":{{"name":"{1}","namespace":"{0}"}}}}',
        '{{"kind": "Machine", "namespace": "{}", "name": "m", "cluster": "{}"}}',
    ],
)
def test_a_line_is_about_a_cluster_only_if_it_names_exactly_that_one(form):
    lines = parse("part", (f"2030-01-01T12:00:00Z {form.format('prod', name)}" for name in ("web", "web-2", "a-web")))
    assert list(filter(Filter(cluster="web"), lines)) == list(filter(Filter(None, "prod", "web"), lines)) == lines[:1]
    assert not any(map(Filter(None, "dev", "web"), lines))


def test_a_traceback_has_the_time_and_the_cluster_of_its_first_line():
    texts = [
        '2030-01-01T11:00:00.000Z old cluster="a/c"',
        "  old",
        '2030-01-01T12:30:00.000Z new cluster="a/c"',
        "  new",
    ]
    assert [line.text for line in filter(Filter(NOON, "a", "c"), parse("part", texts))] == texts[2:]


async def test_a_kubelet_serves_both_logs_or_the_answer_says_what_to_turn_on():
    server = Server({"cloud-init-output.log": "booted\n", "?query=kubelet": "running\n"})
    logs, lacking = await nodes.of_node(server, "n", NOON)
    assert (logs.bootstrap, logs.kubelet, lacking) == ("booted\n", "running\n", [])
    assert server.asked[1].startswith("/api/v1/nodes/n/proxy/logs/?") and "sinceTime=2030-01-01T12" in server.asked[1]

    logs, lacking = await nodes.of_node(Server({"?query": '<!doctype html>\n<pre>\n<a href="pods/">'}), "n", None)
    assert (logs.bootstrap, logs.kubelet, len(lacking)) == ("", "", 2) and "NodeLogQuery" in lacking[1]


async def test_the_logs_of_upstreams_pods_are_merged_by_time():
    def pod(name):
        metadata = {"namespace": "n", "name": name, "labels": {"cluster.x-k8s.io/provider": name}}
        containers = [{"name": "proxy"}, {"name": "manager"}]
        return {"metadata": metadata, "spec": {"containers": containers}, "status": {"phase": "Running"}}

    answers = {
        "a/log?container=manager": "2030-01-01T12:00:01.123456789Z second\n",
        "b/log": "2030-01-01T12:00:00Z first\n",
    }
    found = await pods.read(Server(answers, [pod("a"), pod("b")]), (), None)
    assert [(line.part, line.text) for line in found] == [("b", "first"), ("a", "second")]


@pytest.mark.parametrize(
    ("before", "now", "new"), [("", "ab", "ab"), ("aa", "aab", "b"), ("abc", "cde", "de"), ("ab", "ab", "")]
)
def test_following_prints_each_line_once_although_a_log_loses_its_start(before, now, new):
    def logs(lines):
        return MachineLogs(namespace="n", name="m", source="node", bootstrap=[], kubelet=list(lines), problems=[])

    assert logs(now).after(logs(before)).kubelet == list(new)
