from datetime import timedelta

import pytest

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.controllers.cluster import CONTROLLERS, waivers
from capyard.controllers.cluster.rivals import AnnotateNode, Stopwatch
from capyard.controllers.common import identity
from capyard.controllers.common.claims import TakeClaim
from capyard.controllers.common.evidence import QUESTION, ServesKubernetes
from capyard.engine.knowledge import Unknown, Unreadable
from capyard.engine.steps import Repair
from capyard.kube.objects import Key, to_json
from tests.support import manifests as m
from tests.support.control_planes import Scene
from tests.support.objects import DELETED, decide, having, kept, machine, reported, secret, stamped, subject
from tests.support.pools import machine_pool
from tests.support.views import NOW, crd_of, steps_of, view_of

CONTROLLER, WATCHMAN = CONTROLLERS
UID = "uid-Cluster-c"
STAMP, CUSTODY = keys.STAMP + UID, keys.CUSTODY + UID
ENDPOINT = {"host": "127.0.0.1", "port": 1}
DOWN = Unknown("refused", NOW)
ETCD = {"endpoints": ["https://127.0.0.1:1"], "caFile": "a", "certFile": "b", "keyFile": "c"}
EXTERNAL_ETCD = {"clusterConfiguration": {"etcd": {"external": ETCD}}}

BARE = m.cluster(controlPlaneEndpoint=ENDPOINT)
RESTORED = having(kept(BARE), annotations={f"{keys.STAMP}earlier": "c/abc"})
SITE = kept(m.infra_cluster(controlPlaneEndpoint=ENDPOINT), BARE)
PLANE = kept(m.control_plane(kubeadmConfigSpec=EXTERNAL_ETCD), BARE)
FIRST = having(kept(machine("cp", labels={m.CONTROL_PLANE_LABEL: ""}), PLANE, True), spec={"providerID": "sim://s/cp"})
KEYS = [secret(f"c-{purpose}") for purpose in keys.KEY_SECRETS]
WHOLE = [SITE, PLANE, m.machine_template("c-cp"), FIRST, *m.standalone_machine("cp")[:2], *KEYS]
OWN = stamped(BARE, f"c/{identity.ca_hash(view_of(*KEYS), Key('ns', 'c'))}")
SET = kept(m.machine_set(replicas=0), BARE)
TEMPLATES = [m.machine_template("c-md"), m.config_template("c-md")]


def node(name, *, asked=False, ready=True, owner=None, machine=True):
    pointers = {keys.NODE_MACHINE: name} if machine else {}
    pointers |= {} if asked else {QUESTION: "ns"}
    pointers |= {keys.NODE_OWNER_KIND: owner[0], keys.NODE_OWNER_NAME: owner[1]} if owner else {}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"kind": "Node", "metadata": {"name": name, "annotations": pointers}, "status": status}


def claim(uid, former=""):
    metadata = {"name": "capyard-manager", "namespace": "kube-system"}
    return {"kind": "ConfigMap", "metadata": metadata, "data": {"uid": uid, "former": former}}


def noted(cluster, custody):
    return having(cluster, annotations={CUSTODY: custody})


ALONE, SILENCE = noted(RESTORED, "silent/cp"), [node("cp", asked=True)]


def look(cluster, *objects, after=0, answers=False, **options):
    observed = {Stopwatch: None, ServesKubernetes: answers}
    return decide(CONTROLLER, cluster, *objects, now=NOW + timedelta(seconds=after), observed=observed, **options)


def written(outcome):
    return {key: value for step in steps_of(outcome, Repair) for key, value in step.annotations.items()}


def held(outcome):
    return reported(outcome, "Held")


def waived(cluster, outcome):
    key, token = waivers.offered(held(outcome).message)
    return having(cluster, {"conditions": to_json([held(outcome)])}, annotations={key: token})


def restraint(obj, *objects, answers=False, **options):
    view = view_of(obj, *objects, observed={ServesKubernetes: answers}, **options)
    return identity.restraint(view, subject(view, obj))


def test_taking_over_asks_waits_claims_and_only_then_stamps():
    asking = look(RESTORED, *WHOLE, workload=[node("cp")])
    assert [step.annotations for step in steps_of(asking, AnnotateNode)] == [{QUESTION: None}]
    assert written(asking) == {CUSTODY: "asked/cp"}

    waiting = look(noted(RESTORED, "asked/cp"), *WHOLE, workload=SILENCE, after=4)
    assert (steps_of(waiting), waiting.wake_at) == ([], NOW + timedelta(seconds=5))
    assert written(look(noted(RESTORED, "asked/cp"), *WHOLE, workload=SILENCE, after=5)) == {CUSTODY: "silent/cp"}

    take, stamp = steps_of(look(ALONE, *WHOLE, workload=SILENCE))
    assert (take.uid, take.predecessors) == (UID, ("earlier",))
    assert stamp.annotations == {CUSTODY: None, STAMP: OWN["metadata"]["annotations"][STAMP]}


