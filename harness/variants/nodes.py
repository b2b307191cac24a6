"""YAML as it was typed: every scalar is text, every value has its line, and no key repeats."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from harness.errors import Location, UsageError, suggest

MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000
"""The most values in a file, counted with every alias expanded."""
MAX_DEPTH = 16

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node] | None
    where: Location
    """The line of its key, if it has one."""

    @classmethod
    def of(cls, value: Any, where: Location) -> Node:
        """A Python value as if it had been typed at `where`."""
        if isinstance(value, dict):
            return cls({key: cls.of(item, where) for key, item in value.items()}, where)
        if isinstance(value, list | tuple):
            return cls([cls.of(item, where) for item in value], where)
        if isinstance(value, bool):
            return cls(str(value).lower(), where)
        return cls(None if value is None else str(value), where)

    def text(self, what: str) -> str:
        if isinstance(self.value, str):
            return self.value
        if self.value is None:
            raise UsageError(f"{what} needs a value.", self.where)
        raise UsageError(
            f"{what} takes a single value. Quote text that has brackets, braces or a colon.",
            self.where,
        )

    def items(self, what: str) -> list[Node]:
        if isinstance(self.value, list | None):
            return self.value or []
        raise UsageError(f"{what} takes a list: `[a, b]`, or lines that start `- `.", self.where)

    def fields(self, what: str, keys: Collection[str] | None = None) -> dict[str, Node]:
        if not isinstance(self.value, dict | None):
            raise UsageError(
                f"{what} takes `key: value` pairs, with a space after each colon.", self.where
            )
        for key, node in (self.value or {}).items():
            if keys is not None and key not in keys:
                raise UsageError(f"unknown key '{key}' in {what}. {suggest(key, keys)}", node.where)
        return dict(self.value or {})


def read_nodes(path: Path) -> Node:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UsageError(f"the file is over the limit of {MAX_BYTES:,} bytes.", Location(path, 1))
    try:
        return _Reader(path, yaml.parse(content, yaml.CSafeLoader)).document()
    except yaml.reader.ReaderError as error:
        where = Location(path, content.count(b"\n", 0, error.position) + 1)
        raise UsageError(f"{error.reason}. Save the file as UTF-8 text.", where) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, content, error) from None


def _syntax_error(path: Path, content: bytes, error: yaml.MarkedYAMLError) -> UsageError:
    lines = content.splitlines() or [b""]
    problem, context = error.problem_mark, error.context_mark
    # An unclosed bracket or quote shows only further down, so name the line that opened it.
    unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
    mark = context if unclosed else problem
    number = min(mark.line + 1 if mark else 1, len(lines))
    line = lines[number - 1]
    hint = ""
    if any("\N{NO-BREAK SPACE}".encode() in one for one in lines[max(number - 2, 0) : number]):
        hint = " Replace the no-break space on this line or the one above with a plain space."
    elif b"\t" in line:
        hint = " Indent with spaces, not tabs."
    elif line.startswith(b"```"):
        hint = " Remove the Markdown fence."
    elif b">" in line or b"!=" in line:
        hint = ' Quote a comparison, as in ">=4096".'
    elif b"\\" in line:
        hint = " Put text that has backslashes in single quotes."
    elif line.count(b": ") > 1 and not unclosed:
        hint = " Quote text that has a colon."
    cause = " ".join(filter(None, (error.problem, error.context)))
    return UsageError(f"invalid YAML: {cause}.{hint}", Location(path, number))


class _Reader:
    """Builds nodes from the parser's events, so that a limit stops it before the work is done."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        self.count = 0
        self.deepest = 0

    def document(self) -> Node:
        root = Node(None, Location(self.path, 1))
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self.events), 0)
                if node.value is not None and root.value is not None:
                    raise UsageError("a second `---` document. Use one file a variant.", node.where)
                root = node if root.value is None else root
        return root

    def _node(self, event: Any, depth: int) -> Node:
        where = Location(self.path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise UsageError(f"no finished value above is named &{event.anchor}.", where)
            node, size, height = self.anchors[event.anchor]
            self._spend(size, depth + height, where)
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise UsageError(f"'{event.tag}' reads as a YAML tag. Quote the value.", where)
        count, deepest, self.deepest = self.count, self.deepest, depth
        self._spend(1, depth, where)
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.implicit[0] and event.value in _NULLS
            node = Node(None if is_null else event.value, where)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), where)
        else:
            node = Node(self._mapping(depth), where)
        if event.anchor:
            self.anchors[event.anchor] = node, self.count - count, self.deepest - depth
        self.deepest = max(deepest, self.deepest)
        return node

    def _spend(self, values: int, depth: int, where: Location) -> None:
        self.count += values
        self.deepest = max(self.deepest, depth)
        if self.count > MAX_VALUES:
            raise UsageError(f"over the limit of {MAX_VALUES:,} values, aliases expanded.", where)
        if depth > MAX_DEPTH:
            raise UsageError(f"nested deeper than the limit of {MAX_DEPTH} levels.", where)

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        children = self._children(depth)
        for key in children:
            if not isinstance(key.value, str):
                raise UsageError("a key must be a word. Quote text that has braces.", key.where)
            if key.value in fields:
                first = fields[key.value].where.line
                raise UsageError(f"duplicate key '{key.value}', first on line {first}.", key.where)
            fields[key.value] = replace(next(children), where=key.where)
        if merged := fields.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                fields = source.fields("`<<`") | fields
        return fields
