"""Owner references whose UIDs are dead, and adoption on evidence, on a real API server with its garbage collector."""

import json
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.behaviour.test_addons import resource_set
from tests.support import manifests as m
from tests.support.foreign import install
from tests.support.kube import Refused, condition, names
from tests.support.pools import sim_pool
from tests.support.restores import Shape, everything, in_veleros_order, lose, restore, wait_until_as_before
from tests.support.teardown import PRE_TERMINATE, annotate

RECORD, UNLINKED = "capyard.dev/owners", "capyard.dev/unlinked"
DEPLOYMENT_NAME = "cluster.x-k8s.io/deployment-name"


def kubectl_apply(plane, objects, *flags):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return plane.kubectl("apply", *flags, "-f", "-", stdin=listing)


def without(obj, *fields):
    return obj | {"metadata": {name: value for name, value in obj["metadata"].items() if name not in fields}}


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


def reference(obj, **changes):
    named = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"]}
    return named | {"uid": obj["metadata"].get("uid", "dead")} | changes


def owners(kube, kind, name):
    return kube.get(kind, name)["metadata"].get("ownerReferences", [])


def has_record(obj):
    return RECORD in obj["metadata"].get("annotations", {}) or UNLINKED in obj["metadata"].get("labels", {})


@pytest.mark.e2e
def test_saved_yaml_costs_no_host_whether_applied_to_an_empty_namespace_or_over_the_live_objects(plane, kube):
    kube.apply(m.sim_cluster(workers=1), m.standalone_machine("alone"), sim_pool(replicas=1))
    m.wait_until_complete(kube)
    kube.wait_for("MachinePool", "c-mp", "Available")
    kube.settle()
    site = m.site_of(plane, kube)
    before, saved = Shape.of(kube, site), [without(obj, "managedFields") for obj in everything(kube)]
    lose(kube)
    plane.restart("controllers")

    random.Random(5).shuffle(saved)
    assert "It is linked to the Machine of that name" in kubectl_apply(plane, saved).stderr
    wait_until_as_before(kube, before, site)
    kube.wait(lambda: not any(map(has_record, everything(kube))))

    exported = [without(obj, "uid", "resourceVersion", "creationTimestamp", "generation") for obj in saved]
    for flags in (("--server-side", "--force-conflicts"), ()):
        kubectl_apply(plane, exported, *flags)
        wait_until_as_before(kube, before, site)

    kube.delete("Cluster", "c")
    kube.wait(lambda: not everything(kube))
    assert not site.living_hosts()


def test_a_providers_private_edges_are_linked_when_their_owners_arrive_and_real_garbage_is_collected(kube):
    api = f"p{secrets.token_hex(3)}.example.com/v1"
    crd, disk = install(kube, api, "Disk", "v1beta2"), f"{api}/Disk"
    parent, theirs = m.manifest(api, "Disk", "parent", {}), kube.create(config_map("theirs"))
    child = m.manifest(api, "Disk", "child", {}, ownerReferences=[reference(parent, controller=True)])
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key", "ownerReferences": [reference(child)]}}
    secret["metadata"]["ownerReferences"].append(reference(theirs))
    kube.wait(lambda: has_record(kube.create(child, dry_run=True)), "the guards to learn of the new group")

    assert kube.create(secret)["metadata"]["ownerReferences"] == [reference(theirs)]
    child = kube.create(child)
    kube.wait(lambda: owners(kube, "Secret", "key") == [reference(theirs), reference(child)])
    assert has_record(kube.get(disk, "child"))
    parent = kube.create(parent)
    kube.wait(lambda: owners(kube, disk, "child") == [reference(parent, controller=True)])
    assert not any(map(has_record, (kube.get(disk, "child"), kube.get("Secret", "key"))))

    kube.delete("ConfigMap", "theirs")
    kube.delete(disk, "parent")
    kube.create(m.manifest(api, "Disk", "parent", {}))
    kube.wait_gone("Secret", "key")
    kube.delete("CustomResourceDefinition", crd)


