import pytest
import torch
import triton
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from benchmarks.loop_counts import count_kinds, inner_loop
from harness import mxfp4
from harness.backends.triton_fused import BACKEND
from harness.evaluate.session import Session
from harness.problems import find_problem
from harness.runners import image_of
from harness.variants import load_variant, render_source
from harness.workspace import BUNDLED, Workspace

PROBLEM = find_problem("amd-mxfp4-mm")
WORKSPACE = Workspace(BUNDLED)


@pytest.fixture(scope="module")
def session():
    with Session(PROBLEM, "MI355X") as session:
        yield session


def rendered(session, name, pins=(), extra=""):
    variant = load_variant(name, WORKSPACE).with_pins(pins)
    return session.snapshot((render_source(variant, WORKSPACE) + extra).encode())


shapes = st.fixed_dictionaries(
    {
        "m": st.integers(1, 70),
        "n": st.integers(1, 9).map(lambda count: 16 * count),
        "k": st.integers(1, 13).map(lambda count: 64 * count),
    }
)
knob_sets = st.fixed_dictionaries(
    {
        "block_m": st.sampled_from([16, 4, 8, 32]),
        "block_n": st.sampled_from([32, 16, 64]),
        "block_k": st.sampled_from([256, 64, 128, 512]),
        "split_k": st.sampled_from([3, 1, 2, "max"]),
        "group_m": st.integers(1, 4),
        "quant": st.sampled_from(["separate", "software", "hardware"]),
        "b_layout": st.sampled_from(["shuffled", "plain"]),
        "buffers": st.sampled_from(["reuse", "fresh"]),
        "num_stages": st.integers(1, 3),
        "num_warps": st.sampled_from([4, 2]),
    }
)


@settings(
    max_examples=7, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(shape=shapes, knobs=knob_sets)
@example(
    shape={"m": 37, "n": 48, "k": 320},
    knobs={"quant": "hardware", "b_layout": "shuffled", "block_k": 256, "split_k": 3, "group_m": 2},
)
@example(shape={"m": 3, "n": 48, "k": 192}, knobs={"block_m": 2, "block_n": 32, "block_k": 128})
@example(shape={"m": 17, "n": 16, "k": 192}, knobs={"block_k": 64, "num_warps": 8})
def test_any_knobs_are_exact_on_odd_shapes(session, shape, knobs):
    result = session.verify(rendered(session, "v68", [(shape, knobs)]), shape | {"seed": 1})
    if any(finding.code == "triton-local-card" for finding in result.findings):
        # Triton's NVIDIA backend cannot expand the smallest fp4 tiles.
        with Session(PROBLEM, "MI355X", device="cpu") as cpu:
            result = cpu.verify(rendered(cpu, "v68", [(shape, knobs)]), shape | {"seed": 1})
    assert (result.verdict, result.max_error) == ("pass", 0), result.findings
    assert not [finding for finding in result.findings if "outside" in finding.message]


# The problem's inputs are all near 1, so this runs the quantiser on a file of the test's own.
QUANTISE_A_FILE = """

@triton.jit
def quantise_kernel(a_ptr, codes_ptr, scales_ptr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    codes, scales = load_a_{quant}(a_ptr, rows, 0, 256, 256, False)
    tl.store(codes_ptr + rows * 128 + tl.arange(0, 128)[None, :], codes)
    tl.store(scales_ptr + rows * 8 + tl.arange(0, 8)[None, :], scales)

gemm = custom_kernel

def custom_kernel(data):
    a = torch.load({file!r}).to(data[0].device)
    found = [a.new_empty((len(a), width), dtype=torch.uint8) for width in (128, 8)]
    quantise_kernel[(len(a) // 64,)](a, *found)
    torch.save([one.cpu() for one in found], {file!r})
    return gemm(data)
"""


@pytest.mark.parametrize("quant", ["software", "hardware"])
def test_quantisers_match_on_zeros_ties_and_every_finite_value(session, quant):
    finite = torch.arange(0x7F80, dtype=torch.int16).view(torch.bfloat16)
    four_binades = finite[:-384].view(-1, 4, 128).transpose(1, 2)
    groups = torch.cat([finite.view(-1, 32), four_binades.reshape(-1, 32)])
    groups = torch.cat([groups, groups.new_zeros(2048 - len(groups), 32)])
    a, file = torch.cat([groups, -groups]).view(-1, 256), str(session.folder / "a.pt")
    torch.save(a, file)
    extra = QUANTISE_A_FILE.format(quant=quant, file=file)
    path = rendered(session, "v68", [({}, {"quant": quant})], extra)
    result = session.verify(path, {"m": 1, "n": 16, "k": 64, "seed": 1}, calls=1)
    assert result.verdict == "pass", result.findings
    found = torch.load(file)
    torch.testing.assert_close(found, mxfp4.quantise(a), rtol=0, atol=0)


def test_mi355x_has_no_spills_and_a_short_loop(session):
    path = rendered(session, "mi355x")
    for case in PROBLEM.cases:
        kernels = [launch.compiled for launch in session.trace(path, case).launches]
        assert kernels[0].fp4_matrix
        assert [kernel.spills for kernel in kernels] == [0] * len(kernels)
    counts = count_kinds(inner_loop(kernels[0].assembly))
    if triton.__version__.startswith(f"{image_of('MI355X').triton}."):  # 3.8 makes two
        assert counts["narrow loads"] == 0
    assert counts["vector"] <= 16 * counts["matrix"]


@pytest.mark.parametrize("gpu", ["MI355X", "H100"])
def test_the_search_space_holds_only_valid_values(gpu):
    for case in PROBLEM.benchmarks:
        for knob, values in BACKEND.search_space(case, gpu).items():
            for value in values:
                knobs = BACKEND.knobs(**{knob: value})
                assert getattr(BACKEND.on_gpu(knobs, gpu), knob) == value
