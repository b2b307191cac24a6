import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from benchmarks import measure
from benchmarks.measure import YARDSTICKS, Lane, caller_of, line_up, run_race
from benchmarks.race import command, default_targets, show, summary
from harness.evaluate.codes import CRASH, MISMATCH
from harness.evaluate.records import Breakdown, CaseResult, Timing
from harness.evaluate.session import CallFailed, Session
from harness.findings import Verdict
from harness.problems import find_problem
from harness.problems.checkouts import add_checkout
from harness.starter import create_workspace
from harness.workspace import Workspace
from tests.boards import make_board
from tests.checkouts import make_checkout
from tests.paths import ROOT
from tests.scripted_clock import PretendingToTime, scripted_clock

H100 = "NVIDIA H100 80GB HBM3"
GEMM, MOE = find_problem("amd-mxfp4-mm"), find_problem("amd-moe-mxfp4")
TIMES_NS = {"gemm_baseline": 10e3, "moe_baseline": 600e3, "gemm_floor": 4e3, "empty": 3e3}
TIMES_NS |= {"humming_gemm": 8e3, "indexed": 12e3}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """The releases of Humming that the race finds."""
    found = []
    monkeypatch.setattr(measure, "distributions", lambda name: found)
    return found


@pytest.fixture
def with_humming(installed):
    installed.append(SimpleNamespace(version="0.1.21"))


class ScriptedSession:
    """A GPU on which each submission does what its name says."""

    def __init__(self, problem, device=H100, crashes=lambda names, case: "crashes" in names):
        self.problem, self.machine = problem, SimpleNamespace(device=device)
        self.checks, self.races, self.crashes = [], [], crashes

    def snapshot(self, source):
        yardstick = re.search(r"(\w+)(:custom_kernel)?'\)", source.decode())
        return Path(yardstick[1] if yardstick else source.decode())

    def start(self, role):
        pass

    def load(self, path):
        if self.crashes([path.name], {}):
            raise CallFailed(CRASH("it died."))

    def verify(self, path, case, calls):
        self.checks.append((case, calls))
        is_wrong = (path.name, case.get("m")) in [("wrong_at_256", 256), ("wrong_at_8", 8)]
        findings = [MISMATCH("no.")] if is_wrong else []
        return CaseResult(case, findings, emulated=path.name == "emulated")

    def race(self, paths, case, rounds, ranked):
        self.races.append([path.stem for path in paths])
        if self.crashes(self.races[-1], case):
            raise CallFailed(CRASH("it died.\nIts last words."))
        times_ns = TIMES_NS | {"grouped": 9e3 if case.get("bs") == 512 else 15e3}
        times = [times_ns.get(path.stem, 6e3) for path in paths]
        return [Timing(H100, [time, time, 100 * time], 0) for time in times]

    def break_down(self, path, case):
        return Breakdown({}, tensor_bytes=6_700_000)


def race(session, *names, seeds=range(0), with_peer=True):
    targets = [SimpleNamespace(name=name, source=name.encode()) for name in names]
    result = line_up(session, targets, with_peer)
    run_race(session, result, 3, seeds, lambda _: None)
    return result


def test_all_lanes_share_one_race_a_shape_and_ratios_are_of_medians(capsys):
    session = ScriptedSession(GEMM)
    result = race(session, "right")
    assert session.races == [["right", "gemm_baseline", "gemm_floor", "empty"]] * 6
    [lane] = summary(result)["submissions"]
    assert (lane["over_baseline"], lane["over_floor"]) == pytest.approx((0.6, 1.5))
    show(result, 3)
    printed = capsys.readouterr().out
    assert H100 in printed
    assert "geomean 6.00 10.00 4.00 3.00" in " ".join(printed.split())


