"""YAML as kubectl understands it: read within limits, with the line of each value, and written back.

PyYAML only parses. Its own loaders type scalars differently from kubectl (`y`, `1e3`, `12:30`, dates),
order merge keys differently and expand aliases without bound.
"""

import base64
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

from coppice.api import limits

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
}
_INTEGER = re.compile(
    r"[-+]?(?:(0[0-7]{1,30})|0[xX][0-9a-fA-F]{1,30}|0[oO][0-7]{1,30}|0[bB][01]{1,64}|[1-9][0-9]{0,18})"
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_MISTAKES = (
    (r" *\t", "indent with spaces, not tabs"),
    ("```", "remove the Markdown code fence"),
    (r"\s*(//|/\*)", "comments start with #, and JSON has none"),
    ("[^:#]*:?\N{NO-BREAK SPACE}", "a no-break space stands where a space should"),
)
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


@dataclass(slots=True)
class Node:
    value: Any
    line: int
    # Each child with the line of its key, which for an alias is not the child's own.
    children: dict[str | int, tuple[int, "Node"]] = field(default_factory=dict)
    # With aliases expanded.
    values: int = 1
    characters: int = 0
    depth: int = 0


class Fault(Exception):
    """Why the text cannot be read."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class RepeatedKey(Fault):
    """Only where unique keys were asked for."""


def check_size(line: int, values: int, characters: int, depth: int) -> None:
    if depth > limits.MAX_FILE_DEPTH:
        raise Fault(line, f"values are nested more than {limits.MAX_FILE_DEPTH} deep")
    if values > limits.MAX_FILE_VALUES:
        raise Fault(
            line, f"the file has more than {limits.MAX_FILE_VALUES} values, counting repeats by alias"
        )
    if characters > limits.MAX_FILE_BYTES:
        raise Fault(line, f"aliases expand the file beyond {limits.MAX_FILE_BYTES >> 20} MiB")


class YamlReader:
    def __init__(
        self, text: str, damaged: bool = False, first_line: int = 1, unique_keys: bool = False
    ) -> None:
        self._unique_keys = unique_keys
        self._path: list[object] = []
        self._text = text
        self._damaged = damaged
        self._first_line = first_line
        self._events = yaml.parse(text, _LOADER)
        self._anchors: dict[str, Node] = {}
        self._values = self._characters = 0

    def documents(self) -> list[Node]:
        nodes = []
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    nodes.append(self._node(next(self._events), 0))
        except yaml.MarkedYAMLError as error:
            raise self._syntax_fault(error) from error
        except yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, self._text.find(chr(int(error.character)))) + self._first_line
            raise Fault(line, f"the control character U+{int(error.character):04X} is not allowed") from error
        return nodes

    def _syntax_fault(self, error: yaml.MarkedYAMLError) -> Fault:
        mark, context = error.problem_mark, error.context_mark
        cause = f"invalid YAML: {error.problem}"
        if mark and context and context.line != mark.line:
            cause += f" {error.context} that starts on line {context.line + self._first_line}"
        line = mark.line if mark else 0
        # The parser often stumbles a little after the mistake.
        lines = self._text.split("\n", line + 1)[: line + 1]
        for index in reversed(range(max(0, len(lines) - 3), len(lines))):
            for pattern, mistake in _MISTAKES:
                if re.match(pattern, lines[index]):
                    return Fault(index + self._first_line, f"invalid YAML: {mistake}")
        return Fault(line + self._first_line, cause)

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line

    def _node(self, event: Any, depth: int) -> Node:
        line = self._line(event)
        if isinstance(event, yaml.AliasEvent):
            if not (node := self._anchors.get(event.anchor or "")):
                raise Fault(
                    line, f"the alias *{event.anchor} has no complete anchor before it in its document"
                )
            self._count(line, node.values, node.characters, depth + node.depth)
            return node
        values, characters = self._values, self._characters
        if isinstance(event, yaml.ScalarEvent):
            self._count(line, 1, len(event.value), depth)
            node = Node(self._scalar(event, line), line)
        else:
            self._count(line, 1, 0, depth)
            fill = self._sequence if isinstance(event, yaml.SequenceStartEvent) else self._mapping
            node = fill(line, depth + 1)
            node.depth = 1 + max((child.depth for _, child in node.children.values()), default=0)
        if event.anchor:
            node.values, node.characters = self._values - values, self._characters - characters
            self._anchors[event.anchor] = node
        return node

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        check_size(line, self._values, self._characters, depth)

    def _sequence(self, line: int, depth: int) -> Node:
        children: dict[str | int, tuple[int, Node]] = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            children[len(children)] = self._line(event), self._node(event, depth)
        return Node([child.value for _, child in children.values()], line, children)

    def _mapping(self, line: int, depth: int) -> Node:
        """Whatever comes later wins. With unique keys, only a value that was merged in may lose."""
        children: dict[str | int, tuple[int, Node]] = {}
        written: dict[str | int, int] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key_line = self._line(event)
            self._path.append(key := self._node(event, depth).value)
            child = self._node(next(self._events), depth)
            self._path.pop()
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                merged = (
                    [item for _, item in child.children.values()]
                    if isinstance(child.value, list)
                    else [child]
                )
                if not all(isinstance(item.value, dict) for item in merged):
                    raise Fault(key_line, "<< must merge a mapping or a list of mappings")
                for item in reversed(merged):
                    for name in item.children:
                        self._refuse_repeat(name, key_line, written)
                    children.update(item.children)
            elif key is None or isinstance(key, dict | list):
                raise Fault(key_line, "a key must be a string; is this a template that was not rendered?")
            else:
                name = key if isinstance(key, str) else json.dumps(key)
                self._refuse_repeat(name, key_line, written)
                children[name], written[name] = (key_line, child), key_line
        return Node({key: child.value for key, (_, child) in children.items()}, line, children)

    def _refuse_repeat(self, name: str | int, line: int, written: dict[str | int, int]) -> None:
        if self._unique_keys and name in written:
            path = ".".join(repr(str(step)[:80])[1:-1] for step in (*self._path, name))
            raise RepeatedKey(line, f"{path}: repeated key; it is already set on line {written[name]}")

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> object:
        text, tag = event.value, (event.tag or "").removeprefix(_TAG)
        if self._damaged and "\N{REPLACEMENT CHARACTER}" in text:
            raise Fault(line, "the text is not valid Unicode; save the file as UTF-8")
        if tag == "binary":
            try:
                return base64.b64decode(text).decode(errors="replace")
            except ValueError as error:
                raise Fault(line, "the !!binary value is not base64") from error
        if tag not in _TAGGED_TYPES and (tag or event.style):
            return text
        if _NOT_FINITE.fullmatch(text):
            raise Fault(line, f"{text} is not a number that JSON can hold; put it in quotes")
        value = _WORDS[text] if text in _WORDS else parse_number(text)
        if tag and type(value) not in _TAGGED_TYPES[tag]:
            raise Fault(line, f"the value is not a valid !!{tag}")
        return value


def parse_number(text: str) -> int | float | str:
    """The number that the text spells in Go's YAML, or else the text."""
    if text[0] not in "+-.0123456789" or len(text) > _LONGEST_NUMBER:
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        return int(digits, 8 if match[1] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, _: object) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        # PyYAML would leave `y` and `1e3` bare, which kubectl reads as a boolean and a number.
        misread = text in _WORDS or parse_number(text) != text
        return self.represent_scalar(f"{_TAG}str", text, style="'" if misread else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(documents: Iterable[object]) -> str:
    return str(yaml.dump_all(documents, Dumper=_Dumper, explicit_start=True, sort_keys=False))
