"""Find the loops of a kernel's code, and how often each one goes round."""

import operator
import re
from collections.abc import Callable, Mapping

from harness.code.listing import Kind, Listing
from harness.code.loops import natural_loops

Loop = frozenset[int]
"""The indices of a loop's instructions, with those of the loops inside it."""

_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: int(a / b) if b else 0,
    "ceildiv": lambda a, b: -(-a // b) if b else 0,
    "rem": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "shr": lambda a, b: a >> (b & 63),
    "shl": lambda a, b: a << (b & 63),
    "and": operator.and_,
    "ext": int,
    "trunc": int,
}
_VALUE = r"%[\w.$#-]+"
_DEFINITION = re.compile(rf"\s*({_VALUE}) = (\S+) ([^:]*)")
_FOR = re.compile(rf"scf\.for ({_VALUE}) = ({_VALUE}) to ({_VALUE}) step ({_VALUE})")


def find_loops(listing: Listing) -> list[Loop]:
    """Return the natural loops in the order of their code, each before those inside it."""
    graph = {index: _successors(listing, index) for index in range(len(listing.instructions))}
    loops = map(frozenset, natural_loops(graph).values())
    return sorted(loops, key=lambda loop: (min(loop), -len(loop)))


def _successors(listing: Listing, index: int) -> list[int]:
    instruction = listing.instructions[index]
    goes_on = instruction.is_conditional or instruction.kind not in (Kind.BRANCH, Kind.END)
    found = [index + 1] if goes_on else []
    if instruction.kind == Kind.BRANCH:
        places = listing.labels.get(re.split(r"[,\s]", instruction.operands.strip())[-1], [])
        found += sorted(places, key=lambda place: abs(place - index))[:1]
    return [one for one in found if one < len(listing.instructions)]


def scalar_part(ir: str) -> str:
    """Keep the lines of Triton's GPU IR that `trip_counts` reads."""
    wanted = r"^.*(?:= (?:arith\.|tt\.get_).* i(?:32|64)(?= loc|$)|scf\.for.* step \S+|scf\.while)"
    return "\n".join(map(str.strip, re.findall(wanted, ir, re.MULTILINE)))


def trip_counts(
    ir: str, arguments: Mapping[str, object], grid: tuple[int, ...]
) -> list[int | None]:
    """Work out how often the first program goes round each loop. None if the data decides."""
    known = {f"%{name}": x for name, x in arguments.items() if type(x) is int}
    sizes = dict(zip("xyz", (*grid, 1, 1, 1), strict=False))
    counts: list[int | None] = []
    for line in ir.splitlines():
        if loop := _FOR.search(line):
            start, stop, step = map(known.get, loop.groups()[1:])
            if start is None or stop is None or not step:
                counts.append(None)
            else:
                counts.append(max(0, -((start - stop) // step)))
                known[loop[1]] = (start + stop) // 2  # an average for the loops inside it
        elif "scf.while" in line:
            counts.append(None)
        elif found := _DEFINITION.match(re.sub(r"{.*}", "", line)):  # without its attributes
            known.pop(found[1], None)  # Two regions may use one name.
            if (value := _evaluate(found[2], found[3].strip(), known, sizes)) is not None:
                known[found[1]] = value
    return counts


def _evaluate(name: str, operands: str, known: dict[str, int], sizes: dict[str, int]) -> int | None:
    if name == "arith.constant":
        return int(operands)
    if name.startswith("tt.get_"):
        return sizes[operands] if name == "tt.get_num_programs" else 0
    operation = _OPERATIONS.get(re.sub(r"^arith\.|[su]?i$", "", name))
    values = [known.get(one) for one in re.findall(_VALUE, operands)]
    return operation(*values) if operation and None not in values else None
