"""Admission as the real API server drives it. The rules themselves are tested in tests/api."""

import json

import pytest

from capyard.api import keys
from capyard.api.admission import default
from capyard.api.admission.defaults import AUTOSCALER_BOUNDS
from capyard.kube.objects import dig
from tests.support.admissible import KINDS, minimal, patch_of
from tests.support.kube import Refused
from tests.support.plane import admission_off

MD, KCP = "MachineDeployment", "KubeadmControlPlane"
VERSIONS = {"Machine": "spec.version", KCP: "spec.version"} | dict.fromkeys(
    ("MachineSet", MD, "MachinePool"), "spec.template.spec.version"
)


def paused(kind, changes=None):
    """No controller acts on it, so only admission can have changed it."""
    obj = minimal(kind, changes)
    obj["metadata"]["annotations"] = {keys.PAUSED: "", **obj["metadata"].get("annotations", {})}
    return obj


def refusal(write, *arguments, **options):
    with pytest.raises(Refused) as raised:
        write(*arguments, **options)
    assert raised.value.code == 422
    return raised.value.message


def test_every_kind_is_stored_with_the_defaults_that_the_pure_function_gives(kube):
    for kind in KINDS:
        stored, expected = kube.create(minimal(kind), dry_run=True), default(minimal(kind)).object
        assert stored["spec"] == expected["spec"]
        assert stored["metadata"].get("labels") == expected["metadata"].get("labels")


def test_a_version_gains_its_v_on_every_apply_and_applying_it_again_changes_nothing(kube):
    for kind, path in VERSIONS.items():
        for generation, version in ((1, "1.33.1"), (1, "1.33.1"), (2, "1.33.2")):
            (stored,) = kube.apply(paused(kind, {path: version}))
            assert (dig(stored, *path.split(".")), stored["metadata"]["generation"]) == (f"v{version}", generation)


def test_an_object_stored_without_the_v_gains_it_with_any_edit(kube):
    with admission_off(kube):
        for kind, path in VERSIONS.items():
            stored = kube.create(paused(kind, {path: "1.33.1"} | own_selector(kind)))
            assert dig(stored, *path.split(".")) == "1.33.1"
    for kind, path in VERSIONS.items():
        edited = kube.patch(kind, "x", patch_of({"metadata.labels.edited": "yes"}))
        assert dig(edited, *path.split(".")) == "v1.33.1"


def own_selector(kind):
    """Without admission, nothing fills in this required field."""
    labels = {"a": "b"}
    changes = {"spec.selector.matchLabels": labels, "spec.template.metadata.labels": labels}
    return changes if kind in ("MachineSet", MD) else {}


def test_applying_without_replicas_keeps_the_autoscalers_number(kube):
    manifest = paused(MD, {"metadata.annotations": dict(zip(AUTOSCALER_BOUNDS, ("2", "9"), strict=True))})
    assert kube.apply(manifest)[0]["spec"]["replicas"] == 2
    kube.scale(MD, "x", 5)
    assert kube.apply(manifest)[0]["spec"]["replicas"] == 5


def test_kubectl_shows_every_fault_with_its_field(plane, kube):
    changes = {"spec.replicas": 2, "spec.version": "1.33", "spec.machineNaming.template": "x"}
    result = plane.kubectl(
        "create", "-n", kube.namespace, "-f", "-", stdin=json.dumps(minimal(KCP, changes)), check=False
    )
    heading, *causes = result.stderr.strip().splitlines()
    assert heading.strip() == 'The KubeadmControlPlane "x" is invalid:'
    assert {cause.split(":")[0] for cause in causes} == {f"* {field}" for field in changes}


def test_a_value_of_the_wrong_type_is_named_by_the_schema(kube):
    assert "spec.version" in refusal(kube.create, minimal("Machine", {"spec.version": 1.3}))
    assert "spec.rollout" in refusal(kube.create, minimal(MD, {"spec.rollout": "now"}))


def test_scaling_a_control_plane_with_stacked_etcd_needs_an_odd_number(kube):
    kube.create(paused(KCP, {"spec.replicas": 3, "spec.rollout.strategy.rollingUpdate.maxSurge": 0}))
    assert "use 3 or 5" in refusal(kube.scale, KCP, "x", 4)
    assert "greater than zero" in refusal(kube.scale, KCP, "x", 0)
    assert kube.scale(KCP, "x", 5)["spec"]["replicas"] == 5
    assert kube.warnings == []
    kube.scale(KCP, "x", 1)
    assert "needs at least 3 replicas" in kube.warnings[0]


def test_a_control_plane_with_external_etcd_scales_to_an_even_number(kube):
    etcd = {"endpoints": ["https://127.0.0.1:1"], "caFile": "a", "certFile": "b", "keyFile": "c"}
    kube.create(paused(KCP, {"spec.kubeadmConfigSpec.clusterConfiguration.etcd.external": etcd}))
    assert kube.scale(KCP, "x", 2)["spec"]["replicas"] == 2


def test_an_address_must_come_from_its_claims_pool_once_the_claim_exists(kube):
    mismatched = minimal("IPAddress", {"spec.poolRef.name": "other"})
    kube.create(mismatched, dry_run=True)
    kube.create(minimal("IPAddressClaim", {"metadata.name": mismatched["spec"]["claimRef"]["name"]}))
    assert "spec.poolRef" in refusal(kube.create, mismatched)
    kube.create(minimal("IPAddress"))


def test_an_invalid_object_that_is_stored_can_still_be_deleted(kube):
    changes = {"spec.files": [{"path": "/a"}] * 2, "metadata.finalizers": ["example.com/a"]}
    with admission_off(kube):
        kube.create(paused("KubeadmConfig", changes))
    assert "spec.files[1].path" in refusal(kube.patch, "KubeadmConfig", "x", patch_of({"spec.verbosity": 2}))
    kube.delete("KubeadmConfig", "x")
    kube.patch("KubeadmConfig", "x", patch_of({"metadata.finalizers": None}))
    kube.wait_gone("KubeadmConfig", "x")


def test_a_large_object_can_be_written_and_edited(kube):
    files = [{"path": f"/{index}", "content": "<" * 2000 + "x" * 3000} for index in range(70)]
    kube.create(paused("KubeadmConfig", {"spec.files": files}))
    assert kube.patch("KubeadmConfig", "x", patch_of({"spec.verbosity": 2}))["spec"]["files"] == files


def test_kubectl_explains_a_field_by_its_short_name(plane):
    assert "percentage rounded up" in " ".join(
        plane.kubectl("explain", "md.spec.rollout.strategy.rollingUpdate.maxSurge").stdout.split()
    )


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_control_plane_is_not_set_below_what_its_machines_run(kube, version):
    labels = {keys.CONTROL_PLANE_NAME: "x"}
    kube.create(paused("Machine", {"metadata.labels": labels, "spec.version": "v1.33.1", "spec.providerID": "a://b"}))
    kube.create(paused(KCP))
    path = kube.path(KCP, "x").replace("v1beta2", version)

    def lower(**annotations):
        patch = {"metadata": {"annotations": annotations}, "spec": {"version": "v1.32.4"}}
        kube.request("PATCH", path, patch, "application/merge-patch+json")

    assert "capyard.dev/allow-downgrade-to=v1.32.4" in refusal(lower)
    lower(**{"capyard.dev/allow-downgrade-to": "v1.32.4"})
    assert kube.get(KCP, "x")["spec"]["version"] == "v1.32.4"
