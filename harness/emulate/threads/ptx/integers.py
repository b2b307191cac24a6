"""PTX's integer arithmetic, logic and shifts."""

from collections.abc import Sequence
from functools import partial

from harness.emulate.threads.ptx.forms import Form, Operation
from harness.emulate.threads.ptx.values import class_of, for_each_half, value_of

INTEGER = "u16|u32|u64|s16|s32|s64"
BITS = "b16|b32|b64"
_WORD = "u32|u64|s32|s64"
_FUNNEL = "(u64({1}) << 32 | {0})"

# {0} is the first operand's value, and {T} the class of the opcode's type.
_EXPRESSIONS = [
    (f"add.{INTEGER}|u16x2|s16x2", "d a a", "{0} + {1}"),
    (f"sub.{INTEGER}", "d a a", "{0} - {1}"),
    ("add.sat.s32", "d a a", "S32::clamp(long({0}) + {1})"),
    ("sub.sat.s32", "d a a", "S32::clamp(long({0}) - {1})"),
    (f"mul.lo.{INTEGER}", "d a a", "{0} * {1}"),
    (f"mul.hi.{INTEGER}", "d a a", "high_product({0}, {1})"),
    ("mul.wide.u16|u32|s16|s32", "d:wide a a", "u64({0}) * u64({1})"),
    (f"mad.lo.{INTEGER}", "d a a a", "{0} * {1} + {2}"),
    (f"mad.hi.{INTEGER}", "d a a a", "high_product({0}, {1}) + {2}"),
    ("mad.wide.u16|u32|s16|s32", "d:wide a a a:wide", "u64({0}) * u64({1}) + {2}"),
    ("mul24.lo.u32|s32", "d a a", "product_of_24<{T}>({0}, {1})"),
    ("mul24.hi.u32|s32", "d a a", "product_of_24<{T}>({0}, {1}) >> 16"),
    ("mad24.lo.u32|s32", "d a a a", "product_of_24<{T}>({0}, {1}) + {2}"),
    (f"div.{INTEGER}", "d a a", "quotient({0}, {1})"),
    (f"rem.{INTEGER}", "d a a", "remainder({0}, {1})"),
    ("neg.s16|s32|s64", "d a", "-{0}"),
    ("abs.s16|s32|s64", "d a", "{0} < 0 ? -{0} : {0}"),
    (f"min.{INTEGER}|u16x2|s16x2", "d a a", "minimum({0}, {1})"),
    (f"max.{INTEGER}|u16x2|s16x2", "d a a", "maximum({0}, {1})"),
    ("min.relu.s32|s16x2", "d a a", "relu(minimum({0}, {1}))"),
    ("max.relu.s32|s16x2", "d a a", "relu(maximum({0}, {1}))"),
    (f"sad.{INTEGER}", "d a a a", "{2} + maximum({0}, {1}) - minimum({0}, {1})"),
    (f"and.pred|{BITS}", "d a a", "{0} & {1}"),
    (f"or.pred|{BITS}", "d a a", "{0} | {1}"),
    (f"xor.pred|{BITS}", "d a a", "{0} ^ {1}"),
    (f"not.pred|{BITS}", "d a", "~u64({0})"),
    (f"cnot.{BITS}", "d a", "!{0}"),
    ("lop3.b32", "d a a a i", "look_up({0}, {1}, {2}, {3})"),
    (f"shl.{BITS}", "d a a:u32", "shift_left({0}, {1})"),
    (f"shr.{BITS}|{INTEGER}", "d a a:u32", "shift_right({0}, {1})"),
    ("shf.l.wrap.b32", "d a a a", _FUNNEL + " << ({2} & 31) >> 32"),
    ("shf.r.wrap.b32", "d a a a", _FUNNEL + " >> ({2} & 31)"),
    ("shf.l.clamp.b32", "d a a a", _FUNNEL + " << minimum({2}, 32u) >> 32"),
    ("shf.r.clamp.b32", "d a a a", _FUNNEL + " >> minimum({2}, 32u)"),
    ("popc.b32|b64", "d:u32 a", "__builtin_popcountl({0})"),
    ("clz.b32|b64", "d:u32 a", "{T}::BITS - 1 - highest_bit<{T}>({0}, false)"),
    (f"bfind.{_WORD}", "d:u32 a", "highest_bit<{T}>({0}, false)"),
    (f"bfind.shiftamt.{_WORD}", "d:u32 a", "highest_bit<{T}>({0}, true)"),
    ("brev.b32|b64", "d a", "__builtin_bitreverse64({0}) >> (64 - {T}::BITS)"),
    (f"bfe.{_WORD}", "d a a:u32 a:u32", "extract<{T}>({0}, {1}, {2})"),
    ("bfi.b32|b64", "d a a a:u32 a:u32", "insert<{T}>({0}, {1}, {2}, {3})"),
    ("bmsk.clamp.b32", "d a a", "shift_left(low_bits({1}), {0})"),
    ("bmsk.wrap.b32", "d a a", "low_bits({1} & 31) << ({0} & 31)"),
    ("szext.clamp.u32|s32", "d a a:u32", "extract<{T}>({0}, 0, minimum({1}, 32u))"),
    ("szext.wrap.u32|s32", "d a a:u32", "extract<{T}>({0}, 0, {1} & 31)"),
    ("prmt.b32", "d a a a", "permute({0}, {1}, {2})"),
]


