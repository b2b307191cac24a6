"""Tuning with no GPU."""

import shutil
from pathlib import Path

import pytest

from harness.evaluate.codes import CANNOT_RUN
from harness.evaluate.session import Session
from harness.results.ledger import CaseRecord, Run, append, policy_of, target_fields
from harness.targets import resolve_target
from harness.variants import load_variant
from harness.workspace import Workspace
from tests.fake_gpu import PROBLEM, write_template

KNOBS = {"block": {"default": 1, "range": [2, 3, 4, 5, 6]}, "warps": {"default": 1, "range": [2]}}
WIDE_KNOBS = {name: {"default": 1, "range": list(range(1, 61))} for name in KNOBS}
WHOLE_ROW = """
import torch
import triton
import triton.language as tl


@triton.jit
def norm(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    row, inside = tl.program_id(0) * columns + offsets, offsets < columns
    x = tl.load(x_ptr + row, mask=inside, other=0)
    scale = tl.rsqrt(tl.sum(x * x) / columns)
    tl.store(out_ptr + row, x * scale, mask=inside)


{{ table() }}


def custom_kernel(x):
    out = torch.zeros_like(x)
    norm[(len(x),)](x, out, x.shape[1], settings_for(*x.shape)["block"])
    return out
"""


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
    assert {event for event, *_ in gpu.events} == {"trace", "verify"}


def test_a_wrong_candidate_is_dropped_with_its_reason_and_replaced(gpu, run, tmp_path):
    write_template(tmp_path, "dict(code=block, fault=block in (2, 3, 4) and 'wrong')", KNOBS)
    result = run("tune", "start", "--batch", 3, "--seed", 1, "--json")
    assert (result.status, result.json["findings"]) == (0, [])
    for shape in zip(*map(knobs_of, result.json["variants"]), strict=True):
        assert sorted(knobs.block for knobs in shape) == [5, 6]
    assert [search["trials"]["failed"] for search in result.json["searches"]] == [3, 3]
    assert result.stderr.count("is dropped: [mismatch] rows:") == 6


def test_a_shared_knob_must_be_right_on_the_tests_too(batch, tmp_path):
    body = "def behaviour(rows, columns):\n    block = {{ block }}\n    return RESULT"
    result = "dict(code=block, fault=block > 2 and rows < 3 and 'wrong')"
    write_template(tmp_path, result, {"block": KNOBS["block"]}, body)
    assert [knobs_of(path)[0].block for path in batch()["variants"]] == [2]


def test_a_candidate_that_cannot_be_checked_is_written_and_said_to_be_so(gpu, run, tmp_path):
    knobs = {"block": {"default": 1, "range": [2, 3]}, "warps": 1}
    write_template(tmp_path, "dict(code=block, fault=block == 3 and 'large')", knobs)
    result = run("tune", "start", "--batch", 2, "--case", "rows: 64; columns: 8192")
    [large] = [path for path in Path("variants").glob("*try*") if knobs_of(path)[1].block == 3]
    assert result.status == 3 and result.stdout.count("Wrote") == 2
    assert f"unchecked [out-of-memory] {large.stem}: rows: 64" in result.stdout
    assert "right results" not in result.stdout
    assert result.stdout.endswith("submit start-try-1 start-try-2 --mode benchmark --wait\n")


def test_a_wrong_start_gives_no_batch(gpu, run, tmp_path):
    write_template(tmp_path, "dict(code=block, fault='wrong')", KNOBS)
    result = run("tune", "start", "--batch", 1, "--json")
    assert (result.status, result.json["variants"]) == (1, [])
    assert result.json["findings"][0]["code"] == "mismatch"


def test_a_real_candidate_whose_block_is_too_short_for_a_row_is_dropped(run):
    Path("variants").mkdir()
    Path("variants/whole-row.py.j2").write_text(WHOLE_ROW)
    Path("variants/start.yaml").write_text(
        f"problem: {PROBLEM}\ntemplate: whole-row.py.j2\n"
        "knobs: {block: {default: 128, range: [32, 256]}}"
    )
    report = run("tune", "start", "--batch", 2, "--case", "rows: 2; columns: 100", "--json").json
    [path] = report["variants"]
    assert load_variant(path, Workspace()).policy({"rows": 2, "columns": 100}).knobs.block == 256
    assert report["searches"][0]["first_fault"].startswith("[mismatch]")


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


def test_triton_candidates_are_written_in_the_order_of_their_code(gpu, run, tmp_path):
    knobs = {"block": {"default": 1, "range": list(range(2, 10))}, "warps": 1}
    result = "dict(code=block, instructions=500 * abs(4 * block - 27), spills=block == 8)"
    write_template(tmp_path, result, knobs)
    gpu.cards = 0
    done = run("tune", "start", "--batch", 2, "--json", "--case", "rows: 256; columns: 1024")
    assert [knobs_of(path)[0].block for path in done.json["variants"]] == [7, 6]
    assert "compiled 8 candidates, and ranked 7" in done.stderr and "µs" not in done.stderr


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


def test_a_benchmark_that_the_board_does_not_run_is_not_checked(gpu, run, tmp_path):
    task = shutil.copytree(PROBLEM, tmp_path / "last") / "task.yml"
    task.write_text(task.read_text().replace("ranking_by: geom", "ranking_by: last"))
    shared = "def behaviour(rows, columns): return dict(code={{ block }})"
    write_template(tmp_path, "", {"block": KNOBS["block"]}, shared)
    start = Path("variants/start.yaml")
    start.write_text(start.read_text().replace(str(PROBLEM), "last"))
    assert run("tune", "start", "--batch", 1).status == 0
    assert {case["rows"] for event, _, _, case in gpu.events if event == "verify"} == {1, 33, 64}


def test_a_start_that_is_unchecked_or_spills_gets_a_batch(gpu, run, tmp_path, monkeypatch):
    gpu.cards, trace = 0, gpu.trace

    def unchecked(session, path, case):
        result = trace(session, path, case)
        result.add(CANNOT_RUN("it needs tensor cores"))
        return result

    monkeypatch.setattr(Session, "trace", unchecked)
    write_template(tmp_path, "dict(code=(block, warps), spills=4, fault='large')", KNOBS)
    result = run("tune", "start", "--batch", 2, "--json")
    assert (result.status, len(result.json["variants"])) == (3, 2)
