"""A request to patch the bootstrap templates of two deployments, `a` of the class `w` and `b` of the class `gpu-w`."""

import msgspec

from capyard.topology.patches import PatchRequest
from tests.support import manifests as m
from tests.topology.admission.cases import values


def request(overrides_of_b=None, **shared):
    def item(name, worker_class, overrides):
        holder = {"apiVersion": m.CORE, "kind": "MachineDeployment", "namespace": "default", "name": name}
        return {
            "uid": name,
            "holderReference": holder | {"fieldPath": "spec.template.spec.bootstrap.configRef"},
            "object": m.manifest(m.BOOTSTRAP, "KubeadmConfigTemplate", "k", {"template": {"spec": {"files": [1]}}}),
            "variables": values(builtin={"machineDeployment": {"class": worker_class}}, **overrides),
        }

    items = [item("a", "w", {}), item("b", "gpu-w", overrides_of_b or {})]
    return msgspec.convert(
        {"variables": values(builtin={"cluster": {"name": "c"}}, **shared), "items": items}, PatchRequest
    )
