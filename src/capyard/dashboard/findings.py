"""Runs `capyard doctor` for the page.

It runs as a process of its own. It reads a whole namespace, which would stall the page's updates, and takes much
memory.
"""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from capyard.errors import Failure
from capyard.kube.objects import Json, Key

_EXAMINED = (0, 3)
"""The exit statuses without and with findings."""


class Doctor:
    """`target` are the flags that lead to the dashboard's server."""

    def __init__(self, target: Sequence[str]) -> None:
        self._target, self._slots = target, asyncio.Semaphore(2)

    async def findings_of(self, cluster: Key) -> Json:
        """Raises Failure with what `doctor` says, if it cannot examine the cluster."""
        flags = [*self._target, f"--namespace={cluster.namespace}", f"--cluster={cluster.name}", "--output=json"]
        pipe = asyncio.subprocess.PIPE
        async with self._slots:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "capyard", "doctor", *flags),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
            )
            try:
                printed, errors = await process.communicate()
            finally:
                with suppress(ProcessLookupError):  # The page may have moved on.
                    process.kill()
        if process.returncode not in _EXAMINED:
            raise Failure(errors.decode(errors="replace").rpartition("error: ")[2].strip() or "doctor has failed.")
        report = msgspec.json.decode(printed)
        return {name: report[name] for name in ("findings", "unchecked", "objects")}
