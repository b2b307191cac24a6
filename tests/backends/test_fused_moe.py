"""The fused-moe backend: its knobs, its dot-scaled kernels, and what both kinds compile to."""

import itertools
import re

import pytest
import torch

from harness import mxfp4
from harness.aiter_facts.moe_dispatch import FUSED_QUANTISER_TOKENS, Layer, default_choice
from harness.backends.fused_moe import BACKEND, FusedMoeKnobs
from harness.errors import UsageError
from harness.evaluate.session import Session
from harness.evaluate.upload_rules import check_upload
from harness.findings import Verdict
from harness.problems.moe_mxfp4 import PROBLEM
from harness.targets import resolve_target
from harness.variants import load_variant, render_source
from harness.workspace import BUNDLED, Workspace

WORKSPACE = Workspace(BUNDLED)
LARGEST = PROBLEM.benchmarks[-1]
SMALLEST = dict(zip(PROBLEM.shape_keys, (256, 256, 1, 1, 0, 2), strict=True)) | {"seed": 1}
ROUNDINGS = {"away": mxfp4.MOE_ACTIVATIONS, "even": mxfp4.MOE_WEIGHTS}


def case_of(*sizes):
    return dict(zip(PROBLEM.shape_keys, sizes, strict=True)) | {"seed": 1}


def source_of(name, *pins):
    return render_source(load_variant(name, WORKSPACE).with_pins(pins), WORKSPACE)


def groups_near_every_tie():
    """Every bf16 value of ten binades, beside largest values on either side of a scale's steps."""
    values = torch.arange(0x3C00, 0x40E0, dtype=torch.int16).view(torch.bfloat16)
    values = torch.cat([values, -values]).view(-1, 16)
    largest = torch.tensor([0, 1, 2.98, 3, 3.48, 3.5, 5.97, 6, 6.97, 7]).bfloat16()
    return torch.cat([torch.cat([values, top.expand_as(values)], 1) for top in largest])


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
    assert not re.search(rb"(import|from) aiter|nvrtc", target.source)


ROUND_A_FILE = """

@triton.jit
def round_kernel(x, rounded):
    places = tl.program_id(0) * 256 + tl.arange(0, 256)[None, :]
    values, scales = round_to_fp4(tl.load(x + places), {ties!r})
    values *= (scales << 23).to(tl.float32, bitcast=True)
    tl.store(rounded + places, values.reshape(1, 256))

layer = custom_kernel

def custom_kernel(data):
    x = torch.load({file!r}).to(data[0].device)
    rounded = torch.empty_like(x, dtype=torch.float32)
    round_kernel[(x.numel() // 256,)](x, rounded)
    torch.save(rounded.cpu(), {file!r} + ".rounded")
    return layer(data)
"""


@pytest.mark.parametrize("ties", ROUNDINGS)
def test_every_bf16_value_of_a_group_rounds_as_in_the_reference(session, ties):
    x, file = groups_near_every_tie(), str(session.folder / "x.pt")
    torch.save(x, file)
    source = source_of("moe-fused") + ROUND_A_FILE.format(ties=ties, file=file)
    result = session.verify(session.snapshot(source.encode()), SMALLEST, calls=1)
    assert result.verdict == Verdict.PASS, result.findings
    expected = mxfp4.dequantise(*mxfp4.quantise(x, ROUNDINGS[ties]))
    assert torch.equal(torch.load(file + ".rounded"), expected)


def test_the_rule_for_ties_is_aiters_choice_of_kernels():
    pytest.importorskip("cuda.bindings", reason="comes with torch's CUDA build")
    names = {}
    exec(source_of("moe-h100"), names)
    sizes = [256, 512, 768, 1792, 7168], [256, 1024], [8, 32, 256], [1, 8], [0, 1]
    for shape in itertools.product(*sizes, [1, 3, 8, 16, 1024, 1025]):
        layer, tokens = Layer.of(case_of(*shape)), shape[-1]
        quantised = "away" if tokens <= FUSED_QUANTISER_TOKENS else "even"
        rule = names["activation_ties"]
        ties = rule(tokens, layer.topk, layer.experts, layer.hidden, layer.inter)
        assert ties == (None if default_choice(layer).split > 1 else quantised), shape


def test_the_widest_wgmma_kernel_fits_its_registers():
    pytest.importorskip("cuda.bindings", reason="comes with torch's CUDA build")
    with Session(PROBLEM, "H100", device="cpu") as session:
        result = session.trace(session.snapshot(source_of("moe-h100").encode()), LARGEST)
    assert result.findings == []
    prepare, experts = result.launches
    assert (prepare.name, experts.name, experts.grid) == ("moe_prepare", "moe_experts", (132, 1, 1))
    # Short of registers, the compiler waits after every wgmma instead of after each batch.
    code = experts.compiled.assembly
    assert code.count("HGMMA") == 8 * (16 + 2 * 3)
    assert code.count("WARPGROUP.DEPBAR") == 8 * 1 + 8 * 2 + 3 * 4
    # The warps hand registers to each other, which hangs unless the launch has this many.
    assert experts.compiled.registers == 96


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"block_m": 8}, "block_m cannot be 8.*Nearest valid: 16"),
        ({"down_tiles": 5}, "the 56 tiles of dhidden. Nearest valid: 4, 7"),
    ],
)
def test_a_pin_that_cannot_be_honoured_is_refused(knobs, message):
    with pytest.raises(UsageError, match=message):
        source_of("moe-fused", (PROBLEM.benchmarks[0], knobs))


def test_wgmma_takes_every_knob_that_a_stored_variant_may_have():
    stored = {"block_m": 128, "extra_m": 32, "up_warps": 8, "down_stages": 4, "down_tiles": 8}
    source = source_of("moe-h100", (LARGEST, stored))
    assert "block_m=128, extra_m=24, down_tiles=8" in source
    remarks = BACKEND.remarks(FusedMoeKnobs(kernels="wgmma", **stored), LARGEST)
    assert [remark.message for remark in remarks] == [
        "up_warps has no effect on the wgmma kernels.",
        "down_stages has no effect on the wgmma kernels.",
        "extra_m acts as 24, since a block holds 152 tokens.",
    ]


@pytest.mark.parametrize("name", ["moe-fused", "moe-h100"])
def test_the_search_space_holds_the_shipped_tiles(name):
    variant = load_variant(name, WORKSPACE)
    for case in PROBLEM.benchmarks:
        values = variant.policy(case).values()
        for knob, tried in BACKEND.search_space(case, variant.gpu).items():
            assert values[knob] in tried, (case, knob)


def test_one_file_can_hold_both_kinds_of_kernel():
    source = source_of("moe-h100", (LARGEST, {"kernels": "dot-scaled"}))
    functions = re.findall(r"^def (\w+)", source, re.MULTILINE)
    assert len(functions) == len(set(functions))
    assert {"moe_layer", "scaled_moe", "wgmma_moe"} <= set(functions)
    assert source.count('kernels="dot-scaled"') == 1
