"""Each case is an object, or a change to one, and the fields that its refusal names: none if it is admitted."""

import pytest

from capyard.api import keys
from capyard.api.admission import default, validate
from capyard.api.admission.defaults import AUTOSCALER_BOUNDS
from capyard.api.keys import SKIP_PREFLIGHT_CHECKS
from tests.support.admissible import KINDS, edited, minimal, ref

MD, KCP, MHC = "MachineDeployment", "KubeadmControlPlane", "MachineHealthCheck"
MACHINE = "spec.template.spec"
PACE = "spec.rollout.strategy.rollingUpdate"
CONFIG = "spec.kubeadmConfigSpec"
CLUSTER = f"{CONFIG}.clusterConfiguration"
DNS_TAG = f"{CLUSTER}.dns.imageTag"
NAMING = "spec.machineNaming.template"
INIT_WAIT, JOIN_WAIT = (
    f"{CONFIG}.{step}Configuration.timeouts.controlPlaneComponentHealthCheckSeconds" for step in ("init", "join")
)
EXTERNAL_ETCD = {
    f"{CLUSTER}.etcd.external": {"endpoints": ["https://127.0.0.1:1"], "caFile": "a", "certFile": "b", "keyFile": "c"}
}
TOPOLOGY = {"classRef": {"name": "a"}, "version": "v1.33.1"}
FROM_SECRET = {"secret": {"name": "a", "key": "b"}}
NO_BOOTSTRAP = {"spec.bootstrap.dataSecretName": None}
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane"


def taints(*keys):
    return [{"key": key, "effect": "NoSchedule", "propagation": "Always"} for key in keys]


def disk(*percentages):
    return [{"device": "/dev/sdb", "diskLayout": [{"percentage": each} for each in percentages]}]


