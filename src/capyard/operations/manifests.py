"""Reading users' manifests, without a server. Each object remembers where it was written, for messages."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capyard.errors import BadInput
from capyard.kube import yaml
from capyard.kube.objects import GroupKind, Json, Key, dig, group_of

FieldPath = tuple[str | int, ...]

STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_PROBLEMS_SHOWN = 50
_SET_BY_SERVER = frozenset(
    {
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "managedFields",
        "selfLink",
    }
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_TEXT_MAPS = frozenset({"labels", "annotations", "matchLabels", "data", "stringData"})
_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z0-9][a-z0-9-]*")


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    source: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.text}" if self.line else f"{self.source}: {self.text}"


class Rejected(BadInput):
    """All that is wrong with the input, in one message."""

    def __init__(self, problems: Iterable[Problem], outcome: str = "Nothing was changed.") -> None:
        self.problems = sorted(set(problems))
        lines = [str(problem) for problem in self.problems[:_PROBLEMS_SHOWN]]
        if len(self.problems) > len(lines):
            lines.append(f"and {len(self.problems) - len(lines)} more")
        if len(lines) > 1:
            lines = [f"{len(self.problems)} problems in the input:", *(f"  {line}" for line in lines)]
        super().__init__("\n".join([*lines, outcome]))


@dataclass(frozen=True, slots=True, eq=False)
class Manifest:
    body: Json
    document: yaml.Document

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"

    def __repr__(self) -> str:
        return f"<{self}>"

    @property
    def api_version(self) -> str:
        return str(self.body["apiVersion"])

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(group_of(self.api_version), self.kind)

    @property
    def key(self) -> Key:
        return Key(self.body["metadata"].get("namespace", ""), self.body["metadata"]["name"])

    @property
    def place(self) -> str:
        return f"{self.document.source}:{self.document.line}"

    def in_namespace(self, namespace: str) -> "Manifest":
        metadata = {name: value for name, value in self.body["metadata"].items() if name != "namespace"}
        if namespace:
            metadata["namespace"] = namespace
        return Manifest(self.body | {"metadata": metadata}, self.document)

    def problem(self, path: FieldPath, text: str) -> Problem:
        field = f"{spelled(path)}: " if path else ""
        return Problem(self.document.source, self.document.line_of(path), f"{self}: {field}{text}")


def spelled(path: FieldPath) -> str:
    steps = (f".{step}" if isinstance(step, str) and "." not in step else f"[{step}]" for step in path)
    return "".join(steps).removeprefix(".")


def read(paths: Sequence[str | Path]) -> list[Manifest]:
    """The objects in files, in folders' own files and, for `-`, on standard input. Raises Rejected."""
    manifests: list[Manifest] = []
    problems: list[Problem] = []
    for source in _sources(paths, problems):
        name = "<stdin>" if source == STDIN else source
        try:
            documents = yaml.load_all(_bytes(source), name)
        except OSError as error:
            problems.append(Problem(name, 0, f"cannot be read: {error.strerror}"))
        except yaml.YamlError as error:
            problems.append(Problem(name, error.line, error.cause))
        else:
            for document in _objects(documents):
                flaws = list(_flaws(document.value))
                problems += [Problem(name, document.line_of(path), text) for path, text in flaws]
                if not flaws:
                    manifests.append(Manifest(_as_intent(document.value), document))
    if problems:
        raise Rejected(problems)
    if not manifests:
        names = ("standard input" if str(path) == STDIN else str(path) for path in paths)
        raise BadInput(f"There are no objects in {', '.join(names)}.")
    return manifests


def _sources(paths: Iterable[str | Path], problems: list[Problem]) -> Iterable[str]:
    """Each file once, however often it is named."""
    sources: dict[str, str] = {}
    for path in map(str, paths):
        if "://" in path:
            problems.append(Problem(path, 0, "URLs are not read; download it, or pipe it into `-f -`"))
            continue
        files = [path]
        if path and path != STDIN and Path(path).is_dir():
            files = [str(file) for file in sorted(Path(path).iterdir()) if _is_manifest_file(file)]
            if not files:
                problems.append(Problem(path, 0, "holds no .yaml, .yml or .json file; subfolders are not read"))
        for file in files:
            sources.setdefault(file if file == STDIN else os.path.realpath(file), file)
    return sources.values()


def _is_manifest_file(file: Path) -> bool:
    # Hidden files are editors' locks and macOS's metadata.
    return file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and not file.is_dir()


def _bytes(source: str) -> bytes:
    """One byte past the limit is enough to refuse a file, even an endless one."""
    if source == STDIN:
        return sys.stdin.buffer.read(yaml.MAX_BYTES + 1)
    with Path(source).open("rb") as file:
        return file.read(yaml.MAX_BYTES + 1)


def _objects(documents: Iterable[yaml.Document]) -> Iterator[yaml.Document]:
    for document in documents:
        if not (str(dig(document.value, "kind")).endswith("List") and "items" in document.value):
            yield document
        elif isinstance(items := document.value["items"], list):
            yield from _objects(document.part("items").part(index) for index in range(len(items)))
        elif items is not None:
            yield document


def _flaws(value: Any) -> Iterator[tuple[FieldPath, str]]:
    """What keeps a document from being addressed at all."""
    if not isinstance(value, dict) or not {"apiVersion", "kind"} & value.keys():
        hint = "; separate objects with `---`, or put them in a `kind: List`" if isinstance(value, list) else ""
        yield (), f"not a Kubernetes object, which has apiVersion, kind and metadata{hint}"
        return
    if str(value.get("apiVersion")).startswith("kustomize.config.k8s.io/"):
        yield (), "this is input for kustomize; pipe the output of `kubectl kustomize` into `-f -`"
        return
    subject = " ".join(part for part in (value.get("kind"), dig(value, "metadata", "name")) if isinstance(part, str))
    for path in (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")):
        if flaw := _identifier_flaw(path[-1], dig(value, *path)):
            yield path, f"{subject or 'object'}: {spelled(path)}: {flaw}"


def _identifier_flaw(field: str, value: object) -> str:
    if value is None or value == "":
        return "" if field == "namespace" else "is required"
    if not isinstance(value, str):
        return "must be text; put it in quotes"
    if "${" in value:
        return "holds a template variable; fill the template in first"
    if field == "apiVersion":
        return "" if _API_VERSION.fullmatch(value) else f"{value!r} is not of the form group/version"
    return f"{value!r} is not a valid name" if re.search(r"[/%]|^\.\.?$", value) else ""


def _as_intent(value: Json) -> Json:
    """Without what a server added, so that an export applies like the file that it came from."""
    body: Json = _without_nulls({name: field for name, field in value.items() if name != "status"})
    metadata = body["metadata"]
    if "uid" in metadata:
        # An export's owners are dead UIDs anywhere else, for which the collector would delete the object.
        metadata.pop("ownerReferences", None)
    if isinstance(annotations := metadata.get("annotations"), dict):
        annotations.pop(_LAST_APPLIED, None)
        if not annotations:
            del metadata["annotations"]
    return body | {"metadata": {name: field for name, field in metadata.items() if name not in _SET_BY_SERVER}}


def _without_nulls(value: Any, name: str = "") -> Any:
    """A key with no value means what it does to `kubectl create`. A server-side apply would refuse it."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    if name in _TEXT_MAPS:
        return {key: "" if item is None else item for key, item in value.items()}
    return {key: _without_nulls(item, key) for key, item in value.items() if item is not None}
