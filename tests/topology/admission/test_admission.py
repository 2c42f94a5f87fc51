"""Admission of classes and topologies, on a plane in memory."""

import itertools
import random

import pytest

from capyard.api import keys
from capyard.kube.api import ApiError
from capyard.kube.patches import merge_patch
from capyard.simulator.world import World
from tests.support import manifests as m
from tests.support.topologies import CHECKS, Plane, cluster, cluster_class, entry, plane, tell, templates
from tests.topology.admission.cases import AUTOSCALED, CLASS, CLASSES, CLUSTERS, TEXT, ruled, values, variable

PAUSE = {"spec": {"paused": True}}


async def idle(*objects):
    """A plane with no controllers."""
    op = Plane(World(random.Random(0)))
    await op.apply(*objects)
    return op


async def refusal(write):
    """The fields for which a write is refused, with the message."""
    try:
        await write
    except ApiError as error:
        return [cause["field"] for cause in error.details.get("causes", ())], str(error)
    return [], ""


def topology(**fields):
    return {"spec": {"topology": fields}}


def test_each_class_and_cluster_is_refused_for_its_field_alone():
    async def story():
        op = await idle(CLASS)
        for obj, field in (*CLASSES, *CLUSTERS):
            kind, placed = (
                op.world.server.discover(m.CORE, obj["kind"]),
                merge_patch(obj, {"metadata": {"namespace": "default"}}),
            )
            fields, message = await refusal(op.world.api().create(kind, placed, dry_run=True))
            assert fields == ([field] if field else []), (message, obj)

    tell(story)


def test_defaults_are_stored_so_that_a_later_default_does_not_reach_the_cluster():
    async def story():
        workers = [entry(variables={"overrides": values(disks=[{"name": "a"}])})]
        op = await idle(CLASS, cluster(version="1.34.3", deployments=workers, variables=values(region="eu")))
        stored = op.one("Cluster")["spec"]["topology"]
        assert (stored["version"], stored["variables"]) == ("v1.34.3", values(region="eu", zone="a"))
        assert stored["workers"]["machineDeployments"][0]["variables"]["overrides"] == values(
            disks=[{"name": "a", "size": 10}]
        )
        changed = [
            variable("zone", **TEXT, default="b") if each["name"] == "zone" else each
            for each in CLASS["spec"]["variables"]
        ]
        await op.patch(CLASS, {"spec": {"variables": changed}})
        await op.patch(cluster(), topology(controlPlane={"replicas": 3}))
        assert op.one("Cluster")["spec"]["topology"]["variables"] == values(region="eu", zone="a")

    tell(story)


def test_a_rule_with_old_self_judges_only_a_change():
    rule = {
        "rule": "self >= oldSelf",
        "messageExpression": "'was %d'.format([oldSelf])",
        "reason": "FieldValueForbidden",
    }

    async def story():
        op = await idle(
            cluster_class(variables=[variable(**ruled(rule, type="integer"))]), cluster(variables=values(v=2))
        )
        _, message = await refusal(op.patch(cluster(), topology(variables=values(v=1))))
        assert message.endswith("spec.topology.variables[v].value: Forbidden: was 2")
        await op.patch(cluster(), topology(variables=values(v=3)))

    tell(story)


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        ({"variables": None}, "spec.variables[v]"),
        ({"variables": [variable(type="integer")]}, "spec.variables[v]"),
        ({"variables": [variable(**ruled("self != 'a'", **TEXT))]}, "spec.variables[v]"),
        ({"variables": [variable(), variable("new", required=True)]}, "spec.variables[new]"),
        ({"variables": [variable(), variable("new", required=True, **TEXT, default="")]}, None),
        ({"workers": {"machineDeployments": None}}, "spec.workers.machineDeployments"),
        ({"workers": {"machinePools": None}}, None),
        ({"worker": {}}, "spec.workers.machineDeployments[w].healthCheck"),
        (
            {"worker": {"healthCheck": CHECKS, "metadata": {"annotations": AUTOSCALED}}},
            "spec.workers.machineDeployments[w].metadata.annotations",
        ),
        ({"kubernetesVersions": ["v1.35.0"]}, "spec.kubernetesVersions"),
    ],
)
def test_an_edit_of_a_class_that_breaks_a_cluster_in_another_namespace_names_it(edit, field):
    async def story():
        before = {"variables": [variable()], "worker": {"healthCheck": CHECKS}}
        op = await idle(cluster_class(**before), {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "far"}})
        workers = [entry(healthCheck={"enabled": True}, variables={"overrides": values(v="a")})]
        await op.apply(cluster(deployments=workers, classRef={"namespace": "default"}), namespace="far")
        fields, message = await refusal(op.apply(cluster_class(**before | edit)))
        assert fields == ([field] if field else [])
        assert not field or "far/c" in message

    tell(story)


