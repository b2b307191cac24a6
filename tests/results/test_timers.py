"""Times that different timers took are never pooled."""

import shutil

import pytest

from harness.errors import UsageError
from harness.problems.timers import Timer
from harness.results.history import Filter, by_score
from harness.results.ledger import CaseRecord, Run, append, read
from harness.results.recorded import recorded_sides
from harness.results.store import scan, values_of
from harness.workspace import Workspace
from tests.paths import DATA

RANKED, BENCHMARK, OLD = Timer().name, Timer(is_ranked=False).name, None


def ledger_of(tmp_path, *runs):
    workspace = Workspace(tmp_path)
    for target, timer, time_ns in runs:
        case = CaseRecord(case={"size": 4}, verdict="pass", mean_ns=time_ns)
        usual = {"command": "eval", "problem": "p", "device": "H100", "mode": "local"}
        own = {"target": target, "sha256": target * 64, "timer": timer, "score_ns": time_ns}
        append(workspace, Run(**usual, **own, verdict="pass", cases=[case]))
    return workspace, scan(workspace)


def compared(workspace, ledger):
    sides = recorded_sides(workspace, ledger, ["a" * 8, "b" * 8], Filter(), None).sides
    return [[run.score_ns for run in side.runs] for side in sides]


def test_the_fastest_runs_are_those_of_the_ranked_timer(tmp_path):
    runs = ("a", OLD, 11), ("a", RANKED, 263), ("b", RANKED, 20), ("b", BENCHMARK, 19)
    assert values_of(by_score(ledger_of(tmp_path, *runs)[1].entries), "score_ns") == [20, 263]


def test_files_are_compared_by_the_best_timer_that_both_have(tmp_path):
    old = ("a", OLD, 11), ("b", OLD, 12)
    assert compared(*ledger_of(tmp_path, *old, ("a", RANKED, 263))) == [[11], [12]]
    assert compared(*ledger_of(tmp_path, ("b", RANKED, 20))) == [[263], [20]]


def test_files_that_share_no_timer_are_not_compared(tmp_path):
    with pytest.raises(UsageError, match="not timed as the board does"):
        compared(*ledger_of(tmp_path, ("a", OLD, 11), ("b", RANKED, 20)))


def test_runs_that_name_no_timer_still_open(tmp_path):
    (tmp_path / "results" / "runs").mkdir(parents=True)
    shutil.copy(DATA / "ledger-format-1.jsonl", tmp_path / "results" / "runs")
    runs, skipped = read(Workspace(tmp_path))
    assert ({run.timer for run in runs}, skipped) == ({None}, [])
