"""Keeps a manager on loopback, by answering its calls of `bind`.

Managers listen on every interface, on fixed ports, and many have no flag for either. So the kernel passes each `bind`
to the supervisor, which swaps the socket for one on a free loopback port. See seccomp_unotify(2).
"""

import asyncio
import errno
import fcntl
import ipaddress
import os
import re
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from capyard.plane.home import HOST
from capyard.plane.managers.launcher import CALLS

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("QI4xi12x6Q")  # Its ID, the thread, the call's number and its arguments.
_CONTINUE = _AT_THAT_NUMBER = 1
_TYPES = {b"TCP": socket.SOCK_STREAM, b"MPT": socket.SOCK_STREAM, b"UDP": socket.SOCK_DGRAM}


class Binds:
    """Answers one process and its children. `ports` gets the loopback port for each TCP port that they ask for.

    A port that `ports` has already is used again if it is free. If `exec` is reported too, only the first passes.
    """

    def __init__(self, listener: int, ports: dict[int, int], changed: Callable[[], None]) -> None:
        self._listener, self._ports, self._changed = listener, ports, changed
        self._has_started = False
        self._waiting = select.poll()
        self._waiting.register(listener, select.POLLIN)
        asyncio.get_running_loop().add_reader(listener, self._answer)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        os.close(self._listener)

    def _answer(self) -> None:
        events = dict(self._waiting.poll(0)).get(self._listener, 0)
        if events & select.POLLHUP:
            asyncio.get_running_loop().remove_reader(self._listener)
        if not events & select.POLLIN:  # Receiving would block.
            return
        with suppress(FileNotFoundError):  # A signal has interrupted the call, which will then be made again.
            notification = bytearray(_NOTIFICATION.size)
            fcntl.ioctl(self._listener, _RECEIVE, notification)
            request, thread, call, descriptor, address, *_ = _NOTIFICATION.unpack(notification)
            try:
                if call == CALLS[os.uname().machine].bind:
                    error, flags = 0, 0 if self._swap(request, thread, descriptor, address) else _CONTINUE
                else:
                    error, flags = (errno.EACCES, 0) if self._has_started else (0, _CONTINUE)
                    self._has_started = True
            except OSError as failure:
                error, flags = failure.errno or errno.EINVAL, 0
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", request, 0, -error, flags))

    def _swap(self, request: int, thread: int, descriptor: int, pointer: int) -> bool:
        """Returns False for a call that can go ahead as it is."""
        process = Path(f"/proc/{thread}")
        with (process / "mem").open("rb", buffering=0) as memory:
            address = os.pread(memory.fileno(), 24, pointer)
        family, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4])
        if family not in (socket.AF_INET, socket.AF_INET6):
            return False
        sort = _TYPES.get(os.getxattr(process / f"fd/{descriptor}", "system.sockprotoname")[:3])
        if sort is None or (port == 0 and (sort == socket.SOCK_DGRAM or _is_loopback(family, address))):
            return False
        flags = int(re.findall(r"flags:\s*(\d+)", (process / f"fdinfo/{descriptor}").read_text())[0], 8)
        with socket.socket(socket.AF_INET, sort) as replacement:
            replacement.setblocking(not flags & os.O_NONBLOCK)
            replacement.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sort == socket.SOCK_STREAM)
            try:
                replacement.bind((HOST, self._ports.get(port, 0)))
            except OSError:
                replacement.bind((HOST, 0))
            swap = struct.pack(
                "QIIII", request, _AT_THAT_NUMBER, replacement.fileno(), descriptor, flags & os.O_CLOEXEC
            )
            fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, swap)
            if port and sort == socket.SOCK_STREAM:
                self._ports[port] = replacement.getsockname()[1]
                self._changed()
        return True


def _is_loopback(family: int, address: bytes) -> bool:
    if family == socket.AF_INET:
        return ipaddress.IPv4Address(address[4:8]).is_loopback
    host = ipaddress.IPv6Address(address[8:24])
    return (host.ipv4_mapped or host).is_loopback
