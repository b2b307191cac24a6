"""Triton's own code for tensor cores and TMA, on the thread engine, against torch.

Its compiler was checked on the real cards, so it is a witness for the engine's layouts.
"""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from harness import trace
from harness.mxfp4.quantisers import E2M1_VALUES
from tests.patched import findings, patched

M, N, K = 256, 128, 256


@triton.jit
def product(a, b, out, B_STEP_K: tl.constexpr, B_STEP_N: tl.constexpr):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, 256, 64):
        k = start + tl.arange(0, 64)
        x = tl.load(a + rows[:, None] * 256 + k[None, :])
        total = tl.dot(x, tl.load(b + k[:, None] * B_STEP_K + columns[None, :] * B_STEP_N), total)
    tl.store(out + rows[:, None] * 128 + columns[None, :], total)


@triton.jit
def described_product(a, b, out, ROWS: tl.constexpr, SPECIALISED: tl.constexpr):
    results = tl.make_tensor_descriptor(out, [ROWS, 128], [128, 1], [128, 128])
    row, total = tl.program_id(0) * 128, tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, 256, 64, warp_specialize=SPECIALISED):
        total = tl.dot(a.load([row, k]), b.load([0, k]).T, total)
    results.store([row, 0], total)


@triton.jit
def scaled_product(a, a_scales, b, b_scales, out, FORMAT: tl.constexpr, GROUP: tl.constexpr):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None], tl.arange(0, 128)
    width: tl.constexpr = 128 if FORMAT == "e2m1" else 256
    k, groups = tl.arange(0, width), tl.arange(0, 256 // GROUP)[None, :]
    total = tl.dot_scaled(
        tl.load(a + rows * width + k[None, :]),
        tl.load(a_scales + rows * (256 // GROUP) + groups),
        FORMAT,
        tl.load(b + k[:, None] + columns[None, :] * width),
        tl.load(b_scales + columns[:, None] * (256 // GROUP) + groups),
        FORMAT,
    )
    tl.store(out + rows * 128 + columns[None, :], total)


@contextmanager
def on_threads(instruction):
    """Send plain Triton to the engine, and require that it has used this and raced nowhere."""
    torch.manual_seed(0)
    trace.mode.needs_exact_bits = True
    try:
        yield
    finally:
        trace.mode.needs_exact_bits = False
    assert not trace.current.findings, trace.current.findings
    assert not trace.current.suspects, trace.current.suspects
    assert instruction in trace.current.launches[-1].compiled.assembly


def small_integers(rows, dtype):
    """Their products' sums are exact on every tensor core."""
    return torch.randint(-3, 4, (rows, K)).to(dtype)


def check_product(instruction, dtype, b_is_k_major):
    with on_threads(instruction):
        a, b, out = small_integers(M, dtype), small_integers(N, dtype).T, torch.zeros(M, N)
        b = b if b_is_k_major else b.contiguous()
        product[(2,)](a, b, out, *b.stride(), num_stages=2)
    assert out.equal(a.float() @ b.float())


def check_descriptors(instruction, is_specialised):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8))
    with on_threads(instruction):
        a, b = small_integers(200, torch.bfloat16), small_integers(N, torch.bfloat16)
        maps, out = (TensorDescriptor.from_tensor(x, [128, 64]) for x in (a, b)), torch.zeros(M, N)
        described_product[(2,)](*maps, out, 200, is_specialised, num_stages=2)
    assert out[:200].equal(a.float() @ b.float().T) and not out[200:].any()


PRODUCTS = [(torch.float16, False), (torch.float8_e4m3fn, True), (torch.float32, True)]


@pytest.mark.parametrize(("dtype", "b_is_k_major"), PRODUCTS[:2], ids=str)
@patched(gpu="H100")
def test_products_on_hopper(dtype, b_is_k_major):
    check_product("wgmma", dtype, b_is_k_major)


@pytest.mark.parametrize(("dtype", "b_is_k_major"), PRODUCTS, ids=str)
@patched(gpu="B200")
def test_products_on_blackwell(dtype, b_is_k_major):
    check_product("tcgen05.mma", dtype, b_is_k_major)


@patched(gpu="H100")
def test_descriptors_on_hopper():
    check_descriptors("cp.async.bulk.tensor", is_specialised=False)


@patched(gpu="B200")
def test_descriptors_and_specialised_warps_on_blackwell():
    check_descriptors("setmaxnreg", is_specialised=True)


@patched(gpu="H100")
def test_a_map_with_another_swizzle_than_the_product_is_named():
    from harness.offtarget.native.runtime import tensor_maps

    def encode_plainly(tiling, encode=tensor_maps.encode):
        return encode(replace(tiling, swizzle=0))

    with mock.patch.object(tensor_maps, "encode", encode_plainly), pytest.raises(AssertionError):
        check_descriptors("wgmma", is_specialised=False)
    text = findings()["swizzle-differs"]
    assert "reads a tile with a 128-byte swizzle" in text and "wrote it with no swizzle" in text


def scaled_operand(rows, format, group):
    """Return its codes, its scales, and the values that they stand for."""
    if format == "e2m1":
        nibbles = torch.randint(0, 16, (rows, K), dtype=torch.uint8)
        codes = nibbles[:, ::2] | nibbles[:, 1::2] << 4
        values = torch.tensor(E2M1_VALUES)[nibbles.long()]
    else:
        values = (codes := small_integers(rows, torch.float8_e4m3fn)).float()
    powers = torch.randint(-1, 2, (rows, K // group))
    is_nvfp4 = group == 16
    scales = (1.5 * 2.0**powers).to(torch.float8_e4m3fn) if is_nvfp4 else (powers + 127).byte()
    factors = scales.float() if is_nvfp4 else 2.0**powers
    return codes, scales, values * factors.repeat_interleave(group, 1)


@pytest.mark.parametrize(("format", "group"), [("e2m1", 16), ("e2m1", 32), ("e4m3", 32)])
@patched(gpu="B200")
def test_block_scaled_products_on_blackwell(format, group):
    with on_threads("block_scale"):
        (*a, a_values), (*b, b_values) = (scaled_operand(rows, format, group) for rows in (M, N))
        scaled_product[(2,)](*a, *b, out := torch.zeros(M, N), format, group)
    assert out.equal(a_values @ b_values.T)


@triton.jit
def spare_scales(codes, scales, out):
    rows, k = tl.arange(0, 128)[:, None], tl.arange(0, 64)
    a, b = tl.load(codes + rows * 64 + k), tl.load(codes + k[:, None] + tl.arange(0, 32) * 64)
    all_scales = tl.load(scales + rows * 4 + tl.arange(0, 4))
    total = tl.dot_scaled(a, all_scales, "e2m1", b, all_scales, "e2m1")
    tl.store(out + rows * 32 + tl.arange(0, 32), total)


def findings_of_spare_scales():
    with pytest.raises(triton.CompilationError):
        spare_scales[(1,)](*scaled_operand(128, "e2m1", 32)[:2], torch.zeros(128, 32))
    return findings()


@patched(gpu="B200")
def test_more_scales_than_columns_do_not_compile():
    assert list(findings_of_spare_scales()) == ["triton-compile"]


@patched(gpu="NVIDIA")
def test_they_are_unchecked_where_the_board_has_a_triton_that_takes_them():
    assert "Triton 3.5 does not check that" in findings_of_spare_scales()["library-version"]
