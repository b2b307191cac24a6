import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from harness import mxfp4, trace
from harness.errors import UsageError
from harness.evaluate.runner.loader import load_submission
from harness.problems.mxfp4_mm import PROBLEM
from harness.variants import load_variant, render_source
from harness.workspace import Workspace
from tests.compilers import needs_compilers
from tests.offtarget.aiter.test_stand_in import SAMPLES, golden, problem
from tests.patched import findings, patched
from tests.paths import ROOT

WORKSPACE = Workspace(ROOT)
SHAPES = [(case["m"], case["n"], case["k"]) for case in PROBLEM.cases]

# What the leaderboard entries behind these variants launch, in the order of SHAPES.
TILES = {
    "starter": "32x128 32x128 32x128 192x128 192x128 192x128 192x128 192x128 32x128 32x128",
    "asm-pinned": "32x128 32x128 32x128 192x128 192x128 32x128 64x128 192x128 32x128 32x128",
    "hip-quant": "32x128 " * 10,
}
A16_KEYS = (
    *("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "NUM_KSPLIT"),
    *("num_warps", "num_stages", "waves_per_eu", "cache_modifier"),
)
A16_CALLS = [
    "8 128 512 14 4 1 1 .cg, grid 238, reduce 16 64",
    "8 128 512 1 8 2 4 .cg, grid 48",
    "8 128 512 1 8 2 4 .cg, grid 192",
    "32 64 512 1 8 1 2 None, grid 360",
    "8 128 512 1 4 1 1 .cg, grid 23",
    "16 32 512 14 4 1 4 .cg, grid 924, reduce 16 16",
    "8 128 512 1 4 1 2 .cg, grid 128",
    "8 128 512 1 4 1 2 .cg, grid 92",
    "8 128 512 1 8 2 4 .cg, grid 448",
    "8 128 512 1 8 2 4 .cg, grid 768",
]


def pinned(pins, shape=None):
    return load_variant("starter", WORKSPACE).with_pins([(shape or {}, pins)])


def loaded(variant):
    path = Path(scratch().name, f"{len(list(Path(scratch().name).iterdir()))}.py")
    path.write_text(render_source(variant, WORKSPACE))
    return load_submission(path)


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory()


def launches_by_shape(name):
    kernel = loaded(load_variant(name, WORKSPACE)).custom_kernel
    trace.mode.execute = False
    for m, n, k in SHAPES:
        empty = functools.partial(torch.zeros, dtype=torch.uint8)
        a, b = (empty(rows, 2 * k).view(torch.bfloat16) for rows in (m, n))
        codes = empty(n, k // 2).view(torch.float4_e2m1fn_x2)
        scales = empty(mxfp4.round_up(n, 256), k // 32).view(torch.float8_e8m0fnu)
        kernel((a, b, codes, codes, scales))
        yield trace.collect().launches


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_compilers] * ("hip" in name)) for name in TILES]
)
@patched()
def test_asm_variants_make_the_calls_of_their_originals(name):
    quantiser = ["dynamic_mxfp4_quant", "e8m0_shuffle"]
    names = [*(["quantise_and_shuffle"] if name == "hip-quant" else quantiser), "gemm_a4w4_asm"]
    for launches, tile in zip(launches_by_shape(name), TILES[name].split(), strict=True):
        assert [launch.name for launch in launches] == names
        choice = launches[-1].arguments
        assert (choice["kernel"], choice["log2_k_split"]) == (tile, 0)


@patched()
def test_a16_preshuffle_makes_the_calls_of_its_original():
    calls = []
    for gemm, *reduction in launches_by_shape("a16-preshuffle"):
        parts = [" ".join(str(gemm.arguments[key]) for key in A16_KEYS), f"grid {gemm.grid[0]}"]
        parts += ["reduce {BLOCK_SIZE_M} {BLOCK_SIZE_N}".format(**r.arguments) for r in reduction]
        calls.append(", ".join(parts))
    assert calls == A16_CALLS


def test_mixed_uses_three_backends():
    variant = load_variant("mixed", WORKSPACE)
    used = {variant.policy(case).backend.name for case in PROBLEM.cases}
    assert used == {"triton-fused", "aiter-a16wfp4", "aiter-asm"}


EVERY_KIND = [
    {"backend": "aiter-a16wfp4", "split_k": "max", "block_n": 32, "reduce_m": 8},
    {"backend": "aiter-a16wfp4", "launch": "wrapper", "block_n": 32, "cache_modifier": ""},
    {"quant": "aiter"},
    {"quant": "triton", "tile": "64x128"},
    {"quant": "hip"},
]


