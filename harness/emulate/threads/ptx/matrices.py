"""PTX's instructions on matrices in a warp's registers: `mma`, `wmma`, and those that move them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.emulate.threads.engine.records import Space
from harness.emulate.threads.program import Site
from harness.emulate.threads.ptx.forms import Form, Operation, bits_of

_SHARED = "shared|shared::cta"


@dataclass(frozen=True)
class Shape:
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Fragment:
    """`WarpFragment` in matrices.h."""

    role: str
    rows: int
    columns: int
    type: str

    @property
    def registers(self) -> int:
        return self.rows * self.columns * bits_of(self.type) // (32 * max(bits_of(self.type), 32))


def shape_of(modifiers: Sequence[str]) -> Shape:
    (found,) = filter(None, (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", word) for word in modifiers))
    return Shape(*map(int, found.groups()))


def element(type: str) -> str:
    return f"Element::{type.upper()}"


def _on_registers(
    call: str, sources: Sequence[str], targets: Sequence[str] = (), word: str = "u32"
) -> str:
    """Return a call that takes its operands in `registers`, and leaves its results there."""
    given = ", ".join(f"{word}({source})" for source in sources)
    start = f"{word} registers[{max(len(sources), len(targets))}] = {{{given}}}; {call};"
    return " ".join([start, *(f"{x} = registers[{index}];" for index, x in enumerate(targets))])


def _product(
    it: Operation, shape: Shape, step: int, types: Sequence[str], sources: Sequence[str]
) -> str:
    """`types` are those of A, B, C and D."""
    fields = [shape.m, shape.n, shape.k, step, *map(element, types), int(it.has("satfinite"))]
    product = f"static constexpr WarpProduct product{{{', '.join(map(str, fields))}}};"
    call = f"kettle_multiply_in_warp(product, (u32*)registers, sizeof registers / 4, {it.site()})"
    word = "u64" if "f64" in types else "u32"
    return f"{product} {_on_registers(call, sources, it.elements(0), word)}"


def _mma(it: Operation) -> str:
    shape, (d, a, b, c) = shape_of(it.modifiers), it.types
    sources = [register for index in (1, 2, 3) for register in it.elements(index)]
    return _product(it, shape, shape.k, (a, b, c, d), sources)


def _is_swapped(shape: Shape) -> bool:
    """Whether the GPU computes the product's transpose, since its own instruction has 16 rows."""
    return shape.m < shape.n


def _wmma_fragment(shape: Shape, matrix: str, type: str) -> Fragment:
    tall, narrow = max(shape.m, shape.n), min(shape.m, shape.n)
    if matrix in "cd":
        return Fragment("SUMS", tall, narrow, type)
    if (matrix == "b") == _is_swapped(shape):
        return Fragment("LEFT", tall, shape.k, type)
    return Fragment("RIGHT", narrow, shape.k, type)


def _wmma(it: Operation) -> str:
    shape, (d, *factors, c) = shape_of(it.modifiers), it.types
    type = factors[0] if factors else "f16"
    # An f16 factor fills its eight registers with copies of itself, which the GPU ignores.
    a, b = (
        it.elements(index)[: _wmma_fragment(shape, matrix, type).registers]
        for index, matrix in ((1, "a"), (2, "b"))
    )
    if _is_swapped(shape):
        a, b, shape = b, a, Shape(shape.n, shape.m, shape.k)
    step = 4 if type == "tf32" else shape.k
    return _product(it, shape, step, (type, type, c, d), [*a, *b, *it.elements(3)])


def _move_fragment(it: Operation) -> str:
    shape, matrix, (type,) = shape_of(it.modifiers), it.which("a|b|c|d"), it.types
    fragment, loads = _wmma_fragment(shape, matrix, type), it.has("load")
    rows_run_down = matrix == "b" if matrix in "ab" else _is_swapped(shape)
    is_transposed = it.has("col") != rows_run_down
    stride = (*it.sources(2), fragment.rows if is_transposed else fragment.columns)[0]
    address, is_shared = it.at(int(loads)), bool(it.which(_SHARED))
    by_ldmatrix = matrix in "ab" and (
        bits_of(type) == 16 or (type[1:] == "8" and not is_transposed)
    )
    stored = [f"in_shared({address})" if is_shared else address, f"u32({stride})"]
    stored += [str(int(is_transposed)), str(int(is_shared and by_ldmatrix))]
    described = (
        f"WarpFragment::{fragment.role}, {fragment.rows}, {fragment.columns}, {bits_of(type) // 8}"
    )
    site = it.site(Site(space=Space.GLOBAL if it.has("global") else Space.GENERIC))
    arguments = f"{{{described}}}, {{{', '.join(stored)}}}, registers, {site}"
    if not loads:
        return _on_registers(f"kettle_store_fragment({arguments})", it.elements(1))
    targets, count = it.elements(0), fragment.registers
    copies = (f" {x} = registers[{at % count}];" for at, x in enumerate(targets) if at >= count)
    return _on_registers(f"kettle_load_fragment({arguments})", [], targets[:count]) + "".join(
        copies
    )


