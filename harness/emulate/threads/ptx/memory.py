"""PTX's loads, stores and atomics, and its conversions of addresses."""

from collections.abc import Sequence
from dataclasses import replace

from harness.code.ptx.operands import names_in
from harness.emulate.threads.engine.records import Effect, Scope, Space
from harness.emulate.threads.program import Site
from harness.emulate.threads.ptx.forms import Form, Operation, bits_of, nothing
from harness.emulate.threads.ptx.integers import BITS, INTEGER
from harness.emulate.threads.ptx.values import class_of, for_each_half, is_float, value_of
from harness.emulate.threads.ptx.warp import among

SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER, "gpu": Scope.GPU, "sys": Scope.GPU}
SCOPE = "|".join(SCOPES)
_SHARED = "shared|shared::cta|shared::cluster"
_SPACES = {"global": Space.GLOBAL, "shared": Space.SHARED, "shared::cta": Space.SHARED}
_PARAMETER = "param|param::func|param::entry"
_WRITABLE = f"global|{_SHARED}"
_TYPE = f"b8|u8|s8|{BITS}|{INTEGER}|f32|f64|b128"
_EVICTION = ["evict_normal", "evict_first", "evict_last", "evict_unchanged"]
_L1 = "|".join(f"L1::{name}" for name in [*_EVICTION, "no_allocate"])
_L2 = "|".join(f"L2::{name}" for name in _EVICTION)
PREFETCH = "L2::64B|L2::128B|L2::256B"
_HINTED = f"{_L1}?.{_L2}?.L2::cache_hint?.v2|v4|v8?.{_TYPE}"
_STRONG = ("volatile", "relaxed", "acquire", "release")

# {0} is what memory held.
_ATOMICS = {
    "add": "{0} + {1}",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "inc": "{0} >= {1} ? 0 : {0} + 1",
    "dec": "!{0} || {0} > {1} ? {1} : {0} - 1",
    "exch": "{1}",
    "cas": "{0} == {1} ? {2} : {0}",
}
_UNREAD = {Effect.COMPARES: "UPDATE", Effect.COMBINES: "REDUCE", Effect.REPLACES: "STRONG_WRITE"}
"""The access that an atomic amounts to if its result is not used."""
_REDUCTIONS = (
    "and|or|xor.b32|b64",
    "inc|dec.u32",
    "add|min|max.u32|u64|s32|s64",
    "add.f64",
    "add.v2|v4?.f32",
    "add.noftz.v2|v4|v8?.f16|f16x2|bf16|bf16x2",
)


def address_of(it: Operation, index: int) -> str:
    return f"in_shared({it.at(index)})" if it.which(_SHARED) else it.at(index)


def _site(it: Operation) -> Site:
    return Site(
        space=_SPACES.get(it.which("|".join(_SPACES)), Space.GENERIC),
        scope=SCOPES[it.which(SCOPE) or "gpu"],
        acquires=it.has("acquire", "acq_rel"),
        releases=it.has("release", "acq_rel"),
        is_read_only=it.has("nc"),
    )


def _in_lockstep(it: Operation) -> str:
    """Old code orders a warp's shared memory by `volatile` alone, and GPUs still oblige."""
    return f"{among(it)}.meet(); " if it.has("volatile") and not it.has("global", "local") else ""


def _load(it: Operation) -> str:
    bits, targets = bits_of(it.types[0]), it.elements(0)
    size, address = bits // 8 * len(targets), address_of(it, 1)
    if it.which(_PARAMETER):
        place = f"(void*){address}"
    elif it.has(*_STRONG, "cg", "cv"):
        place = f"kettle_load({address}, {size}, STRONG_READ, {it.site(_site(it))})"
    else:
        place = f"kettle_load_{size}({address}, {it.site(_site(it))})"
    extend = class_of(it.types[0]) + "::put" if it.types[0][0] == "s" else ""
    reads = (f"{x} = {extend}(read<u{bits}>(place, {index}));" for index, x in enumerate(targets))
    return f"{_in_lockstep(it)}const void* place = {place}; {' '.join(reads)}"


def _store(it: Operation) -> str:
    word, parts, address = f"u{bits_of(it.types[0])}", it.elements(1), address_of(it, 0)
    start = f"{_in_lockstep(it)}{word} words[] = {{{', '.join(f'{word}({x})' for x in parts)}}};"
    if it.which(_PARAMETER):
        return f"{start} __builtin_memcpy((void*){address}, words, sizeof words);"
    site, size = it.site(_site(it)), bits_of(it.types[0]) // 8 * len(parts)
    if it.has("local"):
        start += f" if (!frame.holds({address})) kettle_stop(STRAY_LOCAL_WRITE, {site});"
    if it.has(*_STRONG):
        return f"{start} kettle_store({address}, words, {size}, STRONG_WRITE, {site});"
    return f"{start} kettle_store_{size}({address}, words, {site});"


def updated(operation: str, type: str, values: Sequence[str], flags: Sequence[str]) -> str:
    """Return the bits that an atomic operation leaves, given the old ones and its operands."""

    def compute(half: str, bits: Sequence[str]) -> str:
        of_floats = is_float(half) and operation in ("min", "max")
        pattern = (
            f"{operation}_of_floats<false>({{0}}, {{1}})" if of_floats else _ATOMICS[operation]
        )
        value = pattern.format(*(value_of(x, half, flags) for x in bits))
        return f"{class_of(half, flags)}::put({value})"

    return for_each_half(type, values, compute)


