"""One PTX instruction as a C++ statement. What is not listed here is `Unmodelled`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from harness.offtarget.native.cpu import ptx_arithmetic as arithmetic
from harness.offtarget.native.cpu.program import Unmodelled
from harness.offtarget.native.cpu.ptx_arithmetic import bits_of, class_of

_SPACES = (
    "global",
    "shared",
    "shared::cta",
    "const",
    "local",
    "param",
    "param::func",
    "param::entry",
)
_SCOPES = ("cta", "gpu", "sys", "cluster", "gl")
_ORDERINGS = ("volatile", "relaxed", "acquire", "release", "acq_rel")
_CACHE_HINT = re.compile(r"weak|ca|cg|cs|lu|cv|wb|wt|nc|L[12]::\w+")
_JOINS = {"and": "&", "or": "|", "xor": "^"}


@dataclass
class Instruction:
    name: str
    modifiers: list[str]
    types: list[str]
    operands: list[str]
    value: Callable[[str, str], str]
    """Gives the C++ for an operand's bits in a type. For a register it can be assigned to."""
    site: int
    rank: int

    def has(self, *modifiers: str) -> bool:
        return not set(modifiers).isdisjoint(self.modifiers)

    def allow(self, *modifiers: str) -> None:
        if any(x not in modifiers and not _CACHE_HINT.fullmatch(x) for x in self.modifiers):
            raise Unmodelled

    def at(self, index: int, type: str = "") -> str:
        return self.value(self.operands[index], type)

    def elements(self, index: int) -> list[str]:
        """Return the parts of `{a, b}` or of `a|b`."""
        parts = re.split("[,|]", self.operands[index].strip("{}"))
        return [self.value(part.strip(), self.types[-1] if self.types else "") for part in parts]

    def sources(self, start: int = 1) -> list[str]:
        return [self.value(operand, self.types[-1]) for operand in self.operands[start:]]

    def address(self, index: int, is_shared: bool | None = None) -> str:
        base, *offsets = self.operands[index].strip("[] ").split("+")
        total = " + ".join(self.value(part.strip(), "") for part in (base, *offsets))
        is_shared = self.has("shared", "shared::cta") if is_shared is None else is_shared
        return f"u32({total})" if is_shared else f"({total})"

    def among(self, mask: str = "0") -> str:
        return f"Among{{{self.rank}ul, u32({mask}), {self.site}}}"

    @property
    def counts_on_lockstep(self) -> bool:
        """Old code orders a warp's shared memory by `volatile` alone, and GPUs still oblige."""
        return self.name == "activemask" or (self.has("volatile") and not self.has("global"))


def translate(it: Instruction) -> str:
    if handler := _HANDLERS.get(it.name):
        return handler(it)
    if len(it.types) != 1:
        raise Unmodelled
    result = arithmetic.compute(it.name, it.modifiers, it.types[0], it.sources())
    return f"{it.at(0)} = {result};"


def _move(it: Instruction) -> str:
    it.allow()
    class_of(it.types[0])
    targets, parts = it.elements(0), it.elements(1)
    width = bits_of(it.types[0]) // max(len(targets), len(parts))
    whole = arithmetic.pack(parts, width) if len(parts) > 1 else parts[0]
    moves = (f"{target} = whole >> {index * width};" for index, target in enumerate(targets))
    return f"u64 whole = {whole}; {' '.join(moves)}"


def _convert(it: Instruction) -> str:
    return (
        f"{it.at(0)} = {arithmetic.convert(it.modifiers, it.types[0], it.types[1], it.sources())};"
    )


def _select(it: Instruction) -> str:
    first, second, choice = it.sources()
    return f"{it.at(0)} = {choice} & 1 ? {first} : {second};"


def _set_predicate(it: Instruction) -> str:
    test = arithmetic.compare(it.modifiers, it.types[0], it.sources()[:2])
    join = "".join(f" {_JOINS[x]} ({it.at(3)} & 1)" for x in it.modifiers if x in _JOINS)
    sets = zip(it.elements(0), ("holds", "!holds"), strict=False)
    return f"bool holds = {test}; " + " ".join(f"{target} = {x}{join};" for target, x in sets)


