"""The statements of a PTX function."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from math import prod

from harness.code.ptx.operands import Name, Operand, parse_operands

_STATEMENT = re.compile(r"\s*(\.loc\b[^\n]*|[{}]|[\w$]+\s*:(?!:)|[^;]*;)")
_INSTRUCTION = re.compile(r"(?:@\s*(!?)\s*([%\w$]+)\s+)?([\w.:]+)\s*(.*)")
_DECLARATION = re.compile(
    r"\.(?P<space>global|const|shared|local|param)\b(?P<qualifiers>[^;=\[]*?)"
    r"\s(?P<name>[\w$%]+)\s*(?P<sizes>(?:\[\d*\])*)\s*(?:=\s*(?P<values>[^;]*))?$"
)


@dataclass(frozen=True)
class Instruction:
    opcode: str
    """With its modifiers and types, such as `ld.global.f32`."""
    operand_text: str
    guard: Name | None = None

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        return parse_operands(self.operand_text)


@dataclass(frozen=True)
class Label:
    name: str


class Brace(Enum):
    """Opens or closes a scope of names."""

    OPEN = "{"
    CLOSE = "}"


@dataclass(frozen=True)
class Registers:
    type: str
    is_vector: bool
    names: tuple[tuple[str, int | None], ...]
    """With a count, a name stands for that many, numbered from 0."""


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    type: str
    count: int | None
    """None for dynamic shared memory."""
    is_array: bool
    values: tuple[str, ...]
    alignment: int

    @classmethod
    def parse(cls, text: str) -> "Variable":
        if not (found := _DECLARATION.search(text.strip())):
            raise ValueError(f"no PTX variable: {text}")
        sizes = re.findall(r"\[(\d*)\]", found["sizes"])
        type = "".join(re.findall(r"\.([busf]\d+)\b", found["qualifiers"])) or "b64"
        stated = re.search(r"\.align\s+(\d+)", found["qualifiers"])
        return cls(
            found["space"],
            found["name"],
            type,
            None if "" in sizes else prod(map(int, sizes)),
            bool(sizes),
            tuple(re.findall(r"[^\s,{}]+", found["values"] or "")),
            int(stated[1]) if stated else int(type[1:]) // 8,
        )

    @property
    def element_bytes(self) -> int:
        return int(self.type[1:]) // 8

    @property
    def bytes(self) -> int:
        return self.element_bytes * (self.count or 0)


@dataclass(frozen=True)
class SourceLine:
    """`.loc`: a file's number, a line and a column, then those of the call that was inlined."""

    places: tuple[tuple[int, ...], ...]

    @classmethod
    def parse(cls, text: str) -> "SourceLine":
        found = re.findall(r"(\d+)\s+(\d+)\s+(\d+)", text)
        return cls(tuple(tuple(map(int, place)) for place in found))


@dataclass(frozen=True)
class BranchTargets:
    """The table of a `switch`. The label before it is its name."""

    labels: tuple[str, ...]


Statement = Instruction | Label | Brace | Registers | Variable | SourceLine | BranchTargets


def statement_texts(body: str) -> Iterator[str]:
    """Yield each directive, brace, label and instruction, without its semicolon."""
    return (" ".join(text.rstrip(";").split()) for text in _STATEMENT.findall(body))


def parse_statement(text: str) -> Statement | None:
    """Return None for one that says nothing about what the code does."""
    directive = re.match(r"\.\w+", text)
    if not directive:
        if text in ("{", "}"):
            return Brace(text)
        if text.endswith(":"):
            return Label(text.rstrip(": "))
        found = _INSTRUCTION.fullmatch(text)
        guard = Name(found[2], bool(found[1])) if found and found[2] else None
        return found and Instruction(found[3], found[4], guard)
    rest = text[directive.end() :]
    match directive[0]:
        case ".loc":
            return SourceLine.parse(rest)
        case ".reg":
            listed = re.findall(r"([%\w$]+)(?:<(\d+)>)?", re.sub(r"\.\w+", "", rest))
            names = tuple((name, int(count) if count else None) for name, count in listed)
            qualifiers = re.findall(r"\.(\w+)", rest)
            return Registers(qualifiers[-1], len(qualifiers) > 1, names)
        case ".shared" | ".local" | ".param":
            return Variable.parse(text)
        case ".branchtargets":
            return BranchTargets(tuple(re.findall(r"[\w$]+", rest)))
    return None
