"""Asking, from a command, whether some plane manages a workload cluster. The controllers ask in the same way."""

import asyncio
from collections.abc import Sequence

import msgspec

from capyard.api.machine import Machine
from capyard.api.pool import MachinePool
from capyard.controllers.cluster.rivals import PATIENCE
from capyard.controllers.common import evidence
from capyard.kube.api import Api
from capyard.kube.core import Node

_POLL_SECONDS = 0.25


async def is_managed(
    workload: Api, nodes: Sequence[Node], machines: Sequence[Machine], pools: Sequence[MachinePool]
) -> bool:
    """Leaves one back-pointer off one Node if nobody answers. Whoever manages the cluster next puts it back."""
    if (node := evidence.witness(nodes, machines, pools)) is None:
        return False
    await workload.patch(Node.KIND, node.key, {"metadata": {"annotations": {evidence.QUESTION: None}}})
    for _ in range(round(PATIENCE.total_seconds() / _POLL_SECONDS)):
        await asyncio.sleep(_POLL_SECONDS)
        if evidence.QUESTION in msgspec.json.decode(await workload.get(Node.KIND, node.key), type=Node).annotations:
            return True
    return False
