"""Asking for a plan, and holding it against what then happens."""

import json
from collections import Counter, defaultdict
from contextlib import suppress

from capyard.kube.patches import merge_patch
from tests.support import manifests as m
from tests.support import pools
from tests.support.kube import names

_OWNER_LABELS = {
    "KubeadmControlPlane": "cluster.x-k8s.io/control-plane-name",
    "MachineDeployment": "cluster.x-k8s.io/deployment-name",
    "MachineSet": "cluster.x-k8s.io/set-name",
    "MachinePool": pools.POOL_LABEL,
}


def as_input(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})


def ask(plane, namespace, objects=None):
    """What `capyard plan -o json` says of applying the objects, or of the present state."""
    file = () if objects is None else ("-f", "-")
    return json.loads(plane.run("plan", *file, "-n", namespace, "-o", "json", stdin=as_input(objects or ())).stdout)


def counts(plan):
    """Like {("c-md", "replace"): 2}."""
    found = Counter()
    for change in plan["changes"]:
        found[change["owner"]["name"], change["action"]] += change["count"]
    return dict(found)


def phases(plan):
    return [(change["phase"], change["owner"]["name"], change["action"]) for change in plan["changes"]]


def reasons(plan, owner):
    changes = (change for change in plan["changes"] if change["owner"]["name"] == owner)
    return [(each.get("field"), each.get("old"), each.get("new")) for change in changes for each in change["reasons"]]


def warnings(plan):
    return {warning["code"]: warning["message"] for warning in plan["warnings"]}


def happened(before, after):
    """The same counts, from the Machines before and after."""
    old, new = defaultdict(dict), defaultdict(dict)
    for machines, by_owner in ((before, old), (after, new)):
        for machine in machines:
            by_owner[_owner(machine)][machine["metadata"]["name"]] = machine
    found = Counter()
    for owner in {*old, *new}:
        gone, come = len(old[owner].keys() - new[owner].keys()), len(new[owner].keys() - old[owner].keys())
        found[owner, "replace"] = min(gone, come)
        found[owner, "create"], found[owner, "delete"] = come - gone, gone - come
        kept = old[owner].keys() & new[owner].keys()
        found[owner, "update"] = sum(_settings(old[owner][name]) != _settings(new[owner][name]) for name in kept)
    return dict(+found)


def assert_came_true(plan, before, after):
    actual = happened(before, after)
    assert counts(plan) == actual, json.dumps(plan, indent=1)
    for action, count in plan["summary"].items():
        assert count == sum(each for (_, what), each in actual.items() if what == action)


def _owner(machine):
    labels = machine["metadata"]["labels"]
    return next((labels[label] for label in _OWNER_LABELS.values() if label in labels), machine["metadata"]["name"])


def _settings(machine):
    metadata, spec = machine["metadata"], machine["spec"]
    annotations = {key: value for key, value in metadata.get("annotations", {}).items() if "capyard.dev/" not in key}
    return metadata["labels"], annotations, spec | {"providerID": None, "bootstrap": None}


class Edits:
    """The manifests of the cluster `c`, which each call of `next` changes in a few ways that can be carried out."""

    def __init__(self, rng, workers=3, pool=True):
        self._rng, self._most, self._minor, self._patch, self._serial = rng, workers, 33, 1, 0
        objects = m.sim_cluster("c", 1, rng.randint(1, workers), self._version)
        objects += pools.sim_pool(replicas=1, version=self._version) if pool else []
        self._objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}

    @property
    def objects(self):
        return list(self._objects.values())

    def next(self):
        ways = [self._upgrade, self._scale, self._scale, self._scale_control_plane, self._label, self._timeout]
        ways += [self._new_template, self._edit_template, self._command, self._strategy, self._add_deployment]
        for way in self._rng.sample(ways, self._rng.randint(1, 3)):
            self._serial += 1
            way()
        return self.objects

    @property
    def _version(self):
        return f"v1.{self._minor}.{self._patch}"

    def _workers(self, *kinds):
        return [key for key in self._objects if key[0] in (kinds or ("MachineDeployment", "MachinePool"))]

    def _change(self, key=("KubeadmControlPlane", "c-cp"), **spec):
        self._objects[key] = merge_patch(self._objects[key], {"spec": spec})

    def _add(self, obj):
        self._objects[obj["kind"], obj["metadata"]["name"]] = obj

    def _upgrade(self):
        self._minor += self._minor < 35 and self._rng.random() < 0.5
        self._patch += 1
        self._change(version=self._version)
        for key in self._workers():
            self._change(key, template={"spec": {"version": self._version}})

    def _scale(self):
        self._change(self._rng.choice(self._workers()), replicas=self._rng.randint(0, self._most))

    def _scale_control_plane(self):
        self._change(replicas=4 - self._objects["KubeadmControlPlane", "c-cp"]["spec"]["replicas"])

    def _label(self):
        self._in_place({"metadata": {"labels": {"round": str(self._serial)}}})

    def _timeout(self):
        self._in_place({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 100 + self._serial}}})

    def _in_place(self, template):
        if self._rng.random() < 0.5:
            self._change(machineTemplate=template)
        else:
            self._change(self._rng.choice(self._workers("MachineDeployment")), template=template)

    def _new_template(self):
        self._add(m.machine_template(name := f"hosts-{self._serial}"))
        self._in_place({"spec": {"infrastructureRef": {"name": name}}})

    def _edit_template(self):
        self._add(m.config_template("c-md", preKubeadmCommands=[f"echo {self._serial}"]))

    def _command(self):
        self._change(kubeadmConfigSpec={"preKubeadmCommands": [f"echo {self._serial}"]})

    def _strategy(self):
        surge, unavailable = self._rng.choice([(1, 0), (0, 1), (2, 1), ("50%", "50%")])
        strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
        self._change(self._rng.choice(self._workers("MachineDeployment")), rollout={"strategy": strategy})

    def _add_deployment(self):
        if ("MachineDeployment", "c-more") not in self._objects:
            self._add(m.deployment(replicas=self._rng.randint(1, self._most), version=self._version, name="c-more"))


class Expectation:
    """A plan of applying the objects, and the Machines that it was made for."""

    def __init__(self, plane, kube, objects):
        self._kube, self._before = kube, kube.list("Machine")
        self.plan = ask(plane, kube.namespace, objects)

    def check(self):
        """Call it once the cluster is complete. No status tells when the last update in place has been made."""
        with suppress(AssertionError):  # The comparison below says more.
            self._kube.wait(lambda: happened(self._before, self._kube.list("Machine")) == counts(self.plan), timeout=30)
        assert_came_true(self.plan, self._before, self._kube.list("Machine"))

    def check_upgrade(self, old, new):
        """An upgrade leaves nothing to chance: the order of the phases and every name must be right too."""
        self.check()
        first, second = self.plan["changes"]
        assert [(each["phase"], each["owner"]["kind"]) for each in (first, second)] == [
            (1, "KubeadmControlPlane"),
            (2, "MachineDeployment"),
        ]
        assert ("spec.version", old, new) in reasons(self.plan, first["owner"]["name"])
        assert reasons(self.plan, second["owner"]["name"]) == [("spec.template.spec.version", old, new)]
        assert sorted(first["machines"] + second["machines"]) == names(self._before)
        born = defaultdict(list)
        for machine in self._kube.list("Machine"):
            born[_owner(machine)].append(machine["metadata"]["creationTimestamp"])
        assert max(born[first["owner"]["name"]]) <= min(born[second["owner"]["name"]])
        assert not self.plan["warnings"]
