"""The fields whose change replaces Machines. A RolloutPolicy holds these back, and `rollout undo` takes them back."""

_AFTER = "rollout.after"
_OF_WORKERS = tuple(f"template.spec.{name}" for name in ("version", "infrastructureRef", "bootstrap", "failureDomain"))

OF_SPECS = {
    "MachineDeployment": (*_OF_WORKERS, _AFTER),
    "MachinePool": _OF_WORKERS,
    "KubeadmControlPlane": ("version", "machineTemplate.spec.infrastructureRef", "kubeadmConfigSpec", _AFTER),
}
OF_TOPOLOGY = ("version", "classRef", "variables", "controlPlane.variables", f"controlPlane.{_AFTER}")
OF_ENTRIES = ("class", "failureDomain", "failureDomains", "variables", _AFTER)
"""Of each deployment or pool in a topology."""
