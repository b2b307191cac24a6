import itertools
from pathlib import Path

import pytest

from harness.files import content_hash
from harness.results.ledger import CaseRecord, Run, append, read
from harness.workspace import Workspace
from tests.fake_gpu import DEVICE, PROBLEM


def a_file(name, behaviour):
    Path(f"{name}.py").write_text(f"def behaviour(rows, columns):\n    return {behaviour}\n")
    return f"{name}.py"


def verdicts(comparison):
    return [row["verdict"] for row in [*comparison["cases"], comparison["geomean"]]]


@pytest.fixture
def compare(gpu, run):
    return lambda *arguments: run("compare", "--problem", PROBLEM, *arguments)


def test_each_shape_gets_its_own_verdict_and_a_slowdown_its_exit_status(compare):
    a = a_file("a", "{'ns': 1000}")
    b = a_file("b", "{'ns': 900 if rows == 256 else 1000}")
    result = compare(a, b, a_file("c", "{'ns': 1030}"), "--json")
    faster, slower = result.json["comparisons"]
    assert verdicts(faster) == ["faster", "same", "faster"]
    assert verdicts(slower) == ["slower"] * 3
    low, high = slower["geomean"]["interval"]
    assert low < 1.03 < high
    assert (result.status, compare(a, b).status) == (1, 0)


def test_noise_between_processes_is_not_taken_for_a_difference(gpu, compare):
    gpu.process_noise = 0.03
    a = a_file("a", "{'ns': 1000}")
    results = [compare(a, a, "--json").json["comparisons"][0] for _ in range(20)]
    assert [verdicts(result)[-1] for result in results].count("cannot tell") >= 19


def test_files_take_turns_each_in_processes_of_its_own_and_are_checked_first(gpu, compare):
    compare(a_file("a", "{'ns': 1}"), a_file("b", "{'ns': 2}"), "--runs", 3)
    assert len({(session, path) for _, session, path, _ in gpu.events}) == 6
    assert len({session for _, session, _, _ in gpu.events}) == 6
    for index, (event, *what) in enumerate(gpu.events):
        assert event == "verify" or ("verify", *what) in gpu.events[:index]
    turns = [session for event, session, _, _ in gpu.events if event == "race"]
    assert max(len(list(same)) for _, same in itertools.groupby(turns)) <= 2
    runs, _ = read(Workspace())
    assert [(run.target, run.command, run.device) for run in runs] == [
        ("a", "compare", DEVICE),
        ("b", "compare", DEVICE),
    ]
    assert len(runs[0].cases[0].samples_ns) >= 3 * 20


@pytest.mark.parametrize("fault", ["wrong", "crash", "hang"])
def test_a_failing_file_gets_no_ratio(compare, fault):
    bad = a_file("bad", f"{{'ns': 1, 'fault': '{fault}' if rows == 64 else None}}")
    result = compare(a_file("a", "{'ns': 1000}"), bad, "--json")
    assert (result.status, result.json["comparisons"]) == (1, [])
    assert result.json["findings"][0]["place"].startswith("bad (rows: 64")
    assert fault == "crash" or result.json["findings"][0]["message"] == "bad.py:1: planted"
    assert [(run.target, run.verdict) for run in read(Workspace())[0]] == [("bad", "fail")]


def test_emulated_work_is_never_timed(compare):
    result = compare(a_file("a", "{'ns': 9}"), a_file("b", "{'ns': 1, 'emulated': True}"))
    assert result.status == 3
    assert "b: emulated here" in result.stdout and "faster" not in result.stdout


def record(name, mean_ns, source=b"", device="MI355X", mode="benchmark", verdict="pass"):
    case = CaseRecord(case={"rows": 1, "seed": 1}, verdict="pass", mean_ns=mean_ns, error_ns=0.01)
    sha256 = None if source is None else content_hash(source or name.encode())
    fields = {"target": name, "sha256": sha256, "device": device, "mode": mode, "verdict": verdict}
    run = Run(command="submit", problem="row-norm", cases=[case], **fields)
    append(Workspace(), run)
    return run


def test_without_a_gpu_the_ledger_answers(gpu, compare):
    gpu.cards = 0
    for mean in (100, 101, 99, 100):
        record("a.py", mean, Path(a_file("a", "1")).read_bytes())
        record("b.py", mean * 0.9, Path(a_file("b", "2")).read_bytes())
    record("b.py", 5000, Path("b.py").read_bytes(), verdict="fail")
    record("b.py", 5000, b"what b.py once was")
    result = compare("a.py", "b.py", "--json").json
    assert (result["live"], result["device"], result["mode"]) == (False, "MI355X", "benchmark")
    assert result["comparisons"][0]["geomean"]["ratio"] == pytest.approx(0.9)
    assert verdicts(result["comparisons"][0]) == ["faster", "faster"]


@pytest.mark.parametrize("elsewhere", [{"device": "H100"}, {"mode": "leaderboard"}])
def test_devices_and_modes_are_never_mixed(run, elsewhere):
    record("a", 100)
    record("b", 50, **elsewhere)
    result = run("compare", "--ledger", "a", "b")
    assert result.status == 2 and "share no passing, timed run" in result.stderr
    record("a", 25, **elsewhere)
    record("b", 50)
    ((option, value),) = elsewhere.items()
    assert f"Choose one with --{option}" in run("compare", "--ledger", "a", "b").stderr
    chosen = run("compare", "a", "b", f"--{option}", value, "--json").json
    assert chosen["comparisons"][0]["geomean"]["ratio"] == pytest.approx(2)


@pytest.mark.parametrize("sources", [(b"old", b"new"), (None, None)])
def test_a_name_that_stood_for_several_files_must_be_narrowed(run, sources):
    first, second = record("a", 100, sources[0]), record("a", 50, sources[1])
    assert "kettle history a" in run("compare", "--ledger", "a", "a").stderr
    result = run("compare", "--ledger", (first.sha256 or first.id)[:8], second.id[:8], "--json")
    assert verdicts(result.json["comparisons"][0]) == ["faster", "faster"]


def test_names_that_only_the_ledger_knows_need_no_flag(gpu, run):
    old, _ = record("a", 100), record("imported", 50, None)
    result = run("compare", old.sha256[:8], "imported", "--json").json
    assert result["comparisons"][0]["geomean"]["ratio"] == pytest.approx(0.5)
    assert "no variant 'absent'" in run("compare", "a", "absent").stderr


def test_a_broken_variant_does_not_stand_for_its_earlier_self(run):
    record("a", 100), record("b", 50)
    Path("variants").mkdir()
    Path("variants/b.yaml").write_text("extends: gone")
    result = run("compare", "--ledger", "a", "b")
    assert result.status == 2 and "b.yaml:1" in result.stderr


def test_a_faster_file_that_failed_another_stage_is_named(run):
    record("a", 100), record("b", 50), record("b", 50, mode="leaderboard", verdict="fail")
    (warning,) = run("compare", "--ledger", "a", "b", "--json").json["warnings"]
    assert warning.startswith("b: this source got `fail`")


def test_a_shape_that_was_never_timed_is_refused(run):
    record("a", 100), record("b", 50)
    assert run("compare", "--ledger", "a", "b", "--case", "rows: 1").status == 0
    result = run("compare", "--ledger", "a", "b", "--case", "rows: 2")
    assert result.status == 2 and "Did you mean 'rows: 1'?" in result.stderr
