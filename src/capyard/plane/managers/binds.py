"""Keeps a manager on loopback, by answering its calls of `bind` and `connect`.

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
from typing import NamedTuple

from capyard.plane.home import HOST
from capyard.plane.managers.launcher import CALLS

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("QI4xi12x6Q")  # Its ID, the thread, the call's number and its arguments.
_CONTINUE = _AT_THAT_NUMBER = 1
_TYPES = {b"TCP": socket.SOCK_STREAM, b"MPT": socket.SOCK_STREAM, b"UDP": socket.SOCK_DGRAM}

_Host = ipaddress.IPv4Address | ipaddress.IPv6Address


class _Call(NamedTuple):
    """A call of `bind` or `connect` that waits for its answer."""

    listener: int
    request: int
    thread: int
    descriptor: int
    pointer: int

    def address(self) -> tuple[_Host, int] | None:
        """The host and port that it names. None for another family, such as a Unix socket's."""
        with Path(f"/proc/{self.thread}/mem").open("rb", buffering=0) as memory:
            address = os.pread(memory.fileno(), 24, self.pointer).ljust(24, b"\0")
        family, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4])
        if family == socket.AF_INET6:
            host = ipaddress.IPv6Address(address[8:24])
            return host.ipv4_mapped or host, port
        return (ipaddress.IPv4Address(address[4:8]), port) if family == socket.AF_INET else None

    def socket_type(self) -> socket.SocketKind | None:
        return _TYPES.get(os.getxattr(f"/proc/{self.thread}/fd/{self.descriptor}", "system.sockprotoname")[:3])

    def swap(self, replacement: socket.socket) -> bool:
        """Puts our socket in the place of the caller's, with the same flags. Returns whether it is a blocking one."""
        info = Path(f"/proc/{self.thread}/fdinfo/{self.descriptor}").read_text()
        flags = int(re.findall(r"flags:\s*(\d+)", info)[0], 8)
        replacement.setblocking(not flags & os.O_NONBLOCK)
        order = (self.request, _AT_THAT_NUMBER, replacement.fileno(), self.descriptor, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, struct.pack("QIIII", *order))
        return replacement.getblocking()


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
            request, thread, number, descriptor, pointer, *_ = _NOTIFICATION.unpack(notification)
            try:
                error = self._perform(number, _Call(self._listener, request, thread, descriptor, pointer))
            except OSError as failure:
                error = failure.errno or errno.EINVAL
            answer = struct.pack("QqiI", request, 0, -(error or 0), _CONTINUE if error is None else 0)
            fcntl.ioctl(self._listener, _SEND, answer)

    def _perform(self, number: int, call: _Call) -> int | None:
        """Returns the call's error number, which is 0 for success. None lets the kernel perform it as it is."""
        calls = CALLS[os.uname().machine]
        if number not in (calls.bind, calls.connect):
            has_started, self._has_started = self._has_started, True
            return errno.EACCES if has_started else None
        if not (address := call.address()):
            return None
        return self._bind(call, *address) if number == calls.bind else self._connect(call, *address)

    def _bind(self, call: _Call, host: _Host, port: int) -> int | None:
        sort = call.socket_type()
        if sort is None or (port == 0 and (sort == socket.SOCK_DGRAM or host.is_loopback)):
            return None
        with socket.socket(socket.AF_INET, sort) as replacement:
            replacement.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sort == socket.SOCK_STREAM)
            try:
                replacement.bind((HOST, self._ports.get(port, 0)))
            except OSError:
                replacement.bind((HOST, 0))
            call.swap(replacement)
            if port and sort == socket.SOCK_STREAM:
                self._ports[port] = replacement.getsockname()[1]
                self._changed()
        return 0

    def _connect(self, call: _Call, host: _Host, port: int) -> int | None:
        """controller-runtime's health check dials its own `:9443`, with no host. 127.0.0.1 stays the computer."""
        if not host.is_unspecified or call.socket_type() != socket.SOCK_STREAM:
            return None
        if port not in self._ports:
            return errno.ECONNREFUSED
        with socket.socket() as replacement:
            replacement.setblocking(False)
            error = replacement.connect_ex((HOST, self._ports[port]))
            is_blocking = call.swap(replacement)
        return 0 if is_blocking and error == errno.EINPROGRESS else error  # Its first read or write waits instead.
