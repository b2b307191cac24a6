import math
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from benchmarks.ledger_trust import Board, compare_rates, false_gains
from harness import api
from harness.evaluate.records import CaseResult
from harness.findings import Finding, Severity
from harness.results.ledger import CaseRecord, Run, append, policy_of, target_fields
from harness.results.same_code import launch_digests, launch_key, remember_launches
from harness.targets import resolve_target
from harness.trace import Launch
from harness.workspace import BUNDLED, Workspace
from tests.paths import ROOT

FUSED = "problem: amd-mxfp4-mm\ndefault: {backend: triton-fused}\n"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("variants").mkdir()


def upload(name, times, mode="benchmark"):
    target = resolve_target(name, Workspace())
    cases = [
        CaseRecord(case=case, verdict="pass", policy=policy_of(target, case), mean_ns=time)
        for case, time in zip(target.problem.benchmarks, times, strict=False)
    ]
    setting = {"command": "submit", "device": "MI355X", "mode": mode, "verdict": "pass"}
    append(Workspace(), Run(**target_fields(target), **setting, cases=cases), target.source)
    return target


def variant(name, times, change=""):
    Path(f"variants/{name}.yaml").write_text(FUSED + change)
    return upload(name, times)


def on_first_shape(group_m):
    return f"shapes: [{{when: {{m: 4}}, group_m: {group_m}}}]"


def hand_written(name, times, tiles, text="", mode="benchmark", **traced):
    Path(f"{name}.py").write_text(f"#!POPCORN leaderboard amd-mxfp4-mm\n# {name} {text}")
    target = upload(f"{name}.py", times, mode)
    results = [
        CaseResult(case, **{"launches": [Launch("aiter", "gemm", {"tile": tile})]} | traced)
        for case, tile in zip(target.problem.benchmarks, tiles, strict=False)
    ]
    remember_launches(target, results)
    return target


def compared(*names):
    return api.compare(*names, ledger=True).comparisons[0]


def test_with_the_boards_noise_equals_are_seldom_told_apart_and_five_per_cent_is_found():
    # `python -m benchmarks.ledger_trust` has the rates from more ledgers, and with a history.
    false, false_by_shape, found = compare_rates(Board(), earlier=0, ledgers=300)
    assert false <= 0.01 and false_by_shape <= 0.01 and found >= 0.9
    assert false_gains(Board(), parent_runs=30, rivals=36, ledgers=200) <= 0.01


def test_unchanged_shapes_are_the_same_and_pool_the_runs_of_every_variant():
    variant("a", [100, 100])
    variant("b", [90, 104], on_first_shape(2))
    variant("c", [120, 102], on_first_shape(4))
    result = compared("a", "b")
    changed, unchanged = result.shapes
    assert (changed.outcome, changed.runs, changed.same_code) == ("faster", (1, 1), False)
    assert (unchanged.outcome, unchanged.runs, unchanged.same_code) == ("same", (3, 3), True)
    assert unchanged.baseline_ns == unchanged.other_ns == pytest.approx(102, rel=1e-3)
    assert result.geomean.ratio.value == pytest.approx(math.sqrt(0.9))
    assert result.geomean.ratio.high == pytest.approx(math.sqrt(changed.ratio.high))


@pytest.mark.parametrize("change", ["env", "template"])
def test_an_equal_policy_is_other_code_under_another_env_or_template(change):
    variant("a", [100])
    if change == "template":
        Path("templates").mkdir()
        Path("templates/frame.py.j2").write_text(
            (BUNDLED / "templates/frame.py.j2").read_text() + "pass"
        )
    variant("b", [90], "env: {FLAG: 1}" if change == "env" else "notes: b")
    first = Path("results/sources").iterdir()
    old = next(
        path.stem for path in first if path.read_bytes() == Path("submissions/a.py").read_bytes()
    )
    assert compared(old, "b").shapes[0].outcome == "faster"


@pytest.mark.parametrize(
    ("noise", "gained", "verdict"), [(0.003, 96.5, "faster"), (0.05, 92, "cannot tell")]
)
def test_the_noise_is_learned_from_the_shapes_that_other_uploads_left_alone(noise, gained, verdict):
    draw = partial(random.Random(0).lognormvariate, 0, noise)
    variant("a", [100, 100], "shapes: [{when: {m: 16}, group_m: 2}]")
    variant("b", [100, gained], "shapes: [{when: {m: 16}, group_m: 3}]")
    assert compared("a", "b").shapes[1].outcome != verdict
    for number in range(30):
        variant(f"other{number}", [100 + number, 100 * draw()], on_first_shape(2 + number))
    assert compared("a", "b").shapes[1].outcome == verdict


