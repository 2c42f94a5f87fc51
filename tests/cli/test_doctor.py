"""`capyard doctor --from`, as a user runs it, and its page in a real browser."""

import json
import os
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from bench.fleet import fleet
from capyard.doctor import audit
from capyard.snapshot.load import load
from capyard.snapshot.scope import Scope
from tests.support import backups
from tests.support.browser import browser_page
from tests.support.patients import Patient, ago, name, owner

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"


@pytest.fixture
def doctor(capyard):
    return lambda *arguments: capyard("doctor", *arguments)


@pytest.mark.parametrize("form", backups.FORMS)
def test_a_healthy_clusters_backup_has_no_finding(form, tmp_path):
    path = str(backups.write(backups.grown(), form, tmp_path / "backup"))
    result = audit.of_backup(load(path), Scope(), path)
    assert (result.findings, result.unchecked, len(result.clusters)) == ([], [], 1)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("backups/velero.tar.gz", []),
        ("backups/kubectl-v1beta1.json", []),
        ("backups/kubectl-v1beta2.json", []),
        ("backups/clusterctl", [("SecretMissing", "node-files")]),
        ("reports/kubeadmconfig-before-restore.json", []),
        ("reports/kubeadmconfig-after-restore.json", [("OwnerMissing", "shop-md-0-g9vlq")]),
    ],
)
def test_real_backups_of_upstreams_clusters(shared_data, file, expected):
    snapshot = load(str(shared_data / file))
    then = max(saved.head.metadata.creation_timestamp for saved in snapshot.objects)
    assert [
        (each.code.text, each.subject.key.name) for each in audit.examine(snapshot, Scope(), then).findings
    ] == expected


def test_findings_give_status_3_in_words_and_in_json(doctor, tmp_path):
    patient = Patient()
    healthy = doctor("--from", backups.write(patient.objects, "json", tmp_path / "healthy.json"))
    assert (healthy.status, healthy.out) == (0, f"No findings in 1 cluster ({len(patient.objects)} objects).\n")

    del patient.one("Secret", "c-ca")["metadata"]["ownerReferences"]
    path = backups.write(patient.objects, "velero", tmp_path / "ailing.tar.gz")
    words, data = doctor("--from", path), doctor("--from", path, "-o", "json")
    assert words.status == data.status == 3
    (found,) = json.loads(data.out)["findings"]
    assert all(found[field] in words.out for field in ("code", "severity", "object", "message", "consequence", "cure"))
    assert found | dict.fromkeys(("consequence", "cure")) == {
        "code": "OwnerMissing",
        "severity": "error",
        "object": "Secret default/c-ca",
        "apiGroup": "",
        "kind": "Secret",
        "namespace": "default",
        "name": "c-ca",
        "cluster": "default/c",
        "message": "It has no owner reference to KubeadmControlPlane c-cp.",
        "consequence": None,
        "cure": None,
        "fixable": True,
    }


def test_a_namespace_without_clusters_does_not_pass_for_a_healthy_one(doctor, tmp_path):
    path = backups.write(backups.grown(), "json", tmp_path / "dump.json")
    assert "0 clusters (0 objects). For other namespaces" in doctor("--from", path, "-n", "typo").out
    absent = doctor("--from", path, "--cluster", "typo")
    assert (absent.status, "default/c" in absent.err) == (1, True)


def test_an_old_dump_is_judged_as_of_when_it_was_written(tmp_path):
    patient = Patient()
    patient.worker()["metadata"]["deletionTimestamp"] = ago(hours=1)
    path = str(backups.write(patient.objects, "json", tmp_path / "dump.json"))
    assert [each.code.text for each in audit.of_backup(load(path), Scope(), path).findings] == ["DeletionStuck"]
    os.utime(path, (0, datetime.now(UTC).timestamp() - 3590))
    assert audit.of_backup(load(path), Scope(), path).findings == []


def test_bad_usage_and_input_are_refused_with_the_cause(doctor, tmp_path):
    patient = Patient()
    patient.one("MachineSet")["spec"]["replicas"] = "two"
    path = backups.write(patient.objects, "json", tmp_path / "dump.json")
    for arguments, phrases in (
        ((), ("dump.json:", f"MachineSet default/{name(patient.one('MachineSet'))}", "spec.replicas")),
        (("--fix",), ("never changes a backup",)),
        (("--html", path), ("the backup itself",)),
        (("--html", tmp_path / "no/page.html"), ("a folder that exists",)),
    ):
        result = doctor("--from", path, *arguments)
        assert (result.status, result.out) == (2, "")
        assert all(phrase in result.err for phrase in phrases), result.err


def test_the_page_of_100_clusters_in_a_browser(doctor, tmp_path):
    patient = Patient(fleet(clusters=100, machines=8))
    secret = patient.one("Secret", "c042-cp")
    secret["metadata"]["ownerReferences"] = [owner(patient.one("KubeadmControlPlane", "c042"), controller=True)]
    patient.one("Cluster", "c077")["metadata"]["finalizers"] = []
    patient.one("Machine", "c077-md")["metadata"]["ownerReferences"][0].update(name=MARKUP, uid="gone")
    file = tmp_path / "page.html"
    assert doctor("--from", backups.write(patient.objects, "capyard", tmp_path / "fleet"), "--html", file).status == 3
    assert not any(value in file.read_text() for value in patient.one("Secret", "c042-ca")["data"].values())
    with browser_page(offline=True) as page:
        check_page(page, file, secret)


def check_page(page, file, secret):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, complaints.append)
    page.goto(file.as_uri())
    visible = page.locator("details:visible")
    expect(visible).to_have_count(100)
    assert visible.locator("h3").all_inner_texts()[:3] == ["default/c042", "default/c077", "default/c000"]

    def edges(section, flaw):
        return section.locator(f".edge.{flaw} title").all_text_contents()

    taken, marked_up, healthy = (visible.nth(number) for number in range(3))
    edge = f"default/{name(secret)} → Secret default/{name(secret)}"
    assert edges(taken, "missing") == [f"KubeadmConfig {edge}: missing"]
    assert edges(taken, "wrong") == [
        f"KubeadmControlPlane default/c042-cp → Secret default/{name(secret)}: wrong or dead"
    ]
    colour = "edge => getComputedStyle(edge).stroke"
    assert len({taken.locator(f".edge.{each}").first.evaluate(colour) for each in ("sound", "missing", "wrong")}) == 3
    assert edges(healthy, "missing") == edges(healthy, "wrong") == []
    expect(healthy.locator(".box.folded", has_text="Machine")).to_contain_text("and 3 more alike")

    expect(marked_up.locator("li", has_text=MARKUP)).to_be_visible()
    expect(marked_up.locator(".box.absent title")).to_have_text(f"MachineSet default/{MARKUP}")
    assert page.locator("img").count() == 0

    page.get_by_role("link", name="default/c099").click()
    expect(visible.last.locator(".box").first).to_be_in_viewport()
    page.get_by_label("Only with findings").check()
    expect(visible).to_have_count(2)
    page.get_by_label("Filter").fill("bootstrapsecret")
    expect(visible.locator("h3")).to_have_text(["default/c042"])
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert ({url.partition("#")[0] for url in requests}, complaints) == ({file.as_uri()}, [])
