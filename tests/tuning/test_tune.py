import math
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
import yaml

from harness.api.tuning import NOTHING_WRITTEN
from harness.durations import parse_duration
from harness.errors import UsageError
from harness.problems.rules import Timer
from harness.results.ledger import read
from harness.tuning.proposals import Proposer
from harness.tuning.storage import Database
from harness.tuning.study import Result, Status, Study
from harness.workspace import Workspace
from tests.fake_gpu import PROBLEM, write_template
from tests.paths import DATA

KNOBS = {"block": {"default": 1, "range": [1, 2, 3, 4]}, "warps": {"default": 1, "range": [1, 2]}}
WIDE, TALL = {"rows": 64, "columns": 8192}, {"rows": 256, "columns": 1024}
SHARED = """
def behaviour(rows, columns):
    block, warps = {{ block }}, {{ warps }}
    return RESULT
"""


def tuned(run, *arguments):
    result = run("tune", "start", "--trials", 99, "--seed", 1, "--json", *arguments)
    paths = result.json["variants"]
    assert result.status == (0 if paths else NOTHING_WRITTEN), result
    return result.json, paths and yaml.safe_load(Path(paths[0]).read_text())


def test_only_gains_beyond_noise_are_pinned(gpu, run, tmp_path):
    cost = "1000 + 300 * abs(block - 3) + 200 * (warps - 1) if rows == 64 else 1000 - block / 9"
    write_template(tmp_path, f"dict(code=(block, warps), ns={cost})", KNOBS)
    report, variant = tuned(run)
    assert report["variants"] == ["variants/start-tuned.yaml"]
    assert (variant["extends"], variant["shapes"]) == ("start", [{"when": WIDE, "block": 3}])
    assert [search["trials"] for search in report["searches"]] == [{"timed": 8}] * 2
    assert [run.target for run in read(Workspace())[0]] == ["start", "start-tuned"]
    assert run("compare", "start", "start-tuned").stdout.count("faster") == 2


def test_a_lucky_trial_does_not_win(gpu, run, tmp_path):
    result = "dict(code=(block, warps), ns=1000 * block * warps, lucky_ns=1000 / block)"
    write_template(tmp_path, result, KNOBS)
    assert tuned(run)[0]["variants"] == []


def test_bad_and_repeated_candidates_are_dropped_and_the_search_goes_on(gpu, run, tmp_path):
    fault = "{3: 'wrong', 4: 'hang', 5: 'crash', 6: 'build'}.get(block)"
    knobs = KNOBS | {"block": {"default": 1, "range": [2, 3, 4, 5, 6]}}
    write_template(tmp_path, f"dict(code=block, ns=1000 / block, fault={fault})", knobs)
    report, variant = tuned(run, "--case", "rows: 64; columns: 8192")
    counts = {"timed": 2, "failed": 3, "rejected": 2, "duplicate": 5}
    assert report["searches"][0]["trials"] == counts
    assert sorted(code for _, code, *_ in gpu.trials()) == ["1", "2", "5"]
    assert variant["shapes"][0]["block"] == 2


def test_a_shared_knob_is_searched_once_and_must_pass_the_tests_too(gpu, run, tmp_path):
    result = "dict(code=(block, warps), ns=999 * warps / block, fault=block > 3 > rows and 'wrong')"
    write_template(tmp_path, result, KNOBS, SHARED)
    report, variant = tuned(run)
    assert [search["spec"] for search in report["searches"]] == ["all shapes"]
    assert variant["default"] == {"block": 3} and "shapes" not in variant


def test_shared_and_per_shape_knobs_go_together(gpu, run, tmp_path):
    body = "{{ table() }}\n" + SHARED.replace("{{ warps }}", 'settings_for(rows, columns)["warps"]')
    cost = "1000 / block * (warps if rows == 64 else 1 / warps)"
    write_template(tmp_path, f"dict(code=(block, warps), ns={cost})", KNOBS, body)
    _, variant = tuned(run)
    assert (variant["default"], variant["shapes"]) == ({"block": 4}, [{"when": TALL, "warps": 2}])


def test_a_board_that_ranks_its_last_case_is_tuned_on_that_alone(gpu, run, tmp_path):
    write_template(tmp_path, "dict(code=(block, warps), ns=1000 / block)", KNOBS)
    task = shutil.copytree(PROBLEM, tmp_path / "last") / "task.yml"
    task.write_text(task.read_text().replace("geom", "last"))
    start = tmp_path / "variants" / "start.yaml"
    start.write_text(start.read_text().replace(str(PROBLEM), "../last"))
    assert [rule["when"] for rule in tuned(run)[1]["shapes"]] == [WIDE]


def test_the_result_is_for_the_card_that_it_was_tuned_on(gpu, run, tmp_path):
    write_template(tmp_path, "dict(code=block, ns=1000 / block)", KNOBS, more="gpu: MI355X")
    assert tuned(run)[1]["gpu"] == "H100"


def test_every_card_works_and_the_trial_budget_counts_earlier_commands(gpu, run, tmp_path):
    gpu.cards, gpu.pause_s = 2, 0.05
    write_template(tmp_path, "dict(code=(block, warps), ns=1000 / block / warps)", KNOBS)
    assert tuned(run, "--trials", 4)[0]["candidates"] == 6
    report, _ = tuned(run, "--trials", 6)
    assert (report["candidates"], report["variants"]) == (4, ["variants/start-tuned-2.yaml"])
    assert set(Counter(card for *_, card in gpu.trials())) == {"0", "1"}