def _evaluate(expression: str, it: Operation) -> str:
    def compute(type: str, operands: Sequence[str]) -> str:
        types = [it.type_at(index).removesuffix("x2") for index in range(len(it.operands))]
        values = map(value_of, operands, types[1:])
        return f"{class_of(types[0])}::put({expression.format(*values, T=class_of(type))})"

    return f"{it.at(0)} = {for_each_half(it.types[0], it.sources(), compute)};"


def _with_carry(it: Operation) -> str:
    """A subtraction adds the complement, so its carry is the opposite of a borrow."""
    name, unsigned = it.form.name, class_of(f"u{it.types[0][1:]}")
    *factors, addend = (value_of(bits, it.types[0]) for bits in it.sources())
    first = f"high_product({', '.join(factors)})" if it.has("hi") else " * ".join(factors)
    subtracts, takes_carry = name.startswith("sub"), name.endswith("c")
    terms = [f"u128({unsigned}::get({first}))", f"{unsigned}::get({'~' * subtracts}{addend})"]
    total = " + ".join([*terms, "carry" if takes_carry else str(int(subtracts))])
    keep = f" carry = total >> {unsigned}::BITS;" * it.has("cc")
    return f"u128 total = {total}; {it.at(0)} = total;{keep}"


def _dot(it: Operation) -> str:
    first, second, total = it.sources()
    narrow = class_of(it.types[0].replace("32", "8" if it.form.name == "dp4a" else "16"))
    kinds = f"{narrow}, {class_of(it.types[1].replace('32', '8'))}"
    return f"{it.at(0)} = dot<{kinds}>({first}, {second} >> {16 * it.has('hi')}, {total});"


FORMS = [
    *(Form(opcodes, operands, partial(_evaluate, x)) for opcodes, operands, x in _EXPRESSIONS),
    *(Form(f"{x}.{_WORD}", "d a a", _with_carry) for x in ("add.cc", "sub.cc")),
    *(Form(f"{x}.cc?.{_WORD}", "d a a", _with_carry) for x in ("addc", "subc")),
    Form(f"mad.hi|lo.cc.{_WORD}", "d a a a", _with_carry),
    Form(f"madc.hi|lo.cc?.{_WORD}", "d a a a", _with_carry),
    Form("dp4a.u32|s32.u32|s32", "d a a a", _dot),
    Form("dp2a.lo|hi.u32|s32.u32|s32", "d a a a", _dot),
]
