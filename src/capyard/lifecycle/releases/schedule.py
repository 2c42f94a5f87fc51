"""When a policy's windows and freezes let rollouts run."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from capyard.api.rollout_policy import DAYS, Freeze, RolloutPolicy, RolloutPolicySpec

# Two policies' windows may never meet. This many tries cover some years.
_MOST_TRIES = 2000


class Period(NamedTuple):
    start: datetime
    end: datetime


class Open(NamedTuple):
    """Rollouts may run now."""

    since: datetime | None
    until: datetime | None
    """When to ask again. Another window may follow at once."""


class Closed(NamedTuple):
    """Rollouts may not run now."""

    until: datetime | None
    """None if the policies never open together."""
    reason: str
    message: str


def at(policies: Sequence[RolloutPolicy], now: datetime) -> Open | Closed:
    """Whether all the policies let rollouts run."""
    closed = next((each for each in policies if _opening(each.spec, now) > now), None)
    if closed is None:
        return _open(policies, now)
    until, freeze = next_opening(policies, now), _freeze_at(closed.spec, now)
    if until is None:
        names = " and ".join(each.name for each in policies)
        return Closed(None, "NoWindow", f"The windows of the RolloutPolicies {names} never meet. Change one of them")
    when = spelled(until, closed)
    if freeze:
        why = f" ({freeze.reason})" if freeze.reason else ""
        return Closed(until, "Freeze", f"Waits until {when}, for a freeze{why} of RolloutPolicy {closed.name}")
    return Closed(until, "Window", f"Waits until {when}, for the next window of RolloutPolicy {closed.name}")


def next_opening(policies: Sequence[RolloutPolicy], moment: datetime) -> datetime | None:
    """The first time from `moment` on at which all the policies are open."""
    for _ in range(_MOST_TRIES):
        if (later := max((_opening(each.spec, moment) for each in policies), default=moment)) == moment:
            return moment
        moment = later
    return None


def spelled(moment: datetime, policy: RolloutPolicy) -> str:
    """A time as the policy's author would read it."""
    return moment.astimezone(ZoneInfo(policy.spec.time_zone)).strftime("%a %Y-%m-%d %H:%M %Z")


def _open(policies: Sequence[RolloutPolicy], now: datetime) -> Open:
    starts, ends = list[datetime](), list[datetime]()
    for spec in (each.spec for each in policies):
        if current := [each for each in _windows(spec, now) if each.start <= now < each.end]:
            starts.append(min(each.start for each in current))
            ends.append(max(each.end for each in current))
        starts += (each.end for each in spec.freezes if each.end <= now)
        ends += (each.start for each in spec.freezes if each.start > now)
    return Open(max(starts, default=None), min(ends, default=None))


def _opening(spec: RolloutPolicySpec, moment: datetime) -> datetime:
    """The moment itself if the policy is open then. Otherwise the end of what keeps it closed."""
    if freeze := _freeze_at(spec, moment):
        return freeze.end
    return min((max(each.start, moment) for each in _windows(spec, moment) if each.end > moment), default=moment)


def _freeze_at(spec: RolloutPolicySpec, moment: datetime) -> Freeze | None:
    return next((each for each in spec.freezes if each.start <= moment < each.end), None)


def _windows(spec: RolloutPolicySpec, moment: datetime) -> Iterator[Period]:
    """The windows from yesterday to two weeks on, since a change of the clocks can skip one."""
    zone = ZoneInfo(spec.time_zone)
    today = datetime.combine(moment.astimezone(zone).date(), time(), zone)
    for window in spec.windows:
        start, end, days = _since_midnight(window.start), _since_midnight(window.end), {day[:3] for day in window.days}
        end += timedelta(days=end <= start)
        for midnight in (today + timedelta(days=offset) for offset in range(-1, 15)):
            if not days or DAYS[midnight.weekday()][:3] in days:
                # Adding to a time that has a zone goes by the clock on the wall.
                period = Period((midnight + start).astimezone(UTC), (midnight + end).astimezone(UTC))
                yield from [period] if period.start < period.end else ()


def _since_midnight(text: str) -> timedelta:
    hours, minutes = text.split(":")
    return timedelta(hours=int(hours), minutes=int(minutes))
