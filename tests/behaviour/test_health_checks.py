"""MachineHealthChecks on the real plane, with Sim's hosts and its ledger."""

from capyard.api import keys
from tests.support import manifests
from tests.support.account import aggregated_role
from tests.support.kube import condition, names
from tests.support.manifests import CORE, sim_cluster, site_of, wait_until_complete

WORKERS = "pool=c-md"


def start(kube, workers, **remediation):
    spec = {
        "clusterName": "c",
        "selector": {"matchLabels": {"pool": "c-md"}},
        "checks": {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 1}]},
    }
    spec |= {"remediation": remediation} if remediation else {}
    kube.apply(sim_cluster(workers=workers), manifests.manifest(CORE, "MachineHealthCheck", "h", spec))
    wait_until_complete(kube)
    kube.wait(lambda: kube.get("MachineHealthCheck", "h")["status"]["currentHealthy"] == workers)
    return {
        each["metadata"]["name"]: each["spec"]["providerID"].rpartition("/")[2]
        for each in kube.list("Machine", labels=WORKERS)
    }


async def test_a_dead_host_is_replaced_but_not_while_too_many_are_dead(plane, kube):
    hosts = start(kube, 2, triggerIf={"unhealthyLessThanOrEqualTo": 0})
    site, (first, second) = site_of(plane, kube), hosts
    await site.stop(hosts[first])
    await site.stop(hosts[second])
    for name in hosts:
        machine = kube.wait_for("Machine", name, "HealthCheckSucceeded", "False", "UnhealthyNode")
        assert not condition(machine, "OwnerRemediated")
    limit = {"spec": {"remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": 1}}}}
    kube.patch("MachineHealthCheck", "h", limit)
    kube.wait_for("MachineHealthCheck", "h", "RemediationAllowed", "False", "TooManyUnhealthy")
    kube.wait(lambda: kube.list("Event", fields="reason=RemediationRestricted"))

    await site.start(hosts[second])
    kube.wait_gone("Machine", first)
    wait_until_complete(kube)
    assert second in names(kube.list("Machine", labels=WORKERS))
    assert (site.hosts_with("host-destroyed"), len(site.living_hosts())) == ([hosts[first]], 3)
    events = kube.list("Event", fields="reason=MachineMarkedUnhealthy")
    assert {each["involvedObject"]["name"] for each in events} == {first, second}


async def test_nothing_is_remediated_until_the_cluster_answers_again(plane, kube):
    [name] = start(kube, 1)
    site = site_of(plane, kube)
    await site.disconnect()
    kube.wait_for("MachineHealthCheck", "h", "RemediationAllowed", "False", "ConnectionDown")
    kube.patch("Machine", name, {"metadata": {"annotations": {keys.REMEDIATE_MACHINE: ""}}})
    kube.settle(1)
    machine = kube.get("Machine", name)
    assert [condition(machine, each)["status"] for each in ("HealthCheckSucceeded", "Available")] == ["True", "True"]
    await site.reconnect()
    kube.wait_gone("Machine", name)


def definition(kind, group):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return manifests.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.{group}", spec)


async def test_an_external_remediator_gets_a_request_until_the_machine_recovers(plane, kube):
    kube.apply(aggregated_role(group := "remediation.example.com"))
    [(name, host)] = start(
        kube, 1, templateRef={"apiVersion": f"{group}/v1", "kind": "RebootTemplate", "name": "t"}
    ).items()
    site = site_of(plane, kube)
    await site.stop(host)
    kube.wait_for("Machine", name, "ExternallyRemediated", "False", "RemediationTemplateNotFound")

    kube.apply(definition("Reboot", group), definition("RebootTemplate", group))
    template = manifests.manifest(f"{group}/v1", "RebootTemplate", "t", {"template": {"spec": {"tries": 2}}})
    kube.wait(lambda: kube.apply(template))
    kube.wait_for("Machine", name, "ExternallyRemediated", "False", "WaitingForRemediation")
    assert kube.get("Reboot", name)["spec"] == {"tries": 2}

    await site.start(host)
    kube.wait_gone("Reboot", name)
    assert not condition(kube.wait_for("Machine", name, "Available"), "ExternallyRemediated")
    assert site.hosts_with("host-destroyed") == []


def test_no_more_than_max_in_flight_are_replaced_at_once(kube):
    hosts, hook = start(kube, 2), f"{keys.PRE_TERMINATE_HOOK}/test"
    kube.patch("MachineDeployment", "c-md", {"spec": {"remediation": {"maxInFlight": 1}}})
    for name in hosts:
        kube.patch("Machine", name, {"metadata": {"annotations": {hook: "", keys.REMEDIATE_MACHINE: ""}}})

    def reasons():
        return sorted(condition(kube.get("Machine", name), "OwnerRemediated")["reason"] for name in hosts)

    kube.wait(lambda: reasons() == ["MachineDeleting", "RemediationDeferred"])
    for name in hosts:
        kube.patch("Machine", name, {"metadata": {"annotations": {hook: None}}})
    kube.wait(lambda: not hosts.keys() & set(names(kube.list("Machine"))))
