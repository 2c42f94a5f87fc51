"""One container as a process: started through the launcher, with its `bind` calls answered and its output logged."""

import asyncio
import json
import os
import signal
import socket
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from capyard.errors import Failure
from capyard.plane.managers import launcher
from capyard.plane.managers.binds import Binds
from capyard.plane.managers.launch import Launch
from capyard.plane.managers.output import Output
from capyard.plane.process import end, prepare_child

_OLDEST_LINUX = (5, 9)  # The first in which a supervisor can swap another process's socket.


@asynccontextmanager
async def running(
    launch: Launch, output: Output, ports: dict[int, int], changed: Callable[[], None]
) -> AsyncIterator[Process]:
    """Runs the program until the block ends. Then it is stopped, with any children that it has left."""
    loop = asyncio.get_running_loop()
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        pipe, pipes_end = os.pipe()
        stack.callback(os.close, pipe)
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", launcher.__file__),
                stdin=theirs.fileno(),
                stdout=pipes_end,
                stderr=pipes_end,
                cwd="/",
                start_new_session=True,
                preexec_fn=partial(prepare_child, os.getpid(), 0o077),
            )
        finally:
            os.close(pipes_end)
            theirs.close()
        os.set_blocking(pipe, False)
        loop.add_reader(pipe, _copy, pipe, output)
        try:
            with suppress(ConnectionError):  # The launcher has failed, and its output says why.
                for listener in await _instruct(ours, launch):
                    stack.callback(Binds(listener, ports, changed).close)
            yield process
        finally:
            try:
                await end(process, Path(launch.program).name)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                while _copy(pipe, output):
                    pass
                loop.remove_reader(pipe)
                output.flush()


async def check_computer() -> None:
    """Raises Failure if managers cannot run on this computer."""
    system = os.uname()
    release = tuple(int(number) for number in system.release.replace("-", ".").split(".")[:2] if number.isdecimal())
    if system.sysname != "Linux" or release < _OLDEST_LINUX or system.machine not in launcher.CALLS:
        raise Failure(
            "Providers run on the embedded plane only on Linux 5.9 or later, for x86_64 or aarch64. "
            f"This is {system.sysname} {system.release} for {system.machine}."
        )
    if not await _can_launch(Launch()):
        raise Failure("Providers cannot be kept on loopback here, since this computer allows no seccomp listener.")


async def has_own_root() -> bool:
    """Whether this user may give a process its own root folder, which takes a user namespace."""
    return await _can_launch(Launch(root="/dev", mounts={"": "/dev"}, read_only=[""]))  # Any folder will do.


async def _can_launch(launch: Launch) -> bool:
    async with running(launch, Output(Path(os.devnull)), {}, lambda: None) as process:
        return await process.wait() == 0


async def _instruct(connection: socket.socket, launch: Launch) -> list[int]:
    """Returns the launcher's seccomp descriptor, or none if it has failed."""
    loop = asyncio.get_running_loop()
    connection.setblocking(False)
    await loop.sock_sendall(connection, json.dumps(asdict(launch)).encode())
    connection.shutdown(socket.SHUT_WR)
    answered = asyncio.Event()
    loop.add_reader(connection, answered.set)
    try:
        await answered.wait()
    finally:
        loop.remove_reader(connection)
    descriptors = socket.recv_fds(connection, 1, 1)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def _copy(pipe: int, output: Output) -> bool:
    """Logs what the pipe holds. Returns whether there was anything."""
    try:
        data = os.read(pipe, 1 << 16)
    except BlockingIOError:
        return False
    if not data:
        asyncio.get_running_loop().remove_reader(pipe)
    output.write(data)
    return bool(data)
