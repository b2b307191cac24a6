"""How an instruction declares the forms that the engine has, and what a form's writer is given."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Protocol

from harness.code.ptx.operands import Address, Arguments, Name, Number, Operand, Pair, Vector
from harness.emulate.threads.program import Site

_TYPE = re.compile(r"([busf]\d+|bf16|u?e\dm\d)(x2)?|tf32|pred")
_KINDS: dict[str, tuple[type, ...]] = {
    "d": (Name,),
    "a": (Name, Number),
    "i": (Number,),
    "m": (Address,),
    "w": (Name, Vector),
    "v": (Name, Number, Vector),
    "p": (Name, Pair),
    "c": (Name, Arguments),
}
_RESULTS = "dwp"


@dataclass(frozen=True)
class Choice:
    """One place in an opcode, and the words that may stand there."""

    words: tuple[str, ...]
    is_optional: bool


@dataclass(frozen=True)
class Slot:
    """One operand of a form."""

    kind: str
    type: str
    is_optional: bool

    @property
    def is_result(self) -> bool:
        return self.kind in _RESULTS

    def type_among(self, types: Sequence[str]) -> str:
        """Return its type in an opcode with these types."""
        if self.type == "wide":
            return f"{types[0][0]}{bits_of(types[0]) * 2}"
        return self.type or (types[0 if self.is_result else -1] if types else "b32")


@dataclass(frozen=True)
class Form:
    """Some opcodes of one instruction, such as `add.rn|rz?.ftz?.f32`, with operands `d a a`.

    In the opcodes `|` parts the choices for one place, and `?` lets it be left out. The operands
    are `d` for a result and `a` for a value, `w` and `v` for those where a vector will do too, `p`
    for one result or two, `i` for a constant, `m` for an address and `c` for a part of a call. A
    result has the opcode's first type and a value its last, unless it says otherwise, as `a:u32`
    and `d:wide` do.
    """

    opcodes: str
    operands: str
    write: Callable[["Operation"], str]
    """Returns the C++ statements."""

    @property
    def name(self) -> str:
        return self.opcodes.partition(".")[0]

    @cached_property
    def choices(self) -> list[Choice]:
        places = self.opcodes.split(".")[1:]
        return [Choice(tuple(x.rstrip("?").split("|")), x.endswith("?")) for x in places]

    @cached_property
    def slots(self) -> list[Slot]:
        listed = re.findall(r"(\w)(?::(\w+))?(\??)", self.operands)
        return [Slot(kind, type, bool(mark)) for kind, type, mark in listed]

    def takes_opcode(self, opcode: str) -> bool:
        """Whether it has this opcode. As for ptxas, only the types' order matters."""
        modifiers, types = split_opcode(opcode)
        wanted = [choice for choice in self.choices if _TYPE.fullmatch(choice.words[0])]
        free = [choice for choice in self.choices if choice not in wanted]
        for modifier in modifiers:
            if not (place := next((x for x in free if modifier in x.words), None)):
                return False
            free.remove(place)
        return (
            all(choice.is_optional for choice in free)
            and len(types) == len(wanted)
            and all(type in choice.words for type, choice in zip(types, wanted, strict=True))
        )

    def takes_operands(self, operands: Sequence[Operand]) -> bool:
        needed = sum(not slot.is_optional for slot in self.slots)
        return needed <= len(operands) <= len(self.slots) and all(
            isinstance(operand, _KINDS[slot.kind])
            for operand, slot in zip(operands, self.slots, strict=False)
        )


class Context(Protocol):
    """The function in which an instruction stands."""

    def bits(self, operand: Operand, type: str) -> str:
        """Return the C++ for an operand's bits. For a register it can be assigned to."""

    def is_constant(self, operand: Operand) -> bool: ...

    def is_predicate(self, operand: Operand) -> bool: ...

    def is_read(self, register: str) -> bool:
        """Whether any instruction of the function reads it."""

    def function(self, name: Name) -> str | None:
        """Return the C++ name of a function of the module."""

    def jumps(self, label: Operand) -> list[str]:
        """Return the statement that goes to a label, or for a table one for each of its labels."""

    def add_site(self, facts: Site) -> int: ...

    def note_lockstep(self) -> None:
        """Note that the instruction counts on its warp's lanes coming to it together."""


@dataclass(frozen=True)
class Operation:
    """One instruction of a function, with the form that it has."""

    form: Form
    modifiers: tuple[str, ...]
    types: tuple[str, ...]
    operands: Sequence[Operand]
    context: Context

    def has(self, *modifiers: str) -> bool:
        return any(modifier in self.modifiers for modifier in modifiers)

    def which(self, choices: str) -> str:
        """Return the one of these modifiers that it has, or "" if it has none."""
        return next((word for word in choices.split("|") if word in self.modifiers), "")

    def type_at(self, index: int) -> str:
        return self.form.slots[index].type_among(self.types)

    def at(self, index: int) -> str:
        return self.context.bits(self.operands[index], self.type_at(index))

    def sources(self, start: int = 1) -> list[str]:
        return [self.at(index) for index in range(start, len(self.operands))]

    def elements(self, index: int) -> list[str]:
        """Return the parts of `{a, b}` or of `a|b`."""
        operand = self.operands[index]
        items = operand.items if isinstance(operand, Vector | Pair) else [operand]
        return [self.context.bits(item, self.type_at(index)) for item in items]

    def site(self, facts: Site | None = None) -> int:
        """Return a new number by which the engine knows this instruction."""
        return self.context.add_site(facts or Site())


def nothing(_: Operation) -> str:
    """Write an instruction that changes no result."""
    return ""


@cache
def split_opcode(opcode: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return an opcode's modifiers and its types."""
    words = opcode.split(".")[1:]
    return tuple(x for x in words if not _TYPE.fullmatch(x)), tuple(filter(_TYPE.fullmatch, words))


@cache
def bits_of(type: str) -> int:
    if type.endswith("x2"):
        return 2 * bits_of(type.removesuffix("x2"))
    if small := re.fullmatch(r"(u?)e(\d)m(\d)", type):
        return (not small[1]) + int(small[2]) + int(small[3])
    return 1 if type == "pred" else int(type.lstrip("busft"))
