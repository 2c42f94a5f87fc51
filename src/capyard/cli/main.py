"""The `capyard` program, and the one place where a failure becomes a message and an exit status.

Nearly everything is imported late, so that `capyard --help` costs little more than starting Python.
"""

import errno
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NoReturn

from capyard import __version__
from capyard.cli.overview import overview
from capyard.errors import BadInput, Failure

FAILED, BAD_INPUT = 1, 2


def main() -> NoReturn:
    exit_after(lambda: _run(sys.argv[1:]), "capyard")


def exit_after(run: Callable[[], int], program: str) -> NoReturn:
    """Exits with the status that `run` returns, or with a message for what it raises."""
    try:
        status = run()
        sys.stdout.flush()  # Here, so that a closed pipe or a full disk is handled below.
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Exception as error:
        status = _report(_cause(error), program)
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(__version__)
        return 0
    if arguments in ([], ["help"]) or arguments[0] in ("-h", "--help"):
        print(overview())
        return 0
    from capyard.cli.parser import app

    if arguments[:2] == ["alpha", "rollout"]:  # As clusterctl spells it.
        arguments = arguments[1:]
    command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
    result = command(*bound.args, **bound.kwargs)
    if isinstance(result, Coroutine):
        result = _run_async(result, bound.arguments.values())
    return result or 0


def _run_async(command: Coroutine[Any, Any, int | None], flags: Iterable[object]) -> int | None:
    from capyard.cli.target import DEFAULT_TARGET, Target
    from capyard.kube import loop

    try:
        return loop.run(command)
    except Exception as raised:
        from capyard.query.workload_cluster import IsWorkloadCluster

        if not isinstance(error := _cause(raised), IsWorkloadCluster):
            raise
        target = next((each for each in flags if isinstance(each, Target)), DEFAULT_TARGET)
        raise Failure(f"{error}\n{target.how_to_reach_management()}") from None


def _cause(error: Exception) -> Exception:
    """Unwraps the error of a task group, whose first failure caused the rest."""
    return _cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _report(error: Exception, program: str) -> int:
    from cyclopts import CycloptsError

    from capyard.files import explain
    from capyard.kube.api import KubeError

    match error:
        case BrokenPipeError():
            _discard_output()
            return 128 + signal.SIGPIPE
        case CycloptsError():
            command = " ".join((program, *(error.command_chain or ())))
            message, status = f"{error} See `{command} --help`.", BAD_INPUT
        case BadInput():
            message, status = str(error), BAD_INPUT
        case Failure() | KubeError():
            message, status = str(error), FAILED
        case OSError():
            if error.errno == errno.ENOSPC:
                _discard_output()
            message, status = explain(error), FAILED
        case _:
            raise error
    print(f"error: {message}", file=sys.stderr)
    return status


def _discard_output() -> None:
    """Keep Python from failing once more as it flushes stdout on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
