"""`capyard run --only guards`, in front of controllers that are not ours."""

import pytest

from capyard.api.crds import all_crds
from tests.behaviour.test_saved_yaml import config_map, has_record, owners, reference
from tests.support import manifests as m
from tests.support.bare import running
from tests.support.kube import Refused, condition, names
from tests.support.plane import Plane
from tests.support.restores import everything
from tests.support.teardown import PRE_TERMINATE, PROTECT, Marks, annotate, refusal
from tests.support.upstream import dev_cluster, wait_until_running

REGISTRATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def test_the_guards_run_on_anybodys_crds_and_start_no_controller(bare, tmp_path):
    kube, log = bare.kube(), tmp_path / "run.log"
    crds = [crd for crd in all_crds() if crd["spec"]["names"]["kind"] in ("Cluster", "Machine")]
    for crd in crds:
        stored = [version for version in crd["spec"]["versions"] if version["storage"]]
        kube.apply(crd | {"spec": crd["spec"] | {"versions": stored, "conversion": {"strategy": "None"}}})
    kube.wait(lambda: kube.list("Cluster") == kube.list("Machine") == [])
    cluster, child = m.cluster(), config_map("child")
    child["metadata"]["ownerReferences"] = [reference(cluster)]

    with running(Plane(tmp_path), log, "--only", "guards", "--kubeconfig", bare.kubeconfig):
        assert [names(kube.list(kind)) for kind in REGISTRATIONS] == [["capyard-guards"]] * 2
        kube.wait(lambda: has_record(kube.create(child, dry_run=True)))
        assert "ownerReferences" not in kube.create(child)["metadata"]
        cluster = kube.create(cluster)
        kube.wait(lambda: owners(kube, "ConfigMap", "child") == [reference(cluster)])
        assert "finalizers" not in annotate(kube, "Cluster", "c", {PROTECT: "true"})["metadata"]
        assert f"{PROTECT}-" in refusal(kube, "Cluster", "c")
    assert "delete mutatingwebhookconfiguration,validatingwebhookconfiguration capyard-guards" in log.read_text()
    with pytest.raises(Refused, match=r"failed calling webhook .owners\.guards"):
        kube.create(child, dry_run=True)
    kube.create(config_map("unrelated"))


@pytest.mark.e2e
def test_behind_the_guards_upstream_keeps_its_hosts_and_its_order(upstream, tmp_path):
    kube = upstream.kube()
    with running(Plane(tmp_path), tmp_path / "run.log", "--only", "guards", "--kubeconfig", upstream.kubeconfig):
        kube.apply(dev_cluster(workers=1))
        wait_until_running(kube, machines=2)
        (worker,) = names(kube.list("Machine", labels="pool=c-md"))
        marks, before = Marks(kube, "DevMachine", "DevCluster"), owners(kube, "DevMachine", worker)
        dead = {"metadata": {"ownerReferences": [before[0] | {"uid": "dead"}]}}
        assert kube.patch("DevMachine", worker, dead)["metadata"]["ownerReferences"] == before

        annotate(kube, "Machine", worker, {PRE_TERMINATE: ""})
        kube.delete("Cluster", "c", "Foreground")
        kube.wait(lambda: PRE_TERMINATE in condition(kube.get("Machine", worker), "Deleting")["message"])
        assert "must go first" in refusal(kube, "DevCluster", "c")
        assert marks.in_order() == []
        annotate(kube, "Machine", worker, {PRE_TERMINATE: None})
        kube.wait(lambda: not everything(kube), timeout=150)
        assert [name[:4] for _, name in marks.in_order()] == ["c-md", "c-cp", "c"]
