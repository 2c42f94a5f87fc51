import msgspec
import pytest

from capyard.kube.objects import Unstructured
from capyard.ownership.key_secrets import required
from tests.support import manifests as m
from tests.support.objects import having, machine, stamped
from tests.support.views import model_of

API = "controlplane.cluster.x-k8s.io/v1beta2"
KUBEADM, K3S = {"ca", "etcd", "proxy", "sa"}, {"ca", "cca", "etcd", "token"}


def asked(kind=None, config=None, spec=None, annotations=None, stamp="c", present=True):
    cluster = stamped(m.cluster(control_plane=False), stamp)
    cluster = having(cluster, spec={"controlPlaneRef": m.ref(API, kind, "p")}) if kind else cluster
    plane = having(m.manifest(API, kind, "p", spec or {}), annotations=annotations) if kind and present else None
    machines = [having(machine("a"), spec={"bootstrap": {"configRef": {"kind": config}}})] if config else []
    return set(required(model_of(cluster), plane and msgspec.convert(plane, Unstructured), [*map(model_of, machines)]))


@pytest.mark.parametrize(
    ("family", "purposes"),
    [("Kubeadm", KUBEADM), ("KThrees", K3S), ("RKE2", K3S | {"peer-etcd"}), ("Talos", {"talos"})],
)
def test_a_known_provider_is_told_by_its_control_plane_or_by_its_machines_alone(family, purposes):
    assert asked(f"{family}ControlPlane") == purposes
    assert asked(f"{family}ControlPlane", present=False) == purposes
    assert asked(config=f"{family}Config") == purposes
    assert asked("FarPlane", f"{family}Config") == purposes


def test_keys_that_a_provider_is_told_not_to_generate_are_not_asked_for():
    legacy = {"controlplane.cluster.x-k8s.io/legacy": ""}
    assert asked("RKE2ControlPlane", "RKE2Config", annotations=legacy) == {"ca", "cca", "token"}
    inline = {"controlPlaneConfig": {"controlplane": {"generateType": "none"}}}
    assert asked("TalosControlPlane", "TalosConfig", inline) == set()


def test_an_unknown_control_plane_on_machines_needs_its_ca_even_while_they_are_late():
    assert asked("FarPlane", "FarConfig") == {"ca"}
    assert asked("FarPlane", spec={"machineTemplate": {"spec": {}}}) == {"ca"}


@pytest.mark.parametrize(
    ("stamp", "purposes"),
    [("c", set()), ("c/external", set()), ("copied/0123456789abcdef", set()), ("c/0123456789abcdef", {"ca"})],
)
def test_a_control_plane_with_no_machines_needs_a_ca_only_if_it_is_known_to_have_had_one(stamp, purposes):
    assert asked("AWSManagedControlPlane", stamp=stamp) == purposes
