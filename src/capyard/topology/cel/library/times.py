"""Functions of timestamps and durations."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from capyard.kube import durations
from capyard.topology.cel.library.overloads import define
from capyard.topology.cel.values import CelError
from capyard.topology.variables import formats

_PARTS: dict[str, Callable[[datetime], int]] = {
    "FullYear": lambda time: time.year,
    "Month": lambda time: time.month - 1,
    "Date": lambda time: time.day,
    "DayOfMonth": lambda time: time.day - 1,
    "DayOfWeek": lambda time: time.isoweekday() % 7,
    "DayOfYear": lambda time: time.timetuple().tm_yday - 1,
    "Hours": lambda time: time.hour,
    "Minutes": lambda time: time.minute,
    "Seconds": lambda time: time.second,
    "Milliseconds": lambda time: time.microsecond // 1000,
}


def _duration(text: str) -> timedelta:
    if (seconds := durations.parse(text)) is None:
        raise CelError("the string is not a duration such as 1h30m")
    return timedelta(seconds=float(seconds))


def _timestamp(text: str) -> datetime:
    if not formats.fits("date-time", text):
        raise CelError("the string is not a time such as 2030-01-31T12:00:00Z")
    return datetime.fromisoformat(text)


def _zone(name: str) -> tzinfo | None:
    if re.fullmatch(r"[-+]?\d\d:\d\d", name):
        return datetime.strptime(name if name[0] in "-+" else f"+{name}", "%z").tzinfo
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError):
        raise CelError(f"unknown time zone {name}") from None


def _part(read: Callable[[datetime], int], time: datetime, zone: str = "") -> int:
    return read(time.astimezone(_zone(zone) if zone else UTC))


def _whole(unit: timedelta, duration: timedelta) -> int:
    return int(duration / unit)


define("duration string -> duration", _duration)
define("duration duration -> duration", lambda duration: duration)
define("timestamp string -> timestamp", _timestamp)
define("timestamp timestamp -> timestamp", lambda time: time)
define("timestamp int -> timestamp", lambda seconds: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds))
define("int timestamp -> int", lambda time: int(time.timestamp()))
define("int duration -> int", lambda duration: duration // timedelta(microseconds=1) * 1000)
define("string timestamp -> string", lambda time: time.isoformat().replace("+00:00", "Z"))
define("string duration -> string", lambda duration: f"{duration.total_seconds():f}".rstrip("0").rstrip(".") + "s")
for signature in ("timestamp duration -> timestamp", "duration duration -> duration"):
    define(f"+ {signature}", operator.add)
    define(f"- {signature}", operator.sub)
define("+ duration timestamp -> timestamp", operator.add)
define("- timestamp timestamp -> duration", operator.sub)
for name, read in _PARTS.items():
    define(f".get{name} timestamp -> int", partial(_part, read))
    define(f".get{name} timestamp string -> int", partial(_part, read))
for name in ("Hours", "Minutes", "Seconds", "Milliseconds"):
    define(f".get{name} duration -> int", partial(_whole, timedelta(**{name.lower(): 1})))
