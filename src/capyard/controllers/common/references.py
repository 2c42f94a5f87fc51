"""What the controllers do alike with a reference to a provider's object or to a KubeadmConfig."""

from dataclasses import dataclass

from capyard.api import contract
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.common import ContractRef
from capyard.api.contract import Missing
from capyard.api.machine import Machine
from capyard.engine.steps import ConfirmGone, Step
from capyard.engine.view import View
from capyard.kube.objects import Key


@dataclass(frozen=True, slots=True)
class NotOurs(Missing):
    """The reference names an object that exists, but that its holder may neither use nor delete."""


def confirm_gone(view: View, namespace: str, ref: ContractRef) -> list[Step]:
    """Before a deletion goes on without an object that the cache does not show."""
    if isinstance(found := view.provider_kind(contract.group_kind(ref)), Missing):
        return []
    return [ConfirmGone(found.kind, Key(namespace, ref.name), why=f"check that {ref.kind} {ref.name} is gone")]


def kubeadm_config(machine: Machine) -> Key | None:
    """None for a Machine that is bootstrapped in another way."""
    ref = machine.spec.bootstrap.config_ref
    is_kubeadm = ref is not None and contract.group_kind(ref) == KubeadmConfig.KIND.group_kind
    return Key(machine.namespace, ref.name) if ref and is_kubeadm else None
