"""cuBLASLt: a product that descriptors describe, with scales and an epilogue."""

import math
import struct
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.program import Unmodelled
from harness.offtarget import devices
from harness.offtarget.native.blas import workspaces
from harness.offtarget.native.blas.arithmetic import FAST, Compute, Precision, combined
from harness.offtarget.native.blas.handles import Handle, handle_at, scalar
from harness.offtarget.native.blas.operands import (
    Blas,
    Operand,
    array,
    matrix,
    require,
    start,
    type_of,
)
from harness.offtarget.native.runtime.signatures import Int, Long, read, write
from harness.offtarget.torch import scaled_products

_RELU, _BIAS, _GELU = 2, 4, 32
_EPILOGUES = {1, _RELU, _BIAS, _RELU | _BIAS, _GELU, _GELU | _BIAS}
_ONE_SCALE, _BLOCKS_OF_16, _BLOCKS_OF_32, _OUTER_VECTOR = range(4)
_BLOCK_SCALES = {_BLOCKS_OF_16: torch.float8_e4m3fn, _BLOCKS_OF_32: torch.float8_e8m0fnu}
_FP4 = torch.float4_e2m1fn_x2
_NARROW = (torch.float8_e4m3fn, torch.float8_e5m2, _FP4)
_RESULT = "2IQ48xQ24x"
"""An algorithm of 64 bytes, the size of its workspace, and zeros."""
_OUR_ALGORITHM = 0x4B45544C
"""Marks an algorithm that the heuristic gave. Then come its alignment and its workspace."""
_MADE_UP_WORKSPACE = 4352
"""The heuristic asks for this many bytes, where the real one may ask for all that is allowed."""
_VERSION = 130100


class _Descriptor:
    FIELDS: ClassVar[dict[int, tuple[str, str, int]]]
    """By its attribute's number: a name, a format and the value that it starts with."""

    def __init__(self, **given: int) -> None:
        self.values = {name: value for name, _, value in self.FIELDS.values()} | given

    def __getitem__(self, name: str) -> int:
        return self.values[name]

    def field(self, attribute: int, size: int) -> tuple[str, str]:
        if attribute not in self.FIELDS:
            raise Unmodelled(f"cuBLASLt's attribute {attribute}")
        name, format, _ = self.FIELDS[attribute]
        needed = struct.calcsize(format)
        require(size == needed, f"cuBLASLt's attribute {attribute} has {needed} bytes, not {size}")
        return name, format


class _Layout(_Descriptor):
    FIELDS: ClassVar = {
        0: ("type", "I", 0),
        1: ("order", "i", 0),
        2: ("rows", "Q", 0),
        3: ("columns", "Q", 0),
        4: ("leading", "q", 0),
        5: ("count", "i", 1),
        6: ("stride", "q", 0),
        8: ("has_table", "I", 0),
    }

    def operand(self, name: str, address: int, operation: int = 0) -> Operand:
        if self["order"] not in (0, 1):
            raise Unmodelled("a tiled order of cuBLASLt")
        sizes = self["rows"], self["columns"], self["leading"]
        stored = matrix(name, address, type_of(self["type"]), *sizes, self["order"])
        require(operation in (0, 1, 2), f"{operation} is no operation for {name}")
        batch = self["count"], None if self["has_table"] else self["stride"]
        return (stored.transposed if operation else stored).batched(*batch)


class _Operation(_Descriptor):
    FIELDS: ClassVar = {
        0: ("compute", "i", 0),
        1: ("scale_type", "i", 0),
        2: ("pointer_mode", "i", 0),
        3: ("op_a", "i", 0),
        4: ("op_b", "i", 0),
        7: ("epilogue", "I", 1),
        8: ("bias", "Q", 0),
        10: ("bias_stride", "q", 0),
        15: ("units", "i", 0),
        17: ("scale_a", "Q", 0),
        18: ("scale_b", "Q", 0),
        19: ("scale_c", "Q", 0),
        20: ("scale_d", "Q", 0),
        21: ("largest", "Q", 0),
        25: ("sums_fast", "b", 0),
        26: ("bias_type", "i", -1),
        31: ("mode_a", "i", _ONE_SCALE),
        32: ("mode_b", "i", _ONE_SCALE),
    }


class _Preference(_Descriptor):
    FIELDS: ClassVar = {
        1: ("workspace", "Q", 0),
        9: ("waves", "f", 0),
        12: ("kernels", "Q", 0),
        0: ("search", "I", 0),
        3: ("reductions", "I", 7),
        **{number: (f"aligned_{name}", "I", 256) for number, name in enumerate("abcd", 5)},
    }


