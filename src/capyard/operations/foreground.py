"""What a process that runs until it is told to stop needs: a log, and a clean end."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine

READY = b"ready\n"
"""What a part answers to its supervisor's probe once it works."""


def configure_logging(level: int = logging.INFO) -> None:
    """To stderr, with times that sort as text, so that several parts' logs can be merged."""
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("capyard").setLevel(level)
    logging.raiseExceptions = False  # A full disk would otherwise cost a traceback for every line.


async def until_signalled(work: Coroutine[object, object, None]) -> None:
    """SIGTERM or SIGINT cancels the work, once: a second signal does not cut its cleaning up short."""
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
