"""C++ for the values in registers, over the classes of registers.h."""

from collections.abc import Callable, Sequence

from harness.emulate.threads.ptx.forms import bits_of

ROUNDINGS = {"rn": "NEAREST", "rz": "TOWARD_ZERO", "rm": "DOWN", "rp": "UP"}
ROUNDING = "|".join(ROUNDINGS)
_NARROW = {"f16": "Half", "bf16": "BFloat16", "e4m3": "E4M3", "e5m2": "E5M2", "e2m1": "E2M1"}


def is_float(type: str) -> bool:
    return type in _NARROW or type in ("f32", "f64")


def class_of(type: str, modifiers: Sequence[str] = ()) -> str:
    """Return the class whose `get` reads a register in this type, and whose `put` fills one."""
    flushes, saturates = (str(word in modifiers).lower() for word in ("ftz", "satfinite"))
    if type in _NARROW:
        return f"Narrow<{_NARROW[type]}, {flushes}, {saturates}>"
    return f"F32<{flushes}>" if type == "f32" else type.replace("b", "u").capitalize()


def value_of(bits: str, type: str, modifiers: Sequence[str] = ()) -> str:
    return f"{class_of(type, modifiers)}::get({bits})"


def rounded(value: str, kind: str, modifiers: Sequence[str]) -> str:
    """Return the bits of a float result, which is clamped and rounded as the modifiers say."""
    limit = "saturate" if "sat" in modifiers else "relu" if "relu" in modifiers else ""
    directed = [ROUNDINGS[word] for word in modifiers if word in ROUNDINGS and word != "rn"]
    return f"{kind}::put({', '.join([f'{limit}({value})', *directed])})"


def pack(parts: Sequence[str], bits: int) -> str:
    """Join values into one register, the first lowest."""
    word = "u128" if bits * len(parts) > 64 else "u64"
    shifted = (f"{word}({x} & low_bits({bits})) << {at * bits}" for at, x in enumerate(parts))
    return f"({' | '.join(shifted)})"


def for_each_half(
    type: str, operands: Sequence[str], compute: Callable[[str, Sequence[str]], str]
) -> str:
    """Return `compute` of the operands, taken half by half if their type is a pair."""
    half = type.removesuffix("x2")
    if half == type:
        return compute(type, operands)
    parts = [compute(half, [f"({x} >> {at})" for x in operands]) for at in (0, bits_of(half))]
    return pack(parts, bits_of(half))