def test_a_submission_that_is_wrong_on_one_shape_shows_no_time():
    result = race(ScriptedSession(GEMM), "right", "wrong_at_256")
    right, wrong = result.submissions
    assert (result.verdict, wrong.times_ns, wrong.geomean_ns) == (Verdict.FAIL, [None] * 6, None)
    assert right.geomean_ns == pytest.approx(6e3)


def test_fresh_seeds_cover_the_test_shapes_too():
    session = ScriptedSession(GEMM)
    assert race(session, "wrong_at_8", seeds=range(500, 520)).verdict == Verdict.FAIL
    assert session.checks[:10] == [({**case, "seed": 500}, 20) for case in GEMM.cases]


def test_emulated_work_is_never_timed():
    result = race(ScriptedSession(GEMM), "emulated")
    assert (result.verdict, result.submissions[0].times_ns) == (Verdict.UNCHECKED, [None] * 6)


def test_a_crash_while_timing_is_blamed_on_its_own_lane():
    right, crashes = race(ScriptedSession(GEMM), "right", "crashes").submissions
    assert (right.findings, crashes.verdict) == ([], Verdict.FAIL)
    assert right.geomean_ns == pytest.approx(6e3)


def test_lanes_that_fail_only_together_are_unchecked():
    result = race(ScriptedSession(GEMM, crashes=lambda names, case: len(names) > 1), "right")
    [lane] = result.submissions
    assert (lane.verdict, lane.times_ns) == (Verdict.UNCHECKED, [None] * 6)


def test_the_peer_races_in_the_same_rounds_and_gets_a_ratio(with_humming, capsys):
    session = ScriptedSession(GEMM)
    result = race(session, "right")
    assert session.races == [["right", "gemm_baseline", "gemm_floor", "humming_gemm", "empty"]] * 6
    assert summary(result)["submissions"][0]["over_humming"] == pytest.approx(0.75)
    show(result, 3)
    printed = " ".join(capsys.readouterr().out.split())
    assert "× humming 0.750" in printed
    assert "peer: humming-kernels 0.1.21" in printed


def test_the_peers_faster_layout_counts_on_each_shape(with_humming):
    times_ns = race(ScriptedSession(MOE), "right").yardsticks["humming"].times_ns
    assert times_ns == [12e3, 12e3, 9e3, 12e3, 12e3, 9e3, 9e3]


def test_the_peer_can_be_left_out(with_humming):
    result = race(ScriptedSession(GEMM), "right", with_peer=False)
    assert ("humming" in result.yardsticks, result.peer_note) == (False, None)


@pytest.mark.parametrize(
    "crashes",
    [
        None,
        lambda names, case: "humming_gemm" in names,
        lambda names, case: "humming_gemm" in names and case.get("m") == 64,
        lambda names, case: {"humming_gemm", "right"} <= set(names),
    ],
    ids=["absent", "on import", "on one shape", "only beside ours"],
)
def test_a_peer_that_cannot_race_costs_one_line_and_nothing_else(installed, capsys, crashes):
    alone = summary(race(ScriptedSession(GEMM), "right", with_peer=False))
    installed += [SimpleNamespace(version="0.1.21")] * bool(crashes)
    result = race(ScriptedSession(GEMM, crashes=crashes or (lambda *_: False)), "right")
    assert (result.verdict, summary(result) | {"peer": None}) == (Verdict.PASS, alone)
    show(result, 3)
    [line] = [line for line in capsys.readouterr().out.splitlines() if "humming" in line]
    assert line.endswith("it died." if crashes else "is not installed, so it does not race")


def test_the_computed_floor_is_shown_only_on_its_own_card():
    assert race(ScriptedSession(MOE), "right").yardsticks["floor"].paths == []
    assert "floor" not in race(ScriptedSession(MOE, "NVIDIA H200"), "right").yardsticks


