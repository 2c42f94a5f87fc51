"""When windows and freezes let rollouts run."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capyard.api.admission.validation import validate
from capyard.api.rollout_policy import DAYS, RolloutPolicy
from capyard.lifecycle.releases import schedule
from tests.support.policies import policy


def model(**spec):
    return msgspec.convert(policy(**spec), RolloutPolicy)


def at(text):
    return datetime.fromisoformat(text)


NIGHT = {"days": ["Fri"], "start": "22:00", "end": "02:00"}


@pytest.mark.parametrize(
    ("now", "opens"),
    [
        ("2027-01-01T21:59:59+01:00", "2027-01-01T22:00+01:00"),
        ("2027-01-01T22:00:00+01:00", None),
        ("2027-01-02T01:59:59+01:00", None),
        ("2027-01-02T02:00:00+01:00", "2027-01-08T22:00+01:00"),
        ("2027-03-27T12:00:00+01:00", "2027-04-02T22:00+02:00"),
    ],
)
def test_a_window_runs_past_midnight_by_the_local_clock(now, opens):
    found = schedule.at([model(timeZone="Europe/Berlin", windows=[NIGHT])], at(now))
    assert isinstance(found, schedule.Open) if opens is None else found.until == at(opens)


def test_a_window_that_the_clocks_skip_opens_a_week_later():
    skipped = model(timeZone="Europe/Berlin", windows=[{"days": ["Sunday"], "start": "02:00", "end": "03:00"}])
    assert schedule.at([skipped], at("2027-03-27T12:00Z")).until == at("2027-04-04T02:00+02:00")


def test_a_freeze_closes_a_window_and_is_named():
    freeze = {"start": "2026-12-20T00:00:00Z", "end": "2027-01-05T00:00:00Z", "reason": "year end"}
    found = schedule.at([model(windows=[NIGHT], freezes=[freeze])], at("2027-01-01T23:00Z"))
    assert found.message == "Waits until Fri 2027-01-08 22:00 UTC, for a freeze (year end) of RolloutPolicy fleet"


def test_windows_that_never_meet_say_so():
    found = schedule.at([model(windows=[NIGHT]), model(windows=[NIGHT | {"days": ["Mon"]}])], at("2027-01-01T23:00Z"))
    assert (found.until, found.reason) == (None, "NoWindow")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sets(st.sampled_from(DAYS), min_size=1),
    st.integers(0, 23),
    st.integers(0, 23),
    st.sampled_from(["UTC", "Asia/Tokyo", "America/Phoenix"]),
    st.integers(0, 24 * 365),
)
def test_the_next_opening_is_the_first_hour_that_lies_in_a_window(days, start, end, zone, hours):
    def is_open(moment):
        local, length = moment.astimezone(ZoneInfo(zone)), (end - start) % 24 or 24
        began = (local - timedelta(hours=back) for back in range(length))
        return any(each.hour == start and DAYS[each.weekday()] in days for each in began)

    now = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=hours)
    window = {"days": sorted(days), "start": f"{start:02}:00", "end": f"{end:02}:00"}
    expected = next(filter(is_open, (now + timedelta(hours=ahead) for ahead in range(200))))
    assert schedule.next_opening([model(timeZone=zone, windows=[window])], now) == expected


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"timeZone": "Berlin"}, "spec.timeZone"),
        ({"timeZone": "../etc/passwd"}, "spec.timeZone"),
        ({"timeZone": "Europe"}, "spec.timeZone"),
        ({"freezes": [{"start": "2027-01-02T00:00:00Z", "end": "2027-01-01T00:00:00Z"}]}, "spec.freezes[0].end"),
        ({"waves": [{"name": "a", "selector": {"matchLabels": {"a b": "c"}}}]}, "spec.waves[0].selector"),
    ],
)
def test_a_bad_policy_is_refused_with_its_field(spec, field):
    (error,) = validate(policy(**spec)).errors
    assert error.field.startswith(field)
