"""`capyard plan --base`, `--strict` and `-o markdown`, on a backup."""

import json

import pytest
from markdown_it import MarkdownIt

from capyard.kube.patches import merge_patch
from capyard.manifests import removed_fields
from tests.support import backups, plans
from tests.support import manifests as m
from tests.support.plans import counts, reasons, warnings

FLUX, ARGO = "kustomize.toolkit.fluxcd.io", "argocd.argoproj.io"
BASE = m.sim_cluster()
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}
EVERY_MACHINE = {("c-cp", "delete"): 1, ("c-md", "delete"): 2}


@pytest.fixture
def run(capyard, tmp_path):
    def run(new, *flags, base=BASE, saved=None):
        for name, objects in (("new", new), ("base", base or ())):
            (tmp_path / f"{name}.json").write_text(plans.as_input(objects))
        backup = backups.write(saved or backups.grown(), "capyard", tmp_path / "backup")
        flags += () if base is None else ("--base", tmp_path / "base.json")
        return capyard("plan", "--from", backup, "-f", tmp_path / "new.json", *flags)

    return run


@pytest.fixture
def plan(run):
    return lambda new, **options: json.loads(run(new, "-o", "json", **options).out)


def without(*kinds, objects=BASE):
    return [obj for obj in objects if obj["kind"] not in kinds]


def with_metadata(objects, kind, **metadata):
    return [merge_patch(obj, {"metadata": metadata}) if obj["kind"] == kind else obj for obj in objects]


def pruned(plan):
    return {each["object"]["kind"] for each in plan["objects"] if each["action"] == "deleted"}


def test_removing_a_clusters_file_deletes_all_its_machines(plan):
    found = plan([])
    assert (counts(found), pruned(found), warnings(found)) == (EVERY_MACHINE, {obj["kind"] for obj in BASE}, {})
    assert [(each["cluster"], each["action"]) for each in found["clusters"]] == [("default/c", "deleted")]


def test_a_pruned_namespace_takes_its_clusters(plan):
    assert counts(plan(BASE, base=[NAMESPACE, *BASE])) == EVERY_MACHINE


def test_a_managed_cluster_has_no_machines_to_count_and_its_deletion_still_fails_strict(run):
    far = "far.example.com/v1"
    base = [m.manifest(m.CORE, "Cluster", "c", {"controlPlaneRef": m.ref(far, "FarPlane", "c")})]
    base.append(m.manifest(far, "FarPlane", "c", {"version": m.VERSION}))
    result = run(
        [], "--strict", base=base, saved=[merge_patch(x, {"metadata": {"namespace": "default"}}) for x in base]
    )
    assert (result.status, "FarPlane default/c: it is deleted, and its provider" in result.out) == (1, True)


def test_a_renamed_deployment_is_a_deletion_and_a_creation(plan):
    found = plan([*without("MachineDeployment"), m.deployment(name="other")])
    assert counts(found) == {("c-md", "delete"): 2, ("other", "create"): 2}


@pytest.mark.parametrize(
    ("metadata", "is_kept"),
    [
        ({"labels": {f"{FLUX}/prune": "disabled"}}, True),
        ({"annotations": {f"{FLUX}/reconcile": "Disabled"}}, True),
        ({"annotations": {f"{ARGO}/sync-options": "Validate=false, Prune=false"}}, True),
        ({"annotations": {f"{ARGO}/sync-options": "Prune=confirm,Delete=false"}}, False),
        ({"annotations": {f"{FLUX}/prune": "disabled", f"{ARGO}/tracking-id": "fleet"}}, False),
        ({"annotations": {f"{ARGO}/sync-options": "Prune=false"}, "labels": {f"{FLUX}/name": "fleet"}}, False),
    ],
)
def test_only_the_managing_tools_own_mark_keeps_an_object(plan, metadata, is_kept):
    found = plan(without("MachineDeployment"), saved=with_metadata(backups.grown(), "MachineDeployment", **metadata))
    assert (found["summary"]["delete"], list(warnings(found))) == ((0, ["not-pruned"]) if is_kept else (2, []))