def test_a_problem_folder_races_its_reference_on_the_ranked_case(tmp_path):
    cases = [{"size": size, "seed": 1} for size in (8, 16)]
    session = ScriptedSession(make_board(tmp_path, benchmarks=cases, ranking_by="last"))
    result = race(session, "right")
    assert result.cases == cases[1:]
    assert session.checks == [(session.problem.tests[0], 1), (cases[1], 2)]
    assert "2 * data" in str(result.yardsticks["baseline"].paths)
    assert result.yardsticks["floor"].times_ns == [pytest.approx(2000)]


def test_a_yardstick_need_not_give_the_right_output(tmp_path):
    right = f"custom_kernel = lambda data: 2 * data\n{scripted_clock([1000.0])}"
    with PretendingToTime(make_board(tmp_path), "H100", device="cpu") as session:
        result = line_up(session, [SimpleNamespace(name="right", source=right.encode())])
        result.yardsticks = {"floor": Lane("floor", [session.snapshot(b"custom_kernel = id")])}
        run_race(session, result, 3, range(0), lambda _: None)
    assert (result.verdict, result.yardsticks["floor"].times_ns) == (Verdict.PASS, [1000])


def test_the_default_takes_the_starters_of_registered_boards_and_writes_none(tmp_path):
    create_workspace(workspace := Workspace(tmp_path / "mine"))
    boards = {"a": "name: sort_v2, gpus: [H100]", "b": "name: other, gpus: [H100]"}
    boards["c"] = "name: trimul, gpus: [H100]"
    add_checkout(workspace, str(make_checkout(tmp_path / "theirs", **boards)))
    names = [target.name for target in default_targets(workspace)]
    assert names == ["h100", "moe-h100", "sort_v2", "trimul"]
    assert not list(workspace.root.rglob("sort*"))


def test_the_gemm_baseline_computes_the_problem():
    with Session(GEMM, "H100", device="cpu") as session:
        case = {"m": 5, "n": 48, "k": 192, "seed": 1}
        [baseline] = YARDSTICKS[GEMM.name]["baseline"]
        result = session.verify(session.snapshot(caller_of(baseline)), case)
    assert (result.verdict, result.mismatched) == (Verdict.PASS, 0)


def test_a_yardstick_may_import_what_the_board_does_not_have():
    with Session(MOE, "H100", device="cpu") as session:
        [baseline] = line_up(session, []).yardsticks["baseline"].paths
        assert session.load(baseline).raised is None


def test_with_json_each_table_goes_to_stderr_and_each_session_is_closed(monkeypatch, capsys):
    class OnGpu(ScriptedSession, contextlib.AbstractContextManager):
        def __init__(self, problem, gpu):
            super().__init__(problem)
            self.machine.kind = "nvidia"

        def __exit__(self, *_):
            pass

        def close(self):
            closed.append((self.problem, len(self.races)))

    closed = []
    targets = [
        SimpleNamespace(name="right", source=b"right", problem=problem, gpu="H100", local_only=True)
        for problem in (GEMM, MOE)
    ]
    monkeypatch.setattr("benchmarks.race.Session", OnGpu)
    monkeypatch.setattr("benchmarks.race.default_targets", lambda _: targets)
    with pytest.raises(typer.Exit) as ended:
        command(as_json=True)
    printed, progress = capsys.readouterr()
    assert (ended.value.exit_code, closed) == (0, [(GEMM, 6), (MOE, 7)])
    assert [one["problem"] for one in json.loads(printed)["races"]] == [GEMM.name, MOE.name]
    assert progress.count("× baseline") == 2


def bench(folder, *arguments):
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": search_path, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "benchmarks.race", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_without_a_gpu_it_says_so_and_exits_3(tmp_path):
    ran = bench(tmp_path, ROOT / "submissions" / "h100.py", "--json")
    assert ran.returncode == 3
    assert "needs an NVIDIA GPU" in json.loads(ran.stdout)["reason"]


def test_an_unknown_target_exits_2(tmp_path):
    ran = bench(tmp_path, "absent")
    assert ran.returncode == 2
    assert "no variant 'absent'" in ran.stderr
    assert "Traceback" not in ran.stderr
