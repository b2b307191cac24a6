"""Constants, casts and elementwise operations, as the GPU computes them."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder

from harness.emulate.checks import approximate
from harness.emulate.tiles.floats import Handle, decode, encode, storage_of
from harness.emulate.tiles.internals import ir

Operation = Callable[..., Any]
_NORMAL = np.finfo(np.float32)
_MANY_LANES = 4096
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def unsigned(data: np.ndarray) -> np.ndarray:
    return data if data.dtype.kind in "bu" else data.view(_UNSIGNED[data.itemsize])


def without_repeats(data: np.ndarray) -> np.ndarray:
    """Undo a broadcast, so that work on its values is done once."""
    return data[tuple(slice(None if step else 1) for step in data.strides)]


def keeping_constants(method: Operation) -> Operation:
    """Wrap a builder's method that converts or reshapes one value, which the compiler can fold."""

    def apply(builder: Any, *arguments: Any) -> Handle:
        result = method(builder, *arguments)
        for argument in arguments:
            if isinstance(argument, Handle) and argument.is_constant:
                result.is_constant = True
        return result

    return apply


def _signed(data: np.ndarray) -> np.ndarray:
    return data


def _on_floats(operation: Operation) -> Operation:
    """Compute in fp32 and round. With over twice their bits, that is exact for fp16 and bf16."""
    return lambda _, *handles: encode(operation(*map(decode, handles)), handles[0].dtype)


def _in_fp64(operation: Operation) -> Operation:
    """Compute in fp64 and round, so that results such as `log2` of a power of two are exact."""
    return _on_floats(lambda *values: operation(*(x.astype(np.float64) for x in values)))


def _on_integers(operation: Operation, read: Operation = _signed) -> Operation:
    def apply(_: Any, lhs: Handle, rhs: Handle) -> Handle:
        a, b = read(lhs.data), read(rhs.data)
        if a.dtype.kind == "b":
            return Handle((operation(a.view(np.int8), b.view(np.int8)) & 1).view(bool), lhs.dtype)
        return Handle(operation(a, b).view(lhs.data.dtype), lhs.dtype)

    return apply


def _shift(operation: Operation, read: Operation) -> Operation:
    shift = _on_integers(operation, read)

    def apply(builder: "Arithmetic", value: Handle, amount: Handle) -> Handle:
        bits, by = max(16, 8 * value.data.itemsize), amount.data
        if not any(by.strides):
            by = by.flat[:1]
        # AMD reads only the low bits of the amount. NVIDIA clamps it, as numpy does.
        if builder.amd:
            by = by & np.int8(bits - 1)
        return shift(builder, value, Handle(by, amount.dtype))

    return apply


def _comparison(operation: Operation, read: Operation) -> Operation:
    return lambda _, lhs, rhs: Handle(operation(read(lhs), read(rhs)), tl.int1)


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


def _multiply_high(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    wide = object if a.itemsize == 8 else np.uint64
    return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)


