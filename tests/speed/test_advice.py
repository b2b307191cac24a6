from dataclasses import replace
from pathlib import Path

import pytest

from harness.gpus import GPUS, KIB
from harness.speed.advice import Hints, advise
from harness.speed.changes import figure_changes
from harness.trace import Compiled, Launch
from tests.in_process import run_command

GPU = GPUS["MI355X"]
CONSTANTS = {"BLOCK_SIZE_M": "64", "BLOCK_SIZE_K": "256", "SPLIT_K": "2", "num_stages": "2"}


def kernel(blocks=1024, load="dwordx4", others=30, loop=True, name="gemm", constants=(), **figures):
    """A healthy launch, but for the arguments. Its loop is of unknown length."""
    body = [f"buffer_load_{load} v0, v1"] * 8 + ["v_mfma_f32 a0"] * 4 + ["v_add_f32 v0"] * others
    assembly = "\n".join([".Loop:", *body, "s_cbranch_scc1 .Loop" * loop, "s_endpgm"])
    compiled = replace(Compiled("gfx950", "", assembly, 100, 0, 0, 4, threads=256), **figures)
    return Launch("triton", name, {}, (blocks,), compiled, CONSTANTS | dict(constants))


def test_a_healthy_kernel_gets_no_advice():
    assert advise([kernel()], GPU) == []


@pytest.mark.parametrize(
    ("launch", "limit", "evidence", "knob"),
    [
        (kernel(96), "underfilled", "96 blocks for 256 CUs", "BLOCK_SIZE_M, or raise SPLIT_K"),
        (kernel(264), "ragged", "264 blocks for 256 CUs", "BLOCK_SIZE_M"),
        (kernel(1040), "ragged", "1,040 blocks, 1,024 at a time", "BLOCK_SIZE_M"),
        (kernel(spills=40), "spills", "40 registers", "BLOCK_SIZE_K"),
        (kernel(spills=40, constants={"waves_per_eu": "4"}), "spills", "40", "waves_per_eu"),
        (kernel(shared_bytes=96 * KIB), "occupancy", "4 waves on each CU", "num_stages"),
        (kernel(occupancy=1, constants={"waves_per_eu": "1"}), "occupancy", "4", "waves_per_eu"),
        (kernel(occupancy=1, registers=400), "occupancy", "400 registers", "num_warps"),
        (kernel(load="ushort"), "narrow-loads", "8 of 8 loads in the loop take 2 bytes", "16"),
        (kernel(others=391), "instructions", "100 for each matrix", "raise BLOCK_SIZE_M"),
    ],
)
def test_each_limit_is_named_with_its_figure_and_a_knob(launch, limit, evidence, knob):
    [advice] = advise([launch], GPU)
    assert advice.limit == limit and evidence in advice.evidence and knob in advice.remedy


def test_a_kernel_shorter_than_its_launch_has_nothing_to_gain():
    assert advise([kernel(4, load="ubyte", others=400, loop=False)], GPU) == []


def test_a_further_launch_counts_only_beside_a_short_kernel():
    tail = kernel(16, loop=False, name="sum")
    [advice] = advise([kernel(256, loop=False), tail], GPU)
    assert (advice.kernel, advice.limit) == ("sum", "launch") and "SPLIT_K of 1" in advice.remedy
    assert advise([kernel(256_000, loop=False), tail], GPU) == []
    assert [one.evidence for one in advise([tail] * 20, GPU)] == ["launched 20 times"]


def test_a_last_sum_of_unknown_length_is_not_called_underfilled():
    assert advise([kernel(1024), kernel(1, load="dword", name="sum")], GPU) == []


def test_a_kernel_is_judged_by_its_largest_launch():
    assert advise([kernel(1024), kernel(3)], GPU) == []


def test_a_variant_is_told_of_its_own_knobs():
    hints = Hints(["block_m", "split_k"], {"narrow-loads": "Shuffle B."})
    remedies = [one.remedy for one in advise([kernel(96, load="ubyte")], GPU, hints)]
    assert remedies == ["Make more blocks: lower block_m, or raise split_k.", "Shuffle B."]


def test_a_native_kernel_is_told_of_nothing_that_only_triton_has():
    compiled = replace(kernel(load="dword").compiled, threads=None)
    launch = Launch("hip", "gemm", {}, (8, 4, 1), compiled, block=(16, 16, 1))
    underfilled, narrow = advise([launch], GPU)
    assert underfilled.evidence == "32 blocks for 256 CUs" and "float4" in narrow.remedy
    assert [one.limit for one in advise([replace(launch, grid=None)], GPU)] == ["narrow-loads"]


def test_diff_matches_kernels_by_name_and_shows_what_changed():
    before = [kernel(96, spills=40)]
    after = [kernel(16, name="quantise"), kernel(1024, registers=90)]
    assert figure_changes(before, after) == [
        "launches 1 -> 2",
        "gemm: registers 100 -> 90, spills 40 -> 0, limits spills/underfilled -> none",
    ]
    assert figure_changes(before, [kernel(target="gfx942")]) == []


def test_check_advises_on_a_real_kernel_and_still_passes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("wide.yaml").write_text(
        "problem: amd-mxfp4-mm\ndefault: {backend: triton-fused, block_n: 32}\n"
    )
    result = run_command(capsys, "check", "wide.yaml", "--case", "m: 16; n: 2112; k: 7168")
    assert result.status == 0
    assert (
        "slow [underfilled] fused_gemm_kernel: Make more blocks: lower block_n, or raise split_k.\n"
        "    66 blocks for 256 CUs (m: 16; n: 2112; k: 7168)\n"
    ) in result.stdout
