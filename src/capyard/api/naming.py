"""The names of new Machines. Admission tries a naming template with the code that will later use it."""

from random import Random
from typing import Literal

from capyard.api.machine import MachineNaming
from capyard.api.templates import render

Owner = Literal["machineSet", "kubeadmControlPlane"]

# A Machine's name becomes a host name and a label value.
_MAX_LENGTH = 63
# No vowels, so that no word appears by chance.
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def machine_name(naming: MachineNaming, owner: Owner, owner_name: str, cluster_name: str, random: str) -> str:
    """`random` is five random characters. Raises `templates.TemplateError`."""
    if naming.template:
        values = {owner: {"name": owner_name}, "cluster": {"name": cluster_name}, "random": random}
        name = render(naming.template, values)
    else:
        name = f"{owner_name}-{random}"
    return shortened(name, random)


def random_suffix(rng: Random) -> str:
    return "".join(rng.choices(_ALPHABET, k=5))


def shortened(name: str, random: str) -> str:
    """Cuts a name that is too long for a label, and ends it with the random characters."""
    return name if len(name) <= _MAX_LENGTH else name[: _MAX_LENGTH - len(random)] + random
