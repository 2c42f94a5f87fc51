"""Losing a namespace's objects as a disaster does, and bringing them back as Velero does."""

import copy
from contextlib import suppress
from typing import NamedTuple

from tests.support import manifests as m
from tests.support.kube import Refused, condition

VELERO_LABELS = {"velero.io/backup-name": "nightly", "velero.io/restore-name": "nightly-1"}
_DROPPED = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "generateName", "selfLink", "ownerReferences"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
_FIRST, _LAST = ["Secret", "ConfigMap"], ["Cluster", "ClusterResourceSet"]
_FOR_MOVE = {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}


def everything(kube):
    maps = [each for each in kube.list("ConfigMap") if each["metadata"]["name"] != "kube-root-ca.crt"]
    return [*kube.cluster_api_objects(), *kube.list("Secret"), *maps]


def address(obj):
    return obj["kind"], obj["metadata"]["name"]


def in_veleros_order(objects):
    def rank(obj):
        kind = obj["kind"]
        stage = (0, _FIRST.index(kind)) if kind in _FIRST else (2, _LAST.index(kind)) if kind in _LAST else (1, 0)
        return *stage, f"{kind.lower()}s.{obj['apiVersion']}", obj["metadata"]["name"]

    return sorted(objects, key=rank)


def as_restored(obj):
    metadata = {
        name: obj["metadata"][name]
        for name in ("name", "namespace", "annotations", "finalizers")
        if name in obj["metadata"]
    }
    metadata["labels"] = obj["metadata"].get("labels", {}) | VELERO_LABELS
    return {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}


def lose(kube):
    """Every object goes, and no controller or provider gets to clean up after it."""
    for cluster in kube.list("Cluster"):
        kube.patch("Cluster", cluster["metadata"]["name"], {"spec": {"paused": True}})
        kube.wait_for("Cluster", cluster["metadata"]["name"], "Paused")

    def gone():
        left = everything(kube)
        # Owners are stripped from all first, so that the collector marks nothing for a provider to act on.
        for obj in left:
            _patch(kube, obj, {"metadata": {"ownerReferences": None, "annotations": _FOR_MOVE}})
        for obj in sorted(left, key=lambda obj: obj["kind"] == "Cluster"):
            with suppress(Refused):
                kube.delete(_kind(obj), obj["metadata"]["name"])
            _patch(kube, obj, {"metadata": {"finalizers": None}})
        return not left

    kube.wait(gone, "every object to go")


def restore(kube, objects):
    """In the given order, and into this helper's namespace."""
    for obj in map(copy.deepcopy, objects):
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _DROPPED}
        managers = metadata.pop("managedFields", None)
        metadata |= {"namespace": kube.namespace, "labels": metadata.get("labels", {}) | VELERO_LABELS}
        obj.pop("status", None)
        try:
            kube.create(obj | {"metadata": metadata})
        except Refused as refusal:
            assert refusal.code == 409, refusal
            assert obj["metadata"]["name"].endswith("-kubeconfig"), f"{address(obj)} was made before it was restored"
        else:
            if managers:
                _patch(kube, obj, {"metadata": {"managedFields": managers}})


def held(kube, *phrases, reason=None, name="c"):
    """The message of the Cluster's hold, once it has them all."""

    def says_so():
        found = condition(kube.get("Cluster", name), "Held")
        fits = found["status"] == "True" and reason in (None, found["reason"])
        return fits and all(phrase in found["message"] for phrase in phrases) and found["message"]

    return kube.wait(says_so, f"a hold for {reason or 'any reason'} that names {phrases}")


def held_for_good(kube, *phrases, name="c"):
    """Like `held`, but also past the wait for another manager, so that only its findings keep the hold."""
    return kube.wait(lambda: "Checking" not in (message := held(kube, *phrases, name=name)) and message)


class Shape(NamedTuple):
    """What a restore must bring back unchanged."""

    owners: dict
    secrets: dict
    hosts: dict
    ledger: list

    @classmethod
    def of(cls, kube, site=None):
        objects = everything(kube)
        uids = {obj["metadata"]["uid"]: address(obj) for obj in objects}
        owners = {
            address(obj): sorted(
                (uids.get(ref["uid"], ("dead",)), ref["apiVersion"], ref.get("controller", False))
                for ref in obj["metadata"].get("ownerReferences", [])
            )
            for obj in objects
        }
        return cls(
            owners,
            {obj["metadata"]["name"]: obj["data"] for obj in objects if obj["kind"] == "Secret"},
            {obj["metadata"]["name"]: obj["spec"].get("providerID") for obj in objects if obj["kind"] == "Machine"},
            site.ledger() if site else [],
        )


def wait_until_as_before(kube, before, site, name="c"):
    kube.wait_for("Cluster", name, "Held", "False")
    m.wait_until_complete(kube, name)
    with suppress(AssertionError):  # The comparison below says more.
        kube.wait(lambda: Shape.of(kube, site) == before, timeout=30)
    assert Shape.of(kube, site)._asdict() == before._asdict()


def _kind(obj):
    return f"{obj['apiVersion']}/{obj['kind']}"


def _patch(kube, obj, body):
    try:
        kube.patch(_kind(obj), obj["metadata"]["name"], body)
    except Refused as refusal:
        if refusal.code != 404:
            raise
