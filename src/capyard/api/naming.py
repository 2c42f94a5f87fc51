"""The names of new Machines. Admission tries a naming template with the code that will later use it."""

from typing import Literal

from capyard.api.machine import MachineNaming
from capyard.api.templates import render

Owner = Literal["machineSet", "kubeadmControlPlane"]

# A Machine's name becomes a host name and a label value.
_MAX_LENGTH = 63


def machine_name(naming: MachineNaming, owner: Owner, owner_name: str, cluster_name: str, random: str) -> str:
    """`random` is five random characters. Raises `templates.TemplateError`."""
    if naming.template:
        values = {owner: {"name": owner_name}, "cluster": {"name": cluster_name}, "random": random}
        name = render(naming.template, values)
    else:
        name = f"{owner_name}-{random}"
    return name if len(name) <= _MAX_LENGTH else name[: _MAX_LENGTH - len(random)] + random
