"""Where the templates, rules and regular expressions of a class run.

Each of them counts its steps, so it fails at the same point wherever it runs. A live plane also runs them in other
processes, with limits on time and memory, so that they cannot delay its event loop.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Rejected(Exception):
    """A class or its values are at fault, so trying again will not help. The text is fit for a condition."""


class OutOfTime(BaseException):
    """Interrupts a function in a worker. It is no `Exception`, so that no library takes it for a failure of its own."""


class Sandbox(Protocol):
    async def run(self, account: str, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Calls a module-level function, whose arguments and result can be pickled.

        `account` is the key of the class whose code runs, since classes take turns.
        """


class _Inline:
    async def run(self, account: str, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return function(*arguments)


INLINE: Sandbox = _Inline()
"""Runs in the caller's process. It is for commands and simulations, where nothing else is waiting."""


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Names a place in the class, such as a patch, in front of any failure inside the block."""
    try:
        yield
    except (Rejected, OutOfTime) as error:
        raise type(error)(f"{place}: {error}") from None