def expression(operator, *values, key="a"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def values(kind, path, good=(), bad=(), *, names=None, given=None):
    """Cases for one field. A bad value's refusal names that field, unless `names` gives another."""
    for value in good:
        yield kind, {**(given or {}), path: value}, []
    for value in bad:
        yield kind, {**(given or {}), path: value}, [names or path]


def version_cases(kind, path):
    good = ["1.34.2", "v1.34.2-rc.1+b.7"]
    return values(kind, path, good, ["v1.34", "latest", "vv1.34.2", "v1.034.2", "v1.34.2\n", "V1.34.2", "v1.34.2-01"])


def taint_cases(kind, path, *, worker):
    refused = [
        keys.UNINITIALIZED_TAINT,
        "node.cluster.x-k8s.io/outdated-revision",
        "node.kubernetes.io/not-ready",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node-role.kubernetes.io/master",
        "x" * 64,
    ]
    admitted = ["example.com/gpu", "node.kubernetes.io/out-of-service"]
    (refused if worker else admitted).append(CONTROL_PLANE_TAINT)
    return values(kind, path, [taints(*admitted)], [taints("a", key) for key in refused], names=f"{path}[1].key")


def metadata_cases(kind, path):
    yield from values(kind, f"{path}.labels", [{"a.b/c": ""}], [{"a b": "c"}, {"a": "-"}, {"A.b/c": "d"}, {"/a": "b"}])
    yield from values(kind, f"{path}.annotations", [{"A.b/c": "any text"}], [{"a/b/c": ""}, {"a": "x" * 262144}])


def naming_cases(kind, owner):
    good = ["{{ .cluster.name }}-{{ ." + owner + ".name }}-{{ .random }}", "x" * 100 + "{{ .random }}"]
    bad = ["fixed", "{{.random}}", "UP-{{ .random }}", "{{ .other }}{{ .random }}", "{{ .random }}{{"]
    return values(kind, NAMING, good, bad)


def selector_cases(kind, path, **options):
    bad = [
        expression("In"),
        expression("Exists", "b"),
        expression("Gt", "1"),
        expression("NotIn", "b c"),
        expression("DoesNotExist", key="a b"),
    ]
    return values(kind, path, [expression("NotIn", "z"), expression("DoesNotExist")], bad, **options)


def worker_cases(kind):
    yield from version_cases(kind, f"{MACHINE}.version")
    yield from metadata_cases(kind, "spec.template.metadata")
    yield kind, {f"{MACHINE}.clusterName": "other"}, ["spec.clusterName"]
    yield kind, {f"{MACHINE}.bootstrap.dataSecretName": None}, [f"{MACHINE}.bootstrap"]
    least, most = AUTOSCALER_BOUNDS
    bad = [{least: "1", most: size} for size in ("many", "", "1.5", " 2", "2147483648")]
    yield from values(kind, "metadata.annotations", [{most: "many"}], bad, names=f"metadata.annotations.{most}")
    yield kind, {"metadata.annotations": bad[0], "spec.replicas": 2}, []
    if kind != "MachinePool":
        yield from taint_cases(kind, f"{MACHINE}.taints", worker=True)
        yield from naming_cases(kind, "machineSet")
        yield from selector_cases(kind, "spec.selector")
        yield kind, {"spec.selector.matchLabels": {"a": "b"}}, ["spec.template.metadata.labels"]
        yield kind, {"spec.selector": expression("In", "b"), "spec.template.metadata.labels": {"a": "b"}}, []
        good = [{SKIP_PREFLIGHT_CHECKS: text} for text in ("", "All", "ControlPlaneIsStable, KubeadmVersionSkew")]
        bad = [{SKIP_PREFLIGHT_CHECKS: text} for text in ("all", "All,")]
        yield from values(
            kind, "metadata.annotations", good, bad, names=f"metadata.annotations.{SKIP_PREFLIGHT_CHECKS}"
        )


def config_cases(kind, spec):
    file, user = {"path": "/a", "content": "x"}, {"name": "a", "passwd": "x"}
    files = f"{spec}.files"
    yield from values(kind, files, [[file, {"path": "/b", "contentFrom": FROM_SECRET}]])
    yield kind, {files: [file, file]}, [f"{files}[1].path"]
    yield kind, {files: [file | {"contentFrom": FROM_SECRET}]}, [f"{files}[0]"]
    yield from values(kind, f"{spec}.users", [[user]], [[user | {"passwdFrom": FROM_SECRET}]], names=f"{spec}.users[0]")
    tokens = f"{spec}.initConfiguration.bootstrapTokens"
    good, bad = [{"token": "abc123." + "a" * 16}], [{"token": "abc123.A"}]
    yield from values(kind, tokens, [good], [bad], names=f"{tokens}[0].token")
    disks = f"{spec}.diskSetup.partitions"
    yield from values(kind, disks, [disk(60, 40)], [disk(60, 41)], names=f"{disks}[0].diskLayout")
    discovery, plugin = f"{spec}.joinConfiguration.discovery.file", {"exec": {"command": "a"}}
    both = plugin | {"authProvider": {"name": "a"}}
    yield from values(
        kind, f"{discovery}.kubeConfig.user", [plugin], [both], given={f"{discovery}.kubeConfigPath": "/a"}
    )
    yield from values(kind, f"{spec}.format", ["cloud-config", "ignition"])
    yield from ignition_cases(kind, spec)


def ignition_cases(kind, spec):
    ignition, clc = {f"{spec}.format": "ignition"}, f"{spec}.ignition.containerLinuxConfig"
    yield kind, {f"{clc}.strict": False}, [f"{spec}.format"]
    yield from values(kind, f"{clc}.additionalConfig", ["systemd: {}", "typo: 1"], ["systemd: []"], given=ignition)
    yield from values(kind, f"{clc}.additionalConfig", bad=["typo: 1"], given=ignition | {f"{clc}.strict": True})
    filesystem = {"device": "/dev/b", "filesystem": "ext4"}
    refused = {
        "bootCommands": ("", ["true"]),
        "users": ("[0].inactive", [{"name": "a", "inactive": True}]),
        "files": ("[0].encoding", [{"path": "/a", "encoding": "gzip+base64"}]),
        "diskSetup.partitions": ("[0].tableType", [{"device": "/dev/b", "layout": True, "tableType": "mbr"}]),
        "diskSetup.filesystems": ("[0].partition", [filesystem | {"partition": "auto"}]),
        "diskSetup": (".filesystems[0].replaceFS", {"filesystems": [filesystem | {"replaceFS": "ntfs"}]}),
    }
    for field, (inside, value) in refused.items():
        yield kind, {f"{spec}.{field}": value}, []
        yield kind, {f"{spec}.{field}": value} | ignition, [f"{spec}.{field}{inside}"]


def creations():
    for kind in KINDS:
        yield kind, {}, []

    yield from values("Cluster", "metadata.name", ["x" * 63], ["x" * 64])
    yield "Cluster", {"spec.infrastructureRef": None, "spec.paused": True}, ["spec"]
    yield "Cluster", {"spec.infrastructureRef": None, "spec.controlPlaneRef": ref("Plane")}, []
    yield "Cluster", {"spec.topology": TOPOLOGY}, []
    for network in ("pods", "services"):
        path = f"spec.clusterNetwork.{network}.cidrBlocks"
        bad = ["10.0.0.0", "10.0.0.0/33", "10.0.0.0/255.0.0.0", "010.0.0.0/8", "fe80::%eth0/64", "10.0.0.0/8 "]
        yield from values("Cluster", path, [["10.1.2.3/8", "fd00::/56"]], [[each] for each in bad], names=f"{path}[0]")

    yield from version_cases("Machine", "spec.version")
    yield from taint_cases("Machine", "spec.taints", worker=True)
    yield "Machine", {"spec.taints": taints(CONTROL_PLANE_TAINT), "metadata.labels": {keys.CONTROL_PLANE: ""}}, []
    yield "Machine", NO_BOOTSTRAP, ["spec.bootstrap"]
    yield "Machine", {"spec.bootstrap.dataSecretName": ""}, []
    yield "Machine", {**NO_BOOTSTRAP, "spec.bootstrap.configRef": ref("Config")}, []
    yield "Machine", {**NO_BOOTSTRAP, "metadata.labels": {keys.POOL_NAME: "a"}}, []

    for kind in ("MachineSet", MD, "MachinePool"):
        yield from worker_cases(kind)
    yield "MachinePool", {f"{MACHINE}.taints": taints("a")}, [f"{MACHINE}.taints"]
    yield MD, {"metadata.name": "x" * 64, "spec.selector": expression("DoesNotExist")}, ["metadata.name"]
    for path in (f"{PACE}.maxSurge", f"{PACE}.maxUnavailable", "spec.remediation.maxInFlight"):
        yield from values(MD, path, [2, "25%", "0%", "200%", -1], ["2", "1.5%", "%", "", "25 %"])
    yield MD, {f"{PACE}.maxSurge": 0}, [PACE]
    yield MD, {f"{PACE}.maxSurge": 0, f"{PACE}.maxUnavailable": 1}, []

    yield from selector_cases(MHC, "spec.selector")
    yield from values(
        MHC,
        "spec.selector.matchLabels",
        [{keys.CLUSTER_NAME: "c"}],
        [None, {keys.CLUSTER_NAME: "d"}],
        names="spec.selector",
    )
    yield from values(MHC, "spec.checks.nodeStartupTimeoutSeconds", [0, 30], [1, 29])
    yield from values(MHC, "spec.remediation.triggerIf.unhealthyLessThanOrEqualTo", [0, "40%"], ["40"])

    rule = "MachineDrainRule"
    yield from values(
        rule,
        "spec.drain.behavior",
        ["Drain"],
        ["Skip", "WaitCompleted"],
        names="spec.drain.order",
        given={"spec.drain.order": 0},
    )
    for part, field in (
        ("machines", "selector"),
        ("machines", "clusterSelector"),
        ("pods", "selector"),
        ("pods", "namespaceSelector"),
    ):
        yield from values(
            rule, f"spec.{part}", [[{field: {}}]], [[{field: expression("In")}]], names=f"spec.{part}[0].{field}"
        )

    yield from config_cases("KubeadmConfig", "spec")
    yield from config_cases("KubeadmConfigTemplate", "spec.template.spec")
    yield from metadata_cases("KubeadmConfigTemplate", "spec.template.metadata")
    yield from control_plane_creations()

    yield from selector_cases("ClusterResourceSet", "spec.clusterSelector")
    yield "ClusterResourceSet", {"spec.clusterSelector.matchLabels": None}, ["spec.clusterSelector"]
    for path in ("spec.address", "spec.gateway"):
        yield from values("IPAddress", path, ["2001:db8::1"], ["192.0.2.256", "192.0.2.1/24"])
    yield from values("IPAddress", "spec.prefix", [0, 32], [33])
    yield "IPAddress", {"spec.address": "2001:db8::1", "spec.prefix": 128}, []


def control_plane_creations():
    yield from config_cases(KCP, CONFIG)
    yield from version_cases(KCP, "spec.version")
    yield from metadata_cases(KCP, "spec.machineTemplate.metadata")
    yield from taint_cases(KCP, "spec.machineTemplate.spec.taints", worker=False)
    yield from naming_cases(KCP, "kubeadmControlPlane")
    yield from values(KCP, "spec.replicas", [1, 3, 5], [-1, 0, 2, 4])
    yield from values(KCP, "spec.replicas", [2], [0], given=EXTERNAL_ETCD)
    yield from values(KCP, f"{PACE}.maxSurge", [0, 1, "1", "50%"], [2, -1, "2"], given={"spec.replicas": 3})
    yield KCP, {f"{PACE}.maxSurge": 0}, [PACE]
    yield from values(
        KCP, DNS_TAG, ["v1.12.1", "1.12", "v1.11.3_vendor.1", "v1.11.4-eks.2"], ["latest", "v1.12.1+a", "1.12-a"]
    )
    yield from values(KCP, f"{CLUSTER}.etcd.local.imageTag", ["3.5.21-0", "latest"], ["3.5+a"])
    yield KCP, {**EXTERNAL_ETCD, f"{CLUSTER}.etcd.local.dataDir": "/a"}, [f"{CLUSTER}.etcd.local"]
    days = f"{CLUSTER}.certificateValidityPeriodDays"
    yield from values(KCP, days, [100], [101], given={f"{CLUSTER}.caCertificateValidityPeriodDays": 100})
    yield from values(KCP, "spec.rollout.before.certificatesExpiryDays", [99], [100], given={days: 100})
    yield KCP, {INIT_WAIT: 60, JOIN_WAIT: 60}, []
    yield KCP, {INIT_WAIT: 60}, [INIT_WAIT, JOIN_WAIT]


def updates():
    for kind in ("Machine", MHC, "ClusterResourceSetBinding"):
        yield kind, {}, {"spec.clusterName": "d"}, ["spec.clusterName"]
    for kind in ("MachineSet", MD, "MachinePool"):
        yield kind, {}, {"spec.clusterName": "d", f"{MACHINE}.clusterName": "d"}, ["spec.clusterName"]
        yield kind, {}, {f"{MACHINE}.version": "v1.99.0", "spec.replicas": 0}, []
    for part in ("spec.infrastructureRef", "spec.controlPlaneRef"):
        yield "Cluster", {"spec.controlPlaneRef": ref("Plane")}, {part: None}, [part]
    yield "Cluster", {}, {"spec.topology": TOPOLOGY}, ["spec.topology"]
    yield "KubeadmConfig", {}, {"spec.verbosity": 2}, []
    yield "KubeadmConfigTemplate", {}, {"spec.template.spec.verbosity": 2}, []
    yield "ClusterResourceSet", {}, {"spec.strategy": "Reconcile"}, ["spec.strategy"]
    yield "ClusterResourceSet", {}, {"spec.clusterSelector.matchLabels": {"c": "d"}}, ["spec.clusterSelector"]
    yield "ClusterResourceSet", {}, {"spec.resources": [{"kind": "Secret", "name": "b"}]}, []
    for kind in ("IPAddress", "IPAddressClaim"):
        yield kind, {}, {"spec.poolRef.name": "b"}, ["spec"]

    for version in ("v1.33.9", "1.34.9", "v1.30.0"):
        yield KCP, {}, {"spec.version": version}, []
    for version in ("v1.35.0", "v1.35.0-alpha.1", "v2.0.0"):
        yield KCP, {}, {"spec.version": version}, ["spec.version"]
    for field, value in (
        ("controlPlaneEndpoint", "a:1"),
        ("certificatesDir", "/a"),
        ("caCertificateValidityPeriodDays", 9),
    ):
        yield KCP, {}, {f"{CLUSTER}.{field}": value}, [f"{CLUSTER}.{field}"]
    yield KCP, {}, {f"{CLUSTER}.apiServer.certSANs": ["a"], f"{CLUSTER}.encryptionAlgorithm": "RSA-4096"}, []
    yield KCP, {}, {"spec.machineTemplate.spec.infrastructureRef.name": "b", f"{CONFIG}.mounts": [["a", "/b"]]}, []
    yield KCP, {}, EXTERNAL_ETCD, [f"{CLUSTER}.etcd.external"]
    yield KCP, {**EXTERNAL_ETCD, DNS_TAG: "v1.12.1"}, {f"{CLUSTER}.etcd": None}, [f"{CLUSTER}.etcd.external"]
    joining = {f"{CONFIG}.joinConfiguration.skipPhases": ["a"], f"{CONFIG}.verbosity": 1}
    for section in (f"{CONFIG}.joinConfiguration", CONFIG):
        yield KCP, joining, {section: None}, []
    for tag in ("v1.12.1", "1.11.3", "v1.11.3_vendor.2"):
        yield KCP, {DNS_TAG: "v1.11.3"}, {DNS_TAG: tag}, []
    for tag in ("v1.11.1", "v1.99.0"):
        yield KCP, {DNS_TAG: "v1.11.3"}, {DNS_TAG: tag}, [DNS_TAG]
        skip = {"controlplane.cluster.x-k8s.io/skip-coredns": ""}
        yield KCP, {DNS_TAG: "v1.11.3"}, {DNS_TAG: tag, "metadata.annotations": skip}, []


def admit(obj, old=None):
    return validate(default(obj, old).object, old)


def named(report):
    return sorted({error.field for error in report.errors})


def case_id(value):
    return value if isinstance(value, str) else str(value)[:90]


@pytest.mark.parametrize(("kind", "changes", "fields"), list(creations()), ids=case_id)
def test_a_new_object_is_refused_for_exactly_these_fields(kind, changes, fields):
    assert named(admit(minimal(kind, changes))) == fields


@pytest.mark.parametrize(("kind", "stored", "changes", "fields"), list(updates()), ids=case_id)
def test_a_change_is_refused_for_exactly_these_fields(kind, stored, changes, fields):
    old = default(minimal(kind, stored)).object
    assert named(admit(edited(old, changes), old)) == fields


def test_whatever_is_stored_finalizers_owners_and_annotations_can_be_written():
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "1"}
    changes = {"metadata.finalizers": ["a/b"], "metadata.ownerReferences": [owner], "metadata.annotations": {"a": "b"}}
    for kind, stored, _ in creations():
        old = minimal(kind, stored)
        assert admit(edited(old, changes), old) == ([], []), (kind, stored)


