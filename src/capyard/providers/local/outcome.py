"""How a machine's bootstrap ended, put so that it can go into a condition."""

import re

import msgspec

from capyard.providers.api import Model
from capyard.providers.local.guest.steps import OUTCOME_FILE
from capyard.providers.local.state import MachineFolder

_LINES = 12
_OUTPUT_CHARACTERS = 1500
_STEP_CHARACTERS = 300

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_SECRETS = re.compile(
    r"""
    -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----.*?(?:-----END\ [A-Z\ ]*PRIVATE\ KEY-----|\Z)
    | (?<![a-z0-9])[a-z0-9]{6}\.[a-z0-9]{16}(?![a-z0-9])  # a bootstrap token
    | (?<!sha256:)(?<![\w+/])[A-Za-z0-9+/]{64,}=*         # a certificate key, or a key without its first line
    | eyJ[\w-]+\.[\w-]+\.[\w-]+                           # a service account's token
    """,
    re.VERBOSE | re.DOTALL,
)


class Outcome(Model):
    succeeded: bool
    step: str = ""
    """The command that failed. Empty if none did."""
    status: int = 0
    output: str = ""

    @property
    def message(self) -> str:
        # Redacted before it is cut, since half a secret would not be recognised.
        step, output = (_SECRETS.sub("[redacted]", _COLOURS.sub("", text)) for text in (self.step, self.output))
        end = "\n".join(output.strip().splitlines()[-_LINES:])[-_OUTPUT_CHARACTERS:]
        what = f"`{step[:_STEP_CHARACTERS]}` exited with status {self.status}"
        what = what if step else "cloud-init ended without finishing the bootstrap"
        return f"{what}. Its output ends:\n{end}" if end else f"{what}, and printed nothing."


def read(machine: MachineFolder) -> Outcome | None:
    try:
        return msgspec.json.decode((machine.report / OUTCOME_FILE.name).read_bytes(), type=Outcome)
    except (FileNotFoundError, msgspec.DecodeError):  # A power cut can leave it empty.
        return None
