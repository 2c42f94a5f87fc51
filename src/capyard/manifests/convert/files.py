"""Converts files document by document. A document that needs no conversion keeps its text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from capyard.api.conversion import GROUPS, Remark, old_kind, path_as_given
from capyard.api.kinds import MODELS
from capyard.errors import BadInput
from capyard.kube import yaml
from capyard.kube.objects import FieldPath, Json, dig, group_of
from capyard.manifests import checks, reading, tool_files
from capyard.manifests.convert import layout, objects
from capyard.manifests.convert.placeholders import Placeholders
from capyard.manifests.nulls import without_nulls
from capyard.manifests.reading import Problem, Rejected

_CURRENT = {model.KIND.kind.lower(): model.KIND for model in MODELS}
# At the start of a line these end a document wherever they stand, even within a quoted or a block scalar.
_SEPARATOR = re.compile(r"^(?:---|\.\.\.)(?:[ \t]*\n|[ \t]+|\Z)|^%YAML .*\n", re.MULTILINE)
_BLOCK_HEADER = re.compile(r"([:-] [|>])\+?(?= *(#.*)?$)", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:\s*+#.*+)*+\s*+")


@dataclass(slots=True)
class Rewritten:
    """The output of `convert`."""

    documents: list[str] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    exported: int = 0
    """How many of the converted objects came from a server, and lost their status and UIDs."""

    @property
    def text(self) -> str:
        return "---\n".join(self.documents)


def rewrite(paths: Sequence[reading.Source], *, recursive: bool = False) -> Rewritten:
    """Converts files, folders and `-`. Raises Rejected with every problem found."""
    result, problems = Rewritten(), list[Problem]()
    named = {reading.source_name(path) for path in paths}
    for name, data in reading.contents(paths, problems, recursive=recursive):
        try:
            file = _File(name, yaml.text_of(data, name), result)
        except yaml.YamlError as error:
            problems.append(Problem(name, error.line, error.cause))
            continue
        if name not in named and (tool := file.of_another_tool()):
            result.warnings.append(Problem(name, 0, f"left out; it is {tool.what}"))
        else:
            problems += file.convert()
    if problems:
        raise Rejected(problems, "Nothing was converted.")
    if not result.documents:
        raise BadInput("There are no objects in the input.")
    return result


class _File:
    """One file, parsed with its variables hidden. It adds its documents and warnings to `result`."""

    def __init__(self, name: str, text: str, result: Rewritten) -> None:
        self._result, self._problems = result, list[Problem]()
        self._placeholders = Placeholders(text)
        self._text = self._placeholders.hide(text.replace("\r\n", "\n").replace("\r", "\n"), name)
        try:
            self._documents = self._parse(name)
        except yaml.YamlError:
            if not self._placeholders.are_in(self._text):
                raise
            self._text = self._placeholders.hide_lines(self._text)
            self._documents = self._parse(name)

    def _parse(self, name: str) -> list[yaml.Document]:
        try:
            return yaml.load_all(self._text.encode(), name)
        except yaml.YamlError as error:
            raise yaml.YamlError(name, error.line, self._placeholders.restore(error.cause)) from None

    def of_another_tool(self) -> tool_files.ToolFile | None:
        tools = [tool_files.recognised(document.source, document.value) for document in self._documents]
        return tools[0] if tools and all(tools) else None

    def convert(self) -> list[Problem]:
        """Returns the problems that keep the file from being converted."""
        for each in reading.objects(self._documents):
            self._check(each)
            if len(self._problems) > reading.PROBLEMS_SOUGHT:
                return self._problems
        for document, text in zip(self._documents, _texts(self._text, self._documents), strict=True):
            self._result.documents += map(self._placeholders.restore, self._rewritten(document, text))
        return [self._restored(problem) for problem in self._problems]

    def _check(self, document: yaml.Document) -> None:
        value = document.value
        self._problems += reading.number_problems(document)
        stands_for_documents = isinstance(value, str) and not self._placeholders.pattern.sub("", value).strip()
        if old_kind(value) or not (isinstance(value, dict) or stands_for_documents):
            self._problems += reading.identity_problems(document, needs_name=False)
        else:
            self._warn(document, _not_converted(value))

    def _rewritten(self, document: yaml.Document, text: str) -> Iterator[str]:
        """The document's objects, since each item of a List becomes a document."""
        content = text[_end_of_comments(text) :]
        is_json = content.startswith("{")  # kubectl would take the complete output for JSON if it began so.
        found = list(_objects_with_paths(document, ()))
        is_list = [path for path, _ in found] != [()]
        if not (is_list or is_json or old_kind(document.value)):
            yield text
            return
        has_layout = "#" in text or self._placeholders.are_in(text) or not (is_list or is_json)
        source = layout.Text(text, self._placeholders, is_json=is_json) if has_layout else None
        start = 0
        for index, (path, each) in enumerate(found):
            obj = self._converted(each) if old_kind(each.value) else each.value
            if not source or not isinstance(obj, dict):
                yield yaml.dump(obj)
                continue
            original = source.find(source.root, document.value, path)
            node = original.node if original else source.root
            end = len(text) if index == len(found) - 1 else text.find("\n", source.end(node))
            writer = layout.Writer(source, node, each.value, partial(_old_path, each.value, obj))
            yield writer.write(obj, start, end)
            start = end
            first_line = document.line - source.root.start_mark.line
            for line, comment in writer.loose_lines if obj is not each.value else ():
                variables = self._placeholders.variables_in(comment)
                warning = f"{variables} stands for complete lines, which cannot be converted; write them for v1beta2"
                self._result.warnings.append(Problem(document.source, first_line + line, warning))

    def _converted(self, document: yaml.Document) -> Json | None:
        if reading.identity_problems(document, needs_name=False):
            return None
        given = without_nulls(document.value | {"metadata": document.value.get("metadata") or {}})
        converted = objects.convert(reading.as_written(given), self._placeholders)
        ambiguous = {problem.line for problem in reading.number_problems(document)}
        self._problems += [each for each in _located(document, converted.errors) if each.line not in ambiguous]
        self._warn(document, converted.warnings)
        self._result.exported += bool(given.get("status") or given["metadata"].get("uid"))
        return converted.obj

    def _warn(self, document: yaml.Document, remarks: Iterable[Remark]) -> None:
        self._result.warnings += map(self._restored, sorted(_located(document, remarks)))

    def _restored(self, problem: Problem) -> Problem:
        return Problem(problem.source, problem.line, self._placeholders.restore(problem.text))


