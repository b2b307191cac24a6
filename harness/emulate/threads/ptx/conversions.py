"""PTX's moves between registers, and its conversions between types."""

from harness.emulate.threads.ptx.forms import Form, Operation, bits_of
from harness.emulate.threads.ptx.integers import BITS, INTEGER
from harness.emulate.threads.ptx.values import (
    ROUNDING,
    ROUNDINGS,
    class_of,
    is_float,
    pack,
    rounded,
    value_of,
)

_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_FRACTION_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}
_WHOLE, _ANY_INTEGER, _FP8 = "|".join(_TO_WHOLE), f"u8|s8|{INTEGER}", "e4m3x2|e5m2x2"


def _move(it: Operation) -> str:
    targets, parts = it.elements(0), it.elements(1)
    if len(targets) == len(parts) == 1:
        return f"{targets[0]} = {parts[0]};"
    width = bits_of(it.types[0]) // max(len(targets), len(parts))
    whole = pack(parts, width) if len(parts) > 1 else parts[0]
    moves = (f"{target} = whole >> {index * width};" for index, target in enumerate(targets))
    return f"auto whole = {whole}; {' '.join(moves)}"


def _converted(bits: str, to: str, source: str, it: Operation) -> str:
    if to == "f32" and source in ("f32", "bf16") and not it.modifiers:
        return f"{bits} << {32 - bits_of(source)}"
    # Only a float's subnormal values are flushed, and not even those on their way to a half.
    flushed = "f32" if to != "f16" else None
    flags = {x: [m for m in it.modifiers if m != "ftz" or x == flushed] for x in (to, source)}
    if source == "ue8m0":
        return f"{class_of(to)}::put(scale_of({bits}))"
    value = value_of(bits, source, flags[source])
    if to == "ue8m0":
        rounding, saturates = ROUNDINGS[it.which(ROUNDING)], str(it.has("satfinite")).lower()
        return f"to_scale({value}, {rounding}, {saturates})"
    if whole := it.which(_WHOLE):
        value = f"__builtin_{_TO_WHOLE[whole]}({value})"
    if is_float(to):
        exact = f"to_odd({value})" if to == "bf16" and not is_float(source) else value
        result = rounded(exact, class_of(to, flags[to]), it.modifiers)
        if "f64" not in (to, source) or not is_float(source) or it.has("sat"):
            return result
        # Only the unit for doubles keeps a NaN's sign and payload.
        nan = "0x7FFFFFFF" if it.has("ftz") and source == "f32" else bits
        formats = ", ".join(f"{bits_of(x)}, {_FRACTION_BITS[x]}" for x in (source, to))
        return f"(__builtin_isnan(double({value})) ? same_nan({nan}, {formats}) : {result})"
    if is_float(source):
        return f"{class_of(to)}::from_float({value}, {str(source == 'f64').lower()})"
    return f"{class_of(to)}::{'clamp' if it.has('sat') else 'put'}({value})"


def _convert(it: Operation) -> str:
    to, source = (type.removesuffix("x2") for type in it.types)
    parts = it.sources()[::-1]
    if it.types[1].endswith("x2"):
        parts.append(f"({parts[0]} >> {bits_of(source)})")
    converted = [_converted(part, to, source, it) for part in parts]
    return f"{it.at(0)} = {pack(converted, bits_of(to)) if len(parts) > 1 else converted[0]};"


def _to_tf32(it: Operation) -> str:
    if it.has("rna"):
        return f"{it.at(0)} = to_tf32_away({it.at(1)}, {str(it.has('satfinite')).lower()});"
    kind = f"Narrow<TensorFloat32, false, {str(it.has('satfinite')).lower()}>"
    return f"{it.at(0)} = {rounded(value_of(it.at(1), 'f32'), kind, it.modifiers)} << 13;"


FORMS = [
    Form(f"mov.pred|{INTEGER}|f32|f64", "d a", _move),
    Form(f"mov.{BITS}|b128", "w v", _move),
    *(
        Form(f"cvt.{opcodes}", "d a", _convert)
        for opcodes in (
            f"sat?.{_ANY_INTEGER}.{_ANY_INTEGER}",
            f"{ROUNDING}.f16|bf16|f32|f64.{_ANY_INTEGER}",
            f"{_WHOLE}.sat?.{_ANY_INTEGER}.f16|bf16|f64",
            f"{_WHOLE}.ftz?.sat?.{_ANY_INTEGER}.f32",
            f"{_WHOLE}?.ftz?.sat?.f32.f32",
            f"{_WHOLE}?.sat?.f64.f64",
            f"{_WHOLE}?.sat?.f16.f16",
            f"{_WHOLE}?.bf16.bf16",
            "ftz?.sat?.f32.f16|bf16",
            "ftz?.sat?.f64.f16|bf16|f32",
            f"{ROUNDING}.ftz?.sat?.f32.f64",
            f"{ROUNDING}.ftz?.sat?.f16|bf16.f32|f64",
            "rn|rz.relu?.satfinite?.f16|bf16.f32",
            f"{ROUNDING}?.f16|bf16.f16|bf16",
            f"rn.satfinite.relu?.{_FP8}.f16x2",
            f"rn.relu?.f16x2.{_FP8}",
            "rn.relu?.f16x2.e2m1x2",
            "rz|rp.satfinite?.ue8m0x2.bf16x2",
            "rn.bf16x2.ue8m0x2",
        )
    ),
    Form("cvt.rn|rz.relu?.satfinite?.f16x2|bf16x2.f32", "d a a", _convert),
    Form(f"cvt.rn.satfinite.relu?.{_FP8}.f32", "d a a", _convert),
    Form("cvt.rn.satfinite.relu?.e2m1x2.f32", "d a a", _convert),
    Form("cvt.rz|rp.satfinite?.ue8m0x2.f32", "d a a", _convert),
    Form("cvt.rna.satfinite?.tf32.f32", "d a", _to_tf32),
    Form("cvt.rn|rz.relu?.satfinite?.tf32.f32", "d a", _to_tf32),
]
