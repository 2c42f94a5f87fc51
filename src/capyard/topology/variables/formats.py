"""The formats of strings that Kubernetes checks, read as leniently as it reads them. Any other name allows all."""

import ipaddress
import re
import string
from collections.abc import Callable
from datetime import date
from unicodedata import category
from urllib.parse import SplitResult, urlsplit

from capyard.api.common import DNS_LABEL, DNS_SUBDOMAIN
from capyard.kube import durations

_HOSTNAME = r"[a0]-?[a0]{0,62}|([a0]([-a0]*[a0])?\.)+a{2,63}"
"""Here `a` stands for any letter, and `0` for any digit or symbol."""
_CARD = r"4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}|(2131|1800|35\d{3})\d{11}"
_ATOMS = r"[-\w!#$%&'*+/=?^`{|}~\x80-\U0010ffff]++(\.[-\w!#$%&'*+/=?^`{|}~\x80-\U0010ffff]++)*+"
_MAILBOX = rf'({_ATOMS}|"[^"]++")@({_ATOMS}|\[[0-9a-fA-F.:]++\])'
_BYTE = r"\s*(0|[1-9]\d?|1\d\d|2[0-4]\d|25[0-5])\s*"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?([zZ]|[-+]\d\d:\d\d)"
_UNIT_SECONDS = {"ns|nano.*": 1e-9, "[uµ]s|micro.*": 1e-6, "ms|milli.*": 1e-3, "s|sec.*": 1, "m|min.*": 60}
_UNIT_SECONDS |= {"hr?|hour.*": 3600, "d|day.*": 86400, "wk?|week.*": 604800}


def fits(name: str, text: str) -> bool:
    check = _FORMATS.get(name.replace("-", ""))
    try:
        return check is None or bool(check(text))
    except ValueError:
        return False


def request_uri(text: str) -> SplitResult:
    """Reads an absolute URL or an absolute path. Raises ValueError."""
    url = urlsplit(text)
    is_absolute = text == "*" or text.startswith("/") or (url.scheme and not text.startswith(" "))
    if (
        not is_absolute
        or re.search(r"[\x00-\x1f\x7f]", text)
        or re.search(r"%(?![0-9a-fA-F]{2})", url.netloc + url.path)
    ):
        raise ValueError("not an absolute URL or path")
    if not re.fullmatch(r"(\[[^\]]*\]|[^ :\\^`{|}]*)(:[0-9]*)?", url.netloc.rpartition("@")[2]):
        raise ValueError("the URL's host or port is malformed")
    return url


def duration_seconds(text: str) -> float:
    """Reads Go's `1h30m`, and also `3 days`. Raises ValueError."""
    if (exact := durations.parse(text)) is not None:
        return float(exact)
    parts = [
        int(number) * seconds
        for number, unit in re.findall(r"(?<![0-9])([0-9]{1,18})\s*+([A-Za-zµ]+)", text)
        for names, seconds in _UNIT_SECONDS.items()
        if re.fullmatch(names, unit.lower())
    ]
    if not parts:
        raise ValueError("not a duration")
    return sum(parts)


def _matching(pattern: str, longest: int = 1 << 30) -> Callable[[str], bool]:
    return lambda text: len(text) <= longest and bool(re.fullmatch(pattern, text, re.ASCII))


def _uuid(version: str = "[0-9a-f]", variant: str = "[0-9a-f]") -> Callable[[str], bool]:
    digit = "[0-9a-f]"
    return _matching(f"(?i){digit}{{8}}-?{digit}{{4}}-?{version}{digit}{{3}}-?{variant}{digit}{{3}}-?{digit}{{12}}")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Allows leading zeros, but no zone."""
    if "%" in text:
        raise ValueError("an address has no zone")
    return ipaddress.ip_address(re.sub(r"\b0+(?=[0-9])", "", text))


def _cidr(text: str) -> bool:
    address, _, bits = text.partition("/")
    return bits.isascii() and bits.isdigit() and int(bits) <= _address(address).max_prefixlen


def _hostname(text: str) -> bool:
    is_short = len(text.encode()) <= 255 and all(len(label.encode()) <= 63 for label in text.split("."))
    sorts = ("0" if each in string.digits else {"L": "a", "S": "0"}.get(category(each)[0], each) for each in text)
    return is_short and bool(re.fullmatch(_HOSTNAME, "".join(sorts)))


def _date(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text) and date.fromisoformat(text))


def _isbn10(text: str) -> bool:
    digits = re.sub(r"[\s-]", "", text)
    weighted = (place * (10 if digit == "X" else int(digit)) for place, digit in enumerate(digits, 1))
    return bool(re.fullmatch(r"[0-9]{9}[0-9X]", digits)) and sum(weighted) % 11 == 0


def _isbn13(text: str) -> bool:
    digits = re.sub(r"[\s-]", "", text)
    weighted = (int(digit) * (3 if place % 2 else 1) for place, digit in enumerate(digits))
    return bool(re.fullmatch(r"[0-9]{13}", digits)) and sum(weighted) % 10 == 0


def _credit_card(text: str) -> bool:
    digits = re.sub(r"[^0-9]", "", text)
    weighted = (sum(divmod(int(digit) * (2 if place % 2 else 1), 10)) for place, digit in enumerate(reversed(digits)))
    return bool(re.fullmatch(_CARD, digits)) and sum(weighted) % 10 == 0


_FORMATS: dict[str, Callable[[str], object]] = {
    "bsonobjectid": _matching("[0-9a-fA-F]{24}"),
    "byte": _matching(r"(?=.)([A-Za-z0-9+/]{4})*+([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"),
    "cidr": _cidr,
    "creditcard": _credit_card,
    "date": _date,
    "datetime": lambda text: _date(text[:10]) and _matching(f"[tT]{_TIME}")(text[10:]),
    "duration": lambda text: duration_seconds(text) is not None,
    "email": _matching(rf"\s*+({_MAILBOX}|[^<>@]*+<{_MAILBOX}>)\s*+(\([^()]*\))?"),
    "hexcolor": _matching("#?([0-9a-fA-F]{3}){1,2}"),
    "hostname": _hostname,
    "ipv4": lambda text: "." in text and _address(text),
    "ipv6": lambda text: ":" in text and "%" not in text and ipaddress.ip_address(text),
    "isbn": lambda text: _isbn10(text) or _isbn13(text),
    "isbn10": _isbn10,
    "isbn13": _isbn13,
    "k8slongname": _matching(DNS_SUBDOMAIN, 253),
    "k8sshortname": _matching(DNS_LABEL, 63),
    "mac": _matching(
        r"(?i)[0-9a-f]{2}([-:])(?:(?:[0-9a-f]{2}\1){4}|(?:[0-9a-f]{2}\1){6}|(?:[0-9a-f]{2}\1){18})[0-9a-f]{2}"
        r"|(?:(?:[0-9a-f]{4}\.){2,3}|(?:[0-9a-f]{4}\.){9})[0-9a-f]{4}|[0-9a-f]{12}|[0-9a-f]{16}|[0-9a-f]{40}"
    ),
    "rgbcolor": _matching(rf"rgb\({_BYTE},{_BYTE},{_BYTE}\)"),
    "ssn": _matching(r"\d{3}[- ]\d{2}[- ]\d{4}"),
    "uri": request_uri,
    "uuid": _uuid(),
    "uuid3": _uuid("3"),
    "uuid4": _uuid("4", "[89ab]"),
    "uuid5": _uuid("5", "[89ab]"),
}