@pytest.mark.parametrize("custody", ["asked/cp", "silent/cp"])
def test_a_back_pointer_that_comes_back_is_another_manager(custody):
    assert written(look(noted(RESTORED, custody), *WHOLE, workload=[node("cp")])) == {CUSTODY: "answered/cp"}


def test_a_manager_that_has_answered_gets_half_a_minute_to_come_back():
    contested = noted(RESTORED, "answered/cp")
    assert held(look(contested, *WHOLE, workload=[node("cp")])).reason == "AnotherManager"
    assert len(steps_of(look(contested, *WHOLE, workload=[node("cp")], after=10), AnnotateNode)) == 1
    assert steps_of(look(contested, *WHOLE, workload=SILENCE, after=29)) == []
    assert written(look(contested, *WHOLE, workload=SILENCE, after=30)) == {CUSTODY: "silent/cp"}
    assert steps_of(look(contested, *WHOLE, workload=DOWN, after=3600)) == []


def test_once_a_drill_is_being_deleted_no_outage_of_the_original_frees_its_hosts():
    going = having(noted(RESTORED, "answered/cp"), deletionTimestamp=DELETED)
    outcome = look(going, *WHOLE, workload=SILENCE, after=3600)
    assert CUSTODY not in written(outcome)
    assert "--keep-hosts" in held(outcome).message


def test_resuming_beside_a_live_manager_takes_the_claim_but_waits_for_silence():
    contested, inside = noted(RESTORED, "answered/cp"), [node("cp"), claim("earlier")]
    urged = waived(contested, look(contested, *WHOLE, workload=inside))
    assert [type(step) for step in steps_of(look(urged, *WHOLE, workload=inside))] == [TakeClaim]
    assert STAMP not in written(look(urged, *WHOLE, workload=[node("cp"), claim(UID)], after=3600))


def test_a_waiver_given_before_the_other_manager_was_seen_takes_nothing_from_it():
    inside = [node("cp"), node("stray"), claim("earlier")]
    urged = noted(waived(RESTORED, look(RESTORED, *WHOLE, workload=inside)), "answered/cp")
    assert steps_of(look(urged, *WHOLE, workload=inside)) == []


def test_a_plane_that_was_replaced_holds_notes_it_and_asks_nothing():
    inside = [node("cp"), claim("later", former=UID)]
    outcome = look(OWN, *WHOLE, workload=inside)
    assert (held(outcome).reason, steps_of(outcome)) == ("Replaced", [])
    assert written(decide(WATCHMAN, having(OWN, spec={"paused": True}), *WHOLE, workload=inside)) == {
        CUSTODY: "replaced"
    }
    assert held(look(noted(OWN, "replaced"), *WHOLE, workload=DOWN)).reason == "Replaced"


def test_a_cluster_that_was_resumed_while_unreachable_is_asked_about_once_it_answers():
    assert written(look(OWN, *WHOLE, workload=[node("cp"), claim("earlier")])) == {CUSTODY: "asked/cp"}


def test_a_running_cluster_gets_its_claim_once():
    assert [type(step) for step in steps_of(look(OWN, *WHOLE, workload=[node("cp")]))] == [TakeClaim]
    assert steps_of(look(OWN, *WHOLE, workload=[node("cp"), claim(UID)])) == []


@pytest.mark.parametrize("missing", WHOLE, ids=lambda obj: f"{obj['kind']} {obj['metadata']['name']}")
def test_a_restored_cluster_is_held_for_any_one_missing_object_and_names_it(missing):
    crds = [crd_of(m.SIM, kind) for kind in ("SimCluster", "SimMachine", "SimMachineTemplate")]
    outcome = look(ALONE, *crds, *(obj for obj in WHOLE if obj is not missing), workload=SILENCE)
    assert steps_of(outcome) == []
    assert f"{missing['kind']} {missing['metadata']['name']}" in held(outcome).message


