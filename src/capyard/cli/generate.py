"""`capyard generate`."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from capyard.cli.target import DEFAULT_TARGET, Target
from capyard.cli.text import columns, warn
from capyard.errors import BadInput, Failure

if TYPE_CHECKING:
    from capyard.kube.kubeconfig import Config as Kubeconfig
    from capyard.kube.objects import Json
    from capyard.manifests.templates.render import Part
    from capyard.manifests.templates.substitution import Template
    from capyard.manifests.templates.variables import Sources

app = App(name="generate", help="Fill in a cluster template.")

Count = Annotated[int | None, Parameter(metavar="N")]


@app.command
def cluster(
    name: str,
    /,
    *,
    source: Annotated[str | None, Parameter(name="--from", allow_leading_hyphen=True, metavar="FILE")] = None,
    infrastructure: Annotated[str, Parameter(alias="-i", metavar="NAME[:VERSION]", show_default=False)] = "",
    flavor: Annotated[str, Parameter(alias="-f", metavar="NAME", show_default=False)] = "",
    kubernetes_version: Annotated[str | None, Parameter(metavar="VERSION")] = None,
    control_plane_machine_count: Count = None,
    worker_machine_count: Count = None,
    target_namespace: Annotated[str | None, Parameter(alias="-n", metavar="NAME")] = None,
    list_variables: bool = False,
    config: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Print a cluster's manifests from a clusterctl template, whose other variables come from the environment.

    Parameters
    ----------
    name
        The Cluster's name, for `CLUSTER_NAME`.
    source
        The template, or `-` for standard input.
    infrastructure
        The provider whose template to use: `local`, `sim`, `ssh`, or one that `init` knows. By default, the one that
        `init` has installed, at its version.
    flavor
        Another of the provider's templates, such as `machinepool`.
    kubernetes_version
        For `KUBERNETES_VERSION`, as in v1.34.3.
    control_plane_machine_count
        For `CONTROL_PLANE_MACHINE_COUNT`. By default 1.
    worker_machine_count
        For `WORKER_MACHINE_COUNT`. By default 0.
    target_namespace
        The namespace of every object, and `NAMESPACE`. By default the kubeconfig context's, else `default`.
    list_variables
        Print the template's variables instead.
    config
        A `clusterctl.yaml` with more variables and providers. By default clusterctl's own, if there is one.
    """
    from capyard.manifests.templates import render, variables

    if source is not None and (infrastructure or flavor):
        raise BadInput("Choose one template: `--from FILE`, or a provider's with `--infrastructure` and `--flavor`.")
    if not re.fullmatch(r"[\w.-]*", flavor):
        raise BadInput(f"--flavor: {flavor!r} is not the name of a flavor.")
    namespace = target_namespace or _current_namespace(target)
    sources = variables.Sources.read(config)
    flags = variables.Flags(name, namespace, kubernetes_version, control_plane_machine_count, worker_machine_count)
    from_flags = variables.from_flags(flags, sources)
    if source is None:
        parts = _of_provider(infrastructure, flavor, sources, from_flags, target)
    else:
        parts = [render.Part(render.read(source), namespace)]
    templates = [part.template for part in parts]
    if list_variables:
        print(_listing(templates, from_flags))
        return
    names = {variable for template in templates for variable in template.names()}
    for surprise in variables.surprises(names, from_flags, sources):
        warn(surprise)
    values = variables.values(names, from_flags, sources)
    render.check_variables(templates, values)
    objects = [obj for part in parts for obj in render.render(part.template, values, part.namespace)]
    for empty in sorted({variable for template in templates for variable in render.left_empty(template, values)}):
        warn(f"{empty.upper()} is not set and has no default, so it counts as empty")
    sys.stdout.buffer.write(render.as_text(objects).encode())


def _of_provider(
    named: str, flavor: str, sources: "Sources", from_flags: Mapping[str, str], target: Target
) -> list["Part"]:
    """A provider's templates. Those of a built-in provider need neither a cluster nor the network."""
    from capyard.api.inventory import ProviderName, ProviderType
    from capyard.install.providers.config import Config
    from capyard.manifests.templates import render, variables

    config, namespace = Config.of(sources), from_flags["NAMESPACE"]
    if config.is_built_in(provider := ProviderName(ProviderType.INFRASTRUCTURE, named.partition(":")[0])):
        return [render.Part(render.built_in(provider.name, flavor), namespace)]

    from capyard.commands.providers import generating
    from capyard.kube import loop

    def preview(template: "Template") -> list["Json"]:
        return render.preview(template, variables.values(template.names(), from_flags, sources), namespace)

    return loop.run(generating.find(named, flavor, namespace, config, _cluster(target), preview, warn))


def _current_namespace(target: Target) -> str:
    return found.namespace if (found := _cluster(target)) else "default"


def _cluster(target: Target) -> "Kubeconfig | None":
    """The management cluster. There need be none, unless a flag names it."""
    try:
        return target.resolve()
    except Failure:
        if target != DEFAULT_TARGET:
            raise
        return None


def _listing(templates: Sequence["Template"], from_flags: Mapping[str, str]) -> str:
    """The output of `--list-variables`, laid out as clusterctl's. It shows no value from the environment."""
    from capyard.manifests.templates import render

    required = sorted({name for template in templates for name in render.required(template)})
    firsts = {name: first for template in reversed(templates) for name, first in template.variables().items()}
    needed = [f"  - {name}" for name in required if name not in from_flags]
    optional = [
        (f"  - {name}", f"(defaults to {from_flags[name] if name in from_flags else _quoted(first.default)})")
        for name, first in sorted(firsts.items())
        if name in from_flags or name not in required
    ]
    lines = ["Required Variables:", *needed] if needed else []
    lines += ["", "Optional Variables:", columns(optional)] if optional else []
    return "\n".join([*lines, ""])


def _quoted(text: str) -> str:
    return text if text.startswith('"') else json.dumps(text, ensure_ascii=False)
