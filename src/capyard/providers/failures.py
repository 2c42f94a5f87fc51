"""Finds the line that says why a bootstrap failed, in output that is mostly about other things."""

import re

_KUBELET_EXIT = re.compile(r'"command failed" err="(.*)"|^F\d{4} [^\]]*\] (.*)|^Error: (.*)', re.MULTILINE)
# Until kubeadm has written its configuration, a packaged kubelet exits with this again and again.
_NOT_CONFIGURED_YET = re.compile(r"failed to (load|read) kubelet config file.*no such file", re.IGNORECASE)
_KUBELET_SAYS = "The kubelet exits with: "
_TELLING = (
    re.escape(_KUBELET_SAYS),
    r"^\[ERROR ",
    r"error execution phase|^error: ",
    r"(?i)not found|no such file|denied|^E: |\berror\b|\bfatal\b|\bfailed\b",
    r" exited with status ",
)
"""Patterns for the line that matters, the best first."""
_LONGEST = 400


def with_kubelets_error(message: str, kubelet_log: str) -> str:
    """Adds why the kubelet last exited to a failure's message. kubeadm itself says only that it is not healthy."""
    if not re.search(r"kubelet|wait-control-plane", message):  # The bootstrap did not get as far.
        return message
    errors = ("".join(found).replace('\\"', '"') for found in _KUBELET_EXIT.findall(kubelet_log))
    last = [error for error in errors if not _NOT_CONFIGURED_YET.search(error)][-1:]
    return "\n".join([message, *(f"{_KUBELET_SAYS}{error[:_LONGEST]}" for error in last)])


def telling_line(message: str) -> str:
    """The one line of a failure's message that a person should read first."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    for pattern in _TELLING:
        if found := [line for line in lines if re.search(pattern, line)]:
            return found[-1].removesuffix(". Its output ends:")[: _LONGEST + len(_KUBELET_SAYS)]
    return lines[0][:_LONGEST] if lines else ""
