"""PTX's instructions on registers, as C++ expressions over engine/ptx.h."""

import re
from collections.abc import Sequence

from harness.offtarget.native.cpu.program import Unmodelled

TYPE = re.compile(r"[busf]\d+(x2)?|bf16(x2)?|tf32|e\dm\dx2|pred")
_ROUNDINGS = {"rn": "NEAREST", "rz": "TOWARD_ZERO", "rm": "DOWN", "rp": "UP"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_NARROW = {"f16": "Half", "bf16": "BFloat16", "e4m3": "E4M3", "e5m2": "E5M2", "e2m1": "E2M1"}

# {0} is an operand's value, {b[0]} its bits, and {T} the type's class.
_ON_INTEGERS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul.lo": "{0} * {1}",
    "mul.hi": "high_product({0}, {1})",
    "mad.lo": "{0} * {1} + {2}",
    "mad.hi": "high_product({0}, {1}) + {2}",
    "mul24.lo": "extract<{T}>({b[0]}, 0, 24) * extract<{T}>({b[1]}, 0, 24)",
    "div": "quotient({0}, {1})",
    "rem": "remainder({0}, {1})",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "sad": "{2} + maximum({0}, {1}) - minimum({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~u64({0})",
    "cnot": "!{0}",
    "shl": "shift_left({0}, {b[1]})",
    "shr": "shift_right({0}, {b[1]})",
    "shf.l.wrap": "(u64({1}) << 32 | {0}) << ({2} & 31) >> 32",
    "shf.r.wrap": "(u64({1}) << 32 | {0}) >> ({2} & 31)",
    "shf.l.clamp": "(u64({1}) << 32 | {0}) << minimum({2}, 32u) >> 32",
    "shf.r.clamp": "(u64({1}) << 32 | {0}) >> minimum({2}, 32u)",
    "popc": "__builtin_popcountl({0})",
    "clz": "{T}::BITS - 1 - highest_bit<{T}>({0}, false)",
    "bfind": "highest_bit<{T}>({0}, false)",
    "bfind.shiftamt": "highest_bit<{T}>({0}, true)",
    "brev": "__builtin_bitreverse64({0}) >> (64 - {T}::BITS)",
    "bfe": "extract<{T}>({0}, {1}, {2})",
    "bfi": "insert({0}, {1}, {2}, {3})",
    "bmsk.clamp": "shift_left(low_bits({1}), {0})",
    "prmt": "permute({0}, {1}, {2})",
    "lop3": "look_up({0}, {1}, {2}, {3})",
    # These four are for atomics: {0} is what memory held.
    "inc": "{0} >= {1} ? 0 : {0} + 1",
    "dec": "!{0} || {0} > {1} ? {1} : {0} - 1",
    "exch": "{1}",
    "cas": "{0} == {1} ? {2} : {0}",
}
_ON_FLOATS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "mad": "__builtin_fma{f}({0}, {1}, {2})",
    "neg": "-{0}",
    "abs": "__builtin_fabs{f}({0})",
    "min": "minimum({0}, {1})",
    "max": "maximum({0}, {1})",
    "min.NaN": "{0} != {0} || {1} != {1} ? {0} + {1} : minimum({0}, {1})",
    "max.NaN": "{0} != {0} || {1} != {1} ? {0} + {1} : maximum({0}, {1})",
    "copysign": "__builtin_copysign{f}({1}, {0})",
    "rcp": "1 / {0}",
    "sqrt": "__builtin_sqrt{f}({0})",
    "rsqrt": "1 / __builtin_sqrt({0})",
    "ex2": "__builtin_exp2{f}({0})",
    "lg2": "__builtin_log2{f}({0})",
    "sin": "__builtin_sin{f}({0})",
    "cos": "__builtin_cos{f}({0})",
    "tanh": "__builtin_tanh{f}({0})",
}
_ORDERED = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _ORDERED.items()},
    **{
        f"{x}u": f"{{0}} {sign} {{1}} || {{0}} != {{0}} || {{1}} != {{1}}"
        for x, sign in _ORDERED.items()
    },
    "ne": "{0} < {1} || {0} > {1}",
    "neu": "{0} != {1}",
    "lo": "{0} < {1}",
    "ls": "{0} <= {1}",
    "hi": "{0} > {1}",
    "hs": "{0} >= {1}",
    "num": "{0} == {0} && {1} == {1}",
    "nan": "{0} != {0} || {1} != {1}",
}


def bits_of(type: str) -> int:
    if small := re.fullmatch(r"e(\d)m(\d)(x2)?", type):
        return (1 + int(small[1]) + int(small[2])) * (2 if small[3] else 1)
    return 1 if type == "pred" else int(re.findall(r"\d+", type)[0]) * (2 if "x2" in type else 1)


