"""The flags that commands share, and the rule for which cluster a command talks to."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, Token

from capyard import places
from capyard.errors import BadInput, Failure
from capyard.plane.home import Home

if TYPE_CHECKING:
    from capyard.kube.kubeconfig import Config

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")


def seconds(_: type, tokens: Sequence[Token]) -> float:
    text = re.sub(r"^[\d.]+$", r"\g<0>s", tokens[0].value)
    if not text or _AMOUNT.sub("", text):
        raise ValueError("Write a duration such as 90s, 10m or 1h30m.")
    return sum(float(amount) * _UNITS[unit] for amount, unit in _AMOUNT.findall(text))


Namespace = Annotated[str | None, Parameter(alias="-n", help="The namespace. By default, the kubeconfig context's.")]
Output = Annotated[Literal["json", "yaml"] | None, Parameter(alias="-o", help="Print for scripts.")]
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


def folder_of(binaries: str | None) -> str | None:
    return binaries and str(Path(binaries).expanduser().absolute())


def say(text: str) -> None:
    """Progress, which stays out of the results on stdout."""
    print(text, file=sys.stderr)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Target:
    kubeconfig: Path | None = None
    """The management cluster. By default `$KUBECONFIG`, else the running embedded plane, else `~/.kube/config`."""
    context: str | None = None
    """The kubeconfig context to use."""

    def single_file(self) -> Path | None:
        """The kubeconfig, where capyard's rule differs from kubectl's. None where kubectl would find the same."""
        if self.kubeconfig:
            return self.kubeconfig.expanduser()
        home = Home(places.home())
        return home.kubeconfig if not os.environ.get("KUBECONFIG") and home.running() else None

    def check_exists(self) -> None:
        """For a program that reads the kubeconfig itself, and would try localhost:8080 without one."""
        named = os.environ.get("KUBECONFIG") or os.environ.get("KUBERNETES_SERVICE_HOST")
        if not (named or self.single_file() or _default_file().exists()):
            raise _no_target()
        if self.kubeconfig and not self.kubeconfig.expanduser().exists():
            raise BadInput(f"there is no kubeconfig at {self.kubeconfig}")

    def resolve(self) -> "Config":
        from capyard.kube import kubeconfig

        if file := self.single_file():
            config = kubeconfig.load([file], self.context)
        elif files := os.environ.get("KUBECONFIG"):
            config = kubeconfig.load(filter(None, files.split(os.pathsep)), self.context)
        elif _default_file().exists():
            config = kubeconfig.load([_default_file()], self.context)
        elif in_pod := kubeconfig.in_cluster():
            config = in_pod
        else:
            raise _no_target()
        if is_embedded(config) and not Home(places.home()).running():
            raise Failure("The embedded plane is stopped. Start it with `capyard up`.")
        return config


DEFAULT_TARGET = Target()


def _default_file() -> Path:
    return Path.home() / ".kube/config"


def _no_target() -> Failure:
    return Failure(
        f"No management cluster to talk to: no plane runs in {places.home()}, and there is no kubeconfig. "
        "Start one with `capyard up`, or pass --kubeconfig."
    )


def is_embedded(config: "Config") -> bool:
    """Whether this leads to the plane in `$CAPYARD_HOME`, by whichever kubeconfig."""
    try:
        return config.ca == (Home(places.home()).pki / "ca.crt").read_bytes()
    except OSError:
        return False


def announce(config: "Config", tell: Callable[[str], None] = say) -> None:
    """A command that writes names its target first."""
    name = "the embedded plane" if is_embedded(config) else f"context {config.context or '(in-cluster)'}"
    tell(f"Target: {name} at {config.server}")


def unusable_providers(config: "Config") -> dict[str, str]:
    """Why nothing will act on a provider's kinds, by its part's name. Known only for the embedded plane."""
    runtime = Home(places.home()).runtime() if is_embedded(config) else None
    return runtime.unusable if runtime else {}