@pytest.mark.parametrize(("annotation", "seconds"), [(None, 120), ("7", 7), ("soon", 120)])
def test_a_set_that_is_short_holds_a_restored_cluster_until_nothing_more_arrives(annotation, seconds):
    objects = [*WHOLE, *TEMPLATES, having(kept(m.machine_set(), BARE), creationTimestamp=NOW.isoformat())]
    cluster = having(ALONE, annotations={keys.RESTORE_WAIT: annotation})
    early = look(cluster, *objects, workload=SILENCE)
    assert (steps_of(early), early.wake_at) == ([], NOW + timedelta(seconds=seconds))
    assert STAMP in written(look(cluster, *objects, workload=SILENCE, after=seconds))


def test_an_apply_once_add_on_waits_for_its_record():
    spec = {"clusterSelector": {"matchLabels": {m.CLUSTER_LABEL: "c"}}, "resources": []}
    addon = m.manifest("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet", "cni", spec)
    assert "ClusterResourceSetBinding c" in held(look(ALONE, *WHOLE, addon, workload=SILENCE)).message
    assert STAMP in written(look(ALONE, *WHOLE, having(addon, spec={"strategy": "Reconcile"}), workload=SILENCE))


def test_an_etcd_member_without_a_machine_holds_a_restored_cluster():
    def findings(scene):
        scene.cluster_annotations = {f"{keys.STAMP}earlier": "c/abc"}
        view = scene.view()
        return held(CONTROLLER.decide(view.get(Cluster, Key("ns", "c")), view, NOW, 0)).message

    scene = Scene.of("a", "b", "c")
    assert "etcd" not in findings(scene)
    scene.members["d"] = True
    assert "The etcd member d has no Machine" in findings(scene)


def test_resuming_takes_the_token_of_this_very_hold_and_releases_unknown_nodes():
    inside = [*SILENCE, node("stray")]
    resumed = waived(ALONE, look(ALONE, *WHOLE, workload=inside))
    outcome = look(resumed, *WHOLE, workload=inside)
    (release,) = steps_of(outcome, AnnotateNode)
    assert (release.node.name, release.annotations[keys.NODE_MACHINE]) == ("stray", None)
    assert STAMP in written(outcome)
    assert steps_of(look(resumed, *WHOLE, workload=[*SILENCE, node("another")])) == []
    assert steps_of(look(having(ALONE, annotations={keys.RESUME: "true"}), *WHOLE, workload=inside)) == []


def test_a_token_that_stays_in_git_lifts_no_later_hold_with_the_same_findings():
    inside = [node("cp"), node("stray"), claim(UID)]
    resumed = waived(OWN, look(OWN, *WHOLE, workload=inside))
    assert steps_of(look(resumed, *WHOLE, workload=inside, after=60))
    assert steps_of(look(resumed | {"status": {}}, *WHOLE, workload=inside, after=60)) == []


def test_a_resume_that_was_cut_short_is_finished():
    objects = [each for each in WHOLE if each is not SITE]
    resumed = waived(ALONE, look(ALONE, *objects, workload=[*SILENCE, node("a"), node("b")]))
    released = having(node("a", machine=False), annotations={keys.RELEASED: "a"})
    assert STAMP in written(look(resumed, *objects, workload=[*SILENCE, released, node("b")]))


def test_new_keys_take_the_annotation_that_says_so():
    objects = [each for each in WHOLE if each is not KEYS[0]]
    first = look(ALONE, *objects, workload=SILENCE)
    key, token = waivers.offered(held(first).message)
    assert key == keys.AS_NEW
    assert steps_of(look(having(ALONE, annotations={keys.RESUME: token}), *objects, workload=SILENCE)) == []
    assert written(look(waived(ALONE, first), *objects, workload=SILENCE)) == {CUSTODY: "anew", STAMP: "c"}


@pytest.mark.parametrize(
    ("stray", "expected"),
    [
        (node("x", owner=("MachineSet", "c-ms")), (True, False)),
        (node("x", owner=("MachineSet", "gone")), (True, True)),
        (node("x"), (True, True)),
        (node("x", ready=False), (False, False)),
        (node("x", machine=False), (False, False)),
        (node("x", owner=("MachinePool", "p")), (False, False)),
    ],
    ids=["its set", "an unknown set", "no owner", "not ready", "joined by hand", "a pool's"],
)
def test_a_ready_node_without_its_machine_holds_its_owner_or_else_the_cluster(stray, expected):
    objects, inside = [OWN, *WHOLE, SET], [node("cp"), stray, claim(UID)]
    found = [bool(restraint(each, *(o for o in objects if o is not each), workload=inside)) for each in (SET, PLANE)]
    assert tuple(found) == expected
    assert ("Node x points at Machine x" in held(look(*objects, workload=inside)).message) == expected[0]


