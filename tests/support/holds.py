"""One small cluster in each state of its hold, for testing decisions."""

from datetime import timedelta

from capyard.api import keys
from capyard.controllers.cluster import controllers
from capyard.controllers.topology.decide import decide as topology
from capyard.engine.observations import Unknown
from capyard.engine.steps import Repair
from capyard.hold import history, resume_tokens, rules
from capyard.hold.evidence import PROBE_ANNOTATION, ServesKubernetes
from capyard.hold.probe import Stopwatch
from capyard.kube.objects import Key, to_json
from tests.support import manifests as m
from tests.support.objects import decide, having, kept, machine, reported, secret, stamped, subject
from tests.support.views import NOW, steps_of, view_of
from tests.support.views import PLANE as HERE

CONTROLLER, OWNERSHIP_SYNC, _ = controllers(topology)
UID = "uid-Cluster-c"
STAMP, CUSTODY, RECORD = keys.STAMP + UID, keys.CUSTODY + UID, keys.MANAGER + UID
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
COMPLETE = [SITE, PLANE, m.machine_template("c-cp"), FIRST, *m.standalone_machine("cp")[:2], *KEYS]
OWN = stamped(BARE, f"c/{history.ca_hash(view_of(*KEYS), Key('ns', 'c'))}")
LAST_RELEASES = having(OWN, annotations={RECORD: None})
SET = kept(m.machine_set(replicas=0), BARE)
TEMPLATES = [m.machine_template("c-md"), m.config_template("c-md")]


def node(name, *, asked=False, ready=True, owner=None, machine=True):
    pointers = {keys.NODE_MACHINE: name} if machine else {}
    pointers |= {} if asked else {PROBE_ANNOTATION: "ns"}
    pointers |= {keys.NODE_OWNER_KIND: owner[0], keys.NODE_OWNER_NAME: owner[1]} if owner else {}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return {"kind": "Node", "metadata": {"name": name, "annotations": pointers}, "status": status}


def claim(uid=UID, plane=HERE, epoch=1, state="owned", cluster="ns/c", former=""):
    """With no plane, in format 1."""
    data = {"format": "2", "plane": plane, "epoch": str(epoch), "state": state, "cluster": cluster} if plane else {}
    metadata = {"name": "capyard-manager", "namespace": "kube-system"}
    return {"kind": "ConfigMap", "metadata": metadata, "data": data | {"uid": uid, "former": former}}


def recorded(cluster, state, epoch=1, plane=HERE):
    return having(cluster, annotations={RECORD: f"{state}/{plane}/{epoch}"})


def noted(cluster, custody):
    return having(cluster, annotations={CUSTODY: custody})


ALONE, SILENCE = noted(RESTORED, "silent/cp"), [node("cp", asked=True)]


def look(cluster, *objects, after=0, answers=False, by=CONTROLLER, **options):
    observed = {Stopwatch: None, ServesKubernetes: answers}
    return decide(by, cluster, *objects, now=NOW + timedelta(seconds=after), observed=observed, **options)


def written(outcome):
    return {key: value for step in steps_of(outcome, Repair) for key, value in step.annotations.items()}


def held(outcome):
    return reported(outcome, "Held")


def with_token(cluster, outcome):
    key, token = resume_tokens.offered(held(outcome).message)
    return having(cluster, {"conditions": to_json([held(outcome)])}, annotations={key: token})


def hold_reason(obj, *objects, answers=False, **options):
    view = view_of(obj, *objects, observed={ServesKubernetes: answers}, **options)
    denied = rules.hold_reason(view, subject(view, obj))
    return denied.why if denied else ""
