"""Reads users' manifests, without a server. Each object remembers where it was written, for messages."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from capyard.api.conversion import path_as_given
from capyard.errors import BadInput
from capyard.kube import yaml
from capyard.kube.objects import FieldPath, GroupKind, Json, Key, dig, group_of, spelled
from capyard.manifests import checks, tool_files
from capyard.manifests.nulls import without_nulls
from capyard.messages import first_lines

STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_PROBLEMS_SHOWN = 50
PROBLEMS_SOUGHT = 10_000
"""Reading stops after so many, since the input is then something else altogether."""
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
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    """An error or a warning about one line of the input. Line 0 stands for the complete file."""

    source: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.text}" if self.line else f"{self.source}: {self.text}"


class Rejected(BadInput):
    """All that is wrong with the input, in one message."""

    def __init__(self, problems: Iterable[Problem], outcome: str = "Nothing was changed.") -> None:
        self.problems = sorted(set(problems))
        lines = first_lines([str(problem) for problem in self.problems], _PROBLEMS_SHOWN)
        if len(lines) > 1:
            lines = [f"{len(self.problems)} problems in the input:", *(f"  {line}" for line in lines)]
        super().__init__("\n".join([*lines, outcome]))


@dataclass(frozen=True, slots=True, eq=False)
class Manifest:
    """One object of the input. `body` is what would be applied, and `document` is how it was written."""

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
        """A copy in that namespace, or with none if it is empty."""
        metadata = {name: value for name, value in self.body["metadata"].items() if name != "namespace"}
        if namespace:
            metadata["namespace"] = namespace
        return Manifest(self.body | {"metadata": metadata}, self.document)

    def problem(self, path: FieldPath, text: str) -> Problem:
        """A problem with a field of `body`, named as the file has it, even if the object was converted since."""
        if self.api_version != dig(self.document.value, "apiVersion"):
            path = path_as_given(self.document.value, path)
        field = f"{spelled(path)}: " if path else ""
        return Problem(self.document.source, self.document.line_of(path), f"{self}: {field}{text}")


@dataclass(frozen=True, slots=True)
class Built:
    """Manifests that a tool has printed."""

    name: str
    data: bytes

    def __str__(self) -> str:
        return self.name


Source = str | Path | Built
"""A file, a folder, `-` for standard input, or a tool's output."""


def read(paths: Sequence[Source], *, recursive: bool = False, may_be_empty: bool = False) -> list[Manifest]:
    """Reads every object. Subfolders are read only if `recursive`. Raises Rejected."""
    manifests: list[Manifest] = []
    problems: list[Problem] = []
    for name, data in contents(paths, problems, recursive=recursive, may_be_empty=may_be_empty):
        for document in objects(documents(data, name, problems)):
            found = [*identity_problems(document), *number_problems(document)]
            problems += found
            if len(problems) > PROBLEMS_SOUGHT:
                raise Rejected(problems, "The rest was not read. Nothing was changed.")
            if not found:
                manifests.append(Manifest(without_nulls(as_written(document.value)), document))
    if problems:
        raise Rejected(problems)
    if not manifests and not may_be_empty:
        names = ("standard input" if str(path) == STDIN else str(path) for path in paths)
        raise BadInput(f"There are no objects in {', '.join(names)}.")
    return manifests


