"""The engine's tensor cores against the rules of docs/tensor-cores.md, written out plainly.

tests/ptx holds the same rules against an H100, as far as it has the instructions.
"""

import numpy as np
import pytest
import torch

from harness.emulate.threads.products import Element, Factor, TensorCore, add_product
from harness.mxfp4 import E2M1_VALUES
from tests.compilers import needs_nvcc

pytestmark = [needs_nvcc, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ROWS = 32
# The dtype, or for fp6 and fp4 the bits of the fraction, and the smallest normal exponent.
FORMATS = {
    Element.F16: (torch.float16, -14),
    Element.BF16: (torch.bfloat16, -126),
    Element.TF32: (torch.float32, -126),
    Element.E4M3: (torch.float8_e4m3fn, -6),
    Element.E5M2: (torch.float8_e5m2, -14),
    Element.UE4M3: (torch.float8_e4m3fn, -6),
    Element.UE8M0: (torch.float8_e8m0fnu, -127),
}
NARROW = {Element.E2M3: (2, 3), Element.E3M2: (3, 2), Element.E2M1: (2, 1)}


def exponents_of(values, smallest):
    return np.where(values == 0, -np.inf, np.maximum(np.frexp(values)[1] - 1, smallest))


def decoded(codes, type):
    """Return the values and their exponents."""
    if type in NARROW:
        exponent, fraction = NARROW[type]
        field, smallest = (codes >> fraction).astype(int) % 2**exponent, 2 - 2 ** (exponent - 1)
        digits = codes % 2**fraction / 2**fraction + (field > 0)
        signs = np.where(codes >> exponent + fraction & 1, -1, 1)
        values = signs * digits * 2.0 ** (np.maximum(field, 1) - 1 + smallest)
    else:
        (dtype, smallest), codes = (
            FORMATS[type],
            codes >> 13 << 13 if type is Element.TF32 else codes,
        )
        values = torch.from_numpy(codes.view(np.uint8)).view(dtype).double().numpy()
    return values, exponents_of(values, smallest)


def step(terms, exponents, sums, kept_bits, result_bits=23, lowest=-133):
    largest = np.maximum(exponents.max(-1), np.maximum(exponents_of(sums, -126), lowest))
    unit = 2.0 ** (largest - kept_bits)
    total = (np.trunc(terms / unit[..., None]).sum(-1) + np.trunc(sums / unit)) * unit
    last_bit = 2.0 ** (np.maximum(exponents_of(total, -126), -126) - result_bits)
    return (np.trunc(total / last_bit) * last_bit).astype(np.float32).astype(float) + 0


def some_sums(chance, spread):
    sums = chance.normal(size=(ROWS, ROWS)) * 2.0 ** chance.integers(-spread, spread, (ROWS, ROWS))
    return np.where(chance.random(sums.shape) < 0.2, 0, sums).astype(np.float32)


def some_codes(chance, type, columns, is_wild):
    dtype = FORMATS[type][0] if type in FORMATS else torch.uint8
    if is_wild or type in NARROW:
        codes = chance.integers(0, 256, (ROWS, columns * dtype.itemsize), np.uint8)
    else:
        codes = (
            torch.tensor(chance.normal(size=(ROWS, columns))).to(dtype).view(torch.uint8).numpy()
        )
    return codes.view(f"u{dtype.itemsize}")


def assert_product_has_bits(expected, core, a, b, sums, *scale_type):
    expected = expected.astype(np.float32)
    expected_bits = np.where(np.isnan(expected), 0x7FFFFFFF, expected.view(np.uint32))
    # A multiple of 16 takes wider vectors, where the CPU has them.
    for size in ROWS, ROWS - 8:
        ours = sums[:size, :size].copy()
        add_product(core, a, b, ours, *scale_type)
        np.testing.assert_array_equal(ours.view(np.uint32), expected_bits[:size, :size])


@pytest.mark.parametrize("is_wild", [False, True])
@pytest.mark.parametrize(
    ("core", "types", "length", "kept_bits", "result_bits"),
    [
        ("AMPERE", "F16 F16", 8, 24, 23),
        ("AMPERE", "TF32 TF32", 4, 24, 23),
        ("ADA", "BF16 BF16", 8, 24, 23),
        ("ADA", "E4M3 E5M2", 16, 13, 13),
        ("HOPPER", "E4M3 E4M3", 32, 13, 13),
        ("BLACKWELL", "BF16 BF16", 16, 25, 23),
        ("BLACKWELL", "TF32 TF32", 8, 25, 23),
        ("BLACKWELL", "E5M2 E2M1", 32, 25, 23),
        ("BLACKWELL", "E2M3 E3M2", 32, 25, 23),
        ("BLACKWELL", "E4M3 E4M3 scaled", 32, 25, 23),
    ],
)
def test_each_generation_aligns_and_cuts_its_products(
    core, types, length, kept_bits, result_bits, is_wild
):
    chance, factors, sides = np.random.default_rng(length), [], []
    for type in (Element[name] for name in types.split()[:2]):
        codes = some_codes(chance, type, 2 * length, is_wild)
        scales = chance.integers(*((0, 256) if is_wild else (120, 135)), (ROWS, 2), np.uint8)
        values, exponents = decoded(codes, type)
        if "scaled" in types:
            powers, more = (x.repeat(length, 1) for x in decoded(scales, Element.UE8M0))
            values, exponents = values * powers, exponents + more
        factors.append(Factor(type, codes, scales if "scaled" in types else None))
        sides.append((values, exponents))
    (a, a_exponents), (b, b_exponents) = sides
    terms, exponents = a[:, None] * b, a_exponents[:, None] + b_exponents
    sums = some_sums(chance, 120 if is_wild else 8)
    expected = sums.astype(float)
    for part in np.s_[..., :length], np.s_[..., length:]:
        lowest = -132 if core in ("AMPERE", "ADA") else -133
        expected = step(terms[part], exponents[part], expected, kept_bits, result_bits, lowest)
    assert_product_has_bits(expected, TensorCore[core], *factors, sums)


# The engine sums in 32 bits where it can. These factors and sums lie on both sides of its limits.
@pytest.mark.parametrize(
    ("type", "length", "factor", "old"),
    [
        *((Element.F16, 16, factor, 1.999) for factor in (1.93, 1.94, 1.999)),
        *((Element.E4M3, 32, factor, 1.999) for factor in (1.25, 1.375, 1.875)),
        *((Element.BF16, 16, 1.99 * 2.0**power, 0) for power in (-51, -50, 58, 59, 61)),
        *((Element.BF16, 16, 0, 1.999 * 2.0**power) for power in (-130, -101, -100, 120, 121, 127)),
    ],
)
def test_sums_at_the_limits_of_an_int_and_a_float(type, length, factor, old):
    dtype, signs = FORMATS[type][0], torch.tensor([1.0, -1.0]).repeat(ROWS // 2)[:, None]
    codes = (signs * factor).repeat(1, length).to(dtype).view(torch.uint8).numpy()
    codes = codes.view(f"u{dtype.itemsize}")
    values, exponents = decoded(codes, type)
    sums = np.full((ROWS, ROWS), old, np.float32)
    expected = step(
        values[:, None] * values, exponents[:, None] + exponents, sums.astype(float), 25
    )
    assert_product_has_bits(expected, TensorCore.BLACKWELL, *[Factor(type, codes)] * 2, sums)


# Scales that lie close together take the engine's shortcut, as far as the sums allow.
@pytest.mark.parametrize("spread", [0, 3, 30, 120])
@pytest.mark.parametrize(
    ("scale_type", "block", "codes"),
    [
        (Element.UE4M3, 16, (0x30, 0x48)),
        (Element.UE4M3, 16, (0, 0x39)),
        (Element.UE4M3, 16, (0, 0x80)),
        (Element.UE8M0, 32, (124, 131)),
        (Element.UE8M0, 16, (90, 94)),
        (Element.UE8M0, 32, (0, 256)),
    ],
)
def test_fp4_is_summed_by_sixteens_and_aligned_by_its_scales(scale_type, block, codes, spread):
    chance = np.random.default_rng([*codes, spread])
    pairs = chance.integers(0, 256, (2, ROWS, 96), np.uint8)
    pairs[0, ::3, 8:16] = 0
    scales = chance.integers(*codes, (2, ROWS, 192 // block), np.uint8)
    nibbles = np.stack([pairs & 15, pairs >> 4], -1).reshape(2, ROWS, 12, 16)
    a, b = np.array(E2M1_VALUES)[nibbles]
    powers, exponents = (x.repeat(block // 16, -1) for x in decoded(scales, scale_type))
    terms = (a[:, None] * b).sum(-1) * powers[0][:, None] * powers[1]
    exponents = np.where((a[:, None] * b).any(-1), exponents[0][:, None] + exponents[1], -np.inf)
    sums = some_sums(chance, spread) if spread else np.zeros((ROWS, ROWS), np.float32)
    expected = sums.astype(float)
    for part in (np.s_[..., start : start + 4] for start in (0, 4, 8)):
        expected = step(terms[part], exponents[part], expected, 35, lowest=-139)
    factors = [Factor(Element.E2M1_PAIRS, *side) for side in zip(pairs, scales, strict=True)]
    assert_product_has_bits(expected, TensorCore.BLACKWELL, *factors, sums, scale_type)
