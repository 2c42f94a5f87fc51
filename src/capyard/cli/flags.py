"""The flags that several commands share."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, Token

from capyard.errors import BadInput
from capyard.files import local_path

if TYPE_CHECKING:
    from capyard.kube import selectors

DEFAULT_TIMEOUT = 30 * 60.0

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")


def seconds(_: type, tokens: Sequence[Token]) -> float:
    """Parses a flag's duration, such as 1h30m. A bare number is in seconds."""
    text = re.sub(r"^[\d.]+$", r"\g<0>s", tokens[0].value)
    if not text or _AMOUNT.sub("", text):
        raise ValueError("Write a duration such as 90s, 10m or 1h30m.")
    return sum(float(amount) * _UNITS[unit] for amount, unit in _AMOUNT.findall(text))


Namespace = Annotated[str | None, Parameter(alias="-n", help="The namespace. By default, the kubeconfig context's.")]
AllNamespaces = Annotated[bool, Parameter(alias="-A", help="Look in every namespace.")]
Selector = Annotated[
    str | None, Parameter(alias="-l", help="Only objects with these labels, as in `env=prod,region in (eu,us)`.")
]
Output = Annotated[Literal["json", "yaml"] | None, Parameter(alias="-o", help="Print for scripts.")]
Yes = Annotated[bool, Parameter(alias="-y")]
FILES = Parameter(
    name="--filename",
    alias="-f",
    allow_leading_hyphen=True,
    metavar="PATH",
    help="A file, a folder, or `-` for standard input. May be repeated.",
)
Timeout = Annotated[
    float,
    Parameter(
        converter=seconds,
        metavar="DURATION",
        show_default=lambda seconds: f"{seconds / 60:g}m",
        help="How long to wait, as in 90s or 10m.",
    ),
]
Binaries = Annotated[
    str | None,
    Parameter(
        name="--binaries",
        env_var="CAPYARD_BINARIES",
        metavar="FOLDER",
        help="A folder with the Kubernetes programs to use instead of the pinned downloads.",
    ),
]
V1Beta1 = Annotated[
    bool | None,
    Parameter(
        name="--v1beta1",
        negative="--no-v1beta1",
        help="Serve the old API version v1beta1, which is the default, or move all objects off it and stop. "
        "The choice is remembered.",
    ),
]


def labels_of(selector: str | None) -> "selectors.Selector":
    """The value of -l, for a command that matches labels itself. Raises BadInput."""
    from capyard.kube import selectors

    try:
        return selectors.parse_labels(selector or "")
    except ValueError as error:
        raise BadInput(f"-l: {error}") from None


def folder_of(binaries: str | None) -> str | None:
    """The value of --binaries as an absolute path."""
    return binaries and str(local_path(binaries).absolute())
