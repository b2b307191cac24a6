"""Whole evaluations that find an earlier one's launches on disk."""

import pytest

from harness.emulate.tiles.memo.store import Store
from harness.evaluate import case
from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.in_process import run_command
from tests.paths import DATA, ROW_NORM

CASE = {"rows": 5, "columns": 1000, "seed": 2}


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.delenv("KETTLE_REUSE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kettle/launches"


def verify(name):
    problem = find_problem(str(ROW_NORM))
    with Session(problem, problem.gpus[0]) as session:
        return session.verify(session.snapshot((DATA / f"cases/{name}.py").read_bytes()), CASE)


def test_a_race_fails_after_its_right_twin_and_when_it_is_reused():
    assert verify("rn_split_ok").verdict == "pass"
    first, second = verify("rn_split_rmw_race_bad"), verify("rn_split_rmw_race_bad")
    assert (first.findings[0].code, first.findings) == ("race", second.findings)
    assert second.reused_launches > first.reused_launches


def test_later_calls_are_planned_by_the_time_that_a_call_takes_without_reuse(cache, monkeypatch):
    verify("rn_one_ok")
    store = Store(cache)
    for file in list(cache.iterdir()):
        outcome = store.read(file.name)
        vars(outcome)["seconds"] = 100
        store.write(file.name, outcome)
    times = []
    monkeypatch.setattr(case.LaterCalls, "check", lambda *arguments: times.append(arguments[3]))
    verify("rn_one_ok")
    assert times[0] > 100


def test_the_output_says_what_was_reused_and_how_to_stop_it(capsys, monkeypatch):
    file, spec = DATA / "cases/rn_one_ok.py", "rows: 5; columns: 1000"
    command = "eval", file, "--problem", ROW_NORM, "--case", spec
    assert "Reused" not in run_command(capsys, *command).stdout
    assert "Reused the results of 2 launches" in run_command(capsys, *command).stdout
    assert run_command(capsys, *command, "--json").json["cases"][0]["reused_launches"] == 2
    monkeypatch.setenv("KETTLE_REUSE", "0")
    assert "Reused" not in run_command(capsys, *command).stdout
