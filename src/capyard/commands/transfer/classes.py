"""Pure functions that find where a transfer changes what a Cluster's class gives it, and so may replace Machines."""

from collections.abc import Collection, Iterator

from capyard.commands.transfer.transfer_set import CLASS, TransferSet
from capyard.kube.objects import Key
from capyard.messages import first_names
from capyard.ownership.links import Ref
from capyard.topology import patch_inputs

_NAMESPACE = r"builtin\.cluster\.namespace"


def effect_of_another(transfer: TransferSet, ref: Ref, running: Collection[Key]) -> str:
    """What it does to use another version of a class or of its template, as a clause. Empty for other objects."""
    is_of_a_class = ref.kind == CLASS or (
        ref.kind.kind.endswith("Template") and any(kind == CLASS for kind, _ in transfer.uses.get(ref, ()))
    )
    users = [
        str(key)
        for key, members in (transfer.clusters.items() if is_of_a_class else ())
        if key not in running and any(saved.ref == ref for saved in members.shared)
    ]
    return f"may replace the Machines of Cluster{'s' * (len(users) > 1)} {first_names(users, 3)}" if users else ""


def effects_of_a_new_namespace(transfer: TransferSet, cluster: Key) -> Iterator[str]:
    """Names each patch that would write a mapped namespace's new name into the templates of Machines."""
    if transfer.saved_in.get(cluster.namespace, cluster.namespace) == cluster.namespace:
        return
    for saved in (each for each in transfer.clusters[cluster].shared if each.ref.kind == CLASS):
        for patch in patch_inputs.patches_in(saved.spec()):
            for name in patch_inputs.read_for_machines(patch, _NAMESPACE):
                yield f"The patch {patch.name} of {saved} reads {name}, so the new namespace may replace Machines"
