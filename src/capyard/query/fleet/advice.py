"""What to do about each sort of cause."""

import re

from msgspec.structs import replace

from capyard.kube.objects import Key
from capyard.query.fleet.cause import Cause, Severity

_LOGS = "Read `capyard logs machine {name} -n {namespace}`."
_DELETE = "`kubectl delete machine {name} -n {namespace}`"
_WORKLOAD = "`capyard get kubeconfig {cluster} -n {namespace}` gives access to the cluster."

# The first pattern that is found in "Kind Reason: message" gives the advice.
_ADVICE = {
    r"^Cluster Paused:.*spec\.paused": "To go on, run "
    '`kubectl patch cluster {name} -n {namespace} --type merge -p \'{{"spec":{{"paused":false}}}}\'`.',
    r" Paused:.*spec\.paused": "To go on, run `capyard rollout resume {kind}/{name} -n {namespace}`.",
    r" Paused:": "To go on, run `kubectl annotate {kind} {name} -n {namespace} cluster.x-k8s.io/paused-`.",
    r"^Machine BootstrapFailed:": f"{_LOGS} Correct the bootstrap configuration, which replaces the Machine. "
    f"If the fault lay elsewhere, mend it and run {_DELETE}.",
    r"^Machine (HostStopped|HostGone|ObjectDeleted|NodeDeleted):": f"Bring the host back, or run {_DELETE}.",
    r"^Machine .*(allows no disruption|disruption budget)": "Run more replicas of the Pod, or loosen its budget. To "
    "skip the drain, run `kubectl annotate machine {name} -n {namespace} "
    "machine.cluster.x-k8s.io/exclude-node-draining=true`.",
    r"^Machine WaitingForPre\w+Hook:": "Check the controller that owns the hook. It removes the hook's annotation.",
    r"^Machine (DrainingNode|WaitingForVolumeDetach):": f"Look at the Pods and volumes that it names. {_WORKLOAD}",
    r"NetworkPluginNotReady|cni plugin|cni config": f"Install a CNI plugin in the cluster. {_WORKLOAD}",
    r" NoFreeHost:": "Add a server that matches, or free one.",
    r" NotReported:": "Check that the controllers run, and that they look after this namespace.",
    r"Check that it is running": "Check that the provider is installed and runs, and read its log.",
    r"VersionSkew": "Change spec.template.spec.version, or upgrade the control plane first.",
    r"^Cluster Unreachable:": "Check the control plane's hosts, its load balancer, and the way there from this plane.",
    r"^Cluster Halted:": "Mend or revert the change on the cluster where it failed. The rollout then goes on.",
    r"^Cluster ReconcileFailed:": "Correct the Cluster's spec.topology, or its class.",
    r"does not exist|do not exist|is not installed": "Create what is missing, or correct the reference to it.",
    r"strategy is OnDelete": "Delete each outdated Machine, or change spec.rollout.strategy.",
    r" Retrying:": "Mend what the error names. capyard tries again at least once a minute.",
    r"^Machine ": f"{_LOGS} If the host is beyond repair, replace it with {_DELETE}.",
}
_HELD = "Take the way out that the message names. `capyard doctor --cluster {cluster} -n {namespace}` says more."
_ADVICE_IN_A_MESSAGE = re.compile(r"[.\n] ?Delete the Machine to have it replaced(, once the cause is mended)?$")
_OTHERWISE = "Read its conditions and Events with `kubectl describe {kind} {name} -n {namespace}`."


def added(cause: Cause, cluster: Key) -> Cause:
    """The cause with its advice. A wait that is still in time needs none."""
    if cause.severity is Severity.WAITING:
        return cause
    text = f"{cause.kind} {cause.reason}: {cause.message}"
    matching = (advice for pattern, advice in _ADVICE.items() if re.search(pattern, text, re.DOTALL))
    advice = _HELD if cause.severity is Severity.HELD else next(matching, _OTHERWISE)
    names = {"kind": cause.kind.lower(), "name": cause.name, "namespace": cluster.namespace, "cluster": cluster.name}
    return replace(cause, message=_ADVICE_IN_A_MESSAGE.sub("", cause.message), advice=advice.format(**names))