def test_a_mark_does_not_save_what_goes_with_its_cluster(plan):
    found = plan([], saved=with_metadata(backups.grown(), "MachineDeployment", labels={f"{FLUX}/prune": "disabled"}))
    assert (counts(found), list(warnings(found))) == (EVERY_MACHINE, ["pruned-anyway"])


def test_protection_refuses_the_pruning_unless_the_same_change_lifts_it(plan):
    protect = {"annotations": {"capyard.dev/protect": "true"}}
    protected = {"base": with_metadata(BASE, "Cluster", **protect)}
    protected["saved"] = with_metadata(backups.grown(), "Cluster", **protect)
    found = plan([], **protected)
    assert (counts(found), [each["code"] for each in found["warnings"]]) == ({}, ["prune-refused"])
    assert counts(plan(without("MachineDeployment"), **protected)) == {("c-md", "delete"): 2}


def test_pruning_what_a_cluster_still_needs_draws_a_warning(plan):
    assert list(warnings(plan(without("SimCluster")))) == ["prune-refused"]
    assert "MachineDeployment default/c-md" in warnings(plan(without("KubeadmConfigTemplate")))["still-needed"]


def test_a_field_that_left_git_is_removed_whoever_applied_it(plan):
    new = [*without("MachineDeployment"), merge_patch(m.deployment(), {"spec": {"replicas": None}})]
    assert reasons(plan(new), "c-md") == [("spec.replicas", 2, 1)]
    assert counts(plan(new, base=None)) == {}


@pytest.mark.parametrize(("is_client_side", "spec"), [(False, {"replicas": 7, "theirs": 1}), (True, {"theirs": 1})])
def test_only_a_client_side_apply_removes_a_field_that_another_has_changed(is_client_side, spec):
    annotations = {removed_fields.LAST_APPLIED: "{}"} if is_client_side else {}
    live = {"metadata": {"annotations": annotations}, "spec": {"replicas": 7, "theirs": 1, "a": {"b": 1}}}
    assert removed_fields.without(live, {"spec": {"replicas": 2, "a": {"b": 1}}}, {"spec": {}})["spec"] == spec


def test_what_flux_skips_or_decrypts_is_not_planned(plan):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "c-ca"}, "data": {"k": "ENC[]"}}
    base = [*BASE, secret | {"sops": {"mac": "ENC[]"}}]
    skipped = with_metadata([m.deployment(replicas=0)], "MachineDeployment", labels={f"{FLUX}/ssa": "IfNotPresent"})
    found = plan([*without("MachineDeployment", objects=base), *skipped], base=base)
    assert (found["objects"], counts(found), list(warnings(found))) == ([], {}, ["not-synced"])


def test_without_a_base_what_apply_wrote_and_the_input_lost_is_named_and_fails_strict(run):
    saved = json.loads(json.dumps(backups.grown()).replace('"manager": "test"', '"manager": "capyard-apply"'))
    result = run(without("MachineDeployment"), "--strict", base=None, saved=saved)
    assert (result.status, "MachineDeployment default/c-md: `capyard apply` wrote it" in result.out) == (1, True)
    assert run([m.deployment()], "--strict", base=None, saved=saved).status == 0


def test_markdown_has_a_line_a_cluster_and_users_text_stays_text(run):
    text = "a|b \\| `c` <img src=x> @all [l](http://example.test)\n# h"
    changed = m.deployment(template={"metadata": {"annotations": {"note": text}}})
    out = run([*without("MachineDeployment"), changed, *m.sim_cluster("d")], "-o", "markdown").out
    html = MarkdownIt("commonmark").enable("table").render(out)
    assert (html.count("<tr>"), html.count("<td"), "<img" in html, "<a " in html) == (3, 12, False, False)
    assert "| `default/d` | 3 | 0 | 0 | 0 | The cluster is new |" in out
    assert "&lt;img src=x&gt; @all" in html.rpartition("<code>metadata.annotations.note")[2].partition("</code>")[0]


def test_markdown_reports_a_refusal(run):
    result = run([m.control_plane(replicas=2)], "-o", "markdown")
    assert (result.status, "would be refused" in result.out, "even number" in result.out) == (2, True, True)