D = TypeVar("D", bound=_Descriptor)


def _found(number: int, kind: type[D]) -> D:
    descriptor = DEVICE.find(number, kind)
    require(descriptor, "one of cuBLASLt's descriptors was never created, or has been destroyed")
    assert descriptor
    return descriptor


def on_create(out: int) -> None:
    write("Q", out, DEVICE.handle_of(Handle()))


def on_get_version() -> int:
    return _VERSION


def on_matmul_desc_create(out: int, compute: Int, scale_type: Int) -> None:
    write("Q", out, DEVICE.handle_of(_Operation(compute=compute, scale_type=scale_type)))


def on_matrix_layout_create(out: int, type: Int, rows: int, columns: int, leading: Long) -> None:
    layout = _Layout(type=type, rows=rows, columns=columns, leading=leading)
    write("Q", out, DEVICE.handle_of(layout))


def on_matmul_preference_create(out: int) -> None:
    write("Q", out, DEVICE.handle_of(_Preference()))


def on_matmul_desc_set_attribute(number: int, attribute: Int, source: int, size: int) -> None:
    descriptor = _found(number, _Descriptor)
    name, format = descriptor.field(attribute, size)
    (descriptor.values[name],) = read(format, source)


def on_matmul_desc_get_attribute(
    number: int, attribute: Int, out: int, size: int, written: int
) -> None:
    descriptor = _found(number, _Descriptor)
    name, format = descriptor.field(attribute, size)
    write(format, out, descriptor[name])
    if written:
        write("Q", written, size)


def on_matmul_desc_destroy(number: int) -> None:
    DEVICE.forget(number)


on_matrix_layout_set_attribute = on_matmul_preference_set_attribute = on_matmul_desc_set_attribute
on_matrix_layout_get_attribute = on_matmul_preference_get_attribute = on_matmul_desc_get_attribute
on_matrix_layout_destroy = on_matmul_preference_destroy = on_matmul_desc_destroy


def on_matmul_algo_get_heuristic(
    handle: int, operation: int, a: int, b: int, c: int, d: int, preference: int, wanted: Int,
    results: int, count: int,
) -> None:  # fmt: skip
    """Offer one algorithm, if there is any."""
    write("i", count, 0)
    handle_at(handle)
    wishes = _found(preference, _Preference)
    promised, allowed = [wishes[f"aligned_{name}"] for name in "abcd"], wishes["workspace"]
    require(wanted > 0, "no algorithm is asked for")
    product = _Product.of(operation, [(layout, 0) for layout in (a, b, c, d)])
    result = _OUR_ALGORITHM, product.alignment(promised), allowed, min(allowed, _MADE_UP_WORKSPACE)
    for index in range(wanted):  # A file may take the one that was fastest on its GPU, unasked.
        write(_RESULT, results + index * struct.calcsize(_RESULT), *result)
    write("i", count, 1)


def on_matmul(
    handle: int, operation: int, alpha: int, a: int, layout_a: int, b: int, layout_b: int,
    beta: int, c: int, layout_c: int, d: int, layout_d: int, algorithm: int, workspace: int,
    workspace_bytes: int, stream: int,
) -> None:  # fmt: skip
    handle_at(handle)
    require(workspace or not workspace_bytes, "cuBLASLt's workspace has a size but no address")
    product = _Product.of(operation, [(layout_a, a), (layout_b, b), (layout_c, c), (layout_d, d)])
    mark, alignment, allowed = read("2IQ", algorithm) if algorithm else (_OUR_ALGORITHM, 1, 0)
    require(mark == _OUR_ALGORITHM, "the algorithm was never set", Blas.NOT_SUPPORTED)
    is_aligned = not any(address % alignment for address in (a, b, c, d))
    _supports(is_aligned, f"its algorithm on a matrix that is not aligned to {alignment} bytes")
    if workspace_bytes < allowed and workspace_bytes != _MADE_UP_WORKSPACE:
        workspaces.doubt(
            f"cuBLASLt's heuristic was allowed {allowed:,} bytes of workspace, and the product is"
            f" given {workspace_bytes:,}"
        )
    scratch = array("its workspace", workspace, torch.uint8, workspace_bytes).written
    settings = product.settings
    kind, on_gpu = type_of(settings["scale_type"]), bool(settings["pointer_mode"])
    scalars = scalar("alpha", alpha, kind, on_gpu), scalar("beta", beta, kind, on_gpu)
    matrices = *product.factors(), product.c if c else None, product.d.written
    operands = [*scalars, *matrices, product.bias(), *product.scales(), scratch]
    shown = str(product.precision), *(settings[name] for name in ("epilogue", "mode_a", "mode_b"))
    start("cuBLASLt matmul", stream, operands, product.compute, shown, is_product=True)


