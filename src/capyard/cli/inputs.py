"""The flags that name manifests."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard.cli.flags import FILES
from capyard.errors import BadInput

if TYPE_CHECKING:
    from capyard.manifests.reading import Manifest, Source


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Input:
    """The flags -f, -R and -k. It is false if they name nothing."""

    filename: Annotated[Sequence[str], FILES, Parameter(show_default=False)] = ()
    recursive: Annotated[bool, Parameter(alias="-R")] = False
    """Read the subfolders of a folder too."""
    kustomize: Annotated[Sequence[str], Parameter(alias="-k", metavar="FOLDER", show_default=False)] = ()
    """A folder with a `kustomization.yaml`, which is built first. May be repeated."""

    def __bool__(self) -> bool:
        return bool(self.filename or self.kustomize)

    def sources(self) -> list["Source"]:
        """The paths, and the output of each kustomization. Raises BadInput if there are none."""
        if not self:
            raise BadInput("Name the manifests with -f (--filename) or -k (--kustomize).")
        return [*self.filename, *map(_built, self.kustomize)]

    def read(self, *, may_be_empty: bool = False) -> list["Manifest"]:
        """Raises BadInput."""
        from capyard.manifests import reading

        return reading.read(self.sources(), recursive=self.recursive, may_be_empty=may_be_empty)


NO_INPUT = Input()


def _built(folder: str) -> "Source":
    from concurrent.futures import ThreadPoolExecutor

    from capyard.cli.kubectl import obtain_kubectl
    from capyard.manifests import kustomize

    # A download runs an event loop, and the caller may be in one already.
    with ThreadPoolExecutor(1) as thread:
        kubectl = thread.submit(obtain_kubectl, os.environ.get("CAPYARD_BINARIES")).result()
    return kustomize.build(kubectl, folder)
