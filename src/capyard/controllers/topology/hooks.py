"""Where a topology's decision asks whether it may go on, and the marker of an upgrade that is under way."""

from datetime import datetime

from capyard.api import keys
from capyard.api.cluster import Cluster
from capyard.engine.observations import Unknown
from capyard.engine.steps import Patch, Step
from capyard.engine.view import View
from capyard.topology.upgrades import Plan


class Hooks:
    """One for each decision. No runtime extension is called."""

    def __init__(self, cluster: Cluster, view: View, now: datetime) -> None:
        self._cluster, self._step = cluster, cluster.annotations.get(keys.UPGRADE_STEP)
        self.is_upgrading = self._step is not None
        self.failure = ""
        self.wake_at: datetime | None = None

    def before_create(self) -> bool:
        return True

    def after_initialized(self) -> None:
        pass

    def after_control_plane_upgrade(self, version: str, plan: Plan) -> bool:
        return True

    def before_workers_upgrade(self, oldest: str, version: str, plan: Plan) -> bool:
        return True

    def after_workers_upgrade(self, version: str, plan: Plan) -> bool:
        return True

    def before_control_plane_upgrade(self, version: str, plan: Plan) -> bool:
        self._step = plan.control_plane[0]
        return True

    def after_cluster_upgrade(self) -> None:
        self._step = None

    def before_delete(self) -> bool:
        return True

    def upgrade_plan(self, handler: str, control_plane: str, oldest: str) -> Plan | Unknown:
        return Unknown(f"the extension {handler} cannot be called")

    def blocking(self, what: str) -> str:
        return ""

    def first_steps(self) -> list[Step]:
        if self._step == self._cluster.annotations.get(keys.UPGRADE_STEP):
            return []
        why = f"begin the upgrade to {self._step}" if self._step else "end the upgrade"
        return [Patch(self._cluster, {"metadata": {"annotations": {keys.UPGRADE_STEP: self._step}}}, why=why)]

    def last_steps(self) -> list[Step]:
        return []
