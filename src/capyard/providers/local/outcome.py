"""Reads how a machine's bootstrap ended, and words a failure for the Machine's conditions."""

import re

import msgspec

from capyard.providers import failures
from capyard.providers.api import Model
from capyard.providers.local.guest.steps import OUTCOME_FILE
from capyard.providers.local.state import MachineFolder
from capyard.providers.redaction import redacted

_LINES = 12
_OUTPUT_CHARACTERS = 1500
_STEP_CHARACTERS = 300

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Outcome(Model):
    """What `guest/steps.py` reports from inside the machine."""

    succeeded: bool
    step: str = ""
    """The command that failed. Empty if none did."""
    status: int = 0
    output: str = ""
    kubelet: str = ""
    """The end of the kubelet's log."""

    @property
    def message(self) -> str:
        """The failed command and the end of its output, with secrets redacted."""
        # Redacted before it is cut, since half a secret would not be recognised.
        step, output = (redacted(_COLOURS.sub("", text)) for text in (self.step, self.output))
        end = "\n".join(output.strip().splitlines()[-_LINES:])[-_OUTPUT_CHARACTERS:]
        what = f"`{step[:_STEP_CHARACTERS]}` exited with status {self.status}"
        what = what if step else "cloud-init ended without finishing the bootstrap"
        message = f"{what}. Its output ends:\n{end}" if end else f"{what}, and printed nothing."
        return failures.with_kubelets_error(message, redacted(self.kubelet))


def read(machine: MachineFolder) -> Outcome | None:
    """None while the bootstrap has not ended."""
    try:
        return msgspec.json.decode((machine.report / OUTCOME_FILE.name).read_bytes(), type=Outcome)
    except (FileNotFoundError, msgspec.DecodeError):  # A power cut can leave it empty.
        return None