def _set(it: Instruction) -> str:
    it.allow(it.modifiers[0], "ftz")
    to, source = it.types
    if to.endswith("x2") != source.endswith("x2") and to != "u32":
        raise Unmodelled
    shifts = (0, 16) if source.endswith("x2") else (0,)
    true = f"{class_of(to.removesuffix('x2'))}::put(1)" if "f" in to else "~0ul"
    tests = [
        arithmetic.compare(
            it.modifiers, source.removesuffix("x2"), [f"({x} >> {at})" for x in it.sources()]
        )
        for at in shifts
    ]
    parts = [f"({test} ? {true} : 0)" for test in tests]
    return f"{it.at(0)} = {arithmetic.pack(parts, bits_of(to) // len(shifts))};"


def _dot_bytes(it: Instruction) -> str:
    kinds = ", ".join(class_of(type.replace("32", "8")) for type in it.types)
    return f"{it.at(0)} = dot_bytes<{kinds}>({', '.join(it.sources())});"


def _convert_address(it: Instruction) -> str:
    it.allow("to", *_SPACES)
    return f"{it.at(0)} = {'u32' if it.has('shared', 'shared::cta') else ''}({it.at(1)});"


def _is_in_space(it: Instruction) -> str:
    it.allow("global", "shared", "shared::cta")
    return f"{it.at(0)} = {it.at(1)} >> 22 {'!=' if it.has('global') else '=='} 0;"


def _word(it: Instruction) -> tuple[str, int]:
    """Return the C++ type of one element of a load or a store, and its size."""
    if (bits := bits_of(it.types[0])) > 64:
        raise Unmodelled
    return f"u{bits}", bits // 8


def _before_access(it: Instruction) -> str:
    it.allow(*_SPACES, *_SCOPES, *_ORDERINGS, "v2", "v4", "v8")
    meeting = f"{it.among()}.meet(0); " if it.counts_on_lockstep else ""
    return meeting + ("kettle_fence(); " if it.has("release") else "")


def _load(it: Instruction) -> str:
    (word, size), targets = _word(it), it.elements(0)
    access = (
        "VOLATILE_READ" if it.has("volatile") else "ATOMIC_READ" if it.has(*_ORDERINGS) else "READ"
    )
    place = f"kettle_load({it.address(1)}, {size * len(targets)}, {access}, {it.site})"
    place = f"(void*){it.address(1)}" if _is_parameter(it) else place
    extend = class_of(it.types[0]) + "::put" if it.types[0][0] == "s" else ""
    reads = (f"{x} = {extend}(read<{word}>(place, {index}));" for index, x in enumerate(targets))
    return f"{_before_access(it)}const void* place = {place}; {' '.join(reads)}"


def _store(it: Instruction) -> str:
    words = ", ".join(f"{_word(it)[0]}({part})" for part in it.elements(1))
    start = f"{_before_access(it)}{_word(it)[0]} words[] = {{{words}}};"
    if _is_parameter(it):
        return f"{start} __builtin_memcpy((void*){it.address(0)}, words, sizeof words);"
    if it.has("local"):
        start += f" if (!frame.holds({it.address(0)})) kettle_stop(STRAY_LOCAL_WRITE, {it.site});"
    access = (
        "VOLATILE_WRITE"
        if it.has("volatile")
        else "ATOMIC_UPDATE"
        if it.has(*_ORDERINGS)
        else "WRITE"
    )
    return f"{start} kettle_store({it.address(0)}, words, sizeof words, {access}, {it.site});"


def _is_parameter(it: Instruction) -> bool:
    return any(modifier.startswith("param") for modifier in it.modifiers)


def _atomic(it: Instruction) -> str:
    operations = ("add", "min", "max", "inc", "dec", "exch", "cas", *_JOINS)
    it.allow(*_SPACES, *_SCOPES, *_ORDERINGS, *operations, "noftz")
    operation, (word, size) = next(filter(it.has, operations)), _word(it)
    target = int(it.name == "atom")
    operands = it.sources(target + 1)[: 2 if operation == "cas" else 1]
    new = arithmetic.compute(operation, [], it.types[0], ["old", *operands])
    access = "ATOMIC_SETTLE" if operation in ("cas", "min", "max") else "ATOMIC_UPDATE"
    return (
        ("kettle_fence(); " if it.has("release", "acq_rel") else "")
        + f"auto* place = ({word}*)"
        + f"kettle_atomic({it.address(target)}, {size}, {access}, {it.site});"
        + f" u64 old = *place; *place = {new};"
        + (f" {it.at(0)} = old;" if target else "")
    )


