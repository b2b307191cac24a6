"""Tuning with no GPU."""

from pathlib import Path

import pytest

from harness.results.ledger import CaseRecord, Run, append, policy_of, target_fields
from harness.targets import resolve_target
from harness.variants import load_variant
from harness.workspace import Workspace
from tests.fake_gpu import write_template

KNOBS = {"block": {"default": 1, "range": [2, 3, 4, 5, 6]}, "warps": {"default": 1, "range": [2]}}
WIDE_KNOBS = {name: {"default": 1, "range": list(range(1, 61))} for name in KNOBS}


@pytest.fixture
def batch(gpu, run):
    gpu.cards = 0
    return lambda *arguments: run("tune", "start", "--seed", 1, "--json", *arguments).json


def knobs_of(path):
    variant = load_variant(path, Workspace())
    return [variant.policy(case).knobs for case in variant.problem.benchmarks]


def upload(path, time_of, device="H100"):
    target = resolve_target(path, Workspace())
    cases = [
        CaseRecord(
            case=case, verdict="pass", policy=policy_of(target, case), mean_ns=time_of(knobs)
        )
        for case, knobs in zip(target.problem.benchmarks, knobs_of(path), strict=True)
    ]
    setting = {"command": "submit", "device": device, "mode": "benchmark", "verdict": "pass"}
    append(Workspace(), Run(**target_fields(target), **setting, cases=cases))


def test_each_variant_has_new_code_on_every_shape_and_none_spills(gpu, batch, tmp_path):
    result = "dict(code=block, spills=block == 3, fault=block == 4 and 'build')"
    write_template(tmp_path, result, KNOBS)
    first, second = batch("--batch", 2)["variants"], batch()["variants"]
    assert first + second == [f"variants/start-try-{number}.yaml" for number in (1, 2, 3)]
    for shape in zip(*map(knobs_of, first + second), strict=True):
        assert sorted(knobs.block for knobs in shape) == [2, 5, 6]
    assert batch()["variants"] == []
    assert {event for event, *_ in gpu.events} == {"trace"}


def test_code_that_was_uploaded_by_hand_is_not_proposed(batch, tmp_path):
    write_template(tmp_path, "dict(code=block)", KNOBS)
    Path("variants/mine.yaml").write_text("extends: start\ndefault: {block: 5}")
    upload("mine", lambda knobs: 1000)
    blocks = [knobs_of(path)[0].block for path in batch()["variants"]]
    assert sorted(blocks) == [2, 3, 4, 6]


@pytest.mark.parametrize(("device", "is_steered"), [("H100", True), ("B200", False)])
def test_the_boards_results_on_the_variants_gpu_steer(batch, tmp_path, device, is_steered):
    write_template(tmp_path, "dict(code=(block, warps))", WIDE_KNOBS)
    Path("variants/mine.yaml").write_text("extends: start\ndefault: {block: 50, warps: 50}")
    upload("mine", lambda knobs: 1000, device)
    proposed = [knobs for path in batch("--batch", 4)["variants"] for knobs in knobs_of(path)]
    assert (sum(knobs.block + knobs.warps > 60 for knobs in proposed) > 5) == is_steered


def test_a_real_batch_for_gfx950(run):
    Path("variants").mkdir()
    Path("variants/small.yaml").write_text(
        "problem: amd-mxfp4-mm\n"
        "default: {backend: triton-fused, block_n: 32, quant: hardware}\n"
        # With one row of tiles, group_m changes nothing.
        "tune: {group_m: [4], num_warps: [2]}\n"
    )
    case = "m: 4; n: 2880; k: 512"
    report = run("tune", "small", "--batch", 3, "--jobs", 1, "--case", case, "--json").json
    assert report["searches"][0]["trials"] == {"proposed": 2, "duplicate": 2}
    (path,) = report["variants"]
    assert knobs_of(path)[0].num_warps == 2


def test_the_starts_name_may_hold_the_banned_word(gpu, run, tmp_path):
    write_template(tmp_path, "dict(code=block)", KNOBS)
    Path("variants/stream-k.yaml").write_text("extends: start")
    result = run("tune", "stream-k", "--batch", 1, "--json")
    assert result.json["variants"] == ["variants/stream-k-try-1.yaml"]
    assert "warning" not in result.stderr


def test_a_shape_that_the_board_does_not_time_gets_a_warning(gpu, run, tmp_path):
    write_template(tmp_path, "dict(code=block)", KNOBS)
    result = run("tune", "start", "--batch", 1, "--case", "rows: 1; columns: 7")
    assert "does not time (rows: 1; columns: 7)" in result.stderr
