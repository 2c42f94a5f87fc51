"""crane, the program that speaks to registries. It finds logins where Docker keeps them."""

import asyncio
import os
import platform
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from capyard import cache, conda
from capyard.errors import Failure

PACKAGE = conda.Package(
    "crane-0.21.6-hfc2019e_0.conda", "9ea6c7b64f5599813539a0c28f8a1359efe8fc05ac32fdc30793e0d5927d6ae9", 4525842
)
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
"""This computer's, as images name it."""


class CraneFailed(Failure):
    """The text is crane's own reason."""


@dataclass(frozen=True, slots=True)
class Crane:
    """The crane in the user's folder of programs, if that has one, or else the pinned build."""

    folder: str = ""
    progress: cache.Progress | None = None

    async def program(self) -> Path:
        """Downloads the pinned build if it is needed and not cached."""
        if self.folder and os.access(own := Path(self.folder, "crane"), os.X_OK):
            return own
        if ARCHITECTURE != "amd64":
            raise Failure("The pinned crane is for x86_64. Put your own into the folder of `capyard up --binaries`.")
        return await conda.fetch(PACKAGE, self.progress) / "bin/crane"

    async def run(self, *arguments: str | Path, timeout: float | None = None) -> bytes:
        """Returns what crane prints. Of an image for several platforms, it takes this computer's."""
        command = (await self.program(), f"--platform=linux/{ARCHITECTURE}", *arguments)
        process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
        try:
            output, errors = await asyncio.wait_for(process.communicate(), timeout)
        except TimeoutError:
            raise CraneFailed(f"no answer within {timeout:g} s") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if process.returncode:
            reason = errors.decode(errors="replace").rpartition("Error: ")[2]
            raise CraneFailed(" ".join(reason.split())[:500] or f"crane ended with status {process.returncode}")
        return output