def _move_matrices(it: Operation) -> str:
    loads = it.form.name == "ldmatrix"
    dealing = "BYTES_TRANSPOSED" if "b8" in it.types else "TRANSPOSED"
    dealing = f"Dealing::{dealing if it.has('trans') else 'STRAIGHT'}"
    row, registers = it.at(int(loads)), it.elements(int(not loads))
    arguments = f"in_shared({row}), {dealing}, registers, {len(registers)}, {it.site()}"
    if loads:
        return _on_registers(f"kettle_load_matrices({arguments})", [], registers)
    return _on_registers(f"kettle_store_matrices({arguments})", registers)


def _transpose(it: Operation) -> str:
    call = f"kettle_transpose_matrices(registers, 1, {it.site()})"
    return _on_registers(call, [it.at(1)], [it.at(0)])


_FP8 = "e4m3|e5m2.e4m3|e5m2"
_MMA = (
    "m16n8k8|m16n8k16.row.col.f16.f16.f16.f16",
    "m16n8k8|m16n8k16.row.col.f32.f16.f16.f32",
    "m16n8k8|m16n8k16.row.col.f32.bf16.bf16.f32",
    "m16n8k4|m16n8k8.row.col.f32.tf32.tf32.f32",
    f"m16n8k16|m16n8k32.row.col.f16.{_FP8}.f16",
    f"m16n8k16|m16n8k32.row.col.f32.{_FP8}.f32",
    "m8n8k16|m16n8k16|m16n8k32.row.col.satfinite?.s32.s8|u8.s8|u8.s32",
    "m8n8k32|m16n8k32|m16n8k64.row.col.satfinite?.s32.s4|u4.s4|u4.s32",
    "m8n8k4|m16n8k4|m16n8k8|m16n8k16.row.col.rn?.f64.f64.f64.f64",
)
_SHAPES = "m16n16k16|m8n32k16|m32n8k16"
_WMMA = (
    f"{_SHAPES}.f16|f32.f16|f32",
    f"{_SHAPES}.f32.bf16.bf16.f32",
    f"{_SHAPES}.s32.s8.s8.s32.satfinite?",
    f"{_SHAPES}.s32.u8.u8.s32.satfinite?",
    "m16n16k8.f32.tf32.tf32.f32",
)
_STORED = f"sync.aligned.row|col.{{}}.global|{_SHARED}?.{{}}".format
_FACTORS = _STORED(_SHAPES, "f16|bf16|s8|u8"), _STORED("m16n16k8", "tf32")
_SUMS = _STORED(_SHAPES, "f16|f32|s32"), _STORED("m16n16k8", "f32")
FORMS = [
    *(Form(f"mma.sync.aligned.{opcodes}", "w v v v", _mma) for opcodes in _MMA),
    *(Form(f"wmma.mma.sync.aligned.row|col.row|col.{x}", "w v v v", _wmma) for x in _WMMA),
    *(Form(f"wmma.load.a|b.{opcodes}", "w m a?", _move_fragment) for opcodes in _FACTORS),
    *(Form(f"wmma.load.c.{opcodes}", "w m a?", _move_fragment) for opcodes in _SUMS),
    *(Form(f"wmma.store.d.{opcodes}", "m v a?", _move_fragment) for opcodes in _SUMS),
    Form(f"ldmatrix.sync.aligned.m8n8.x1|x2|x4.trans?.{_SHARED}?.b16", "w m", _move_matrices),
    Form(f"stmatrix.sync.aligned.m8n8.x1|x2|x4.trans?.{_SHARED}?.b16", "m v", _move_matrices),
    Form("movmatrix.sync.aligned.m8n8.trans.b16", "d a", _transpose),
    # Only Blackwell has these two.
    Form(f"ldmatrix.sync.aligned.m16n16.x1|x2.trans.{_SHARED}?.b8", "w m", _move_matrices),
    Form(f"stmatrix.sync.aligned.m16n8.x1|x2|x4.trans.{_SHARED}?.b8", "m v", _move_matrices),
]