@pytest.mark.e2e
def test_deployments_with_bare_selectors_get_their_own_sets_back_and_a_conflict_adopts_nothing(plane, kube):
    bare = {"selector": {"matchLabels": {"pool": None}}, "template": {"metadata": {"labels": {"pool": None}}}}
    kube.apply(m.sim_cluster(workers=None), [m.deployment(replicas=1, name=name, **bare) for name in "xyz"])
    m.wait_until_complete(kube)
    kube.settle()
    assert kube.get("MachineDeployment", "x")["spec"]["selector"] == {"matchLabels": {m.CLUSTER_LABEL: "c"}}
    site = m.site_of(plane, kube)
    before, saved = Shape.of(kube, site), in_veleros_order(everything(kube))
    lose(kube)
    restore(kube, [obj for obj in saved if obj["metadata"]["name"] != "z"])
    kube.wait(lambda: sum("ownerReferences" in obj["metadata"] for obj in kube.list("MachineSet")) == 2)
    restore(kube, [obj for obj in saved if obj["metadata"]["name"] == "z"])
    wait_until_as_before(kube, before, site)

    (contested,) = names(kube.list("MachineSet", labels=f"{DEPLOYMENT_NAME}=x"))
    kube.patch("MachineSet", contested, {"metadata": {"ownerReferences": None, "labels": {DEPLOYMENT_NAME: None}}})
    kube.wait(lambda: contested in condition(kube.get("MachineDeployment", "x"), "ScalingUp")["message"])
    assert DEPLOYMENT_NAME in condition(kube.get("MachineDeployment", "x"), "ScalingUp")["message"]
    assert not any(ref.get("controller") for ref in owners(kube, "MachineSet", contested))
    kube.patch("MachineSet", contested, {"metadata": {"labels": {DEPLOYMENT_NAME: "x"}}})
    wait_until_as_before(kube, before, site)


def test_repair_reaches_add_on_sources_and_what_is_being_deleted_but_no_secret_of_the_users(kube):
    users = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "c-ca", "labels": {m.CLUSTER_LABEL: "c"}}}
    once = resource_set("once", "ApplyOnce", ("ConfigMap", "addon"), ("Secret", "c-ca"))
    kube.apply(users, config_map("addon"), once, m.cluster(control_plane=False), m.standalone_machine("alone"))
    annotate(kube, "Machine", "alone", {PRE_TERMINATE: ""})
    children = (("ConfigMap", "addon"), ("Machine", "alone"), ("SimMachine", "alone"))

    def all_owned():
        found = [owners(kube, *child) for child in children]
        return all(found) and found

    before = kube.wait(all_owned)
    kube.delete("Machine", "alone")
    for child in children:
        kube.patch(*child, {"metadata": {"ownerReferences": None}})
    assert kube.wait(all_owned) == before
    assert owners(kube, "Secret", "c-ca") == []


def test_what_others_add_while_we_repair_is_never_lost(kube):
    kube.apply(m.cluster(control_plane=False), m.machine_set(replicas=0))
    theirs = [kube.create(config_map(f"o{n}")) for n in range(15)]

    def edit(change):
        while True:
            metadata = kube.get("MachineSet", "c-ms")["metadata"]
            lists = change(metadata.get("ownerReferences", []), metadata.get("finalizers", []))
            patch = dict(zip(("ownerReferences", "finalizers"), lists, strict=True))
            with suppress(Refused):
                version = {"resourceVersion": metadata["resourceVersion"]}
                return kube.patch("MachineSet", "c-ms", {"metadata": patch | version})

    def strip_ours_and_add(other):
        edit(lambda refs, held: ([r for r in refs if r["kind"] != "Cluster"], [f for f in held if "example" in f]))
        edit(lambda refs, held: ([*refs, reference(other)], [*held, f"example.com/{other['metadata']['name']}"]))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(strip_ours_and_add, theirs))
    kube.wait(lambda: sorted(ref["name"] for ref in owners(kube, "MachineSet", "c-ms")) == ["c", *names(theirs)])
    finalizers = {"cluster.x-k8s.io/machineset", *(f"example.com/{name}" for name in names(theirs))}
    assert set(kube.get("MachineSet", "c-ms")["metadata"]["finalizers"]) == finalizers