def _atomic(it: Operation) -> str:
    type, operation = it.types[0], it.which("|".join(_ATOMICS))
    first = int(it.form.name == "atom")
    uses_result = bool(first) and any(map(it.context.is_read, names_in(it.operands[0])))
    operands = [it.elements(first + 1 + index) for index in range(1 + (operation == "cas"))]
    effect = Effect.REPLACES if operation == "exch" else Effect.COMBINES
    if operation == "cas" and operands[0] != operands[1]:  # With the two alike, it only reads.
        effect = Effect.COMPARES
    facts = replace(_site(it), uses_result=uses_result, operation=f"{operation}.{type}")
    site = it.site(replace(facts, effect=effect))

    steps = []
    for index, values in enumerate(zip(*operands, strict=True)):
        new = updated(operation, type, [f"u64(old[{index}])", *values], [])
        if type == "f32":  # Global memory adds floats in its cache, which flushes subnormal ones.
            flushed = updated(operation, type, [f"u64(old[{index}])", *values], ["ftz"])
            new = f"is_shared(address) ? {new} : {flushed}"
        steps.append(f"old[{index}] = place[{index}]; place[{index}] = {new};")
    word, access = f"u{bits_of(type)}", "UPDATE" if uses_result else _UNREAD[effect]
    begin = f"kettle_begin_atomic(address, sizeof old, {access}, {site})"
    results = [f"{x} = old[{index}];" for index, x in enumerate(it.elements(0) if first else [])]
    start = f"u64 address = {address_of(it, first)}; {word} old[{len(steps)}];"
    start += f" auto* place = ({word}*){begin};"
    return " ".join([start, *steps, "kettle_end_atomic(old);", *results])


def _convert_address(it: Operation) -> str:
    """Only shared memory has addresses of its own here."""
    convert = "" if not it.which(_SHARED) else "u32" if it.has("to") else "in_shared"
    return f"{it.at(0)} = {convert}({it.at(1)});"


def _is_in_space(it: Operation) -> str:
    shared, local = f"is_shared({it.at(1)})", f"kettle_is_local({it.at(1)})"
    own = f"{shared} && u32({it.at(1)}) >> RANK_SHIFT == kettle_position.rank"
    tests = {"global": f"!{shared} && !{local}", "local": local, "shared::cluster": shared}
    return f"{it.at(0)} = {tests.get(it.modifiers[0], own)};"


def _map_address(it: Operation) -> str:
    return f"{it.at(0)} = {it.at(1)} & ~(0xFFul << RANK_SHIFT) | u32({it.at(2)}) << RANK_SHIFT;"


_ATOMIC = f"relaxed|acquire|release|acq_rel?.{SCOPE}?.{_WRITABLE}?.L2::cache_hint?"
_READABLE = f"{_WRITABLE}|const|local|{_PARAMETER}"
FORMS = [
    Form(f"ld.weak?.{_READABLE}?.ca|cg|cs|lu|cv?.nc?.{PREFETCH}?.{_HINTED}", "w m a?", _load),
    Form(f"ld.volatile.{_WRITABLE}|local?.{PREFETCH}?.v2|v4|v8?.{_TYPE}", "w m", _load),
    Form(f"ld.relaxed|acquire.{SCOPE}.{_WRITABLE}?.{PREFETCH}?.{_HINTED}", "w m a?", _load),
    Form(f"ldu.global?.v2|v4?.{_TYPE}", "w m", _load),
    Form(f"st.weak?.{_WRITABLE}|local|{_PARAMETER}?.wb|cg|cs|wt?.{_HINTED}", "m v a?", _store),
    Form(f"st.volatile.{_WRITABLE}|local?.v2|v4|v8?.{_TYPE}", "m v", _store),
    Form(f"st.relaxed|release.{SCOPE}.{_WRITABLE}?.{_HINTED}", "m v a?", _store),
    *(Form(f"atom.{_ATOMIC}.{opcodes}", "w m v a?", _atomic) for opcodes in _REDUCTIONS),
    *(Form(f"red.{_ATOMIC}.{opcodes}", "m v a?", _atomic) for opcodes in _REDUCTIONS),
    Form(f"atom.{_ATOMIC}.exch.b32|b64", "d m a a?", _atomic),
    Form(f"atom.{_ATOMIC}.cas.{BITS}", "d m a a", _atomic),
    Form(f"cvta.to?.{_READABLE}.u32|u64", "d a", _convert_address),
    Form(f"isspacep.{_WRITABLE}|local", "d a", _is_in_space),
    Form("mapa.shared::cluster?.u32|u64", "d a a", _map_address),
    Form(
        "getctarank.shared::cluster?.u32|u64",
        "d a",
        lambda it: f"{it.at(0)} = u32({it.at(1)}) >> RANK_SHIFT;",
    ),
    # Hints to the caches.
    Form(f"prefetch.global|local?.L1|L2|{_L2}", "m", nothing),
    Form("prefetchu.L1", "m", nothing),
    Form(f"createpolicy.fractional.{_L2}.{_L2}?.b64", "d a:f32?", lambda it: f"{it.at(0)} = 0;"),
]
