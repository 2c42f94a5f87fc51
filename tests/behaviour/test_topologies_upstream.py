"""Class-made clusters beside upstream's topology controller."""

import asyncio
import json
from functools import partial

import pytest

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.api.clusterclass import ClusterClass
from capyard.kube import decoding
from capyard.kube.objects import dig
from capyard.kube.patches import merge_patch
from capyard.topology import applied, desired
from capyard.topology.blueprint import CONTROL_PLANE, INFRASTRUCTURE, Blueprint, Piece
from capyard.topology.choices import Choice, Choices
from capyard.topology.sandbox import INLINE
from tests.support import foreign
from tests.support import manifests as m
from tests.support import restores as r
from tests.support import topologies as t
from tests.support.bare import running, servers_alone
from tests.support.plane import Plane
from tests.support.upstream import MANAGERS, on_dev, wait_until_running

pytestmark = pytest.mark.e2e

GATES = ("--gates", "ReconcilerRateLimiting=false,MachineTaintPropagation=true")
SETTINGS = {
    "metadata": {"labels": {"of": "class", "both": "class"}, "annotations": {"note": "class"}},
    "taints": [{"key": "a", "effect": "PreferNoSchedule", "propagation": "Always"}],
    "deletion": {"nodeDrainTimeoutSeconds": 90, "nodeDeletionTimeoutSeconds": 5},
}
OVERRIDES = {"metadata": {"labels": {"both": "entry"}}, "deletion": {"nodeDrainTimeoutSeconds": 0}}
WORKER = SETTINGS | {
    "naming": {"template": "{{ .machineDeployment.topologyName }}-of-{{ .cluster.name }}-{{ .random }}"},
    "healthCheck": t.CHECKS | {"remediation": {"maxInFlight": 2}},
    "rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}},
}


def made(kube):
    """Each object of a topology, with all that it says."""

    def essence(obj):
        metadata = applied.metadata_of(obj)
        annotations = {key: value for key, value in metadata["annotations"].items() if not key.startswith(keys.OURS)}
        # With no garbage collector, the reference to upstream's temporary Secret outlives it.
        lasting = (each for each in obj["metadata"]["ownerReferences"] if each["kind"] != "Secret")
        owners = sorted((each["kind"], bool(each.get("controller"))) for each in lasting)
        return obj["spec"], metadata["labels"], annotations, owners, sorted(obj["metadata"].get("finalizers", ()))

    found = (each for each in kube.cluster_api_objects() if each["kind"] != "Cluster")
    return {
        r.address(each): essence(each)
        for each in found
        if keys.TOPOLOGY_OWNED in (each["metadata"].get("labels") or ())
    }


def recorded(kube):
    return sum(
        applied.ANNOTATION in (dig(each, "metadata", "annotations") or ()) for each in kube.cluster_api_objects()
    )


def test_taking_a_cluster_over_and_handing_it_back_changes_nothing(upstream_programs, tmp_path):
    # Upstream would show capyard's annotations in the Cluster's metadata.
    builtins = 'list (omit .builtin "cluster") (omit .builtin.cluster "metadata")'
    everything = t.worker_patch(f"[{{{{ {builtins} | toJson | quote }}}}]")
    cls = t.usual_class(worker=WORKER, controlPlane=SETTINGS | {"healthCheck": t.CHECKS}, patches=[everything])
    cluster = t.cluster(deployments=[t.entry(**OVERRIDES)], controlPlane=OVERRIDES)
    cluster["spec"]["clusterNetwork"] = {"pods": {"cidrBlocks": ["10.1.0.0/16"]}, "serviceDomain": "cluster.local"}
    user = Plane(tmp_path)
    with servers_alone(tmp_path) as store:
        kube, target = store.kube(), ("--kubeconfig", store.kubeconfig)
        with upstream_programs.managers(MANAGERS[-1:], store.kubeconfig) as provider:
            with upstream_programs.managers(MANAGERS[:-1], store.kubeconfig, GATES):
                kube.apply(on_dev(cls))
                kube.wait_for("ClusterClass", "k", "VariablesReady")
                kube.apply(cluster)
                kube.wait(lambda: len(kube.list("Machine")) == 2, "Machines", 150)
                wait_until_running(kube, 2)
                kube.settle()
                before = made(kube)
            for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
                for each in kube.list(kind, f"{keys.PROVIDER}!=infrastructure-docker"):
                    kube.delete(kind, t.name_of(each))

            user.run("install", "--only", "controllers", *target)
            with running(user, tmp_path / "run.log", "--only", "controllers", *target):
                kube.wait(lambda: recorded(kube) == 8, f"every object to be applied\n{provider.logs()}", 150)
                kube.wait_for("Cluster", "c", "TopologyReconciled")
                kube.settle()
                assert made(kube) == before

            user.run("uninstall", *target)
            # That names upstream's Services, as clusterctl needs, but the launcher gives each webhook a URL.
            for crd in kube.list("CustomResourceDefinition"):
                if dig(crd, "spec", "conversion", "webhook", "clientConfig", "service"):
                    plain = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
                    kube.patch("CustomResourceDefinition", t.name_of(crd), plain)
            with upstream_programs.managers(MANAGERS[:-1], store.kubeconfig, GATES):
                kube.wait(lambda: recorded(kube) == 0, "upstream to apply every object", 150)
                kube.settle()
                assert made(kube) == before


