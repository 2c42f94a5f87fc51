"""Copies a manager's output to its log, with the time and without credentials, and finds the line that matters."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

_HIDDEN = b"[hidden]"
_LONGEST_LINE = 1 << 20
_SHORTEST_VALUE, _SHORTEST_WORD = 6, 12
# A word of a file such as an INI or JSON one, unless it is a key there.
_WORD = re.compile(rb"""(?<![\w+/.~-])[\w+/.~-]++=*+(?!["']?[ \t]*[:=])""")
_CRASH = re.compile(r"panic: |fatal error: |unknown (shorthand )?flag|flag provided but not|invalid (argument|value) ")
_ROUTINE = re.compile(r"""[IWD]\d{4} \d\d:|.*\b(INFO|DEBUG)\b|.*level"?[:=]"?(info|debug)""")
_ERROR = re.compile(r"^[EF]\d{4} \d\d:|(?i:error|fatal|fail|unable|cannot)")


class Output:
    """One run's output."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._secrets: list[bytes] = []
        self._pending = b""
        self._lines: deque[str] = deque(maxlen=2000)

    def hide(self, values: Iterable[bytes]) -> None:
        """Hides each value from now on, and also its lines and longer words, since a manager may quote a part."""
        found = set(self._secrets)
        for value in values:
            if len(lines := value.strip().splitlines()) == 1 and len(lines[0]) >= _SHORTEST_VALUE:
                found.add(lines[0])
            settings = re.findall(
                rb"(?im)(?:password|secret|token|key)\w*[\"']?[ \t]*[:=][ \t]*[\"']?([^\s\"']+)", value
            )
            found.update(each for each in settings if len(each) >= _SHORTEST_VALUE)
            found.update(word for word in _WORD.findall(value) if len(word) >= _SHORTEST_WORD)
        self._secrets = sorted(found, key=len, reverse=True)

    def write(self, data: bytes) -> None:
        """Takes in output as it comes. A line is logged once it is complete, so that no credential is split."""
        complete, _, self._pending = (self._pending + data).rpartition(b"\n")
        if complete:
            self._log_lines(complete)
        if len(self._pending) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self._log_lines(self._pending)
            self._pending = b""

    def begin(self, container: str) -> None:
        """Notes the start of a container. What others logged before does not explain its end."""
        self._log_lines(f"--- starting container {container}".encode())
        self._lines.clear()

    @property
    def cause(self) -> str:
        return cause(list(self._lines))

    def _log_lines(self, text: bytes) -> None:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        lines = text.decode(errors="replace").splitlines()
        self._lines.extend(line[:2000] for line in lines)
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        with suppress(OSError), self._log.open("a", encoding="utf-8") as file:  # A full disk must not stop the manager.
            file.writelines(f"{now} {line}\n" for line in lines)


def cause(lines: Sequence[str]) -> str:
    """The line that best says why a program has failed. Stack traces, usage and routine lines often follow it."""
    if crash := next(filter(_CRASH.match, lines), None):
        return crash[:600]
    entries = []
    for index, line in enumerate(lines):
        is_stack_frame = index + 1 < len(lines) and re.match(r"\t\S+\.(go|s):\d", lines[index + 1])
        if line.endswith("=<"):  # klog continues a value on indented lines.
            entries.append(
                " ".join([line, *map(str.strip, takewhile(lambda each: each[:1] == "\t", lines[index + 1 :]))])
            )
        elif line.strip() and not line[0].isspace() and not is_stack_frame:
            entries.append(line)
    unusual = [each for each in entries if not _ROUTINE.match(each)][-10:]
    best = [each for each in unusual if _ERROR.search(each)] or unusual or entries
    return best[-1].removeprefix("error: ")[:600] if best else ""
