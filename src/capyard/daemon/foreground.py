"""Logging and signal handling for a process that runs until it is told to stop."""

import asyncio
import json
import logging
import signal
import time
from collections.abc import Coroutine
from typing import Literal

READY = b"ready\n"
"""What a part answers to its supervisor's probe once it works."""


class _Text(logging.Formatter):
    """Writes times that sort as text, so that several parts' logs can be merged."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03d}Z"

    def formatMessage(self, record: logging.LogRecord) -> str:
        """Ends the first line with the cluster that it is about, as controller-runtime does."""
        fields = getattr(record, "fields", {})
        first, line_break, rest = super().formatMessage(record).partition("\n")
        about = f' cluster="{fields["namespace"]}/{fields["cluster"]}"' if fields.get("cluster") else ""
        return first + about + line_break + rest


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": self.formatTime(record), "level": record.levelname.lower(), "logger": record.name}
        line |= {"message": record.getMessage(), **getattr(record, "fields", {})}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logging(form: Literal["text", "json"] = "text") -> None:
    """Sends the log to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("capyard").setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk would otherwise cost a traceback for every line.


async def until_signalled(work: Coroutine[object, object, None]) -> None:
    """Runs the work until SIGTERM or SIGINT cancels it. A second signal does not interrupt its cleanup."""
    task = asyncio.create_task(work)
    signalled = asyncio.Event()

    def stop() -> None:
        if not signalled.is_set():
            signalled.set()
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    await asyncio.wait([task])
    if not (signalled.is_set() and task.cancelled()):
        task.result()
