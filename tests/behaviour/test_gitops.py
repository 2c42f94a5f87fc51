"""The guards on a cluster where a GitOps tool applies what `capyard install --print` gave, again and again."""

import pytest

from capyard.kube import yaml
from capyard.plane.ports import free_ports
from tests.behaviour.test_protection import CRD, GUARDS, is_listed, objection
from tests.support import manifests as m
from tests.support import protection as p
from tests.support.bare import running
from tests.support.foreign import install
from tests.support.plane import Plane
from tests.support.teardown import PROTECT

FAR = "far.example.com/v1"


def printed_registrations(user, *flags):
    documents = yaml.load_all(user.run("install", "--print", *flags).stdout.encode(), "printed")
    return [each.value for each in documents if each.value["kind"].endswith("WebhookConfiguration")]


def stored(kube, objects):
    return [kube.get(obj["kind"], obj["metadata"]["name"])["webhooks"] for obj in objects]


def as_it_once_was(webhook):
    """With each provider's kinds among the printed rules, and no word of routine deletions."""
    rule = webhook["rules"][0] | {"apiGroups": ["cluster.x-k8s.io"], "resources": ["clusters"]}
    return webhook | {
        "rules": [rule, rule | {"apiGroups": ["far.example.com"], "resources": ["farclusters"]}],
        "matchConditions": [each for each in webhook["matchConditions"] if each["name"] != "not-routine"],
        "namespaceSelector": {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]},
    }


def test_a_sync_changes_nothing_and_an_upgrade_keeps_the_operators_selectors(bare, tmp_path):
    user, kube, (port,) = Plane(tmp_path), bare.kube(), free_ports(1)
    address, target = ("--webhook-url", f"https://127.0.0.1:{port}"), ("--kubeconfig", bare.kubeconfig)
    flags = ("--only", "controllers,sim", *address)
    user.run("install", *flags, *target)
    printed = printed_registrations(user, *flags)
    deletion, namespaces, *_ = kube.get(*GUARDS)["webhooks"]
    kube.patch(*GUARDS, {"webhooks": [old := as_it_once_was(deletion), namespaces]})
    install(kube, FAR, "FarCluster", "v1beta2")

    with running(user, tmp_path / "run.log", *flags, *target):
        upgraded = {each["name"]: each for each in kube.get(*GUARDS)["webhooks"]}
        assert upgraded[old["name"]]["rules"] == deletion["rules"]
        assert upgraded[f"providers.{old['name']}"]["namespaceSelector"] == old["namespaceSelector"]

        cluster = p.protected(m.cluster(control_plane=False, infrastructureRef=m.ref(FAR, "FarCluster", "c")))
        kube.apply(m.manifest(FAR, "FarCluster", "c", {}), cluster)
        kube.wait(lambda: is_listed(kube, "Secret/default/c-ca"))
        before = stored(kube, printed)
        for dry_run in (True, False, True):  # Flux takes whatever a dry run would change for drift.
            assert [obj["webhooks"] for obj in kube.apply(printed, manager="flux", dry_run=dry_run)] == before
        assert PROTECT in objection(kube, f"{FAR}/FarCluster", "c")

    # Installing again while nothing runs forgets no protected Cluster.
    user.run("install", *flags, *target)
    assert stored(kube, printed) == before


@pytest.mark.parametrize("name", ["capyard-guards", "capyard-validation"])
def test_an_edit_of_what_is_capyards_is_mended(plane, kube, name):
    """The shared plane's controllers have only the printed rights."""
    kind = GUARDS[0]
    before = kube.get(kind, name)["webhooks"]
    first = before[0] | {"rules": [before[0]["rules"][0] | {"resources": ["nothing"]}]}
    kube.patch(kind, name, {"webhooks": [first, *before[1:]]})
    kube.wait(lambda: kube.get(kind, name)["webhooks"][0] == before[0], timeout=20)


def test_a_providers_webhooks_come_back_after_the_printed_ones_have_replaced_them(plane, kube):
    crd = install(kube, FAR, "FarCluster", "v1beta2")
    kube.apply(m.manifest(FAR, "FarCluster", "c", {}))
    kube.wait(lambda: objection(kube, CRD, crd))
    printed = [each for each in kube.get(*GUARDS)["webhooks"] if not each["name"].startswith("providers.")]
    kube.patch(*GUARDS, {"webhooks": printed})
    kube.wait(lambda: "far.example.com" in str(kube.get(*GUARDS)["webhooks"]), timeout=20)
    kube.delete(f"{FAR}/FarCluster", "c")
    kube.delete(CRD, crd)
