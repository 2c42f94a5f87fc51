"""What one part of the controller wants done, or else is waiting for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from capyard.api.common import Condition
from capyard.engine.steps import Steps


@dataclass(frozen=True)
class Plan:
    steps: Steps = ()
    obstacles: Sequence[str] = ()
    """Why the number of Machines cannot change now."""
    held: Mapping[str, str] = field(default_factory=dict)
    """By Machine, why its deletion is held at our hook."""
    verdicts: Mapping[str, Condition] = field(default_factory=dict)
    """By Machine, its `OwnerRemediated` condition."""
    wake_at: datetime | None = None
    is_growing: bool = False
    """A Machine is being added. The name of the last one then need not be forgotten first."""
