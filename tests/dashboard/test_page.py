"""The dashboard, on a real plane and in a real browser."""

import http.client
import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import manifests as m
from tests.support.browser import browser_page
from tests.support.fleet import as_user, mistyped
from tests.support.kube import PATIENCE

MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def dashboard(plane, *flags):
    with plane.start("dashboard", *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield (url := process.stdout.readline().strip())
        finally:
            process.send_signal(signal.SIGINT)
        said = "".join(process.communicate())
    assert process.returncode == 0 and url.partition("=")[2] not in said and "Traceback" not in said, said


def ask(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as answer:
        found = answer.status, answer.read().decode()
    connection.close()
    return found


def test_only_a_read_with_the_token_under_a_loopback_name_is_answered_and_with_the_users_rights(plane, kube, tmp_path):
    kube.apply(m.cluster("mine", paused=True))
    rule = {"apiGroups": ["cluster.x-k8s.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    with dashboard(plane, "--kubeconfig", as_user(plane, kube, tmp_path / "tenant", rule)) as url:
        token = {"Authorization": f"Bearer {url.partition('=')[2]}"}
        assert urlsplit(url).hostname == "127.0.0.1"
        assert [ask(url, path)[0] for path in ("/", "/api/fleet", "/api/fleet?token=x", "/?token=%ff")] == [401] * 4
        assert ask(url, "/api/fleet", Host="rebound.example", **token)[0] == 403
        assert ask(url, "/api/fleet", "POST", **token)[0] == 405
        assert ask(url, "/api/v1/secrets", **token)[0] == 404
        assert f'"keys":["{kube.namespace}/mine"]' in ask(url, "/api/fleet", **token)[1]
        assert "forbidden" in ask(url, f"/api/clusters/{kube.namespace}/mine/events", **token)[1]
        assert "no Cluster default/other" in ask(url, "/api/clusters/default/other/findings", **token)[1]


def test_the_keyboard_leads_from_the_table_to_a_clusters_cause_tree_rollout_events_and_findings(plane, kube):
    kube.apply(m.sim_cluster(workers=1), mistyped(), m.cluster("idle", paused=True))
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "e"},
        "message": f"{MARKUP} abcdef.0123456789abcdef",
    }
    kube.create(event | {"involvedObject": {"kind": "Cluster", "namespace": kube.namespace, "name": "c"}})
    expect.set_options(timeout=PATIENCE * 1000)
    with dashboard(plane, "-n", kube.namespace) as url, browser_page(color_scheme="dark") as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(urlsplit(request.url).netloc))
        for trouble in ("console", "pageerror", "dialog"):
            page.on(trouble, complaints.append)
        page.goto(url)
        table = page.locator("#clusters tbody tr")
        expect(table.locator(".pill")).to_have_text(["Failed", "Paused"])
        assert "token" not in page.url
        background = "getComputedStyle(document.body).backgroundColor"
        dark = page.evaluate(background)
        page.get_by_role("button", name="Light mode").press("Enter")
        assert (dark, page.evaluate(background)) == ("rgb(15, 20, 26)", "rgb(245, 246, 248)")

        page.keyboard.press("/")
        page.keyboard.type("podz")
        expect(table.locator("a")).to_have_text(["c"])
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.locator(".cause .lead")).to_contain_text("unknown flag: --max-podz")
        expect(page.locator("#tree")).to_contain_text("KubeadmControlPlane c-cp")
        expect(page.locator("#rollout .machines .bad")).to_have_count(1)
        expect(page.locator("#events")).to_contain_text(f"{MARKUP} [redacted]")
        expect(page.locator("#events .pill").first).to_have_text("BootstrapFailed")
        expect(page.locator("#findings")).to_contain_text("No findings")

        page.keyboard.press("Escape")
        expect(table.locator("a")).to_be_focused()
        page.get_by_label("Filter").fill("")
        kube.apply(m.cluster("new", paused=True))
        expect(table).to_have_count(3)
        page.reload()
        expect(table).to_have_count(3)
        assert (set(requests), complaints, page.locator("img").count()) == ({urlsplit(url).netloc}, [], 0)


@pytest.mark.e2e
def test_a_large_fleet_is_drawn_a_page_at_a_time_and_filtered_as_a_whole(plane, kube):
    kube.apply(*(m.cluster(f"c{number:03}", paused=True) for number in range(230)))
    with browser_page() as page:
        with dashboard(plane, "-n", kube.namespace) as url:
            page.goto(url)
            table = page.locator("#clusters tbody tr")
            expect(page.locator("#count")).to_have_text("230 clusters")
            expect(table).to_have_count(100)
            table.last.scroll_into_view_if_needed()
            expect(table).to_have_count(200)
            page.get_by_label("Filter").fill("c229")
            expect(table.locator("a")).to_have_text(["c229"])
        expect(page.get_by_role("alert")).to_contain_text("last known state")
