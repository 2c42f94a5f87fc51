"""Turns a template and its variables into the objects of a cluster."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from capyard.errors import BadInput
from capyard.kube import yaml
from capyard.kube.objects import Json, dig
from capyard.manifests import reading
from capyard.manifests.reading import Problem, Rejected
from capyard.manifests.templates.substitution import Template

_OUTCOME = "Nothing was generated."
# No server is asked, so these are the kinds that clusterctl leaves without a namespace.
CLUSTER_SCOPED = frozenset(
    {
        *("Namespace", "Node", "PersistentVolume", "VolumeAttachment", "StorageClass", "CSIDriver", "CSINode"),
        *("ClusterRole", "ClusterRoleBinding", "CertificateSigningRequest", "PodSecurityPolicy", "PriorityClass"),
        *("RuntimeClass", "CustomResourceDefinition", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
    }
)
_ENDPOINT = '{host: "${CONTROL_PLANE_ENDPOINT_HOST}", port: ${CONTROL_PLANE_ENDPOINT_PORT:=6443}}'
_BUILT_IN = {"local": ("Local", "{}"), "sim": ("Sim", "{}"), "ssh": ("SSH", f"{{controlPlaneEndpoint: {_ENDPOINT}}}")}


class Part(NamedTuple):
    """One of the templates that make up an output, and the namespace of its objects."""

    template: Template
    namespace: str


def built_in(provider: str, flavor: str = "") -> Template:
    """A template that ships with capyard, for `local`, `sim` or `ssh`. Raises BadInput for an unknown flavor."""
    files = (file for file in resources.files(__package__).iterdir() if file.name.startswith("cluster"))
    flavors = {file.name.removesuffix(".yaml").partition("-")[2]: file for file in files}
    if flavor not in flavors:
        known = ", ".join(sorted(filter(None, flavors))) or "none"
        raise BadInput(f"The {provider} provider has no flavor {flavor!r}. Its flavors are: {known}.")
    text = flavors[flavor].read_text(encoding="utf-8")
    prefix, site_spec = _BUILT_IN[provider]
    text = text.replace("${PROVIDER}", prefix).replace("${CLASS}", provider).replace("${SITE_SPEC}", site_spec)
    return Template.parse(text, f"<{provider} template>")


def read(path: str) -> Template:
    """Reads a template from a file or, for `-`, from standard input. Raises BadInput."""
    if "://" in path:
        raise BadInput(f"--from {path}: URLs are not read. Download the template, or pipe it into `--from -`.")
    if path and Path(path).is_dir():
        raise BadInput(f"--from {path} is a folder. Name one template in it.")
    problems: list[Problem] = []
    for name, data in reading.contents([path], problems):
        return Template.parse(yaml.text_of(data, name), name)
    raise Rejected(problems, _OUTCOME)


def required(template: Template) -> list[str]:
    """The variables that must be set. As in clusterctl, any argument makes one optional, even in `${NAME%.*}`."""
    return sorted(name for name, first in template.variables().items() if not first.arguments)


def left_empty(template: Template, values: Mapping[str, str]) -> list[str]:
    """The variables that are not required, and yet have neither a value nor a default."""
    variables = template.variables().items()
    return sorted(name for name, first in variables if not first.default and name not in values)


def check_variables(templates: Sequence[Template], values: Mapping[str, str]) -> None:
    """Raises BadInput, which names every variable that is missing."""
    lines = [
        f"{template.source} needs variables that are not set: {', '.join(missing)}."
        for template in templates
        if (missing := [name.upper() for name in required(template) if name not in values])
    ]
    if lines:
        advice = "Set them in the environment. `--list-variables` shows the optional ones too."
        raise BadInput("\n".join([*lines, advice]))


def preview(template: Template, values: Mapping[str, str], namespace: str) -> list[Json]:
    """The objects as far as they can be told while variables are missing. Empty if they cannot be told."""
    try:
        return render(template, dict.fromkeys(required(template), "") | dict(values), namespace)
    except BadInput:
        return []


def render(template: Template, values: Mapping[str, str], namespace: str) -> list[Json]:
    """Fills in the template, and moves its objects into the namespace. Raises BadInput."""
    check_variables([template], values)
    text, origins = template.fill(lambda name: values.get(name, ""))
    problems: list[Problem] = []
    documents = reading.documents(text.encode(errors="surrogateescape"), template.source, problems)
    objects = list(reading.objects(documents))
    for document in objects:
        problems += [*reading.identity_problems(document, needs_name=False), *reading.number_problems(document)]
    if problems:
        in_template = (replace(each, line=each.line and origins[min(each.line, len(origins)) - 1]) for each in problems)
        raise Rejected(in_template, f"That is with the variables filled in. {_OUTCOME}")
    if not objects:
        raise BadInput(f"There are no objects in {template.source}.")
    return [_in_namespace(_without_server_fields(document.value), namespace) for document in objects]


def as_text(objects: list[Json]) -> str:
    """The objects as YAML, sorted and folded as by clusterctl, so that changing tools makes no diff in Git."""
    return yaml.dump_all(map(_sorted, objects), fold_at=80)


def _without_server_fields(obj: Json) -> Json:
    return reading.as_written(obj) if dig(obj, "metadata", "uid") else obj


def _in_namespace(obj: Json, namespace: str) -> Json:
    metadata = dict(obj.get("metadata") or {})
    if obj["kind"] == "Namespace":
        metadata["name"] = namespace
    elif obj["kind"] not in CLUSTER_SCOPED:
        metadata["namespace"] = namespace
    if obj["kind"] in ("RoleBinding", "ClusterRoleBinding") and isinstance(subjects := obj.get("subjects"), list):
        moved = [each | {"namespace": namespace} if dig(each, "namespace") else each for each in subjects]
        obj = obj | {"subjects": moved}
    return obj | {"metadata": metadata}


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=_natural)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _natural(key: str) -> list[tuple[bool, int, str]]:
    """clusterctl's order of keys: punctuation first, then numbers by their value, then letters."""
    return [(char.isalpha(), int(digits or 0), char) for digits, char in re.findall(r"([0-9]{1,18})|(.)", key)]