def _fence(it: Instruction) -> str:
    it.allow(*_SCOPES, *_ORDERINGS, "sc")
    return "" if it.has("acquire") else f"kettle_fence({'true' if it.has('cta') else ''});"


def _copy_async(it: Instruction) -> str:
    if it.modifiers == ["async", "commit_group"]:
        return "kettle_commit_copies();"
    if it.modifiers == ["async", "wait_group"]:
        return f"kettle_await_copies({it.at(0)});"
    if it.modifiers == ["async", "wait_all"]:
        return "kettle_commit_copies(); kettle_await_copies(0);"
    it.allow("async", "shared", "shared::cta", "global")
    if it.has("L2::cache_hint"):
        raise Unmodelled
    # A fourth operand is how many bytes to read; the rest become zero.
    read = it.at(-1)
    addresses = f"{it.address(0, True)}, {it.address(1, False)}"
    return f"kettle_copy_later({addresses}, {it.at(2)}, {read}, {it.site});"


def _barrier(it: Instruction) -> str:
    if it.modifiers == ["warp", "sync"]:
        return f"{it.among(it.at(0))}.meet(0);"
    it.allow("cta", "sync", "aligned", "red", "popc", "and", "or")
    # A barrier for only some of the block has one more operand.
    if len(it.operands) != (3 if it.has("red") else 1):
        raise Unmodelled
    if not it.has("red"):
        return f"kettle_barrier(false, {it.site});"
    result = "votes.yes" + (
        " == votes.threads" if it.has("and") else " > 0" if it.has("or") else ""
    )
    return f"Votes votes = kettle_barrier({it.at(2)} & 1, {it.site}); {it.at(0)} = {result};"


def _shuffle(it: Instruction) -> str:
    mode = next(filter(it.has, ("up", "down", "bfly", "idx"))).upper()
    *operands, mask = it.sources()
    sets = zip(it.elements(0), ("value", "is_in_range"), strict=False)
    start = f"auto got = {it.among(mask)}.shuffle(Among::{mode}, {', '.join(operands)});"
    return " ".join([start, *(f"{target} = got.{part};" for target, part in sets)])


def _vote(it: Instruction) -> str:
    it.allow("sync", "ballot", "any", "all")
    ballot = f"{it.among(it.at(2))}.ballot({'!' * it.has('all')}({it.at(1)} & 1))"
    return f"{it.at(0)} = {ballot}{' == 0' if it.has('all') else ' != 0' if it.has('any') else ''};"


def _match(it: Instruction) -> str:
    it.allow("sync", "any")
    return f"{it.at(0)} = {it.among(it.at(2))}.match({class_of(it.types[0])}::get({it.at(1)}));"


def _reduce(it: Instruction) -> str:
    operation, *others = [modifier for modifier in it.modifiers if modifier != "sync"]
    combined = arithmetic.compute(operation, others, it.types[0], ["a", "b"])
    combine = f"[](u64 a, u64 b) {{ return {combined}; }}"
    return f"{it.at(0)} = {it.among(it.at(2))}.reduce({it.at(1)}, {combine});"


_HANDLERS: dict[str, Callable[[Instruction], str]] = {
    "mov": _move,
    "cvt": _convert,
    "selp": _select,
    "setp": _set_predicate,
    "set": _set,
    "dp4a": _dot_bytes,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "membar": _fence,
    "fence": _fence,
    "cp": _copy_async,
    "bar": _barrier,
    "barrier": _barrier,
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "activemask": lambda it: f"{it.at(0)} = {it.among()}.ballot(true);",
    "ret": lambda it: "return;",
    "trap": lambda it: f"kettle_stop(TRAP, {it.site});",
    "createpolicy": lambda it: f"{it.at(0)} = 0;",
    # Hints, and waits for what has always finished here.
    **dict.fromkeys(("prefetch", "prefetchu", "nanosleep", "griddepcontrol"), lambda it: ""),
}