def class_of(type: str, modifiers: Sequence[str] = ()) -> str:
    if type in _NARROW:
        return f"Narrow<{_NARROW[type]}, {str('satfinite' in modifiers).lower()}>"
    if type == "f32" and "ftz" in modifiers:
        return "F32Flushed"
    if not re.fullmatch(r"[bus](8|16|32|64)|f32|f64|pred", type):
        raise Unmodelled
    return type.replace("b", "u").capitalize()


def compute(name: str, modifiers: Sequence[str], type: str, operands: Sequence[str]) -> str:
    """Return the bits of an instruction's result, given the bits of its operands."""
    if type.endswith("x2"):
        half = type.removesuffix("x2")
        parts = [[f"({x} >> {at})" for x in operands] for at in (0, bits_of(half))]
        return pack([compute(name, modifiers, half, part) for part in parts], bits_of(half))
    if _is_float(type):
        return _on_floats(name, modifiers, type, operands)
    kind = class_of(type)
    values = [f"{kind}::get({operand})" for operand in operands]
    if list(modifiers) == ["wide"] and name in ("mul", "mad"):
        return " + ".join([f"u64({values[0]}) * u64({values[1]})", *operands[2:]])
    if not (expression := _ON_INTEGERS.get(".".join([name, *modifiers]))):
        raise Unmodelled
    return f"{kind}::put({expression.format(*values, b=operands, T=kind)})"


def compare(modifiers: Sequence[str], type: str, operands: Sequence[str]) -> str:
    kind = class_of(type, modifiers)
    values = [f"{kind}::get({operand})" for operand in operands]
    return f"({_COMPARISONS[modifiers[0]].format(*values)})"


def convert(modifiers: Sequence[str], to: str, source: str, operands: Sequence[str]) -> str:
    if set(modifiers) - {*_ROUNDINGS, *_TO_WHOLE, "rna", "ftz", "sat", "satfinite", "relu"}:
        raise Unmodelled
    if to.endswith("x2"):
        to, half = to.removesuffix("x2"), source.removesuffix("x2")
        parts = (
            operands[::-1]
            if half == source
            else [operands[0], f"({operands[0]} >> {bits_of(half)})"]
        )
        return pack([convert(modifiers, to, half, [part]) for part in parts], bits_of(to))
    if to == "tf32" and list(modifiers) == ["rna"]:
        return f"({operands[0]} + 0x1000 & ~0x1FFFul)"
    kind, value = class_of(to, modifiers), f"{class_of(source, modifiers)}::get({operands[0]})"
    for whole in set(modifiers) & set(_TO_WHOLE):
        value = f"__builtin_{_TO_WHOLE[whole]}({value})"
    if _is_float(to):
        return _rounded(kind, _limited(value, modifiers), modifiers)
    method = "from_float" if _is_float(source) else "clamp" if "sat" in modifiers else "put"
    return f"{kind}::{method}({value})"


def pack(parts: Sequence[str], bits: int) -> str:
    """Join values into one register, the first lowest."""
    shifted = [f"({part} & low_bits({bits})) << {index * bits}" for index, part in enumerate(parts)]
    return f"({' | '.join(shifted)})"


def _on_floats(name: str, modifiers: Sequence[str], type: str, operands: Sequence[str]) -> str:
    # An approximate instruction is computed exactly, which is within its stated error.
    others = set(modifiers) - {*_ROUNDINGS, "ftz", "noftz", "sat", "relu", "approx", "full"}
    expression = _ON_FLOATS.get(".".join([name, *others]))
    if not expression or len(operands) != len(set(re.findall(r"\{\d", expression))):
        raise Unmodelled
    kind, is_directed = class_of(type, modifiers), bool(set(modifiers) & {"rz", "rm", "rp"})
    widen = "(long double)" if is_directed else ""
    values = [f"{widen}{kind}::get({operand})" for operand in operands]
    if is_directed and name in ("fma", "mad"):
        expression = "{0} * {1} + {2}"  # the library's fmal is very slow
    value = expression.format(*values, f="l" if is_directed else "f" if type == "f32" else "")
    return _rounded(kind, _limited(value, modifiers), modifiers)


def _limited(value: str, modifiers: Sequence[str]) -> str:
    limit = "saturate" if "sat" in modifiers else "relu" if "relu" in modifiers else ""
    return f"{limit}({value})"


def _rounded(kind: str, value: str, modifiers: Sequence[str]) -> str:
    directed = [_ROUNDINGS[x] for x in modifiers if x in _ROUNDINGS and x != "rn"]
    return f"{kind}::put({', '.join([value, *directed])})"


def _is_float(type: str) -> bool:
    return type in _NARROW or type in ("f32", "f64")
