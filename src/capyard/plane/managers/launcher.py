"""Turns its own process into a container's program. It runs as a script, and so imports nothing of capyard.

Its stdin is a socket. It reads its instructions there as JSON, and sends back the descriptor on which the kernel will
report the program's calls of `bind` and `connect`. None of this needs root.
"""

import ctypes
import json
import os
import signal
import socket
import struct
import sys
from typing import NamedTuple


class Calls(NamedTuple):
    """The number by which seccomp knows an architecture, and that architecture's numbers of system calls."""

    architecture: int
    seccomp: int
    bind: int
    connect: int
    execve: int
    execveat: int


CALLS = {"x86_64": Calls(0xC000003E, 317, 49, 42, 59, 322), "aarch64": Calls(0xC00000B7, 277, 200, 203, 221, 281)}

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC = 1, 32, 4096, 16384
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(
        *(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _enter(root: str, mounts: dict[str, str], read_only: list[str]) -> None:
    """Makes `root` the root folder. The mounts are the process's own, and end with it."""
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
            file.write(text)
    for place, source in mounts.items():
        _call("mount", os.fsencode(source), os.fsencode(root + place), None, _MS_BIND | _MS_REC, None)
    for place in read_only:
        locked = os.statvfs(root + place).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        _call("mount", None, os.fsencode(root + place), None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked, None)
    os.chroot(root)


def _report_calls(may_run_others: bool) -> int:
    """Installs a seccomp filter that reports `bind`, `connect` and perhaps `exec` on the returned descriptor."""
    calls = CALLS[os.uname().machine]
    reported = [calls.bind, calls.connect, *(() if may_run_others else (calls.execve, calls.execveat))]
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(reported) + 1, calls.architecture),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, len(reported) - index, 0, call) for index, call in enumerate(reported)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return _call("syscall", calls.seccomp, _SET_MODE_FILTER, _NEW_LISTENER, header)


def main() -> None:
    """Without a `program` in its instructions, it only tries whether it could run one."""
    with socket.socket(fileno=os.dup(0)) as supervisor:
        order = json.load(supervisor.makefile("rb"))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if order["root"]:
            _enter(order["root"], order["mounts"], order["read_only"])
        os.chdir(order["folder"])
        socket.send_fds(supervisor, [b"."], [_report_calls(order["may_run_others"])])
    if order["program"]:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(order["program"], order["arguments"], order["environment"])


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot start the program: {error}")