@pytest.mark.parametrize(("listed", "is_held"), [([], True), (["sim://s/x"], False)])
def test_a_pool_is_held_for_a_ready_node_unless_its_provider_knows_the_host(listed, is_held):
    pool = kept(machine_pool(), BARE)
    hosts = m.manifest(m.SIM, "SimMachinePool", "c-mp", {"providerIDList": listed})
    stray = having(node("x", owner=("MachinePool", "c-mp")), spec={"providerID": "sim://s/x"})
    assert bool(restraint(pool, OWN, *WHOLE, hosts, workload=[node("cp"), stray, claim(UID)])) == is_held


def test_a_cluster_that_looks_new_is_held_for_good_once_its_endpoint_answers():
    new = stamped(BARE)
    assert not restraint(PLANE, new, SITE)
    assert restraint(PLANE, new, SITE, answers=True)
    assert written(look(new, SITE, PLANE, answers=True)) == {CUSTODY: "running"}
    assert restraint(PLANE, noted(new, "running"), *WHOLE[2:])


def test_a_cluster_is_not_taken_for_new_while_the_object_that_has_its_endpoint_cannot_be_read():
    young = stamped(m.cluster())
    assert restraint(PLANE, young, SITE, answers=True)
    with pytest.raises(Unreadable):
        restraint(PLANE, young, SITE, answers=True, unreadable=[SITE["kind"]])


def test_the_endpoint_of_a_cluster_that_we_start_or_that_another_provider_runs_may_answer():
    assert not restraint(PLANE, stamped(BARE), SITE, FIRST, answers=True)
    hosted = having(stamped(BARE), spec={"controlPlaneRef": {"kind": "HostedControlPlane"}})
    assert not restraint(SET, hosted, SITE, answers=True)


@pytest.mark.parametrize(
    ("cluster", "workload", "answers", "destroys"),
    [
        (OWN, [node("cp"), claim(UID)], True, True),
        (OWN, DOWN, True, True),
        (OWN, [node("cp"), claim("later", former=UID)], True, False),
        (noted(OWN, "replaced"), None, False, False),
        (RESTORED, [node("cp")], True, False),
        (noted(RESTORED, "asked/cp"), DOWN, False, False),
        (noted(RESTORED, "answered/cp"), None, False, False),
        (ALONE, SILENCE, True, True),
        (ALONE, None, True, True),
        (ALONE, [node("cp")], True, False),
        (RESTORED, DOWN, False, True),
        (RESTORED, None, True, False),
    ],
    ids=[
        "ours",
        "ours, unreachable",
        "replaced",
        "replaced, kubeconfig gone",
        "not asked yet",
        "lost in mid-question",
        "another answered, kubeconfig gone",
        "nobody answered",
        "nobody answered, kubeconfig gone",
        "a late answer",
        "dead",
        "running, but cannot be asked",
    ],
)
@pytest.mark.parametrize("whole_cluster", [False, True])
def test_a_deletion_destroys_no_host_that_may_be_another_planes(cluster, workload, answers, destroys, whole_cluster):
    cluster = having(cluster, deletionTimestamp=DELETED if whole_cluster else None)
    others = (each for each in WHOLE if each is not FIRST)
    why = restraint(having(FIRST, deletionTimestamp=DELETED), cluster, *others, workload=workload, answers=answers)
    assert not why if destroys else "--keep-hosts" in why


@pytest.mark.parametrize("provisioned", [False, True])
def test_deleting_a_cluster_that_only_looked_new_spares_the_infrastructure_that_it_found(provisioned):
    status = {"initialization": {"infrastructureProvisioned": provisioned}}
    cluster = having(noted(stamped(BARE), "running"), status, deletionTimestamp=DELETED)
    assert ("--keep-hosts" in restraint(cluster, SITE, PLANE, answers=True)) == provisioned


def test_a_node_without_its_machine_holds_a_cluster_whose_stamp_is_from_before_its_first_init():
    why = restraint(PLANE, stamped(BARE), *WHOLE[:1], *WHOLE[2:], workload=[node("later")], answers=True)
    assert "Nodes with no Machine" in why


@pytest.mark.parametrize("answers", [False, True])
def test_a_restored_cluster_with_no_machine_and_no_status_keeps_its_hosts_if_its_endpoint_answers(answers):
    pool = having(kept(machine_pool(), BARE), spec={"providerIDList": ["sim://s/a"]}, deletionTimestamp=DELETED)
    why = restraint(pool, having(RESTORED, deletionTimestamp=DELETED), SITE, answers=answers)
    assert ("capyard delete cluster c -n ns --keep-hosts" in why) == answers
