"""gfx950's `v_cvt_scalef32_pk_fp4_bf16`, emulated in Triton for the CPU and for NVIDIA."""

import inspect
import re
from typing import Any

import triton
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator

from harness.emulate.checks.garbage import POISON
from harness.emulate.tiles.internals import unwrap_if_constexpr

_CONVERT = re.compile(
    r"v_cvt_scalef32_pk_fp4_bf16(?:_e64)? \$0, ?\$(\d+), ?\$(\d+)"
    r"(?: op_sel: ?\[0, ?0, ?([01]), ?([01])\])?"
)
_SET = re.compile(r"v_mov_b32(?:_e32)? \$0, ?(0|[1-9]\d*|0x[0-9a-fA-F]+)")
_WAIT = re.compile(r"s_nop \d+")
_SIGNATURE = inspect.signature(tl.inline_asm_elementwise)


def emulate(generator: CodeGenerator, args: list, kwargs: dict[str, Any]) -> Any:
    """The result of `tl.inline_asm_elementwise(*args, **kwargs)`, or NotImplementedError."""
    call = _SIGNATURE.bind(*args, **kwargs).arguments
    text, constraints, pack = (unwrap_if_constexpr(call[k]) for k in ("asm", "constraints", "pack"))
    lines = [" ".join(re.split(";|//", line)[0].split()) for line in text.splitlines()]
    lines = [line for line in lines if line and not _WAIT.fullmatch(line)]
    unknown = NotImplementedError(f"inline assembly `{'; '.join(lines)}`")
    semantic = generator.semantic
    operands: list[Any] = [None, *(semantic.to_tensor(arg) for arg in call["args"])]
    output, *inputs = constraints.replace(" ", "").split(",")
    wanted = unwrap_if_constexpr(call["dtype"])
    result_type, *others = [wanted] if isinstance(wanted, tl.dtype) else wanted
    # Without `&`, the result may share a register with an operand that a later line reads.
    overwrites = len(lines) > 1 and output != "=&v" and "0" not in inputs
    if pack != 1 or others or overwrites or not any(map(_CONVERT.fullmatch, lines)):
        raise unknown

    def word(operand: int) -> tl.tensor:
        if not 0 < operand < len(operands) or operands[operand].dtype.primitive_bitwidth != 32:
            raise unknown
        return semantic.bitcast(operands[operand], tl.uint32)

    # The instruction writes one byte. The others keep whatever the register held.
    register = semantic.scalar_constant(POISON * 0x01010101, tl.uint32)
    if "0" in inputs:
        register = word(inputs.index("0") + 1)
    for line in lines:
        if found := _SET.fullmatch(line):
            register = semantic.scalar_constant(int(found[1], 0), tl.uint32)
        elif found := _CONVERT.fullmatch(line):
            pair, scale, low, high = (int(group or 0) for group in found.groups())
            arguments = [register, word(pair), word(scale), tl.constexpr(8 * low + 16 * high)]
            register = generator.call_JitFunction(_convert_pair, arguments, {})
        else:
            raise unknown
    result_type = unwrap_if_constexpr(result_type)
    bits = semantic.cast(register, tl.core.get_int_dtype(result_type.primitive_bitwidth, False))
    result = semantic.bitcast(bits, result_type)
    return result if isinstance(wanted, tl.dtype) else tl.tuple([result])


@triton.jit
def _convert_pair(register, pair, scale, SHIFT: tl.constexpr):  # type: ignore[no-untyped-def]
    # Only the scale's exponent counts. It is applied in two halves so that neither is subnormal.
    exponent = (scale >> 23) & 0xFF
    half = exponent >> 1
    first = ((190 - half) << 23).to(tl.float32, bitcast=True)
    second = ((191 - (exponent - half)) << 23).to(tl.float32, bitcast=True)
    low = _nearest_code(pair << 16, first, second)
    high = _nearest_code(pair & 0xFFFF0000, first, second)
    return (register & (0xFFFFFFFF ^ (0xFF << SHIFT))) | ((low | (high << 4)) << SHIFT)


@triton.jit
def _nearest_code(bits, first, second):  # type: ignore[no-untyped-def]
    x = (bits & 0x7FFFFFFF).to(tl.float32, bitcast=True) * first * second
    # Codes step by 0.5 up to 2, by 1 up to 4, then by 2. Adding 2^23 rounds with ties to even.
    steps = tl.where(x < 2, x * 2, tl.where(x < 4, x + 2, tl.minimum(x * 0.5 + 4, 7.0)))
    code = (steps + 8388608.0).to(tl.uint32, bitcast=True) & 7
    return code | ((bits >> 28) & 8)
