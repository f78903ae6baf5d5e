"""Reads YAML and JSON files to the values that kubectl would see, and remembers where each stood."""

import ast
import codecs
import contextlib
import itertools
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from coppice.api import limits
from coppice.api.yaml_values import Fault, Node, RepeatedKey, YamlReader, check_size, parse_number

_STEP = re.compile(r"""\[([0-9]+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]|([^.\[]+)""")
_SPACE = re.compile(r"[ \t\r\n]*")


class DocumentError(Exception):
    """A file cannot be read. The message has the file, the line if there is one, and the cause."""


@dataclass(frozen=True, slots=True)
class Document:
    """Parts of `value` that come from one anchor are one object: copy before changing them."""

    source: str
    _node: Node

    @property
    def value(self) -> Any:
        return self._node.value

    def line(self, path: str = "") -> int:
        """Of a field such as "spec.cliques[1].labels['a']", or else of the nearest one around it."""
        line, node = self._node.line, self._node
        for subscript, name in _STEP.findall(path):
            key = name or ast.literal_eval(subscript)
            if key not in node.children:
                break
            line, node = node.children[key]
        return line

    def where(self, path: str = "") -> str:
        return f"{self.source}:{self.line(path)}"

    def objects(self) -> Iterator["Document"]:
        """The Kubernetes objects in it: itself, or the items of a list."""
        if not isinstance(self.value, dict):
            raise DocumentError(f"{self.where()}: expected an object with apiVersion and kind")
        for key in ("kind", "apiVersion"):
            if not self.value.get(key) or not isinstance(self.value[key], str):
                raise DocumentError(f"{self.where(key)}: the object has no {key}")
        if not (self.value["kind"].endswith("List") and "items" in self.value):
            yield self
            return
        line, items = self._node.children.get("items", (self._node.line, Node(None, 0)))
        if not isinstance(self.value["items"], list | None):
            raise DocumentError(f"{self.source}:{line}: items must be a list")
        for index, value in enumerate(self.value["items"] or ()):
            item = items.children[index][1] if index in items.children else Node(value, line)
            # The API server leaves these out of the items of a typed list.
            if isinstance(value, dict) and not {"kind", "apiVersion"} & value.keys():
                implied = {
                    "apiVersion": self.value["apiVersion"],
                    "kind": self.value["kind"].removesuffix("List"),
                }
                value = implied | value
            yield from Document(self.source, Node(value, item.line, item.children)).objects()


def read_documents(path: Path, *, unique_keys: bool = False) -> list[Document]:
    """The documents that are not empty. The path "-" is standard input. Raises DocumentError."""
    piped = str(path) == "-"
    if piped and sys.stdin is None:
        raise DocumentError("standard input is closed")
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if piped else path.open("rb") as file:
            data = file.read(limits.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"{path}: {error.strerror or error}") from error
    return parse_documents(data, "<stdin>" if piped else str(path), unique_keys=unique_keys)


def parse_documents(data: bytes, source: str, *, unique_keys: bool = False) -> list[Document]:
    if len(data) > limits.MAX_FILE_BYTES:
        raise DocumentError(
            f"{source}: the file is larger than the limit of {limits.MAX_FILE_BYTES >> 20} MiB"
        )
    try:
        nodes = _parse(data, unique_keys)
    except Fault as fault:
        raise DocumentError(f"{source}:{fault.line}: {fault}") from fault
    return [Document(source, node) for node in nodes if node.value is not None]


def _parse(data: bytes, unique_keys: bool) -> list[Node]:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        raise Fault(1, "the file is UTF-32; save it as UTF-8")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text, damaged = data.decode(encoding), False
    except UnicodeDecodeError:
        # Harmless in a comment. In a value kubectl would substitute a character; we refuse.
        text, damaged = data.decode(encoding, errors="replace"), True
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Fault(line, "found a NUL byte: the file is binary, or UTF-16 without a byte order mark")
    if separator := re.search(r"\r---\r(?!\n)", text):
        line = text.count("\r", 0, separator.end())
        raise Fault(line, "lines end in a bare CR, so kubectl would stop at this ---; save it with LF")
    if damaged or not text.lstrip().startswith("{"):
        return YamlReader(text, damaged, unique_keys=unique_keys).documents()
    try:
        return _parse_json(text, unique_keys)
    except RepeatedKey:
        # The YAML parser knows the line, if it can read the text.
        try:
            YamlReader(text, unique_keys=True).documents()
        except Fault as fault:
            if isinstance(fault, RepeatedKey):
                raise
        raise
    except json.JSONDecodeError as error:
        # It may be YAML in flow style. If it is not, JSON's complaint is the more useful for quoted keys.
        try:
            return YamlReader(text, unique_keys=unique_keys).documents()
        except Fault as fault:
            if re.match(r'\s*\{\s*"', text) and isinstance(fault.__cause__, yaml.YAMLError):
                raise Fault(error.lineno, f"invalid JSON at column {error.colno}: {error.msg}") from error
            raise


def _parse_json(text: str, unique_keys: bool) -> list[Node]:
    nodes, line, start, values = [], 1, 0, 0
    numbers = itertools.count(1)

    def number(spelled: str) -> object:
        check_size(line, next(numbers), 0, 0)
        return parse_number(spelled)

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        found: dict[str, object] = {}
        for key, value in pairs:
            if key in found:
                raise RepeatedKey(line, f"{repr(key[:80])[1:-1]}: repeated key")
            found[key] = value
        return found

    decoder = json.JSONDecoder(
        parse_constant=str,
        parse_float=number,
        parse_int=number,
        object_pairs_hook=unique if unique_keys else None,
    )
    while (space := _SPACE.match(text, start)) and space.end() < len(text):
        line += space[0].count("\n")
        try:
            value, start = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise Fault(line, f"values are nested more than {limits.MAX_FILE_DEPTH} deep") from None
        level, depth = [value], 0
        while level:
            values += len(level)
            check_size(line, values, 0, depth)
            nests = (
                item.values() if isinstance(item, dict) else item
                for item in level
                if isinstance(item, dict | list)
            )
            level, depth = [inner for nest in nests for inner in nest], depth + 1
        source = text[space.end() : start]
        node = Node(value, line)
        # But for escaped surrogates, JSON is YAML too, and that parser knows the lines.
        if "\n" in source:
            with contextlib.suppress(Fault):
                as_yaml = re.sub(r"\\u[dD]", r"\\u0", source)
                node.children = YamlReader(as_yaml, first_line=line).documents()[0].children
        nodes.append(node)
        line += source.count("\n")
    return nodes
