"""What happened in one history, and how it ends when a promise is broken."""

import asyncio
import hashlib
from collections import Counter

import msgspec

_LONGEST = 5000


class Broken(Exception):
    """`promise` is its number, or 0 where capyard raised an error of its own or never did what was asked."""

    def __init__(self, promise, text):
        super().__init__(f"Promise {promise} is broken: {text}" if promise else text)
        self.promise = promise


class Trace:
    def __init__(self):
        self.lines, self.faults = [], Counter()
        self.broken = asyncio.get_running_loop().create_future()
        self._digest = hashlib.sha256()

    @property
    def digest(self):
        """Of every line and every byte that was stored."""
        return self._digest.hexdigest()

    def note(self, who, text):
        if not self.broken.done():
            self.lines.append(f"{asyncio.get_running_loop().time():9.3f}  {who:<12}{text}")
            self._digest.update(self.lines[-1].encode())
            if len(self.lines) > _LONGEST:
                self.fail(6, f"the trace has grown to {_LONGEST} lines, and there is no end in sight")

    def fault(self, kind, text=""):
        self.faults[kind] += 1
        self.note("FAULT", f"{kind}: {text}" if text else kind)

    def stored(self, obj):
        if not self.broken.done():
            self._digest.update(msgspec.json.encode(obj))

    def fail(self, promise, text):
        """Does not raise, since the caller may be inside a controller, which would take that for a failed step."""
        if not self.broken.done():
            self.broken.set_result(Broken(promise, text))