@pytest.mark.parametrize("contract", ["v1beta1", "v1beta2"])
def test_pools_and_other_control_planes_are_made_as_upstream_makes_them(upstream_programs, tmp_path, contract):
    group = "other.cluster.x-k8s.io/v1"
    endpoint = {"controlPlaneEndpoint": {"host": "", "port": 0}, "region": "north"}
    specs = {
        "OtherCluster": endpoint,
        "OtherControlPlane": endpoint,
        "OtherMachine": {},
        "OtherConfig": {},
        "OtherMachinePool": {},
    }
    inner = {"metadata": {"labels": {"inner": "x"}, "annotations": {"inner": "y"}}}
    templates = [
        m.manifest(
            group, f"{kind}Template", "k", {"template": inner | {"spec": spec | {"size": 1}}}, labels={"outer": "x"}
        )
        for kind, spec in specs.items()
    ]
    ref = {kind.removeprefix("Other"): t.template_ref(group, f"{kind}Template", "k") for kind in specs}
    targets = {"infrastructureCluster": True, "controlPlane": True} | {
        f"machine{sort}Class": {"names": ["*"]} for sort in ("Deployment", "Pool")
    }
    changes = [
        {"op": "add", "path": "/spec/template/spec/builtin", "valueFrom": {"template": "{{ toJson .builtin }}"}},
        {"op": "add", "path": "/spec/template/spec/version", "value": "v0.0.1"},
        {"op": "add", "path": "/spec/template/metadata/labels/patched", "value": "yes"},
    ]
    selectors = ({"apiVersion": group, "kind": f"{kind}Template", "matchResources": targets} for kind in specs)
    patch = {"name": "all", "definitions": [{"selector": each, "jsonPatches": changes} for each in selectors]}
    patch["definitions"] = [
        merge_patch(each, {"selector": {"matchResources": only}})
        for each, only in zip(
            patch["definitions"],
            [
                dict.fromkeys(targets.keys() - kept)
                for kept in (
                    {"infrastructureCluster"},
                    {"controlPlane"},
                    {"controlPlane", "machineDeploymentClass"},
                    {"machineDeploymentClass", "machinePoolClass"},
                    {"machinePoolClass"},
                )
            ],
            strict=True,
        )
    ]
    workers = {"class": "w", "bootstrap": ref["Config"]}
    gates = {"readinessGates": [{"conditionType": "Mine"}]}
    of_pools = merge_patch(SETTINGS, {"taints": None})
    spec = {
        "infrastructure": ref["Cluster"],
        "controlPlane": ref["ControlPlane"] | SETTINGS | gates | {"machineInfrastructure": ref["Machine"]},
        "workers": {
            "machineDeployments": [workers | WORKER | gates | {"infrastructure": ref["Machine"], "failureDomain": "a"}],
            "machinePools": [workers | of_pools | {"infrastructure": ref["MachinePool"], "failureDomains": ["a"]}],
        },
        "patches": [patch],
    }
    after = {"rollout": {"after": "2040-01-01T00:00:00Z"}}
    entries = [t.entry(**OVERRIDES, **after)], [t.entry("p", None, {keys.DEFER_UPGRADE: ""}, minReadySeconds=3)]
    with servers_alone(tmp_path) as store, upstream_programs.managers(MANAGERS[:1], store.kubeconfig, GATES):
        kube = store.kube()
        for kind in specs:
            for each in (kind, f"{kind}Template"):
                foreign.install(kube, group, each, contract)
        kube.apply(templates, m.manifest(m.CORE, "ClusterClass", "k", spec))
        kube.wait_for("ClusterClass", "k", "VariablesReady")
        kube.apply(t.cluster("c", *entries, controlPlane=OVERRIDES | after))
        # Workers that upstream has not made at its first try wait for the control plane to report a version.
        (control_plane,) = kube.wait(lambda: kube.list("OtherControlPlane"))
        kube.patch_status("OtherControlPlane", t.name_of(control_plane), {"version": m.VERSION})
        (pool,), (deployment,) = (kube.wait(partial(kube.list, kind)) for kind in ("MachinePool", "MachineDeployment"))
        cluster, cls = (
            decoding.stored(json.dumps(kube.get(model.KIND.kind, name)).encode(), model)
            for model, name in ((Cluster, "c"), (ClusterClass, "k"))
        )
        found = {each: kube.get(each.kind, each.name) for each in cls.template_refs().values()}
        blueprint = Blueprint.of(cluster, cls, found, contract)
        hosts = dig(control_plane, "spec", "machineTemplate", *["spec"] * (contract == "v1beta2"), "infrastructureRef")
        choices = [
            Choice(INFRASTRUCTURE, m.VERSION, cluster.spec.infrastructure_ref.name),
            Choice(CONTROL_PLANE, m.VERSION, t.name_of(control_plane), hosts["name"]),
        ]
        for part, obj in zip(blueprint.workers, (deployment, pool), strict=True):
            machine = obj["spec"]["template"]["spec"]
            used = machine["infrastructureRef"]["name"], machine["bootstrap"]["configRef"]["name"]
            choices.append(Choice(part, m.VERSION, t.name_of(obj), *used))
        ours = asyncio.run(desired.render(blueprint, Choices(tuple(choices), cluster.metadata.uid), INLINE))

        assert Piece.HEALTH_CHECK in ours.groups[blueprint.parts[2]]
        for obj in ours.objects():
            theirs = kube.get(obj["kind"], t.name_of(obj))
            (tried,) = kube.apply(obj, manager=applied.MANAGER, dry_run=True)
            assert (tried["spec"], applied.metadata_of(tried)) == (theirs["spec"], applied.metadata_of(theirs))
