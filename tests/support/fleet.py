"""A fleet's rows as the in-memory world's objects give them, and what tests of the commands that show them share."""

import json

import msgspec

from capyard.api.kinds import MODELS
from capyard.kube import yaml
from capyard.query.fleet import causes, rows
from capyard.query.fleet.family import Family, families
from capyard.query.fleet.reading import PARTS
from tests.support import manifests

_MODELS = {model.KIND.kind: model for model in MODELS}


def objects_of(world, *kinds):
    found = (obj for obj in world.server.everything() if obj["kind"] in kinds)
    return [msgspec.json.decode(msgspec.json.encode(obj), type=_MODELS[obj["kind"]]) for obj in found]


def family_of(world):
    parts = objects_of(world, "KubeadmControlPlane", *(kind.kind for kind in PARTS))
    (family,) = families(objects_of(world, "Cluster"), parts)
    return family


def row_of(world, now):
    """The only cluster's row. If the Cluster speaks for itself, its parts must have nothing to add."""
    family = family_of(world)
    row = rows.of_cluster(family, now)
    if family.speaks_for_itself and not (row.paused or row.held):
        assert causes.of_cluster(family, now) == []
        assert rows.of_cluster(Family(family.cluster), now) == row
    return row


def mistyped(name="c-md"):
    """A KubeadmConfigTemplate with which the kubelet does not start."""
    flags = [{"name": "max-podz", "value": "50"}]
    return manifests.config_template(name, joinConfiguration={"nodeRegistration": {"kubeletExtraArgs": flags}})


def as_user(plane, kube, file, *rules):
    """Writes the kubeconfig of a user who has these rules in the helper's namespace, and no others."""
    rbac, name = "rbac.authorization.k8s.io/v1", {"metadata": {"name": file.name}}
    binding = {"roleRef": {"kind": "Role", "name": file.name}, "subjects": [{"kind": "User", "name": file.name}]}
    kube.apply({"apiVersion": rbac, "kind": "Role", "rules": rules} | name)
    kube.apply({"apiVersion": rbac, "kind": "RoleBinding"} | binding | name)
    config = yaml.load(plane.kubeconfig.read_bytes(), "kubeconfig")
    config["users"][0]["user"]["as"], config["contexts"][0]["context"]["namespace"] = file.name, kube.namespace
    file.write_text(json.dumps(config))
    return file
