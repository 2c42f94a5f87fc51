"""The ConfigMap in which a workload cluster names its manager, by the UID of that plane's Cluster object."""

from dataclasses import dataclass
from typing import NamedTuple

from capyard.engine.effects import Effects
from capyard.engine.knowledge import Target, Unknown
from capyard.engine.steps import Effect, Step
from capyard.engine.view import View
from capyard.kube.core import ConfigMap
from capyard.kube.objects import Key

KEY = Key("kube-system", "capyard-manager")

_FORMAT = "1"
_FORMER_KEPT = 50


class Claim(NamedTuple):
    target: Target
    stored: ConfigMap | None

    @property
    def manager(self) -> str:
        return manager_in(self.stored) if self.stored else ""

    @property
    def former(self) -> list[str]:
        """The managers that have been replaced, as opposed to one that has yet to take over."""
        return self.stored.data.get("former", "").split() if self.stored else []


def manager_in(stored: ConfigMap) -> str:
    return stored.data.get("uid", "")


def read(view: View, cluster: Key) -> Claim | Unknown:
    if isinstance(workload := view.workload(cluster), Unknown):
        return workload
    found = workload.get(ConfigMap, KEY)
    return found if isinstance(found, Unknown) else Claim(workload.target, found.value)


@dataclass(frozen=True)
class TakeClaim(Step):
    """On condition that the claim is still as it was seen, so that of two planes only one succeeds."""

    claim: Claim
    uid: str
    predecessors: tuple[str, ...] = ()

    effect = Effect.REPAIR

    async def perform(self, io: Effects) -> None:
        former = dict.fromkeys((*self.predecessors, *self.claim.former, self.claim.manager))
        replaced = [uid for uid in former if uid and uid != self.uid][-_FORMER_KEPT:]
        data = {"format": _FORMAT, "uid": self.uid, "former": " ".join(replaced)}
        writer = io.cluster(self.claim.target)
        if self.claim.stored:
            await writer.patch(self.claim.stored, {"data": data})
        else:
            await writer.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": KEY._asdict(), "data": data})
