"""Changes single values in a user's file, and keeps every other byte: comments, layout, line ends and encoding."""

import codecs
from collections.abc import Iterable, Mapping
from typing import Any

import yaml as pyyaml

from capyard.errors import BadInput
from capyard.kube import yaml
from capyard.kube.objects import FieldPath, spelled

_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class EditedFile:
    """A path here begins with the number of a document among those that are not empty."""

    def __init__(self, name: str, data: bytes) -> None:
        """Raises YamlError."""
        self.name, self.original = name, data
        self.documents = yaml.load_all(data, name)
        self._encoding = _ENCODINGS.get(data[:2], "utf-8")
        self._values: dict[FieldPath, str] = {}
        self._copies: list[tuple[int, Mapping[FieldPath, str]]] = []

    @property
    def is_changed(self) -> bool:
        return bool(self._values or self._copies)

    def set(self, path: FieldPath, value: str) -> None:
        self._values[path] = value

    def add_copy(self, number: int, values: Mapping[FieldPath, str]) -> None:
        """Adds a copy of a document after it, with these values changed. Their paths begin within the document."""
        if (number, values) not in self._copies:
            self._copies.append((number, values))

    def result(self) -> bytes:
        """Raises BadInput unless the new text reads as exactly the intended objects."""
        text = self.original.decode(self._encoding)
        try:
            # A space for a byte-order mark or a tab keeps the positions, which is all that is needed here.
            source = text.replace("\ufeff", "\n").replace("\t", " ")
            roots = [root for root in pyyaml.compose_all(source, pyyaml.SafeLoader) if root.value != ""]
            changes = [_change(text, roots[int(path[0])], path[1:], value) for path, value in self._values.items()]
            changes += [_copy(text, roots[number], values) for number, values in self._copies]
            data = _spliced(text, changes).encode(self._encoding)
            if [each.value for each in yaml.load_all(data, self.name)] == self._intended():
                return data
        except (pyyaml.YAMLError, yaml.YamlError, LookupError):
            pass
        fields = ", ".join(dict.fromkeys(spelled(path[1:]) for path in self._values))
        raise BadInput(
            f"{self.name}: {fields} cannot be edited without changing something else, as where an anchor shares it. "
            "Edit it by hand. Nothing was changed."
        )

    def _intended(self) -> list[Any]:
        documents = []
        for number, document in enumerate(self.documents):
            own = {path[1:]: value for path, value in self._values.items() if path[0] == number}
            copies = (values for of, values in self._copies if of == number)
            documents += [_with_values(document.value, values) for values in (own, *copies)]
        return documents


_Change = tuple[int, int, str]
"""The start and the end of some text, and what replaces it."""


def _change(text: str, node: pyyaml.Node, path: FieldPath, value: str) -> _Change:
    for step in path:
        node = node.value[step] if isinstance(step, int) else {key.value: part for key, part in node.value}[step]
    # The node's span also has its quotes, tag and anchor.
    if (start := text.rfind(node.value, node.start_mark.index, node.end_mark.index)) < 0:
        raise LookupError(path)
    return start, start + len(node.value), value


def _copy(text: str, root: pyyaml.Node, values: Mapping[FieldPath, str]) -> _Change:
    start, end = root.start_mark.index, root.end_mark.index
    changes = (_change(text, root, path, value) for path, value in values.items())
    copy = _spliced(text[start:end], [(begin - start, stop - start, new) for begin, stop, new in changes])
    line_end = "\r\n" if "\r\n" in text else "\n"
    return end, end, f"{line_end * (not text[:end].endswith(line_end))}---{line_end}{copy}"


def _spliced(text: str, changes: Iterable[_Change]) -> str:
    for start, end, new in sorted(set(changes), reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _with_values(value: Any, values: Mapping[FieldPath, str]) -> Any:
    """Copies only along each path, so that the other users of an anchor keep their value."""
    for path, new in values.items():
        if not path:
            return new
        value = value.copy()
        value[path[0]] = _with_values(value[path[0]], {path[1:]: new})
    return value