def _objects_with_paths(document: yaml.Document, path: FieldPath) -> Iterator[tuple[FieldPath, yaml.Document]]:
    if (items := reading.items_of(document)) is None:
        yield path, document
    for index, item in enumerate(items or ()):
        yield from _objects_with_paths(item, (*path, "items", index))


def _old_path(old: Json, new: Json, path: FieldPath) -> FieldPath:
    """Where the old object has the field that the new one has at this path."""
    if path[-1] == "apiGroup" and objects.value_at(old, path_as_given(old, path)) is None:
        return (*path_as_given(old, path[:-1]), "apiVersion")
    if path[-1] in ("name", "value") and len(path) > 2 and isinstance(path[-2], int):
        arguments = path_as_given(old, path[:-2])
        if isinstance(objects.value_at(old, arguments), dict):
            return (*arguments, objects.value_at(new, path[:-1])["name"])
    return path_as_given(old, path)


def _not_converted(value: Any) -> Iterator[Remark]:
    """Warnings for what looks like one of Cluster API's objects, and so should not pass in silence."""
    api_version, kind = str(dig(value, "apiVersion")), str(dig(value, "kind"))
    if group_of(api_version) not in GROUPS:
        return
    if not (ours := _CURRENT.get(kind.lower())):
        yield Remark(("kind",), f"left as it is; it names no kind of the group {group_of(api_version)}")
    elif (group_of(api_version), kind) != ours.group_kind:
        yield Remark(("kind",), f"left as it is; did you mean {ours.kind}, in the group {ours.group}?")
    elif api_version != ours.api_version:
        yield Remark(("apiVersion",), "left as it is; only v1alpha3, v1alpha4 and v1beta1 can be converted")


def _located(document: yaml.Document, remarks: Iterable[Remark]) -> list[Problem]:
    subject = checks.subject(document.value)
    return [Problem(document.source, document.line_of(remark.path), f"{subject}: {remark}") for remark in remarks]


def _texts(text: str, documents: Sequence[yaml.Document]) -> list[str]:
    """Each document as it was written. Comments between documents go with the next one, or else with the last."""
    texts, comments = list[str](), list[str]()
    for part in filter(str.strip, _SEPARATOR.split(text)):
        comments.append(part if part.endswith("\n") else part + "\n")
        if part[_end_of_comments(part) :].strip() not in ("", "null", "~"):
            texts.append("".join(comments))
            comments = []
        else:
            comments[-1] = comments[-1][: _end_of_comments(comments[-1])]
    if texts and comments:
        texts[-1] += "".join(comments)
    if len(texts) != len(documents):
        return [yaml.dump(document.value) for document in documents]
    if texts == [text]:
        return texts  # Nothing was cut or added, so it need not be parsed again.
    return [_meaning(document.value, each) for each, document in zip(texts, documents, strict=True)]


def _meaning(value: Any, text: str) -> str:
    """The text, if it still means this value among other documents, and else one that does."""
    # A block of text at the very end of a file has no final line break, and must not gain one.
    last_header = list(_BLOCK_HEADER.finditer(text))[-1:]
    for candidate in (text, *(f"{text[: each.end(1)]}-{text[each.end() :]}" for each in last_header)):
        with suppress(yaml.YamlError):
            if yaml.load(candidate.encode(), "") == value:
                return candidate
    return yaml.dump(value)


def _end_of_comments(text: str) -> int:
    found = _LEADING_COMMENTS.match(text)
    return found.end() if found else 0
