"""The operands of a PTX instruction."""

import ast
import operator
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Name:
    """A register, a variable, a function or a label. `_` discards a result."""

    text: str
    is_negated: bool = False
    offset: int = 0


@dataclass(frozen=True)
class Number:
    value: int | float
    single_bits: int | None = None
    """Of a float that is spelt by its 32 bits, which also keeps a NaN's."""

    def bits(self, type: str) -> int:
        """Return the bits that it has as an operand of this type."""
        if isinstance(self.value, int):
            return self.value % 2**64
        if type in ("f64", "b64"):
            return int.from_bytes(struct.pack(">d", self.value))
        if self.single_bits is not None:
            return self.single_bits
        return int.from_bytes(struct.pack(">f", self.value))


@dataclass(frozen=True)
class Address:
    """`[base+8]`. A tensor's has coordinates after it."""

    base: "Operand"
    rest: tuple["Operand", ...] = ()


@dataclass(frozen=True)
class Vector:
    """`{a, b}`."""

    items: tuple["Operand", ...]


@dataclass(frozen=True)
class Pair:
    """`d|p`: two results."""

    items: tuple["Operand", ...]


@dataclass(frozen=True)
class Arguments:
    """`(a, b)`, in a call."""

    items: tuple["Operand", ...]


@dataclass(frozen=True)
class Expression:
    """Anything else that PTX allows, such as a comparison of constants."""

    text: str


Operand = Name | Number | Address | Vector | Pair | Arguments | Expression

_INTEGER = r"-?(?:0[xX][\da-fA-F]+|0[bB][01]+|0|[1-9]\d*)"
_NAME = re.compile(rf"(!?)([%$a-zA-Z_][\w$.]*)((?:\+{_INTEGER})*)")
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda a, b: a << b % 64,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
}


def parse_operands(text: str) -> tuple[Operand, ...]:
    return tuple(map(parse_operand, _split("".join(text.split()))))


@lru_cache(1 << 16)
def parse_operand(text: str) -> Operand:
    inner = text[1:-1]
    if name := _NAME.fullmatch(text):
        return Name(name[2], bool(name[1]), sum(int(x, 0) for x in name[3].split("+")[1:]))
    if re.fullmatch(_INTEGER + "U?", text):
        return Number(int(text.rstrip("U"), 0))
    if re.fullmatch(r"0[fF][\da-fA-F]{8}", text):
        return Number(struct.unpack(">f", bytes.fromhex(text[2:]))[0], int(text[2:], 16))
    if re.fullmatch(r"0[dD][\da-fA-F]{16}", text):
        return Number(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
    if re.fullmatch(r"-?\d+(\.\d*|\.\d*[eE][-+]?\d+|[eE][-+]?\d+)", text):
        return Number(float(text))
    if text[:1] + text[-1:] == "[]" and inner:
        base, *rest = parse_operands(inner)
        return Address(base, tuple(rest))
    if (brackets := text[:1] + text[-1:]) in ("{}", "()"):
        items = parse_operands(inner)
        return Vector(items) if brackets == "{}" else Arguments(items)
    if (value := _constant(text)) is not None:
        return Number(value)
    return Pair(tuple(map(parse_operand, text.split("|")))) if "|" in text else Expression(text)


def _constant(text: str) -> int | None:
    """Work out arithmetic on whole numbers, as inline assembly has it: `~0` or `1<<4`."""

    def value_of(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](value_of(operand))
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](value_of(left), value_of(right))
        raise ValueError(text)

    with suppress(SyntaxError, ValueError, KeyError):
        return value_of(ast.parse(text, mode="eval").body)
    return None


def names_in(operand: Operand) -> Iterator[str]:
    if isinstance(operand, Name):
        yield operand.text
    elif isinstance(operand, Address):
        for part in (operand.base, *operand.rest):
            yield from names_in(part)
    elif isinstance(operand, Vector | Pair | Arguments):
        for item in operand.items:
            yield from names_in(item)


def _split(text: str) -> list[str]:
    """Split at the commas that lie in no brackets."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r"[][(){},]", text):
        depth += (mark[0] in "[({") - (mark[0] in "])}")
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]] if text else []