@dataclass(frozen=True)
class _Product:
    settings: dict[str, int]
    precision: Precision
    a: Operand
    b: Operand
    c: Operand
    d: Operand

    @classmethod
    def of(cls, operation: int, matrices: list[tuple[int, int]]) -> "_Product":
        """Return the product, if cuBLASLt has it. Each matrix is a layout and an address."""
        settings = dict(_found(operation, _Operation).values)
        forms = zip("ABCD", matrices, (settings["op_a"], settings["op_b"], 0, 0), strict=True)
        operands = (
            _found(layout, _Layout).operand(name, at, op) for name, (layout, at), op in forms
        )
        product = cls(settings, Precision.of(settings["compute"]), *operands)
        if settings["epilogue"] not in _EPILOGUES or settings["pointer_mode"] > 1:
            raise Unmodelled(f"cuBLASLt's epilogue {settings['epilogue']} or its pointer mode")
        product._check_sizes()
        product._check_narrow_types() if product.a.dtype in _NARROW else product._check_types()
        return product

    def _check_sizes(self) -> None:
        (_, m, k), (_, inner, n) = self.a.shape, self.b.shape
        sizes = ", ".join(f"{x.name} is {list(x.shape)}" for x in (self.a, self.b, self.c, self.d))
        require(k == inner and self.c.shape[1:] == self.d.shape[1:] == (m, n), sizes)
        counts = {x.shape[0] for x in (self.a, self.b, self.c, self.d)}
        require(len(counts) == 1, f"the batches differ: {sizes}")
        has_bias = self.settings["epilogue"] & _BIAS
        _supports(not has_bias or self.d.strides[1] == 1, "a bias on a row-major result")

    def _check_types(self) -> None:
        a, b, c, d, settings = self.a, self.b, self.c, self.d, self.settings
        require(a.dtype == b.dtype and c.dtype == d.dtype, "A and B, or C and D, differ in type")
        require(self._bias_type() == d.dtype, "the bias has another type than D")
        require(not any(settings[f"scale_{x}"] for x in "abcd"), "only fp8 and fp4 have scales")
        narrows = self.precision.compute in (*FAST, Compute.EMULATED_F32) and d.dtype.itemsize == 2
        if narrows and a.dtype == torch.float32:  # cuBLAS 13.1 takes it, and gives garbage.
            raise Unmodelled("cuBLASLt with fp32 factors and a 16-bit result")
        self.precision.check(a.dtype, b.dtype, d.dtype)
        is_alike = type_of(settings["scale_type"]) == self.precision.sum_type
        require(is_alike, "the scale type is not that of the sums")

    def alignment(self, promised: list[int]) -> int:
        """Return the bytes to which a kernel for these layouts wants its pointers aligned."""
        if self.a.dtype.itemsize > 2 and self.precision.compute not in FAST:
            return 1  # no tensor cores
        operands = self.a, self.b, self.c, self.d
        return math.gcd(16, *promised, *(max(x.strides[1:]) * x.dtype.itemsize for x in operands))

    def _check_narrow_types(self) -> None:
        a, b, c, d, gpu = self.a, self.b, self.c, self.d, devices.target()
        is_blackwell, modes = gpu.arch == "sm_100", {self.settings[x] for x in ("mode_a", "mode_b")}
        if modes - {_ONE_SCALE, _OUTER_VECTOR, *_BLOCK_SCALES} or d.dtype == _FP4:
            raise Unmodelled("these scales of cuBLASLt")
        _supports(gpu.version >= (8, 9), f"fp8 on the {gpu.name}")
        _supports(is_blackwell or not modes & set(_BLOCK_SCALES), f"block scales on the {gpu.name}")
        _supports((a.dtype == _FP4) == (modes == {_BLOCKS_OF_16}), "fp4 without its block scales")
        is_pair = b.dtype in _NARROW and (a.dtype == _FP4) == (b.dtype == _FP4)
        _supports(is_pair and {a.dtype, b.dtype} != {torch.float8_e5m2}, "such a pair of factors")
        is_usual = self.precision.compute in (Compute.F32, Compute.EMULATED_F32, *FAST)
        _supports(is_usual, f"fp8 with the compute type {self.precision}")
        is_wide = c.dtype in (torch.float16, torch.bfloat16, torch.float32)
        _supports(is_wide and d.dtype in (c.dtype, *_NARROW), "such types of C and D")
        is_free = is_blackwell and a.dtype != _FP4 and modes == {_ONE_SCALE}
        _supports(is_free or a.strides[2] == b.strides[1] == 1, "fp8 unless K is contiguous")
        for one in (a, b, c, d):
            bits = 4 if one.dtype == _FP4 else 8 * one.dtype.itemsize
            is_aligned = not (max(one.strides[1:]) * bits % 128 or one.address % 16)
            _supports(is_aligned, f"fp8 unless {one.name}'s columns are aligned to 16 bytes")

    def _bias_type(self) -> torch.dtype:
        if self.settings["bias_type"] >= 0:
            return type_of(self.settings["bias_type"])
        is_narrow = self.a.dtype in _NARROW and self.d.dtype != torch.float16
        return torch.bfloat16 if is_narrow and self.c.dtype != torch.float16 else self.c.dtype

    def factors(self) -> list[Operand]:
        """Return A and B. fp4 is counted in bytes along K, each of which has two values."""
        if self.a.dtype != _FP4:
            return [self.a, self.b]
        a, b = (
            replace(
                one,
                shape=(*one.shape[:2], one.shape[2] // 2),
                strides=(one.strides[0] // 2, one.strides[1] // 2, 1),
            )
            for one in (self.a, self.b.transposed)
        )
        return [a, b.transposed]

    def bias(self) -> Operand | None:
        if not self.settings["epilogue"] & _BIAS:
            return None
        require(self.settings["bias"], "the epilogue has a bias, but its pointer is null")
        (count, rows, _), stride = self.d.shape, self.settings["bias_stride"]
        return array("the bias", self.settings["bias"], self._bias_type(), rows).batched(
            count, stride
        )

    def scales(self) -> list[Operand | None]:
        """Return those of A, B, C and D, and the place for the result's largest size."""
        (count, m, k), n, found = self.a.shape, self.b.shape[2], []
        for name, rows in {"a": m, "b": n, "c": 1, "d": 1}.items():
            address, mode = self.settings[f"scale_{name}"], self.settings.get(f"mode_{name}")
            kind, size = torch.float32, rows if mode == _OUTER_VECTOR else 1
            if mode in _BLOCK_SCALES:
                require(address, f"{name.upper()} has block scales, but their pointer is null")
                kind = _BLOCK_SCALES[mode]
                size = scaled_products.scale_count(rows, k, kind)
            scales = array(f"the scales of {name.upper()}", address, kind, size)
            found.append(scales.batched(count, size * bool(mode)) if address else None)
        largest = self.settings["largest"]
        return [*found, array("amax", largest, torch.float32).written if largest else None]

    def compute(self, alpha: Tensor, beta: Tensor, *tensors: Tensor | None) -> None:
        a, b, c, d, bias, scale_a, scale_b, scale_c, scale_d, largest, _ = tensors
        assert a is not None and b is not None and d is not None
        if a.dtype in _NARROW:
            product = _scaled(a, scale_a) @ _scaled(b.mT, scale_b).mT
        else:
            product = self.precision.product(a, b)
        old = d if c is None else c if scale_c is None else c.float() * scale_c
        total = combined(alpha, product, beta, old)
        total = total if bias is None else total + bias
        if self.settings["epilogue"] & _RELU:
            total = total.relu()
        elif self.settings["epilogue"] & _GELU:
            total = torch.nn.functional.gelu(total, approximate="tanh")
        if largest is not None:
            largest.copy_(total.abs().max())
        if d.dtype in _NARROW:
            limit = torch.finfo(d.dtype).max
            total = (total if scale_d is None else total * scale_d).clamp(-limit, limit)
        d.copy_(total)


def _scaled(matrices: Tensor, scales: Tensor | None) -> Tensor:
    """Return a batch in fp32, with K along its rows."""
    if scales is None or scales.dtype == torch.float32:
        return matrices.float() * (1 if scales is None else scales)
    return torch.stack(list(map(scaled_products.with_block_scales, matrices, scales)))


def _supports(holds: object, what: str) -> None:
    require(holds, f"cuBLASLt does not support {what}", Blas.NOT_SUPPORTED)
