"""`capyard convert`."""

import sys

from capyard.cli.inputs import NO_INPUT, Input
from capyard.cli.text import say, warn


def convert(*, given: Input = NO_INPUT) -> None:
    """Print v1alpha3, v1alpha4 and v1beta1 manifests as v1beta2, offline. Other documents stay as they are.

    Each field that had to be dropped is named on standard error.
    """
    from capyard.manifests.convert.files import rewrite

    rewritten = rewrite(given.sources(), recursive=given.recursive)
    for warning in rewritten.warnings:
        warn(warning)
    if rewritten.exported:
        say("note: status, UIDs and owner references were left out, as `apply` leaves them out of an export")
    sys.stdout.buffer.write(rewritten.text.encode())
