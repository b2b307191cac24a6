from base64 import b64decode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness import api
from harness.api import listing
from harness.evaluate.records import Machine
from harness.results.ledger import read
from harness.targets import resolve_target
from harness.workspace import Workspace
from tests.checkouts import make_checkout
from tests.in_process import run_command
from tests.leaderboard.fake_board import GEMM, job, stage

pytestmark = pytest.mark.usefixtures("board", "clock")
ME = 42


def finished(board, mode="benchmark", name="submission.py", code="x = 1", ending=None):
    board.polls_to_finish = 0
    board.endings.extend([ending] if ending else [])
    return board.accept(GEMM.name, mode, name, code)


def test_the_place_and_the_gaps_among_many_with_equal_scores(board, capsys):
    scores = {user: 10 + user // 2 for user in range(100, 250)} | {ME: 120, 1: 4}
    board.rankings[GEMM.name] = {"MI355X": scores, "MI300": {}}
    finished(board)
    empty, full = api.rank(GEMM.name).to_json()["gpus"]
    assert (empty["standings"], empty["own"], len(full["standings"])) == ([], None, 152)
    own = full["own"]
    assert (own["place"], own["next"]["place"], own["first"]["place"]) == (122, 120, 1)
    assert (own["next"]["gap"], own["first"]["gap"]) == pytest.approx((1 / 120, 116 / 120))
    said = run_command(capsys, "rank", GEMM.name, "--score", "60").stdout
    assert "on MI300: no entries" in said and "user42 (you)" in said and "user200" not in said
    assert "You are in place 122, with 120.00 µs. Place 120 takes 1.00 µs less (0.8%)." in said
    assert "60.00 µs would take place 2. Place 1 takes 56.00 µs less" in said


def test_a_ranking_needs_no_identity(board):
    board.rankings[GEMM.name] = {"MI355X": {ME: 5}}
    Path("home/.popcorn.yaml").unlink()
    result = api.rank(GEMM.name)
    assert (result.gpus[0].ranking.own, len(result.gpus[0].ranking.standings)) == (None, 1)
    assert "Your own place is not known" in result.notes[0]
    assert not Path("results").exists()


def test_mistakes_and_an_outage_are_told_apart(board):
    board.rankings[GEMM.name] = {"MI355X": {}}
    with pytest.raises(api.UsageError, match="Did you mean 'amd-mxfp4-mm'"):
        api.rank("amd-mxfp4")
    with pytest.raises(api.UsageError, match="Did you mean 'MI355X'"):
        api.rank(GEMM.name, gpu="mi355x")
    board.public = lambda *route: (502, "<html>Bad Gateway</html>")
    assert api.rank(GEMM.name).exit_status == 3


def test_a_benchmark_is_placed_and_the_report_draws_the_scores_to_beat(board):
    board.rankings[GEMM.name] = {"MI355X": {1: 2, 2: 3, 3: 7.5, 4: 30}}
    finished(board, name="mine.py")
    api.import_history()
    unranked = api.rank(GEMM.name).gpus[0].unranked
    assert (unranked.name, unranked.position.place) == ("mine", 4)
    page = api.report().path.read_text()
    chart = b64decode(page.partition("base64,")[2].partition('"')[0]).decode()
    assert "place 1: 2.00 µs" in chart and "place 3: 7.50 µs" in chart and "place 2" not in chart
    assert "user" not in "".join(x.read_text() for x in Path("results/standings").iterdir())


def test_a_history_of_several_pages_is_imported_with_its_code_once(board):
    codes = {finished(board, code=f"x = {n}  # é\r\n"): f"x = {n}  # é\r\n" for n in range(205)}
    assert api.import_history().imported == list(codes)
    history = api.history(limit=999)
    assert {run.submission_id: history.source(run).decode() for run in history.runs} == codes
    board.requests.clear()
    again = api.import_history()
    assert (again.imported, again.known, len(board.requests)) == ([], 205, 3)


def test_an_import_that_the_server_cuts_short_goes_on_later(board, capsys):
    numbers = [finished(board, code=str(n)) for n in range(3)]
    details = board.details

    def fail_after_one(submission):
        board.read_faults.extend([(503, "")] * 100)
        return details(submission)

    board.details = fail_after_one
    assert run_command(capsys, "import", "--from-server").status == 3
    board.details = details
    board.read_faults.clear()
    assert api.import_history().imported == numbers[1:]


def test_odd_submissions_keep_their_code_and_never_pass(board):
    hacked = finished(board, "leaderboard", ending=(job(True) + job(), "hacked", "a pattern"))
    lost = finished(board, ending=([], "failed", "no runner"))
    profiled = finished(board, ending=([stage("profile.0")], "succeeded", None))
    abandoned, running = finished(board), finished(board)
    board.silent_s = {abandoned: 999, running: 1}
    board.submissions[3]["submission_time"] = (datetime.now(UTC) - timedelta(days=9)).isoformat()
    assert api.import_history().running == [running]
    runs = read(Workspace())[0]
    assert {(run.submission_id, run.verdict) for run in runs} == {
        (hacked, "fail"),
        *((number, "unchecked") for number in (lost, profiled, abandoned)),
    }
    assert {api.history().source(run) for run in runs} == {b"x = 1"}


def test_an_upload_of_a_variant_gets_its_policies_back(board):
    Path("variants").mkdir()
    Path("variants/v.yaml").write_text("problem: amd-mxfp4-mm\ndefault: {backend: triton-fused}")
    finished(board, name="v.py", code="older code")
    finished(board, name="v.py", code=resolve_target("v", Workspace()).source.decode())
    api.import_history()
    assert [bool(run.cases[0].policy) for run in read(Workspace())[0]] == [False, True]


def test_boards_have_the_servers_deadlines_and_nothing_else_of_its_answer(board, monkeypatch):
    monkeypatch.setattr(listing, "local_machine", lambda problem: Machine("cpu", "CPU", 0, {}))
    api.add_boards(make_checkout(Path("theirs"), a="name: norm, deadline: 2020-01-02"))
    task = {"files": {"reference.py": "changed"}, "seed": "private"}
    shared = {"gpu_types": ["B200"], "task": task, "other_field": "private"}
    board.boards = [
        {"name": "norm", "deadline": "2100-01-01T01:30:00+02:00", **shared},
        {"name": "brand_new", "deadline": "2100-01-01T00:00:00Z", **shared},
    ]
    result = api.boards()
    live = {one.name: one for one in result.boards}
    assert (live["norm"].deadline, live["norm"].is_open) == ("2099-12-31 23:30", True)
    assert live["norm"].limits == ["the server has another reference.py than your checkout"]
    assert live["brand_new"].checks == "nothing"
    assert "private" not in str(result.to_json()) and board.anonymous_paths == ["/leaderboards"]
    board.boards = [{"name": "norm", "other_field": "private"}]
    result = api.boards()
    assert (result.server, result.boards[-1].is_open) == (None, False)
    assert "the checkouts'" in result.warnings[0] and "private" not in str(result.to_json())
    api.boards(offline=True)
    assert len(board.anonymous_paths) == 2