def test_the_uploads_that_are_said_to_decide_do_so_and_go_to_the_file_with_fewer():
    for _ in range(6):
        variant("a", [100])
    variant("b", [97.5], on_first_shape(2))
    row = compared("a", "b").shapes[0]
    assert (row.outcome, row.to_decide) == ("cannot tell", (0, 1))
    assert row.reason == "about 1 more upload would decide: 1 of b"
    upload("b", [97.5])
    assert compared("a", "b").shapes[0].outcome == "faster"


def test_equal_launches_count_as_the_same_code_only_while_the_times_agree():
    hand_written("a", [100, 100, 100, 100], "wwww")
    hand_written("b", [102, 102, 91.5, 50], "wxww")
    rows = compared("a.py", "b.py").shapes
    assert [row.same_code for row in rows] == [True, False, False, False]
    assert [rows[0].outcome, rows[3].outcome] == ["same", "faster"]
    assert all("host" in row.reason for row in rows[2:])


def test_launches_for_the_boards_gpu_say_nothing_of_a_local_card():
    hand_written("a", [100], "w", mode="local")
    hand_written("b", [101], "w", mode="local")
    assert not compared("a.py", "b.py").shapes[0].same_code


@pytest.mark.parametrize(
    "doubt",
    [
        {"text": "triton.autotune"},
        {"torch_calls": ["matmul()"]},
        {"findings": [Finding("cannot-run", Severity.UNCHECKED, "")]},
        {"launches": [Launch("triton", "torch.compile:f")]},
        {"launches": []},
    ],
)
def test_launches_that_may_not_be_all_of_the_work_are_not_kept(doubt):
    assert launch_digests(Workspace(), hand_written("a", [100], "w").sha256)
    assert not launch_digests(Workspace(), hand_written("b", [100], "w", **doubt).sha256)


def test_reports_with_no_source_are_never_taken_for_one_file():
    case = CaseRecord(case={"n": 1}, verdict="pass", mean_ns=100)
    one = Run(
        command="import", target="x", problem="p", device="d", mode="benchmark", verdict="pass",
        cases=[case], id="aaaaaaaa",
    )  # fmt: skip
    append(Workspace(), one)
    append(Workspace(), replace(one, id="bbbbbbbb", cases=[replace(case, mean_ns=50)]))
    assert compared("aaaaaaaa", "bbbbbbbb").geomean.outcome == "faster"


def test_ranked_uploads_with_only_scores_are_compared_by_both_of_them():
    for number, (name, score) in enumerate([("a", 100), ("b", 97)], 1):
        run = Run(
            command="import", target=name, problem="p", device="d", mode="leaderboard",
            verdict="pass", score_ns=score, submission_id=number,
        )  # fmt: skip
        append(Workspace(), run)
        append(Workspace(), replace(run, id=f"secret-{name}", secret=True))
    row = compared("a", "b").geomean
    assert (row.runs, row.ratio.value) == ((2, 2), pytest.approx(0.97))
    assert row.reason.startswith("by the board's score; about 1 more upload")


def test_an_own_template_is_the_same_code_only_with_equal_formulas_and_times():
    Path("variants/own.py.j2").write_text("{{ table() }}")
    for name, formula, times in [("a", 2, [100, 100]), ("b", 2, [101, 70]), ("c", 3, [101, 100])]:
        Path(f"variants/{name}.yaml").write_text(
            f"problem: amd-mxfp4-mm\ntemplate: own.py.j2\nnotes: {name}\n"
            f"knobs: {{block: 1, steps: {{formula: block * {formula}}}}}"
        )
        upload(name, times)
    assert [row.outcome for row in compared("a", "b").shapes] == ["same", "faster"]
    assert not any(row.same_code for row in compared("a", "c").shapes)


def test_the_digests_that_a_release_stored_still_open():
    Path("results/launches").mkdir(parents=True)
    Path("results/launches/abc.json").symlink_to(ROOT / "tests/data/launches-0.2.0.json")
    digests = launch_digests(Workspace(), "abc")
    assert len(digests) == 3
    assert digests[launch_key("grayscale_v2", "H100", {"size": 256})] == "f9ad8977367b52ad"
