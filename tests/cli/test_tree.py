from datetime import UTC, datetime

from capyard.api.conditions import bullet
from capyard.api.contract import Missing
from capyard.api.keys import DEPLOYMENT_NAME
from capyard.cli import tree
from capyard.query.tree import described
from capyard.query.tree import tree as tree_of
from tests.support.statuses import address, condition, counts, ref, subject

NOW = datetime(2030, 1, 1, 0, 5, tzinfo=UTC)
READY, AVAILABLE = condition("Ready"), condition("Available")
CLUSTER = subject("Cluster", "c", AVAILABLE, spec={"controlPlaneRef": ref("KubeadmControlPlane", "cp")})
PLANE = subject("KubeadmControlPlane", "cp", AVAILABLE, spec={"replicas": 1, "version": "v1.34.3"}, status=counts(1))
DEPLOYMENT = subject("MachineDeployment", "md", AVAILABLE, spec={"replicas": 2}, status=counts(2))
SET = subject("MachineSet", "ms", owners=[DEPLOYMENT])


def drawn(*members, cluster=CLUSTER, provided=(), width=None):
    known = {address(PLANE): PLANE} | dict(provided)
    return [line.plain for line in tree.lines(tree_of(cluster, members, known), NOW, width)]


def workers(count, *conditions, prefix="w"):
    return [subject("Machine", f"{prefix}{n}", *conditions or [READY], owners=[SET]) for n in range(count)]


def test_a_healthy_cluster_takes_one_line_an_object():
    assert drawn(DEPLOYMENT, SET, *workers(2), subject("Machine", "cp0", READY, owners=[PLANE])) == [
        "NAME                      STATUS     AVAILABLE  UP TO DATE  VERSION  SINCE",
        "Cluster/c                 Available  0/0        0/0                  5m",
        "├─KubeadmControlPlane/cp  Available  1/1        1/1         v1.34.3  5m",
        "│ └─Machine/cp0           Ready                                      5m",
        "└─MachineDeployment/md    Available  2/2        2/2                  5m",
        "  ├─Machine/w0            Ready                                      5m",
        "  └─Machine/w1            Ready                                      5m",
    ]


def test_hundreds_of_machines_fold_and_the_unwell_come_first():
    waiting = workers(200, condition("Ready", "False", "no capacity"), prefix="x")
    failed = workers(1, condition("Ready", "False", "kubeadm failed"), prefix="y")
    lines = drawn(DEPLOYMENT, SET, *workers(500), *waiting, *failed)
    assert [" ".join(line.strip(" │├└─").split()) for line in lines[4:]] == [
        "Machine/y0 NotReady 5m",
        "Ready=False: kubeadm failed",
        "200 Machines NotReady 5m",
        "Machines x0, x1, x10 and 197 more. The first says:",
        "Ready=False: no capacity",
        "500 Machines Ready 5m",
    ]


def test_hundreds_of_different_troubles_are_cut_short():
    machines = [workers(1, condition("Ready", "False", f"error {n}"), prefix=f"m{n}-")[0] for n in range(300)]
    lines = drawn(DEPLOYMENT, SET, *machines)
    assert len(lines) < 40
    assert "288 more Machines" in lines[-1]


def test_our_own_conditions_show_even_where_all_else_is_well():
    held = subject("Cluster", "c", AVAILABLE, condition("Held", "True", "Secret c-ca is missing"))
    config = subject("KubeadmConfig", "m", READY, condition("StepFailed", "True", "cannot create the Secret"))
    machine = subject("Machine", "m", READY, spec={"bootstrap": {"configRef": ref("KubeadmConfig", "m")}})
    text = "\n".join(drawn(machine, cluster=held, provided={address(config): config}))
    assert "Held=True: Secret c-ca is missing" in text
    assert "StepFailed=True: cannot create the Secret" in text


def test_machines_still_show_under_a_missing_control_plane_or_a_missing_set():
    orphans = subject("Machine", "cp0", READY, owners=[PLANE]), *workers(1)
    text = "\n".join(drawn(*orphans, provided={address(PLANE): Missing("it does not exist")}))
    assert all(part in text for part in ("it does not exist", "│ └─Machine/cp0", "\n└─Machine/w0"))


def test_a_providers_odd_conditions_and_a_hosts_output_stay_harmless_text():
    output = "[bold]\x1b[2J\x07" + "word " * 40
    odd = subject("Machine", "m", "text", {"type": 5}, {"type": "Ready", "status": "False", "message": output})
    lines = drawn(odd, width=80)
    assert "Ready=False: [bold]word" in "\n".join(lines)
    assert max(map(len, lines)) <= 80


def test_the_root_cause_is_told_first_and_once_with_what_to_do():
    failure = "Bootstrap failed: unknown flag: --max-podz\nthe kubelet is not healthy"
    in_ready = bullet("InfrastructureReady", failure)
    in_parents = bullet("Machine w", in_ready)
    host = condition("InfrastructureReady", "False", failure) | {"reason": "BootstrapFailed"}
    spec, labels = {"clusterName": "c"}, {DEPLOYMENT_NAME: "md"}
    deployment = subject("MachineDeployment", "md", condition("MachinesReady", "False", in_parents), spec=spec)
    started = {"initialization": {"infrastructureProvisioned": True, "controlPlaneInitialized": True}}
    stated = AVAILABLE, condition("ControlPlaneAvailable"), condition("WorkerMachinesReady", "False", in_parents)
    set_ = subject("MachineSet", "ms", owners=[deployment], spec=spec)
    machine = subject(
        "Machine", "w", condition("Ready", "False", in_ready), host, spec=spec, labels=labels, owners=[set_]
    )
    found = described(subject("Cluster", "c", *stated, status=started), [deployment, set_, machine], {}, NOW)

    summary = [line.plain for line in tree.summary_lines(found, NOW, None)]
    assert summary[:4] == [
        "Cluster ns/c is Failed.",
        "",
        "Root cause: Machine w, for 5m",
        "            Bootstrap failed: unknown flag: --max-podz",
    ]
    assert summary[-1].startswith("What to do: Read `capyard logs machine w -n ns`")
    below = "\n".join(line.plain for line in tree.lines(found.tree, NOW, None, found.told))
    assert "Ready=False: see above" in below
    assert not any(text in below for text in ("max-podz", "not healthy", "MachinesReady=False"))
