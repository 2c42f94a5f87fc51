"""`capyard render`."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from capyard.cli.inputs import NO_INPUT, Input
from capyard.cli.text import print_data, warn


def render(
    *,
    given: Input = NO_INPUT,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
    output: Annotated[Literal["json", "yaml"], Parameter(alias="-o")] = "yaml",
) -> None:
    """Print the objects that each Cluster's topology gives, offline. The same input always gives the same output.

    The input needs the Clusters, their ClusterClasses and the classes' templates. A provider's CRDs may come too, so
    that its objects get their defaults and are checked.

    Parameters
    ----------
    namespace
        The namespace of the objects that name none. By default, `default`.
    output
        YAML documents, or one JSON object of the kind List.
    """
    from capyard.commands import render as operation
    from capyard.kube import yaml

    rendered = operation.render(given.read(), namespace)
    for warning in rendered.warnings:
        warn(warning)
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": rendered.objects}, output)
    else:
        sys.stdout.buffer.write(yaml.dump_all(rendered.objects).encode())
