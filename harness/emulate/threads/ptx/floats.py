"""PTX's floating-point arithmetic.

Division and the reciprocal are approximated as an H100 does it, since their last bit decides what
`int(i / float(w))` is. The other approximate instructions are computed exactly.
"""

from collections.abc import Sequence
from functools import partial

from harness.emulate.threads.ptx.forms import Form, Operation
from harness.emulate.threads.ptx.values import (
    ROUNDING,
    ROUNDINGS,
    class_of,
    for_each_half,
    rounded,
    value_of,
)

HALF, BRAIN = "f16|f16x2", "bf16|bf16x2"
_EXTREME = "NaN?.xorsign?.abs?"

# {0} is the first operand's value, and {R} the rounding. Each row ends with the forms' suffixes.
_BASIC = [f"{ROUNDING}?.ftz?.sat?.f32", f"{ROUNDING}?.ftz?.f32x2", f"{ROUNDING}?.f64"]
_BASIC += [f"rn?.ftz?.sat?.{HALF}", f"rn?.{BRAIN}"]
_FUSED = [f"{ROUNDING}.ftz?.sat?.f32", f"{ROUNDING}.f64"]
_FUSED_NARROW = [f"{ROUNDING}.ftz?.f32x2", f"rn.ftz?.sat|relu?.{HALF}", f"rn.relu?.{BRAIN}"]
_ROUNDED = [f"{ROUNDING}.ftz?.f32", f"{ROUNDING}.f64"]
_SIGNED = [f"ftz?.f32|{HALF}", f"f64|{BRAIN}"]
_EXPRESSIONS = [
    ("add", "d a a", "sum<{R}>({0}, {1})", _BASIC),
    ("sub", "d a a", "difference<{R}>({0}, {1})", _BASIC),
    ("mul", "d a a", "product<{R}>({0}, {1})", _BASIC),
    ("fma", "d a a a", "fused<{R}>({0}, {1}, {2})", _FUSED + _FUSED_NARROW),
    ("mad", "d a a a", "fused<{R}>({0}, {1}, {2})", _FUSED),
    ("div", "d a a", "ratio<{R}>({0}, {1})", _ROUNDED),
    ("rcp", "d a", "reciprocal<{R}>({0})", _ROUNDED),
    ("sqrt", "d a", "root<{R}>({0})", _ROUNDED),
    ("neg", "d a", "negative({0})", _SIGNED),
    ("abs", "d a", "magnitude({0})", _SIGNED),
    ("rcp", "d a", "rough_quotient(1, {0}, true)", ["approx.ftz?.f32"]),
    ("rcp", "d a", "upper_word(1 / upper_word({0}))", ["approx.ftz.f64"]),
    ("sqrt", "d a", "__builtin_sqrtf({0})", ["approx.ftz?.f32"]),
    ("rsqrt", "d a", "1 / __builtin_sqrt({0})", ["approx.ftz?.f32", "approx.f64"]),
    ("rsqrt", "d a", "upper_word(1 / __builtin_sqrt(upper_word({0})))", ["approx.ftz.f64"]),
    ("ex2", "d a", "__builtin_exp2f({0})", ["approx.ftz?.f32", f"approx.{HALF}"]),
    ("ex2", "d a", "__builtin_exp2f({0})", [f"approx.ftz.{BRAIN}"]),
    ("lg2", "d a", "__builtin_log2f({0})", ["approx.ftz?.f32"]),
    ("sin", "d a", "__builtin_sinf({0})", ["approx.ftz?.f32"]),
    ("cos", "d a", "__builtin_cosf({0})", ["approx.ftz?.f32"]),
    ("tanh", "d a", "__builtin_tanhf({0})", [f"approx.f32|{HALF}|{BRAIN}"]),
]


def _evaluate(expression: str, it: Operation) -> str:
    def compute(type: str, operands: Sequence[str]) -> str:
        values = [value_of(bits, type, it.modifiers) for bits in operands]
        value = expression.format(*values, R=ROUNDINGS[it.which(ROUNDING) or "rn"])
        return rounded(value, class_of(type, it.modifiers), it.modifiers)

    return f"{it.at(0)} = {for_each_half(it.types[0], it.sources(), compute)};"


def _divide_roughly(it: Operation) -> str:
    # ptxas works out the reciprocal of a constant itself, and rounds that correctly.
    if it.context.is_constant(it.operands[2]):
        return _evaluate("{0} * (1 / {1})", it)
    return _evaluate(f"rough_quotient({{0}}, {{1}}, {str(it.has('full')).lower()})", it)


def _extreme(it: Operation) -> str:
    first, *others = (
        f"magnitude({{{index}}})" if it.has("abs") else f"{{{index}}}"
        for index in range(len(it.operands) - 1)
    )
    pick = f"{it.form.name}_of_floats<{str(it.has('NaN')).lower()}>"
    for other in others:
        first = f"{pick}({first}, {other})"
    return _evaluate(f"with_both_signs({first}, {{0}}, {{1}})" if it.has("xorsign") else first, it)


def _mixed(it: Operation) -> str:
    """Blackwell's forms that take narrow operands, and add to a float."""
    *narrow, wide = it.sources()
    values = [*(f"float({value_of(x, it.types[1])})" for x in narrow), value_of(wide, "f32")]
    function = {"add": "sum", "sub": "difference", "fma": "fused"}[it.form.name]
    value = f"{function}<{ROUNDINGS[it.which(ROUNDING) or 'rn']}>({', '.join(values)})"
    return f"{it.at(0)} = {rounded(value, class_of('f32'), it.modifiers)};"


def _copy_sign(it: Operation) -> str:
    sign = f"1ul << {it.types[0][1:]} - 1"
    return f"{it.at(0)} = {it.at(1)} & {sign} | {it.at(2)} & ~({sign});"


FORMS = [
    *(
        Form(f"{name}.{suffix}", operands, partial(_evaluate, expression))
        for name, operands, expression, suffixes in _EXPRESSIONS
        for suffix in suffixes
    ),
    Form("div.approx|full.ftz?.f32", "d a a", _divide_roughly),
    *(
        Form(f"{name}.{suffix}", operands, _extreme)
        for name in ("min", "max")
        for suffix, operands in [
            (f"ftz?.{_EXTREME}.f32|{HALF}", "d a a"),
            (f"{_EXTREME}.{BRAIN}", "d a a"),
            ("f64", "d a a"),
            ("ftz?.NaN?.abs?.f32", "d a a a"),
        ]
    ),
    *(Form(f"{x}.{ROUNDING}?.sat?.f32.f16|bf16", "d a a:f32", _mixed) for x in ("add", "sub")),
    Form(f"fma.{ROUNDING}.sat?.f32.f16|bf16", "d a a a:f32", _mixed),
    Form("copysign.f32|f64", "d a a", _copy_sign),
]
