"""Warns of patches that read what changes without any edit to the class or the variables."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from capyard.api.clusterclass import ClassPatch, ClusterClass
from capyard.commands.plan.initial_state import Edit, name_of
from capyard.commands.plan.model import Notice
from capyard.kube.objects import dig

_INPUTS = {
    r"builtin\.cluster\.uid": "upstream changes it in every restore or move",
    r"builtin\.\w+\.metadata(\.\w+)?": "any tool that labels or annotates the object can change it",
    r"builtin\.\w+\.replicas": "it changes with each scaling",
    r"builtin\.[\w.]+\.(infrastructureRef|configRef)\.name": "it changes whenever that template is replaced",
}


def notices(edits: Iterable[Edit]) -> Iterator[Notice]:
    """For each class that the input creates or changes."""
    for edit in (each for each in edits if each.has_effect and each.ref.kind == ClusterClass.KIND.group_kind):
        for patch in msgspec.convert(edit.new, ClusterClass).spec.patches:
            text = " ".join(_read_for_machines(patch))
            for pattern, why in _INPUTS.items():
                for name in dict.fromkeys(found[0] for found in re.finditer(pattern, text)):
                    message = f"the patch {patch.name} reads {name}, and {why}. Machines are then replaced"
                    yield Notice(code="unstable-input", object=name_of(edit.ref), message=message)


def _read_for_machines(patch: ClassPatch) -> Iterator[str]:
    """The variables and templates of the definitions that reach more than the InfraCluster."""
    for definition in patch.definitions:
        targets = ("controlPlane", "machineDeploymentClass", "machinePoolClass")
        if any(
            dig(definition, "selector", "matchResources", name, *["names"] * (name != "controlPlane"))
            for name in targets
        ):
            yield patch.enabled_if
            for change in definition.json_patches:
                yield from (dig(change, "valueFrom", name) or "" for name in ("variable", "template"))
