"""Finds a container's program, and what that needs to run."""

import logging
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path

from capyard.errors import Failure
from capyard.images import pulling
from capyard.images.crane import Crane
from capyard.images.pulling import Image
from capyard.plane.home import Home
from capyard.plane.managers.checks import absolute
from capyard.plane.managers.deployments import Container
from capyard.plane.managers.record import Program

log = logging.getLogger(__name__)

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
COMPUTER = Path("/")

_PT_INTERP = 3


@dataclass(frozen=True, slots=True)
class Executable:
    """A program among its files."""

    base: Path
    """The files that it sees at `/`: its image's, or for a user's program that is not static, the computer's."""
    path: str
    """Where it is among them."""
    words_replaced: int
    """How many words of the container's command it stands for."""
    defaults: pulling.Defaults = field(default_factory=pulling.Defaults)

    @property
    def file(self) -> Path:
        return self.base / self.path.lstrip("/")


async def locate(home: Home, program: Program, container: Container, crane: Crane) -> Executable:
    """Pulls the pinned image again if the cache has lost it. Raises Failure."""
    if not program.file:
        return in_image(await pulling.pull(program.image, program.digest, crane, log.info), container)
    file, replaced = program.own_file(home), int(bool(container.command))
    if interpreter(file):
        return Executable(COMPUTER, str(file), replaced)
    return Executable(file.parent, f"/{file.name}", replaced)


def in_image(image: Image, container: Container) -> Executable:
    """Raises Failure if the image lacks the container's program, or that program's interpreter."""
    if not (words := command_line(container, image.defaults)):
        raise Failure(f"container {container.name} has no command, and its image {container.image} has none either")
    if "/" in words[0]:
        folders = [container.working_dir or image.defaults.working_dir]
    else:
        folders = environment_of(image.defaults)["PATH"].split(":")
    for path in (absolute(os.path.join(folder, words[0])) for folder in folders):  # noqa: PTH118
        found = Executable(image.files, path, 1, image.defaults)
        if found.file.is_file() and os.access(found.file, os.X_OK):
            needed = interpreter(found.file)
            if needed and not (image.files / absolute(needed).lstrip("/")).exists():
                raise Failure(f"container {container.name} runs {path}, which needs {needed}, and its image lacks that")
            return found
    raise Failure(f"container {container.name} runs {words[0]}, and its image {container.image} has no such program")


def command_line(container: Container, defaults: pulling.Defaults) -> tuple[str, ...]:
    """The container's command and arguments, with the image's in place of those that it leaves out."""
    if container.command:
        return (*container.command, *(container.args or ()))
    return (*(defaults.entrypoint or ()), *(container.args or defaults.cmd or ()))


def environment_of(defaults: pulling.Defaults) -> dict[str, str]:
    return {"PATH": DEFAULT_PATH} | dict(each.partition("=")[::2] for each in defaults.env or ())


def interpreter(file: Path) -> str:
    """The loader or script interpreter that a program needs. Empty for a static one. Raises Failure for other files."""
    with file.open("rb") as content:
        head = content.read(256)
        if head.startswith(b"#!") and (words := head[2:].partition(b"\n")[0].split()):
            return os.fsdecode(words[0])
        try:
            if head.startswith(b"\x7fELF\x02\x01"):  # 64 bits, little-endian.
                table, entry_size, entries = struct.unpack_from("<32xQ14xHH", head)
                for index in range(entries):
                    content.seek(table + index * entry_size)
                    sort, offset, size = struct.unpack("<I4xQ16xQ", content.read(40))
                    if sort == _PT_INTERP:
                        content.seek(offset)
                        return os.fsdecode(content.read(min(size, 4096)).rstrip(b"\0"))
                return ""
        except (struct.error, ValueError):
            pass
    raise Failure(f"{file.name} is neither a program for 64-bit Linux nor a script that begins with #!")
