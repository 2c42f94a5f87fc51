"""Warns of patches that read what changes without any edit to the class or the variables."""

from collections.abc import Iterable, Iterator

import msgspec

from capyard.api.clusterclass import ClusterClass
from capyard.commands.plan.initial_state import Edit, name_of
from capyard.commands.plan.model import Notice
from capyard.topology import patch_inputs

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
            for pattern, why in _INPUTS.items():
                for name in patch_inputs.read_for_machines(patch, pattern):
                    message = f"the patch {patch.name} reads {name}, and {why}. Machines are then replaced"
                    yield Notice(code="unstable-input", object=name_of(edit.ref), message=message)