def test_neither_an_edit_nor_a_rebase_can_change_the_provider():
    other = {"infrastructure": {"templateRef": {"kind": "FarClusterTemplate"}}}

    async def story():
        op = await idle(cluster_class(), cluster_class("far", **other), cluster_class("near"), cluster())
        assert (await refusal(op.apply(cluster_class(**other))))[0] == ["spec.infrastructure.templateRef.kind"]
        for name, why in (("far", "FarClusterTemplate"), ("absent", "does not exist")):
            assert why in (await refusal(op.patch(cluster(), topology(classRef={"name": name}))))[1]
        await op.patch(cluster(), topology(classRef={"name": "near"}))

    tell(story)


def test_a_mistyped_class_can_be_corrected_unless_the_cluster_has_another_provider():
    async def story():
        far = {"spec": {"infrastructureRef": m.ref(m.SIM, "FarCluster", "a")}}
        op = await idle(
            cluster_class(),
            cluster(classRef={"name": "typo"}),
            merge_patch(cluster("d", classRef={"name": "gone"}), far),
        )
        await op.patch(cluster(), topology(classRef={"name": "k"}))
        assert "FarClusterTemplate" in (await refusal(op.patch(cluster("d"), topology(classRef={"name": "k"}))))[1]

    tell(story)


def test_a_class_cannot_be_deleted_while_it_is_used():
    async def story():
        op = await idle(cluster_class(), cluster())
        assert "used by Cluster(s): default/c" in (await refusal(op.delete(cluster_class())))[1]
        await op.delete(cluster())
        await op.delete(cluster_class())
        assert op.all("ClusterClass") == []

    tell(story)


def test_a_backup_is_admitted_in_any_order_even_if_its_cluster_no_longer_fits():
    saved = merge_patch(cluster(variables=values(dropped=1)), {"metadata": {"finalizers": [keys.CLUSTER_FINALIZER]}})

    async def story():
        for order in itertools.permutations([[saved], [CLASS], templates()]):
            op = await idle(*itertools.chain(*order))
            assert op.names("Cluster") == {"c"}

    tell(story)


@pytest.mark.parametrize("classes", [[], [CLASS]], ids=["its class is absent", "it does not fit its class"])
def test_a_broken_cluster_can_be_paused_scaled_and_deleted(classes):
    async def story():
        op = await idle(
            merge_patch(cluster(variables=values(dropped=1)), {"metadata": {"finalizers": ["a.test/b"]}}), *classes
        )
        await op.patch(cluster(), PAUSE)
        await op.patch(cluster(), topology(controlPlane={"replicas": 3}))
        await op.delete(cluster())
        await op.patch(cluster(), {"metadata": {"finalizers": None}})
        assert op.all("Cluster") == []

    tell(story)


def test_a_version_rises_by_one_minor_and_only_once_the_last_upgrade_is_done():
    async def story():
        async with plane(cluster_class(), cluster(deployments=[entry(annotations={keys.DEFER_UPGRADE: ""})])) as op:

            async def objection(version, wait=0):
                return (await refusal(op.patch(cluster(), topology(version=version), wait)))[1]

            assert "cannot be decreased" in await objection("v1.33.9")
            assert "upgrade to v1.35 first" in await objection("v1.36.0")
            assert not await objection("v1.35.0")
            assert "the control plane" in await objection("v1.35.1", wait=0)
            await op.apply(wait=600)
            assert "MachineDeployment c-a-" in await objection("v1.35.1")
            unsafe = {"unsafe.topology.cluster.x-k8s.io/disable-update-version-check": ""}
            await op.patch(cluster(), {"metadata": {"annotations": unsafe}})
            assert not await objection("v1.35.1")

    tell(story)


def test_a_control_plane_template_is_immutable_but_for_former_defaults_and_a_topologys_dry_run():
    def edit(annotations=None, **spec):
        return {"metadata": {"annotations": annotations}, "spec": {"template": {"spec": {"kubeadmConfigSpec": spec}}}}

    async def story():
        op, (_, template, hosts, *_) = await idle(*templates()), templates()
        trial = {keys.TOPOLOGY_DRY_RUN: ""}
        for patch, dry_run in ((edit(verbosity=1), True), (edit(trial, verbosity=1), False)):
            assert "immutable" in (await refusal(op.patch(template, patch, dry_run=dry_run)))[1]
        await op.patch(template, edit(trial, verbosity=1), dry_run=True)
        await op.patch(
            template, edit(format=None, joinConfiguration={"nodeRegistration": {"imagePullPolicy": "IfNotPresent"}})
        )
        await op.patch(
            hosts,
            {"metadata": {"annotations": trial}, "spec": {"template": {"spec": {"bootSeconds": 1}}}},
            dry_run=True,
        )
        twice = merge_patch(template, edit(files=[{"path": "/a"}] * 2) | {"metadata": {"name": "new"}})
        assert (await refusal(op.apply(twice)))[0] == ["spec.template.spec.kubeadmConfigSpec.files[1].path"]

    tell(story)
