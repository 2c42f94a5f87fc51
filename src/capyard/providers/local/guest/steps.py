"""Reports how the bootstrap ended, and which command failed. cloud-init runs them all as one script, and does not say.

`trace` runs before that script, and rewrites it to record each command's exit status. `report` runs after cloud-init.
"""

import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

OUTCOME_FILE = Path("/var/lib/capyard/outcome.json")
SENTINEL = Path("/run/cluster-api/bootstrap-success.complete")
"""Cluster API's sign of success."""
SAVED_SENTINEL = Path("/etc/capyard/bootstrap-succeeded")
"""Stands for the sentinel after a reboot, which empties /run. The bootstrap data itself may end in a reboot."""
REBOOT_FILE = Path("/etc/capyard/rebooting")
"""Written as the machine shuts down, if it is to be started again."""

_SCRIPT = Path("/var/lib/cloud/instance/scripts/runcmd")
_USER_DATA = Path("/var/lib/cloud/seed/nocloud/user-data")
_RESULT = Path("/var/lib/cloud/data/result.json")
_LOG = Path("/var/log/cloud-init-output.log")
_STEPS = Path("/run/capyard-steps.json")
_CHECKPOINTS = Path("/run/capyard-checkpoints")
_SCRIPT_HAS_RUN = Path("/var/lib/cloud/instance/sem/config_scripts_user")
"""cloud-init writes this before it starts the script, and then never starts it again."""
_KILLED = ("signal", "core-dump", "oom-kill")


def split(script: str) -> list[str]:
    """The script's commands. One that spans lines, such as a loop or a here-document, counts as one."""
    steps, pending = [], ""
    for line in io.StringIO(script):  # To a shell, unlike to `splitlines`, U+2028 ends no line.
        if pending or line.partition("#")[0].strip():
            pending += line
            # An open here-document parses too, but it would swallow an unmatched bracket as well.
            if not pending.endswith("\\\n") and _parses(pending) and not _parses(f"{pending}\n)"):
                steps.append(pending)
                pending = ""
    return [*steps, pending] if pending else steps


def _parses(text: str) -> bool:
    return not subprocess.run(["/bin/sh", "-n"], input=text.encode(), capture_output=True, check=False).returncode


def traced(steps: list[str], log: Path, checkpoints: Path) -> str:
    """The same script, with a checkpoint before its first command and after each. `$?` and `set -e` work as before.

    A checkpoint is a line with the last exit status and the size of the log.
    """
    note = f'echo "$1 $(/usr/bin/stat -c %s {shlex.quote(str(log))})" >>{shlex.quote(str(checkpoints))}'
    head = f'#!/bin/sh\n_capyard_note() {{ set -- "$?"; {note}; return "$1"; }}\ntrap "_capyard_note || :" EXIT\n'
    return head + "".join(f"{{ _capyard_note && :; }} 2>/dev/null\n{step}" for step in steps)


class _Failed(NamedTuple):
    step: str
    status: int
    output: bytes


def failure(steps: list[str], checkpoints: str, log: bytes) -> dict[str, object]:
    """The command to blame: the one that was to write the sentinel, else the last that failed, else none."""
    noted = [(int(status), int(offset)) for status, offset in map(str.split, checkpoints.splitlines())]
    failed = [
        _Failed(step.strip(), status, log[start:end])
        for step, (_, start), (status, end) in zip(steps, noted, noted[1:], strict=False)
        if status
    ]
    suspects = [each for each in failed if str(SENTINEL) in each.step] or failed
    step, status, output = suspects[-1] if suspects else _Failed("", 0, log)
    return {"step": step, "status": status, "output": output[-(1 << 16) :].decode(errors="replace")}


def _trace() -> None:
    if _SCRIPT.exists() and not _SCRIPT_HAS_RUN.exists():
        steps = split(_SCRIPT.read_text())
        _STEPS.touch(0o600)
        _STEPS.write_text(json.dumps(steps))
        _SCRIPT.write_text(traced(steps, _LOG, _CHECKPOINTS))


def _interruption() -> str:
    """What kept cloud-init from finishing, as a line for its log. Empty if nothing did."""
    if _SCRIPT.exists() and not _STEPS.exists():
        return "The machine restarted during the bootstrap, which is never run twice."
    ask = ["systemctl", "show", "--value", "--property=Result", "cloud-init.service"]
    if subprocess.run(ask, capture_output=True, text=True, check=False).stdout.strip() in _KILLED:
        return "cloud-init was killed for using too much time or memory. Check the bootstrap data's Jinja and files."
    return ""


def _report() -> None:
    def read(file: Path, otherwise: bytes = b"") -> bytes:
        return file.read_bytes() if file.exists() else otherwise

    if read(OUTCOME_FILE):  # An earlier boot has reported.
        return
    interruption = _interruption()
    if SENTINEL.name.encode() in read(_USER_DATA):
        succeeded = SENTINEL.exists() or SAVED_SENTINEL.exists()
    else:
        succeeded = not interruption and _RESULT.exists() and not json.loads(_RESULT.read_text())["v1"]["errors"]
    log = read(_LOG) + interruption.encode()
    details = {} if succeeded else failure(json.loads(read(_STEPS, b"[]")), read(_CHECKPOINTS).decode(), log)
    if not succeeded:
        ask = ["journalctl", "--unit=kubelet", "--lines=200", "--output=cat", "--quiet"]
        details["kubelet"] = subprocess.run(ask, capture_output=True, check=False).stdout.decode(errors="replace")
    partial = OUTCOME_FILE.with_suffix(".partial")
    with partial.open("w") as file:
        json.dump({"succeeded": succeeded, **details}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(OUTCOME_FILE)


if __name__ == "__main__":
    {"trace": _trace, "report": _report}[sys.argv[1]]()