def contents(
    paths: Iterable[Source], problems: list[Problem], *, recursive: bool = False, may_be_empty: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Yields each file's name for messages, and its bytes. Adds to `problems` for what cannot be read."""
    for source in _sources(paths, problems, recursive, may_be_empty):
        name = source_name(source)
        try:
            yield name, _bytes(source)
        except OSError as error:
            problems.append(Problem(name, 0, f"cannot be read: {error.strerror}"))


def source_name(path: Source) -> str:
    return "<stdin>" if str(path) == STDIN else str(path)


def documents(data: bytes, name: str, problems: list[Problem]) -> list[yaml.Document]:
    """Parses a file. After a syntax error, adds it to `problems` and returns nothing."""
    try:
        return yaml.load_all(data, name)
    except yaml.YamlError as error:
        problems.append(Problem(name, error.line, error.cause))
        return []


def objects(documents: Iterable[yaml.Document]) -> Iterator[yaml.Document]:
    """The documents, with each list replaced by its items."""
    for document in documents:
        items = items_of(document)
        yield from [document] if items is None else objects(items)


def items_of(document: yaml.Document) -> Iterable[yaml.Document] | None:
    """None if the document is not a list. As for kubectl, whatever has `items` is one, however its kind is spelled."""
    match document.value:
        case {"items": list(items)}:
            return (_item(document, index) for index in range(len(items)))
        case {"items": None, "kind": str(kind)} if kind.endswith("List"):
            return ()
    return None


def identity_problems(document: yaml.Document, *, needs_name: bool = True) -> list[Problem]:
    """What keeps a document from being an object, or one that can be addressed by its name."""
    if tool := tool_files.recognised(document.source, document.value):
        return [Problem(document.source, document.line, f"this is {tool.what}; {tool.advice}")]
    found = checks.identity(document.value, needs_name=needs_name)
    return [Problem(document.source, document.line_of(path), text) for path, text in found]


def number_problems(document: yaml.Document) -> list[Problem]:
    """The places where YAML has read text as a number."""
    found = checks.misread_numbers(document.value)
    return [Problem(document.source, document.line_of(path), text) for path, text in found]


def as_written(value: Json) -> Json:
    """Removes what a server added, so that an export applies like the file that it came from."""
    metadata = {name: field for name, field in value["metadata"].items() if name not in _SET_BY_SERVER}
    if value["metadata"].get("uid"):
        # An export's owners are dead UIDs anywhere else, for which the garbage collector would delete the object.
        metadata.pop("ownerReferences", None)
    if isinstance(annotations := metadata.get("annotations"), dict):
        metadata["annotations"] = {name: text for name, text in annotations.items() if name != LAST_APPLIED}
        if not metadata["annotations"]:
            del metadata["annotations"]
    return {name: field for name, field in value.items() if name != "status"} | {"metadata": metadata}


def _item(listing: yaml.Document, index: int) -> yaml.Document:
    """One item of a list. In a list such as a ConfigMapList, the items take their kind from the list's."""
    item, kind = listing.part("items").part(index), str(listing.value.get("kind"))
    if isinstance(item.value, dict) and not {"apiVersion", "kind"} & item.value.keys() and re.fullmatch(".+List", kind):
        head = {"apiVersion": listing.value.get("apiVersion"), "kind": kind.removesuffix("List")}
        return replace(item, value=head | item.value)
    return item


def _sources(
    paths: Iterable[Source], problems: list[Problem], recursive: bool, may_be_empty: bool
) -> Iterable[str | Built]:
    """Expands folders, and gives each file once, however often it is named."""
    sources: dict[str, str | Built] = {}
    for source in paths:
        path = str(source)
        if isinstance(source, Built):
            sources[path] = source
            continue
        if "://" in path:
            problems.append(Problem(path, 0, "URLs are not read; download it, or pipe it into `-f -`"))
            continue
        files = [path]
        if path and path != STDIN and Path(path).is_dir():
            files = list(map(str, _files_in(Path(path), recursive)))
            if not files and not (may_be_empty and not any(_files_in(Path(path), recursive=True))):
                advice = "" if recursive else "; subfolders are not read without -R"
                problems.append(Problem(path, 0, f"holds no .yaml, .yml or .json file{advice}"))
        for file in files:
            sources.setdefault(file if file == STDIN else os.path.realpath(file), file)
    return sources.values()


def _files_in(folder: Path, recursive: bool) -> Iterator[Path]:
    """Hidden entries are Git's, editors' locks and macOS's metadata. Like kubectl, this follows no link to a folder."""
    for entry in sorted(each for each in folder.iterdir() if not each.name.startswith(".")):
        if not entry.is_dir():
            yield from [entry] if entry.suffix.lower() in _SUFFIXES else ()
        elif recursive and not entry.is_symlink():
            yield from _files_in(entry, recursive)


def _bytes(source: str | Built) -> bytes:
    """Reads at most one byte past the limit, which is enough to refuse a file, even an endless one."""
    if isinstance(source, Built):
        return source.data
    if source == STDIN:
        return sys.stdin.buffer.read(yaml.MAX_BYTES + 1)
    with Path(source).open("rb") as file:
        return file.read(yaml.MAX_BYTES + 1)
