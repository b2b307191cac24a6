"""Triton and Gluon on the thread engine, from their compiled PTX."""

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra import libdevice

from harness import trace
from tests.offtarget.triton.judging import judged
from tests.patched import findings, line_of, patched


@triton.jit
def packed_sum(x, y):
    return tl.inline_asm_elementwise("add.f16x2 $0, $1, $2;", "=r,r,r", [x, y], tl.float16, True, 2)


@triton.jit
def add(pair, out, loaded, stored, scale, nothing):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    x, y = tl.load(pair[0] + i, i < loaded), tl.load(pair[1] + i, i < loaded)
    tl.store(out + i, packed_sum(x, y) * scale, i < stored)


@patched("any", "H100")
def test_inline_ptx_runs_with_every_kind_of_argument():
    x, y = torch.randn(2, 304, dtype=torch.float16, device="cuda")
    out = torch.zeros(304, device="cuda")
    add[(2,)]((x, y), out, 300, 300, -0.5, None)
    assert out[:300].equal((x + y)[:300].float() * -0.5) and not out[300:].any()


@patched(gpu="H100")
def test_a_fault_names_the_line_of_python():
    x = torch.ones(304, dtype=torch.float16)
    add[(2,)]((x, x), torch.zeros(304), 300, 305, 1.0, None)
    assert findings()["write-outside-tensor"].startswith(f"{line_of(add, 'tl.store')}: in add,")


@triton.jit
def copy_by_table(table, out):
    i = tl.arange(0, 32)
    tl.store(out + i, tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + i))


@patched("any", "H100")
def test_a_table_of_addresses_reaches_a_tensor_that_is_no_argument():
    x, out = torch.arange(32.0, device="cuda"), torch.zeros(32, device="cuda")
    copy_by_table[(1,)](torch.tensor([x.data_ptr()], device="cuda"), out)
    assert out.equal(x)


@triton.jit
def rare_function(x):
    i = tl.arange(0, 32)
    tl.store(x + i, libdevice.brev(tl.load(x + i)))


@patched(gpu="H100")
def test_a_library_function_that_the_interpreter_lacks_runs():
    x = 1 << torch.arange(32, dtype=torch.int32)
    wanted = x.flip(0)
    rare_function[(1,)](x)
    assert x.equal(wanted)


@gluon.jit
def transpose(x, out, ROW_STEP: gl.constexpr):
    by_rows: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    i = gl.arange(0, 32, gl.SliceLayout(1, by_rows))[:, None]
    j = gl.arange(0, 32, gl.SliceLayout(0, by_rows))[None, :]
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    tile = gl.allocate_shared_memory(gl.float64, [32, 32], plain)
    tile.store(gl.load(x + gl.program_id(0) * 1024 + i * 32 + j))
    gl.store(out + gl.program_id(0) * ROW_STEP + i * 32 + j, tile.permute([1, 0]).load(by_rows))


@patched(gpu="H100")
def test_gluon_runs_and_its_races_fail():
    x = torch.randn(2, 32, 32, dtype=torch.float64)

    def call(step):
        out = torch.zeros_like(x)
        transpose[(2,)](x, out, step)
        return out

    assert judged(lambda: call(1024), x.mT) == {}
    last_wins = torch.stack([x[1].T, torch.zeros(32, 32)])
    assert line_of(transpose, "gl.store") in judged(lambda: call(0), last_wins)["race"]


@triton.jit
def softmax(x, out, N: tl.constexpr):
    i = tl.arange(0, 256)
    row = tl.load(x + tl.program_id(0) * N + i, i < N, -float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + tl.program_id(0) * N + i, weights / tl.sum(weights), i < N)


@triton.jit
def scan_and_sort(x, out, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, 128)
    tl.store(out + i, tl.cumsum(tl.sort(tl.load(x + i))))


@triton.jit
def count_and_convert(x, out, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, 128)
    values = tl.load(x + i)
    bins = (values.to(tl.float8e4nv).to(tl.float32).abs() * 4).to(tl.int32) % 16
    tl.atomic_add(out + tl.arange(0, 16), tl.histogram(bins, 16).to(tl.float32))
    tl.store(out + 16 + i, values.to(tl.bfloat16) * 3 + tl.argmax(values, 0))


@triton.jit
def looped_product(x, out, N: tl.constexpr):
    i, j = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for step in range(tl.program_id(0) + 1):
        tile = tl.load(x + step * N + i * 16 + j)
        total += tl.dot(tile, tl.trans(tile), input_precision="ieee")
    tl.store(out + tl.program_id(0) * 256 + i * 16 + j, total)


@pytest.mark.parametrize(
    "name", ["softmax", "scan_and_sort", "count_and_convert", "looped_product"]
)
@patched(gpu="H100")
def test_both_engines_agree_on_plain_triton(name):
    x = torch.randn(1024, generator=torch.Generator().manual_seed(0))
    outputs = torch.zeros(2, 1024)
    try:
        for trace.mode.needs_exact_bits, out in zip((False, True), outputs, strict=True):
            kernel = globals()[name][(3,)](x, out, 200)
    finally:
        trace.mode.needs_exact_bits = False
    assert {"interpreter", "on_threads"} <= set(vars(kernel)) and not trace.current.suspects
    assert outputs[0].any()
    torch.testing.assert_close(*outputs, rtol=1e-5, atol=1e-4)
