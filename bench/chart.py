"""Draws capyard's costs as shares of upstream's, as SVG."""

from collections.abc import Mapping, Sequence
from html import escape

_COLOURS = ("#0072b2", "#e69f00", "#009e73")
_LEFT, _FULL, _TOP, _BAR, _GAP = 250, 420, 58, 13, 12


def chart(title: str, measures: Sequence[str], shares: Mapping[str, Sequence[float]]) -> str:
    """`shares` has, for each workload, one number for each measure. 1 is as much as upstream."""
    group = len(measures) * _BAR + _GAP
    bottom, unit = _TOP + len(shares) * group, _FULL / max(1, *map(max, shares.values()))
    parts = ['<rect width="100%" height="100%" fill="#fff"/>', _text(10, 20, title, 'font-weight="bold"')]
    for number, measure in enumerate(measures):
        x = _LEFT + number * 100
        parts += [_bar(x, 32, 10, number), _text(x + 15, 42, measure)]
    for row, (workload, values) in enumerate(shares.items()):
        top = _TOP + row * group
        parts.append(_text(_LEFT - 10, top + (group - _GAP) / 2 + 4, workload, 'text-anchor="end"'))
        for number, share in enumerate(values):
            y = top + number * _BAR
            parts += [_bar(_LEFT, y, share * unit, number), _text(_LEFT + share * unit + 4, y + 10, f"{share:.0%}")]
    parts.append(f'<path d="M{_LEFT + unit:.0f} {_TOP - 4}V{bottom}" stroke="#555" stroke-dasharray="4"/>')
    parts.append(_text(_LEFT + unit, bottom + 14, "upstream", 'text-anchor="middle"'))
    size = f'width="{_LEFT + _FULL + 50}" height="{bottom + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>", ""])


def _bar(x: float, y: float, width: float, number: int) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{_BAR - 2}" fill="{_COLOURS[number]}"/>'


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{more and " " + more}>{escape(text)}</text>'