@pytest.mark.parametrize(
    "pins", [*EVERY_KIND[:-1], pytest.param(EVERY_KIND[-1], marks=needs_compilers)]
)
@patched("any")
def test_unlisted_shapes_are_right_or_refused_by_name(pins):
    kernel = loaded(pinned(pins)).custom_kernel
    for shape in [(1, 32, 256), (37, 96, 768), (5, 64, 2560)]:
        data, expected = problem(*shape)
        assert torch.equal(kernel(data), expected)
    with pytest.raises(ValueError, match="320"):
        kernel(problem(4, 64, 320)[0])


@patched()
def test_a_pin_that_only_an_unlisted_shape_cannot_honour_is_fitted():
    shape = {"m": 4, "n": 64, "k": 1536}
    data, expected = problem(*shape.values())
    for pins in [{"backend": "aiter-a16wfp4", "block_k": 1024, "split_k": 2}, {"tile": "128x512"}]:
        assert torch.equal(loaded(pinned(pins, shape)).custom_kernel(data), expected)
        assert not findings()


@pytest.mark.parametrize("quant", ["triton", pytest.param("hip", marks=needs_compilers)])
@patched("any")
def test_our_quantisers_give_the_bytes_of_aiters(quant):
    quantise = getattr(loaded(pinned({"quant": quant})), f"quantise_with_{quant}")
    x = torch.cat([golden(f"{sample}.x").flatten() for sample in SAMPLES])
    x = torch.cat([x, x.new_zeros(-len(x) % 2048)]).view(-1, 2048).to(trace.mode.device)
    codes, scales = mxfp4.quantise(x)
    got = quantise(x)
    assert torch.equal(got[0], codes)
    assert torch.equal(got[1], mxfp4.shuffle_scales(scales, padding=0))


def test_every_kind_of_file_imports_just_what_it_uses(tmp_path):
    rules = [({"m": m}, pins) for m, pins in enumerate(EVERY_KIND, 1)]
    together = load_variant("mixed", WORKSPACE).with_pins(
        [(shape, {"backend": "aiter-asm"} | pins) for shape, pins in rules]
    )
    for index, variant in enumerate([together, *map(pinned, EVERY_KIND)]):
        (tmp_path / f"{index}.py").write_text(render_source(variant, WORKSPACE))
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F", tmp_path]
    result = subprocess.run(lint, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("pins", "reason"),
    [
        ({"tile": "32x128", "split_k": 2}, "silently ignores"),
        ({"tile": "256x256", "split_k": 2}, "bf16"),
        ({"split_k": "max"}, "bf16"),
        ({"tile": "128x512"}, "multiple of 512"),
        ({"tile": "48x128"}, "tile"),
        ({"backend": "aiter-a16wfp4", "split_k": 4}, "silently run 2"),
        ({"backend": "aiter-a16wfp4", "block_k": 1024, "split_k": 14}, "silently run 7"),
        ({"backend": "aiter-a16wfp4", "block_k": 128}, "256"),
        ({"backend": "aiter-a16wfp4", "block_n": 16}, "32"),
        ({"backend": "aiter-a16wfp4", "cache_modifier": ".cs"}, "cache_modifier"),
        ({"backend": "aiter-a16wfp4", "launch": "wrapper", "reduce_n": 16}, "16x64"),
    ],
)
def test_a_pin_that_aiter_would_not_honour_is_refused(pins, reason):
    with pytest.raises(UsageError, match=reason):
        pinned(pins, {"m": 16, "n": 2112, "k": 7168})


@pytest.mark.parametrize(("k", "reason"), [(512, "shrink it"), (1536, "fail to compile")])
def test_a_k_tile_must_divide_k(k, reason):
    with pytest.raises(UsageError, match=reason):
        pinned({"backend": "aiter-a16wfp4", "block_k": 1024}, {"k": k})


@pytest.mark.parametrize(
    ("pins", "codes"),
    [
        ({"backend": "aiter-a16wfp4", "block_n": 128}, {"a16-ragged-n"}),
        ({"backend": "aiter-a16wfp4", "group_m": 4}, {"a16-no-effect"}),
        ({"backend": "aiter-a16wfp4", "block_n": 64}, set()),
        ({"tile": "auto"}, {"asm-untuned"}),
        ({"tile": "32x128"}, set()),
    ],
)
def test_remarks(pins, codes):
    shape = {"m": 4, "n": 2880, "k": 512}
    policy = pinned(pins, shape).policy(shape)
    assert {remark.code for remark in policy.backend.remarks(policy.knobs, shape)} == codes


@pytest.mark.parametrize(
    ("k", "code"), [(7168, "a16-ragged-n"), (16384, "read-far-outside-tensor")]
)
def test_a_ragged_tile_fails_once_it_reads_far_enough_to_fault(k, code):
    shape = {"m": 4, "n": 2112, "k": k}
    policy = pinned({"backend": "aiter-a16wfp4", "block_n": 256}, shape).policy(shape)
    assert [remark.code for remark in policy.backend.remarks(policy.knobs, shape)] == [code]
