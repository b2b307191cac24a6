"""The fused-moe backend: its knobs, its dot-scaled kernels, and what both kinds compile to."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.backends.fused_moe import BACKEND, FusedMoeKnobs
from harness.errors import UsageError
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.gpus import GPUS
from harness.preflight.upload import check_upload
from harness.problems.moe_mxfp4 import PROBLEM
from harness.targets import resolve_target
from harness.variants import load_variant, render_source
from harness.workspace import BUNDLED, Workspace

WORKSPACE = Workspace(BUNDLED)
LARGEST = PROBLEM.benchmarks[-1]


def case_of(*sizes):
    return dict(zip(PROBLEM.shape_keys, sizes, strict=True)) | {"seed": 1}


def source_of(name, *pins):
    return render_source(load_variant(name, WORKSPACE).with_pins(pins), WORKSPACE)


@pytest.fixture(scope="module")
def session():
    with Session(PROBLEM, "MI355X", device="cpu") as session:
        yield session


@pytest.mark.parametrize(
    ("case", "knobs"),
    [
        (case_of(512, 256, 8, 2, 1, 16), {}),
        # Several blocks an expert, and tiles that do not divide the sizes.
        (case_of(768, 256, 2, 1, 1, 37), {"block_m": 16, "up_block_n": 256, "down_tiles": 4}),
        # So few tokens that the reference does not quantise them.
        (case_of(512, 256, 8, 2, 0, 1), {}),
    ],
)
def test_dot_scaled_kernels_match_the_reference(session, case, knobs):
    path = session.snapshot(source_of("moe-fused", (case, knobs)).encode())
    result = session.verify(path, case, calls=1)
    assert (result.verdict, result.mismatched, result.findings) == (Verdict.PASS, 0, [])
    assert result.max_error < 0.02


def test_every_listed_shape_compiles_to_the_fp4_instruction_without_spills(session):
    path = session.snapshot(source_of("moe-fused").encode())
    for case in PROBLEM.cases:
        result = session.trace(path, case)
        assert result.findings == []
        figures = [(x.compiled.fp4_matrix, x.compiled.spills) for x in result.launches]
        assert figures == [(False, 0), (True, 0), (True, 0)]


def test_the_leaderboard_would_take_the_file():
    target = resolve_target(str(BUNDLED / "submissions" / "moe-fused.py"), WORKSPACE)
    assert check_upload(target) == []
    assert not re.search(rb"(import|from) aiter|gluon", target.source)


def test_the_deepest_ring_that_is_accepted_fits_and_wgmma_reads_weights_from_registers():
    knobs = {"block_m": 128, "extra_m": 16, "up_stages": 5, "down_stages": 4, "down_tiles": 2}
    source = source_of("moe-h100", (LARGEST, knobs))
    with Session(PROBLEM, "H100", device="cpu") as session:
        result = session.trace(session.snapshot(source.encode()), LARGEST)
    assert result.findings == []
    for launch, stage in zip(result.launches[1:], ("up_stages", "down_stages"), strict=True):
        used, depth = launch.compiled.shared_bytes, knobs[stage]
        assert used <= GPUS["H100"].shared_bytes < used + used // depth
        assert re.search(r"wgmma.mma_async\S*m64n128k16\S* {[^}]*}, {", launch.compiled.assembly)
        with pytest.raises(UsageError, match=rf"shared memory. Nearest valid: {depth}\."):
            source_of("moe-h100", (LARGEST, knobs | {stage: depth + 1}))


@pytest.mark.parametrize(
    ("name", "shape", "knobs", "message"),
    [
        ("moe-fused", 0, {"block_m": 8}, "block_m cannot be 8.*Nearest valid: 16"),
        ("moe-fused", 0, {"extra_m": 16}, "dot-scaled kernels have no such setting"),
        ("moe-fused", 0, {"down_tiles": 5}, "the 56 tiles of dhidden. Nearest valid: 4, 7"),
        ("moe-h100", 0, {"block_k": 512}, "wgmma kernels have no such setting"),
        ("moe-h100", 0, {"up_warps": 2}, "four warps. Nearest valid: 4"),
        ("moe-h100", 0, {"up_stages": 1}, "second buffer. Nearest valid: 2"),
        ("moe-h100", 0, {"down_tiles": 1}, "down_stages cannot be 4.*only 2 steps"),
        ("moe-h100", 6, {"up_block_n": 64}, "up_warps cannot be 8.*Nearest valid: 4"),
        ("moe-h100", 6, {"up_block_n": 256, "up_warps": 4}, "registers.*Nearest valid: 128"),
    ],
)
def test_a_pin_that_cannot_be_honoured_is_refused(name, shape, knobs, message):
    with pytest.raises(UsageError, match=message):
        source_of(name, (PROBLEM.benchmarks[shape], knobs))


@given(
    st.builds(
        FusedMoeKnobs,
        kernels=st.just("wgmma"),
        block_m=st.sampled_from([8, 64, 128]),
        extra_m=st.sampled_from([0, 32]),
        up_block_n=st.sampled_from([64, 256]),
        up_warps=st.sampled_from([1, 4, 8]),
        up_stages=st.integers(1, 8),
    )
)
def test_an_unlisted_shape_gets_knobs_that_can_be_built(knobs):
    fitted = FusedMoeKnobs(**BACKEND.settings(knobs, None))
    assert list(BACKEND.refusals(fitted, LARGEST)) == []


@pytest.mark.parametrize("name", ["moe-fused", "moe-h100"])
def test_the_search_space_holds_the_shipped_tiles(name):
    variant = load_variant(name, WORKSPACE)
    for case in PROBLEM.benchmarks:
        values = variant.policy(case).values()
        for knob, tried in BACKEND.search_space(case, variant.gpu).items():
            assert values[knob] in tried, (case, knob)


def test_one_file_can_hold_both_kinds_of_kernel():
    source = source_of("moe-h100", (LARGEST, {"kernels": "dot-scaled", "extra_m": 0}))
    functions = re.findall(r"^def (\w+)", source, re.MULTILINE)
    assert len(functions) == len(set(functions))
    assert {"moe_layer", "scaled_moe", "wgmma_moe"} <= set(functions)
    assert source.count('kernels="dot-scaled"') == 1
