"""The words in which tables show a row's fields."""

from capyard.query.fleet.rows import ClusterRow, Counts, MachineRow, Rollout

_STATES = {"RollingOut": "rolling", "ScalingUp": "scaling up", "ScalingDown": "scaling down"}


def versions(row: ClusterRow) -> str:
    """The versions that run, and after `->` one that a class's topology asks for and that nothing runs yet."""
    running = ",".join(row.versions)
    return f"{running}->{row.desired_version}".removeprefix("->") if _is_ahead(row) else running


def _is_ahead(row: ClusterRow) -> bool:
    return bool(row.desired_version) and row.desired_version not in row.versions


def ready(counts: Counts) -> str:
    return f"{counts.ready}/{counts.desired}" if counts.desired or counts.current else ""


def rollout(change: Rollout | None) -> str:
    if change is None:
        return ""
    return f"{_STATES[change.state]} {change.done}/{change.total}" if change.state in _STATES else change.state.lower()


def stopped(row: ClusterRow | MachineRow) -> str:
    return ",".join(word for word, holds in (("paused", row.paused), ("held", row.held)) if holds)


def cause(row: ClusterRow | MachineRow) -> str:
    """The cause of any trouble, or else what a pending change waits for."""
    if isinstance(row, MachineRow):
        return row.cause.summary if row.cause else ""
    return str(row.cause) if row.cause else row.rollout.message if row.rollout else ""