def test_a_pool_machine_can_lose_its_labels_and_owners():
    old = minimal("Machine", {**NO_BOOTSTRAP, "metadata.labels": {keys.POOL_NAME: "a"}})
    assert named(admit(edited(old, {"metadata.labels": None, "metadata.annotations": {"a": "b"}}), old)) == []


def test_a_bad_annotation_is_refused_even_if_nothing_else_changes():
    old = default(minimal(MD)).object
    new = edited(old, {"metadata.annotations": {SKIP_PREFLIGHT_CHECKS: "Everything"}})
    assert named(admit(new, old)) == [f"metadata.annotations.{SKIP_PREFLIGHT_CHECKS}"]


def test_an_object_that_is_being_deleted_answers_only_for_new_faults():
    old = minimal("Machine", {"spec.version": "v1.30", "metadata.deletionTimestamp": "2026-01-01T00:00:00Z"})
    assert named(admit(edited(old, {"spec.deletion.nodeDrainTimeoutSeconds": 1}), old)) == []
    assert named(admit(edited(old, {"spec.clusterName": "d"}), old)) == ["spec.clusterName"]


def test_a_control_plane_scaled_too_small_for_its_surge_cannot_start_a_rollout():
    old = minimal(KCP, {f"{PACE}.maxSurge": 0, "spec.replicas": 1})
    assert named(admit(edited(old, {"spec.version": "v1.34.0"}), old)) == [PACE]