def _rough_quotient(dividends: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Return `approximate.quotient`, which for most divisors uses the nearest reciprocal."""
    if divisors.size < _MANY_LANES:
        return approximate.quotient(dividends, divisors)
    sizes = np.abs(divisors)
    if not _NORMAL.tiny <= sizes.min() <= sizes.max() <= 1 / _NORMAL.tiny:
        return approximate.quotient(dividends, divisors)
    reciprocals = np.ascontiguousarray(1 / divisors)
    listed = np.flatnonzero(divisors.view(np.uint32) & (1 << approximate.SHIFT) - 1 == 0)
    reciprocals.ravel()[listed] = approximate.reciprocal(divisors.ravel()[listed])
    return dividends * reciprocals


_MATH: dict[str, Operation] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sin", "cos", "sqrt")},
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "fma": lambda a, b, c: a * b + c,
    "floor": np.floor,
    "ceil": np.ceil,
}
_LIBDEVICE: dict[str, Operation] = {
    **_MATH,
    **{name: getattr(np, name) for name in ("tanh", "log1p", "expm1", "rint", "trunc", "fabs")},
    **{name: getattr(np, name) for name in ("pow", "fmod", "copysign", "log10", "tan", "atan")},
    "nearbyint": np.rint,
    **dict.fromkeys(("fdivide", "fdiv_rn", "ddiv_rn"), np.divide),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


class Arithmetic(InterpreterBuilder):
    amd: bool

    create_fneg = _on_floats(np.negative)
    create_fadd = _on_floats(np.add)
    create_fsub = _on_floats(np.subtract)
    create_fmul = _on_floats(np.multiply)
    create_precise_divf = _on_floats(np.divide)
    create_frem = _on_floats(np.fmod)
    create_precise_sqrt = _on_floats(np.sqrt)
    create_minnumf = _on_floats(np.fmin)
    create_maxnumf = _on_floats(np.fmax)
    create_minimumf = _on_floats(np.minimum)
    create_maximumf = _on_floats(np.maximum)

    create_and = _on_integers(np.bitwise_and)
    create_or = _on_integers(np.bitwise_or)
    create_xor = _on_integers(np.bitwise_xor)
    create_add = _on_integers(np.add)
    create_sub = _on_integers(np.subtract)
    create_mul = _on_integers(np.multiply)
    create_sdiv = _on_integers(_truncating_divide)
    create_udiv = _on_integers(np.floor_divide, unsigned)
    create_srem = _on_integers(np.fmod)
    create_urem = _on_integers(np.remainder, unsigned)
    create_umulhi = _on_integers(_multiply_high, unsigned)
    create_minsi = _on_integers(np.minimum)
    create_maxsi = _on_integers(np.maximum)
    create_minui = _on_integers(np.minimum, unsigned)
    create_maxui = _on_integers(np.maximum, unsigned)
    create_shl = _shift(np.left_shift, unsigned)
    create_lshr = _shift(np.right_shift, unsigned)
    create_ashr = _shift(np.right_shift, _signed)

    create_fcmpUNE = _comparison(np.not_equal, decode)
    create_fcmpOEQ = _comparison(np.equal, decode)
    create_icmpNE = _comparison(np.not_equal, lambda handle: handle.data)
    create_icmpEQ = _comparison(np.equal, lambda handle: handle.data)

    def create_fdiv(self, lhs: Handle, rhs: Handle) -> Handle:
        """Divide as `/` does. On NVIDIA, fp32 is multiplied by a reciprocal that may be rough."""
        if self.amd or not lhs.dtype.is_fp32():
            return self.create_precise_divf(lhs, rhs)
        is_constant = getattr(rhs, "is_constant", False)
        divisors = without_repeats(rhs.data)
        if is_constant and _NORMAL.tiny < abs(divisors.item(0)) < 1 / _NORMAL.tiny:
            return Handle(lhs.data * (1 / divisors), lhs.dtype)  # ptxas works it out
        return Handle(_rough_quotient(lhs.data, divisors), lhs.dtype)

    def create_select(self, condition: Handle, lhs: Handle, rhs: Handle) -> Handle:
        """Pick by bits, since `np.where` branches at every lane."""
        a, b = lhs.data, rhs.data
        if max(a.size, b.size, condition.data.size) < _MANY_LANES:
            return Handle(np.where(condition.data, a, b), rhs.dtype)
        bits = _UNSIGNED[a.itemsize]
        mask = np.negative(condition.data, dtype=bits)
        a, b = a.view(bits), b.view(bits)
        if mask.shape[0] == 1 < a.shape[0]:  # numpy is slow to repeat a short row
            mask = np.broadcast_to(mask, np.broadcast_shapes(mask.shape, a[:1].shape)).copy()
        is_zero = b.size == 1 and not b.item()
        picked = a & mask if is_zero else (a ^ b) & mask ^ b
        return Handle(picked.view(rhs.data.dtype), rhs.dtype)

    def create_clampf(self, x: Handle, low: Handle, high: Handle, nans: Any) -> Handle:
        if nans == ir.PROPAGATE_NAN.ALL:
            return self.create_minimumf(self.create_maximumf(x, low), high)
        return self.create_minnumf(self.create_maxnumf(x, low), high)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, args: list[Handle], result: Any, pure: bool
    ) -> Handle:
        if not (operation := library_function(symbol)):
            raise NotImplementedError(f"the library function {symbol}")
        return operation(self, *args)

    def constant(self, value: float, dtype: tl.dtype) -> Handle:
        if dtype.is_floating():
            return encode(np.array([value], np.float64), dtype)
        return Handle(np.array([value % 2**64], np.uint64).astype(storage_of(dtype)), dtype)

    def literal(self, value: float, dtype: tl.dtype) -> Handle:
        handle = self.constant(value, dtype)
        handle.is_constant = True
        return handle

    def get_null_value(self, dtype: tl.dtype) -> Handle:
        return self.constant(0, dtype)

    def get_all_ones_value(self, dtype: tl.dtype) -> Handle:
        return self.constant(-1, dtype)

    def create_bitcast(self, source: Handle, wanted: tl.dtype) -> Handle:
        return Handle(source.data.view(storage_of(wanted.scalar)), wanted.scalar)

    @keeping_constants
    def create_int_cast(self, source: Handle, wanted: tl.dtype, signed: bool) -> Handle:
        data = source.data if signed else unsigned(source.data)
        return Handle(data.astype(storage_of(wanted.scalar)), wanted.scalar)

    @keeping_constants
    def create_fp_to_fp(self, source: Handle, wanted: tl.dtype, rounding: Any = None) -> Handle:
        toward_zero = rounding is not None and rounding == ir.ROUNDING_MODE.RTZ
        return encode(decode(source), wanted.scalar, toward_zero)

    @keeping_constants
    def create_si_to_fp(self, source: Handle, wanted: tl.dtype) -> Handle:
        return encode(source.data, wanted.scalar)

    @keeping_constants
    def create_ui_to_fp(self, source: Handle, wanted: tl.dtype) -> Handle:
        return encode(unsigned(source.data), wanted.scalar)

    def create_fp_to_si(self, source: Handle, wanted: tl.dtype) -> Handle:
        return self._to_integer(source, wanted.scalar, signed=True)

    def create_fp_to_ui(self, source: Handle, wanted: tl.dtype) -> Handle:
        # gfx950 reaches uint8 through int32, so a negative value wraps there.
        signed = self.amd and wanted.scalar.primitive_bitwidth == 8
        return self._to_integer(source, wanted.scalar, signed)

    def _to_integer(self, source: Handle, wanted: tl.dtype, signed: bool) -> Handle:
        """Saturate at the width of the GPU's instruction, then drop the high bits."""
        bits = max(wanted.primitive_bitwidth, 32 if self.amd else 16)
        limits = np.iinfo(f"{'i' if signed else 'u'}{bits // 8}")
        values = decode(source).astype(np.float64)
        whole = np.where(np.isnan(values), 0, np.maximum(values, limits.min)).astype(limits.dtype)
        whole[values >= limits.max] = limits.max
        return Handle(whole.astype(storage_of(wanted)), wanted)

    create_fp_ext = create_fp_trunc = create_fp_to_fp
    create_int_to_ptr = create_ptr_to_int = create_bitcast


def _add_families() -> None:
    """Add the methods whose names follow a pattern."""
    for name, operation in _MATH.items():
        setattr(Arithmetic, f"create_{name}", _in_fp64(operation))
    orders = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
    readers = {"fcmpO": decode, "icmpS": lambda h: h.data, "icmpU": lambda h: unsigned(h.data)}
    for order, operation in orders.items():
        for prefix, read in readers.items():
            setattr(Arithmetic, f"create_{prefix}{order}", _comparison(operation, read))
    for name in tl.dtype.SINT_TYPES + tl.dtype.UINT_TYPES + tl.dtype.STANDARD_FP_TYPES:
        dtype = tl.dtype(name)
        setattr(Arithmetic, f"get_{name}", lambda self, x, dtype=dtype: self.literal(x, dtype))


_add_families()


def library_function(symbol: str) -> Callable[..., Handle] | None:
    """Return the builder's method for a function of `libdevice`, if there is one."""
    if symbol == "__nv_fast_fdividef":
        return lambda builder, *args: builder.create_fdiv(*args)
    name = re.sub(r"^__(ocml|nv|triton_hip)_(fast_)?|_f(32|64)$", "", symbol)
    operation = _LIBDEVICE.get(name) or _LIBDEVICE.get(name.removesuffix("f"))
    return _in_fp64(operation) if operation else None
