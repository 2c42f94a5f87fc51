"""The program of a worker process: reads calls from its standard input, and writes their results."""

import gc
import importlib
import io
import pickle
import resource
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from capyard.kube.objects import Model
from capyard.topology.sandbox import OutOfTime, Rejected

MEMORY_BYTES = 1 << 30
LENGTH_BYTES = 4
_PRELOADED = ("capyard.topology.patches.templates", "capyard.topology.variables.structure", "re2")


class Reply(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Models travel as JSON. That is faster, and a pickled model would no longer leave its defaults out."""
        return (_model, (type(value), msgspec.json.encode(value))) if isinstance(value, Model) else NotImplemented


def _model(model: type[Model], data: bytes) -> Model:
    return msgspec.json.decode(data, type=model)


def framed(message: object) -> bytes:
    """A message with its length in front."""
    _Pickler(buffer := io.BytesIO()).dump(message)
    return buffer.tell().to_bytes(LENGTH_BYTES) + buffer.getvalue()


def main() -> None:
    """Serves until the parent closes the pipe, which it also does by dying."""
    if sys.platform == "linux":  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    for module in _PRELOADED:  # So that no call is charged for an import.
        importlib.import_module(module)
    gc.freeze()
    while length := int.from_bytes(sys.stdin.buffer.read(LENGTH_BYTES)):
        sys.stdout.buffer.write(framed(_call(*pickle.loads(sys.stdin.buffer.read(length)))))
        sys.stdout.buffer.flush()


def _call(seconds: float, function: Callable[..., object], arguments: tuple[object, ...]) -> Reply:
    """Both timers count CPU time, so a busy computer fails nothing."""

    def interrupt(*_: object) -> None:
        raise OutOfTime(f"took more than {seconds:g} seconds of CPU time")

    signal.signal(signal.SIGPROF, interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            # C code cannot be interrupted. This timer has no handler, so it ends the process.
            signal.setitimer(signal.ITIMER_VIRTUAL, 2 * seconds)
            return Reply(function(*arguments))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except MemoryError:
        return Reply(error=Rejected(f"the class needs more than {MEMORY_BYTES >> 20} MiB of memory"))
    except (Exception, OutOfTime) as error:
        return Reply(error=error)
