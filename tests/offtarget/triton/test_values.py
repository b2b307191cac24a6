"""Kernels give the values that gfx950 gives, in the interpreter and on an NVIDIA card alike."""

import math
from collections import namedtuple

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from harness import mxfp4
from tests.patched import patched


def same(actual, expected):
    expected = torch.as_tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True)


def randn(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, generator=generator).to(dtype).cuda()


def on_gpu(values, dtype):
    return torch.tensor(values, dtype=dtype, device="cuda")


@triton.jit
def elementwise(x_ptr, y_ptr, out, FUNCTION: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    results = FUNCTION(tl.load(x_ptr + i), tl.load(y_ptr + i))
    for row in tl.static_range(len(results)):
        tl.store(out + row * N + i, results[row])


def apply(function, x, y, rows, dtype=torch.float32):
    out = torch.empty(rows, len(x), dtype=dtype, device="cuda")
    elementwise[(1,)](x, y, out, function, len(x), waves_per_eu=2, matrix_instr_nonkdim=16, kpack=1)
    return out


@triton.jit
def logic(x, y):
    return not x > 0, x > 0 and y > 0, x > 0 or y > 0, (x > 0) + (y > 0), x * x, x * y


@pytest.mark.filterwarnings("ignore")
@patched("any")
def test_not_and_or_work_lane_by_lane():
    out = apply(logic, on_gpu([0, 0, 2, 2], torch.int32), on_gpu([0, 3, 0, 3], torch.int32), 6)
    same(out, [[1, 1, 0, 0], [0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 0], [0, 0, 4, 4], [0, 0, 0, 6]])


@triton.jit
def integers(x, y):
    u = x.to(tl.uint32, bitcast=True)
    return x // y, x % y, x >> y, u >> y.to(tl.uint32), x << y, u > 5, x.to(tl.uint8) // 3


@patched("any")
def test_integers_truncate_and_shifts_wrap():
    out = apply(
        integers,
        on_gpu([-7, 7, -8, 200], torch.int32),
        on_gpu([2, 2, 3, 33], torch.int32),
        7,
        torch.int64,
    )
    same(out[:3], [[-3, 3, -2, 6], [-1, 1, -2, 2], [-2, 1, -1, 100]])
    same(out[3:5], [[2**30 - 2, 1, 2**29 - 1, 100], [-28, 28, -64, 400]])
    same(out[5:], [[1, 1, 1, 1], [83, 2, 82, 66]])


@triton.jit
def to_integers(x, y):
    return x.to(tl.uint8), x.to(tl.int8), x.to(tl.uint16), x.to(tl.uint32), y.to(tl.int32)


@patched("any")
def test_floats_become_integers_as_on_gfx950():
    x = on_gpu([-3.0, -127.0, 300.9, 70000.0], torch.float32)
    y = on_gpu([math.nan, 1e20, -1e20, -1.9], torch.float32)
    out = apply(to_integers, x, y, 5, torch.int64)
    same(out[:3], [[253, 129, 44, 112], [-3, -127, 44, 112], [0, 0, 300, 4464]])
    same(out[3:], [[0, 0, 300, 70000], [0, 2**31 - 1, -(2**31), -1]])


@triton.jit
def arithmetic(x, y):
    return x + y, x * y, -x, x * 1.5, tl.abs(x), tl.maximum(x, y), x < y, tl.where(x > 0, x, y)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@patched("any")
def test_half_precision_rounds_every_operation(dtype):
    x, y = randn(2, 256, dtype=dtype)
    expected = x + y, x * y, -x, x * 1.5, x.abs(), x.maximum(y), x < y, x.where(x > 0, y)
    same(apply(arithmetic, x, y, 8), torch.stack([row.float() for row in expected]))


@triton.jit
def narrowing(x, y):
    toward_zero = x.to(tl.bfloat16, fp_downcast_rounding="rtz")
    fp8 = x.to(tl.float8e4nv).to(tl.float32), x.to(tl.float8e5).to(tl.float32)
    return x.to(tl.bfloat16), x.to(tl.float16), toward_zero, fp8[0], fp8[1], y.to(tl.bfloat16)


@patched("any")
def test_casts_round_to_nearest_even():
    x = randn(256)
    x[:6] = on_gpu([1 + 2**-8, 1 + 3 * 2**-8, 2 - 2**-9, 1.0625, 1.1875, 1e-3], torch.float32)
    whole = torch.arange(200, 456, dtype=torch.int32, device="cuda")
    truncated = (x.view(torch.int32) & -65536).view(torch.float32)
    fp8 = x.to(torch.float8_e4m3fn), x.to(torch.float8_e5m2)
    expected = x.bfloat16(), x.half(), truncated, *fp8, whole.bfloat16()
    same(apply(narrowing, x, whole, 6), torch.stack([row.float() for row in expected]))


@triton.jit
def methods(x, y):
    total = x.sum() + tl.zeros_like(x)
    return x.floor(), y.log2().floor(), tl.maximum(x, y), libdevice.nearbyint(x), x.cumsum(), total


@patched("any")
def test_methods_library_functions_and_nan():
    x = on_gpu([-1.5, 0.5, 2.5, 7.0], torch.float32)
    out = apply(methods, x, on_gpu([8.0, 0.25, math.nan, 7.9], torch.float32), 6)
    same(out[:3], [[-2, 0, 2, 7], [3, -2, math.nan, 2], [8, 0.5, 2.5, 7.9]])
    same(out[3:], [[-2, 0, 2, 7], [-1.5, -1, 1.5, 8.5], [8.5] * 4])


@triton.jit
def ordering(x, y):
    zero = tl.zeros(x.shape, tl.float32)
    return zero + tl.max(x), zero + tl.argmin(x, 0), tl.sort(x), tl.flip(x, 0)


@patched("any")
def test_reductions_order_bf16_by_value():
    x = on_gpu([-1, -5, -0.5, -5], torch.bfloat16)
    same(apply(ordering, x, x, 4), [[-0.5] * 4, [1] * 4, [-5, -5, -1, -0.5], [-5, -0.5, -5, -1]])


Bounds = namedtuple("Bounds", ["start", "end"])


@triton.jit
def loops(out, bounds, step, scale):
    total = 0
    for i in range(bounds.start, bounds.end, step):
        total += (i - 4) // 2  # towards zero, because a counter is a tensor
    for i in tl.range(bounds.end, 0, -4):
        total += 100 * i
    while total % 7 != 0:
        total += 1
    if tl.program_id(0) == 1:
        return
    tl.store(out + tl.program_id(0), total * scale if total > 0 else 0.0)


@patched("any")
def test_loops_take_tensor_bounds():
    out = torch.zeros(2, device="cuda")
    loops[lambda meta: (meta["step"],)](out, Bounds(1, 6), 2, 0.5)
    same(out, [805 / 2, 0])


@triton.jit
def larger(x, y):
    if x > y:
        return x
    return y


@triton.jit
def varies_by_program(x, out):
    me = tl.program_id(0)
    a = me
    b = a
    block = tl.make_block_ptr(x, (16,), (1,), (0,), (2,), (0,))
    for step in range(3):
        pair = a * 10 + b, tl.sum(tl.load(block))
        a, b = b + step, larger(a, me * 0 + 2)
        block = tl.advance(block, (2,))
        tl.store(out + me * 3 + step, pair[0] * pair[1])


@patched("any")
def test_a_repeated_piece_of_code_follows_its_own_values():
    x, out = torch.arange(16, device="cuda"), torch.zeros(4, 3, device="cuda")
    expected = torch.zeros(4, 3)
    for me in range(4):
        a = b = me
        for step in range(3):
            expected[me, step] = (a * 10 + b) * (4 * step + 1)
            a, b = b + step, max(a, 2)
    for factor in (1, 2):
        varies_by_program[(4,)](x * factor, out)
        same(out, expected * factor)


@triton.jit
def blocks(x, out, N: tl.constexpr):
    source = tl.make_block_ptr(x, (3, 3), (3, 1), (0, 0), (N, N), (1, 0))
    tile = tl.load(tl.advance(source, (1, 0)), boundary_check=(0, 1), padding_option="zero")
    i = tl.arange(0, N)
    tl.store(out + i[:, None] * N + i[None, :], tile.T + tl.load(x + i, mask=i < 2)[None, :])


@patched("any")
def test_block_pointers_and_masks_with_no_other():
    out = torch.empty(4, 4, device="cuda")
    blocks[(1,)](torch.arange(1.0, 10.0, device="cuda"), out, 4)
    same(out, [[5, 9, 0, 0], [6, 10, 0, 0], [7, 11, 0, 0], [1, 2, 0, 0]])


@triton.jit
def described(source, out):
    target = tl.make_tensor_descriptor(out, [4, 8], [8, 1], [4, 8])
    target.store([0, 0], source.load([2, 0]))


@patched()
def test_tensor_descriptors_pad_with_zeros():
    x, out = randn(4, 8), torch.empty(4, 8)
    described[(1,)](TensorDescriptor.from_tensor(x, [4, 8]), out)
    same(out, torch.cat([x[2:], torch.zeros(2, 8)]))


@triton.jit
def mixed_signs(x, y):
    u, small = x.to(tl.uint32, bitcast=True), x.to(tl.uint8)
    random = tl.umulhi(u, 0x80000000)
    return 5 - u, u * 3, tl.maximum(small, 200), small.to(tl.float32), u % 10, random


@patched("any")
def test_unsigned_values_stay_unsigned():
    x = on_gpu([-1, 7], torch.int32)
    out = apply(mixed_signs, x, x, 6, torch.int64)
    same(out, [[6, 2**32 - 2], [2**32 - 3, 21], [255, 200], [255, 7], [5, 7], [2**31 - 1, 3]])


@triton.jit
def atomics(total, counts, largest, lock):
    i = tl.arange(0, 8)
    tl.atomic_add(total, 1.0)
    tl.atomic_add(counts + i % 2, i, mask=i < 7)
    tl.atomic_max(largest, -1.0 - tl.program_id(0))
    tl.atomic_cas(lock, 0, 5)


@patched("any")
def test_bf16_atomics_round_each_sum():
    total, counts = on_gpu([250], torch.bfloat16), on_gpu([0, 0], torch.int32)
    largest, lock = on_gpu([-9], torch.float32), on_gpu([0], torch.int32)
    atomics[(20,)](total, counts, largest, lock)
    assert [x.tolist() for x in (total, counts, largest, lock)] == [[256], [240, 180], [-1], [5]]


@triton.jit
def tile(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def plain_dot(a, b, out):
    tl.store(tile(out, 16, 16), tl.dot(tl.load(tile(a, 16, 32)), tl.load(tile(b, 32, 16))))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@patched("any")
def test_dot_keeps_every_bit_of_its_operands(dtype):
    a, b = randn(16, 32, dtype=dtype), randn(32, 16, dtype=dtype)
    out = torch.empty(16, 16, device="cuda")
    plain_dot[(1,)](a, b, out)
    torch.testing.assert_close(out, (a.double() @ b.double()).float(), rtol=1e-5, atol=1e-5)


@triton.jit
def scaled_dot(a, a_scales, b, b_scales, out, M: tl.constexpr, FORMAT: tl.constexpr):
    lhs = tl.load(tile(a, M, 128 if FORMAT == "e2m1" else 256))
    lhs_scales = None if FORMAT == "bf16" else tl.load(tile(a_scales, M, 8))
    rhs, rhs_scales = tl.load(tile(b, 32, 128)).T, tl.load(tile(b_scales, 32, 8))
    tl.store(tile(out, M, 32), tl.dot_scaled(lhs, lhs_scales, FORMAT, rhs, rhs_scales, "e2m1"))


@pytest.mark.parametrize(
    ("rows", "kind"), [(4, "e2m1"), (8, "e2m1"), (16, "e2m1"), (32, "e4m3"), (32, "bf16")]
)
@patched("any")
def test_dot_scaled_is_exact_and_scale_255_is_nan(rows, kind):
    a, a_scales = mxfp4.quantise(randn(rows, 256))
    b, b_scales = mxfp4.quantise(randn(32, 256))
    b_scales[3, 5] = 255
    values = mxfp4.dequantise(a, a_scales)
    a = {
        "e2m1": a,
        "e4m3": mxfp4.decode_codes(a).to(torch.float8_e4m3fn),
        "bf16": values.bfloat16(),
    }
    out = torch.empty(rows, 32, device="cuda")
    scaled_dot[(1,)](a[kind], a_scales, b, b_scales, out, rows, kind, matrix_instr_nonkdim=16)
    assert out[:, 3].isnan().all()
    same(out, values.double() @ mxfp4.dequantise(b, b_scales).double().T)


@patched()
def test_dot_scaled_spans_the_whole_range_of_scales():
    ones = torch.full((32, 128), 0x22, dtype=torch.uint8)
    smallest, largest = (torch.full((32, 8), scale, dtype=torch.uint8) for scale in (0, 254))
    out = torch.empty(16, 32)
    scaled_dot[(1,)](ones, smallest, ones + 0x44, largest, out, 16, "e2m1")
    same(out, torch.full((16, 32), 1024))


@triton.jit
def hardware_fp4(pairs, scales):
    word = tl.inline_asm_elementwise(
        "v_cvt_scalef32_pk_fp4_bf16 $0, $1, $2", "=v,v,v", [pairs, scales], tl.int32, True, 1
    )
    second_byte = tl.inline_asm_elementwise(
        "v_mov_b32 $0, 0\n v_cvt_scalef32_pk_fp4_bf16 $0, $1, $2 op_sel:[0,0,1,0]",
        "=&v,v,v",
        [pairs, scales],
        dtype=tl.int32,
        is_pure=True,
        pack=1,
    )
    return word, second_byte


@patched("any")
def test_the_fp4_instruction_matches_the_reference_quantiser():
    x = randn(64, 32) * torch.logspace(-39, 37, 64, device="cuda")[:, None]
    x[30, :10] = on_gpu([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6.9, -0.0, -0.25], torch.float32)
    x = x.bfloat16()
    codes, scales = mxfp4.quantise(x)
    assert scales[0] == 0 and scales[30] == 127
    factors = mxfp4.decode_scales(scales).repeat_interleave(16)
    words, moved = apply(hardware_fp4, x.view(torch.int32).flatten(), factors, 2, torch.int32)
    same(words & 255, codes.flatten())
    same(moved, codes.flatten().int() << 8)
    assert (words >> 8 == -1).all(), "the other bytes are undefined, so they are poisoned"
