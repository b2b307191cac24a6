"""The hopper kernels on a real sm_90 card, bit for bit against a float64 product."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from harness import mxfp4
from harness.backends.hopper import BACKEND, HopperKnobs
from harness.problems.mxfp4_mm import PROBLEM
from harness.variants import load_variant, render_source
from harness.workspace import BUNDLED, Workspace

pytestmark = pytest.mark.skipif(
    torch.version.hip is not None
    or not torch.cuda.is_available()
    or torch.cuda.get_device_capability() != (9, 0),
    reason="needs an sm_90 GPU",
)

KERNELS = {"mma": (24, 208, 448), "wgmma": (72, 208, 448)}


def submission_of(path):
    workspace = Workspace(BUNDLED)
    module = {}
    exec(render_source(load_variant(str(path), workspace), workspace), module)
    return module["custom_kernel"]


@pytest.fixture(scope="module")
def h100():
    return submission_of("h100")


def values(rows, k, exponents, seed):
    """Normal values times a power of two for each group, with a tenth of the groups zero."""
    generator = torch.Generator().manual_seed(seed)
    groups = torch.randn(rows, k // 32, 32, generator=generator, dtype=torch.float64)
    groups *= torch.rand(rows, k // 32, 1, generator=generator) > 0.1
    powers = 2.0 ** torch.as_tensor(exponents).double().expand(rows, k // 32)
    return (groups * powers.unsqueeze(-1)).flatten(1).bfloat16().cuda()


def spread(shape, reach, seed):
    return torch.randint(-reach, reach + 1, shape, generator=torch.Generator().manual_seed(seed))


def rounded(x):
    return mxfp4.dequantise(*mxfp4.quantise(x)).double()


def run(kernel, a, b):
    data = PROBLEM.inputs_from(a, b)
    # The next allocation reuses this memory, so an element that nothing writes stays NaN.
    torch.full((len(a), len(b)), torch.nan, dtype=torch.bfloat16, device="cuda")
    return kernel((a, torch.full_like(b, torch.nan), *data[2:]))


def assert_exact(kernel, a, b):
    expected = (rounded(a) @ rounded(b).T).bfloat16()
    assert expected.isfinite().all()
    assert expected.count_nonzero() > 0
    assert torch.equal(run(kernel, a, b), expected)


@pytest.mark.parametrize("case", PROBLEM.cases, ids=str)
def test_listed_shapes_are_exact_with_scales_over_240_binades(h100, case):
    # Opposite powers along K keep every product in the range that fp32 sums exactly.
    m, n, k = case["m"], case["n"], case["k"]
    along_k = spread((k // 32,), 112, seed=1)
    a = values(m, k, along_k + spread((m, 1), 5, seed=2), seed=3)
    assert_exact(h100, a, values(n, k, spread((n, 1), 8, seed=4) - along_k, seed=5))


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_group_of_b_has_its_own_scale_from_the_whole_range(h100, kernel):
    m, n, k = KERNELS[kernel]
    b = values(n, k, spread((n, k // 32), 128, seed=1) - 4, seed=2)
    for picked in torch.eye(k, dtype=torch.bfloat16, device="cuda").repeat(2, 1).split(m)[:-1]:
        assert_exact(h100, picked, b)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("large_group", [None, (0, 0), (77, 9), (207, 13)])
def test_small_scales_of_b_are_exact_alone_and_beside_a_large_one(h100, kernel, large_group):
    # A warp decodes in one way until it meets a scale of 2 or more, and then in another.
    m, n, k = KERNELS[kernel]
    exponents = spread((n, k // 32), 66, seed=1) - 66
    if large_group:
        exponents[large_group] = 40
    b = values(n, k, exponents, seed=2)
    b[5, 64] = 6  # the largest scale that is not large
    assert (mxfp4.quantise(b)[1] >= 128).sum() == bool(large_group)
    for picked in torch.eye(k, dtype=torch.bfloat16, device="cuda").repeat(2, 1).split(m)[:-1]:
        assert_exact(h100, picked, b)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_is_rounded_as_the_reference_does_for_every_bf16_below_2_to_the_122(h100, kernel):
    m, k = KERNELS[kernel][0], 1024
    bits = torch.arange((122 + 127) << 7, dtype=torch.int16)
    sizes = bits.view(torch.bfloat16)
    # Each value once as its group's largest, and again beneath values up to 64 times as large.
    beneath = (bits[:, None] - 29 * torch.arange(32)).clamp(min=0).short().view(torch.bfloat16)
    signs = 1 - 2 * (spread((len(sizes), 32), 1, seed=1) > 0)
    a = (beneath * signs).view(-1, k).cuda()
    identity = torch.eye(k, dtype=torch.bfloat16, device="cuda")
    for rows in torch.cat([a, a[: -len(a) % m]]).split(m):
        assert_exact(h100, rows, identity)


@pytest.mark.parametrize("kernel", KERNELS)
def test_unrelated_scales_lose_no_more_than_an_fp32_sum(h100, kernel):
    m, n, k = KERNELS[kernel]
    a, b = (values(rows, k, spread((rows, k // 32), 25, rows), seed=rows) for rows in (m, n))
    exact, sizes = rounded(a) @ rounded(b).T, rounded(a).abs() @ rounded(b).abs().T
    assert ((run(h100, a, b) - exact).abs() <= exact.abs() / 2**8 + sizes / 2**20).all()


def test_random_knobs_on_odd_shapes(tmp_path):
    def check(seed):
        draw = random.Random(seed)
        m, n, k = draw.randint(1, 150), 16 * draw.randint(1, 30), 64 * draw.randint(1, 70)
        schema = HopperKnobs.model_json_schema()["properties"]
        knobs = {
            name: draw.choice(field.get("enum") or range(field["minimum"], field["maximum"] + 1))
            for name, field in schema.items()
        }
        path = tmp_path / f"random{seed}.yaml"
        path.write_text(
            f"problem: {BACKEND.problem}\ngpu: H100\ndefault: {{backend: hopper}}\n"
            f"shapes: [{ {'when': {'m': m, 'n': n, 'k': k}, **knobs} }]"
        )
        a, b = values(m, k, spread((m, k // 32), 1, seed), seed), values(n, k, 0, seed + 1)
        assert_exact(submission_of(path), a, b)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(48)))