def test_proposals_close_in_on_the_fastest_point():
    def distance(point):
        return sum(abs(a - b) for a, b in zip(point, (7, 2, 8, 5), strict=True))

    proposer, times = Proposer({knob: list(range(10)) for knob in "abcd"}, (0,) * 4, seed=0), {}
    for _ in range(90):
        point = proposer.propose(times, lambda point: point not in times)
        times[point] = math.inf if point[0] == 9 else 1 + distance(point)
    assert min(map(distance, times)) <= 1  # By chance, one search in 13 comes so near.


def test_the_search_ends_with_its_time(gpu, run, tmp_path):
    gpu.pause_s = 0.2
    write_template(tmp_path, "dict(code=(block, warps), ns=1000)", KNOBS)
    assert tuned(run, "--budget", "2s")[0]["candidates"] <= 5


def test_a_point_is_claimed_once_until_it_is_released(tmp_path):
    ours, theirs = (Study(Database(Workspace(tmp_path)), {}, {"block": [1, 2]}) for _ in range(2))
    trial = theirs.claim((1,))
    assert ours.claim((1,)) is None
    theirs.release(trial)
    ours.finish(ours.claim((1,)), (1,), Result(Status.TIMED, 5))
    assert theirs.claim((1,)) is None
    assert theirs.finished == {(1,): Result(Status.TIMED, 5)}


@pytest.mark.parametrize(
    ("fault", "status"), [("fault='wrong'", 1), ("emulated=True", 3), ("fault='large'", 3)]
)
def test_a_start_that_does_not_pass_ends_the_search(gpu, run, tmp_path, fault, status):
    write_template(tmp_path, f"dict(code=block, ns=1, {fault})", KNOBS)
    result = run("tune", "start")
    assert result.status == status and "nothing to start from" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["start"], "nothing to search"),
        (["kernel.py"], "there is no file kernel.py"),
        (["start", "--problem", "amd-mxfp4-mm"], "Leave out --problem"),
        (["start", "--budget", "soon"], "is not a time"),
        (["start", "--budget", "0"], "is not a time"),
        (["start", "--out", "a/b"], "--out takes"),
    ],
)
def test_bad_requests_are_refused(gpu, run, tmp_path, arguments, message):
    write_template(tmp_path, "dict(code=1, ns=1)", {"block": 1, "warps": 1})
    result = run("tune", *arguments)
    assert result.status == 2 and message in result.stderr


def test_durations():
    assert [parse_duration(text) for text in ("90", "90s", "1.5m", "1h")] == [90, 90, 90, 3600]


def stored_study(tmp_path, change=str):
    dump = (DATA / "search-format-1.sql").read_text()
    with sqlite3.connect(tmp_path / "old.db") as connection:
        connection.executescript(change(dump))
    database = Database(Workspace(tmp_path), f"sqlite:///{tmp_path / 'old.db'}")
    return Study(database, {"device": "H100"}, {"block": [1, 2, "max"]})


def test_format_1_of_a_search_stays_readable(tmp_path):
    assert stored_study(tmp_path).finished == {
        (1,): Result(Status.TIMED, 1000, "abc"),
        ("max",): Result(Status.FAILED, reason="[mismatch] wrong"),
    }


def test_a_newer_search_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"format 2.*Upgrade"):
        stored_study(tmp_path, lambda dump: dump.replace('"format": 1', '"format": 2'))


def test_a_python_file_is_adopted_and_tuned_and_the_same_command_resumes(gpu, run, tmp_path):
    Path("mine.py").write_text(
        "WARPS = {(256, 1024): 4, (64, 8192): 4}\n"
        "custom_kernel = None\n"
        "def behaviour(rows, columns):\n"
        "    num_warps, stages = WARPS.get((rows, columns), 4), 2\n"
        "    ns = 1000 * num_warps * stages if rows == 64 else 1000\n"
        "    return dict(code=(num_warps, stages), ns=ns)\n"
    )
    report = run("tune", "mine.py", "--problem", PROBLEM, "--trials", 99, "--json").json
    assert report["variants"] == ["variants/mine-tuned.yaml"]
    variant = yaml.safe_load(Path(report["variants"][0]).read_text())
    assert variant["shapes"] == [{"when": WIDE, "warps": 2, "stages": 1}]
    assert run("compare", "mine.py", "mine-tuned", "--problem", PROBLEM).stdout.count("faster") == 2
    assert (
        run("tune", "mine.py", "--problem", PROBLEM, "--trials", 99, "--json").json["candidates"]
        == 0
    )


def test_a_slow_card_hides_no_winner(gpu, run, tmp_path):
    """The first card takes three times as long for everything."""
    gpu.cards, gpu.pause_s, timing = 2, 0.02, gpu._timing

    def by_card(session, does, count):
        slowdown = 3 if session._env.get("CUDA_VISIBLE_DEVICES") == "0" else 1
        return timing(session, does | {"ns": does["ns"] * slowdown}, count)

    gpu._timing = by_card
    write_template(tmp_path, "dict(code=(block, warps), ns=1000 - 50 * block - 20 * warps)", KNOBS)
    _, variant = tuned(run, "--case", "rows: 64; columns: 8192")
    assert variant["shapes"] == [{"when": WIDE, "block": 4, "warps": 2}]
    with sqlite3.connect("results/searches/searches.db") as stored:
        times = sorted(time for (time,) in stored.execute("SELECT value FROM trial_values"))
    assert times[0] / times[-1] == pytest.approx(760 / 930, rel=0.02)
    assert {card for *_, card in gpu.trials()} == {"0", "1"}


def test_trials_of_another_timer_are_not_resumed(gpu, run, tmp_path, monkeypatch):
    write_template(tmp_path, "dict(code=(block, warps), ns=1000)", KNOBS)
    counts = [tuned(run)[0]["candidates"] for _ in range(2)]
    monkeypatch.setattr(Timer, "name", "another")
    assert [*counts, tuned(run)[0]["candidates"]] == [14, 0, 14]