@pytest.mark.parametrize("stored", ["1.33.1", "v1.33"])
def test_a_control_plane_stored_with_a_loose_version_can_be_upgraded(stored):
    old = minimal(KCP, {"spec.version": stored})
    assert named(admit(edited(old, {"spec.version": "1.34.0"}), old)) == []


def test_a_surge_that_is_not_what_it_seems_gets_a_warning():
    report = admit(minimal(KCP, {f"{PACE}.maxSurge": "50%", "spec.replicas": 3}))
    assert report.warnings == [f'{PACE}.maxSurge: "50%" counts as 0; write 0 or 1']


def test_what_no_controller_could_decode_is_refused_by_field():
    assert named(admit(minimal(MD, {"spec.rollout.after": "2026-02-30T00:00:00Z"}))) == ["spec.rollout.after"]


def test_no_error_shows_a_files_content_a_password_or_a_token():
    file = {"path": "/a", "content": "hunter2", "contentFrom": FROM_SECRET}
    user = {"name": "a", "passwd": "hunter2", "passwdFrom": FROM_SECRET}
    tokens = {"spec.initConfiguration.bootstrapTokens": [{"token": "hunter2"}]}
    report = admit(minimal("KubeadmConfig", {"spec.files": [file, file], "spec.users": [user], **tokens}))
    assert len(report.errors) == 5
    assert "hunter2" not in str(report)
