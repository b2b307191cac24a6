import base64
import errno
import json
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from harness.evaluate.records import CaseResult, Evaluation
from harness.files import content_hash
from harness.findings import Finding, Severity, Verdict
from harness.leaderboard import delivery, pending, recording, submit
from harness.leaderboard.client import Client
from harness.results import ledger
from harness.results.ledger import CaseRecord, Run
from harness.targets import resolve_target
from harness.workspace import BUNDLED, Workspace
from tests.in_process import run_command
from tests.leaderboard.fake_board import (
    GEMM,
    IDENTITY,
    MEANS_NS,
    FakeBoard,
    events,
    job,
    profile_events,
    profiled,
    stage,
)
from tests.paths import DATA

SOURCE = "#!POPCORN leaderboard amd-mxfp4-mm\r\n# é\r\ndef custom_kernel(data): ...\r\n".encode()


@pytest.fixture(autouse=True)
def mine(board, clock):
    Path("mine.py").write_bytes(SOURCE)


@pytest.fixture(autouse=True)
def check_findings(monkeypatch):
    findings = []
    monkeypatch.setattr(submit, "check", lambda target: Evaluation(None, findings, []))
    return findings


@pytest.fixture
def send(capsys):
    def run(mode="benchmark", *more, target="mine.py"):
        return run_command(capsys, "submit", target, "--mode", mode, *more)

    return run


def recorded():
    return ledger.read(Workspace())[0]


def rate_limit(seconds, allowed=1):
    detail = f"Rate limit exceeded: {allowed}/{allowed} test submissions per hour. "
    return 429, {"detail": f"{detail}Try again in {seconds}s."}


def local_run(verdict, cases=GEMM.cases, device="CPU"):
    records = [CaseRecord(case=case, verdict=verdict, errors=["[why] it did"]) for case in cases]
    run = Run(
        command="eval", target="other-name", sha256=content_hash(SOURCE), problem=GEMM.name,
        device=device, mode="local", verdict=verdict, cases=records,
    )  # fmt: skip
    ledger.append(Workspace(), run)


def test_a_benchmark_is_recorded_at_full_precision_under_the_sources_hash(board, send):
    result = send("benchmark", "--json")
    (run,) = recorded()
    assert (result.status, board.submissions[0]["code"].encode()) == (0, SOURCE)
    assert (run.sha256, run.device, run.mode) == (content_hash(SOURCE), "MI355X", "benchmark")
    assert [case.mean_ns for case in run.cases] == MEANS_NS
    assert list(run.cases[0].case) == ["m", "n", "k", "seed"]
    assert run.score_ns == pytest.approx(statistics.geometric_mean(MEANS_NS))
    assert result.json["submissions"][0]["runs"][0]["geomean_ns"] == pytest.approx(run.score_ns)


def test_the_real_check_runs_first(board, kettle):
    Path("bad.py").write_bytes(SOURCE + b"# upstream\n")
    result = kettle("submit", "bad.py", "--mode", "benchmark")
    assert (result.returncode, board.requests) == (1, [])
    assert "banned-word" in result.stdout


def test_a_variant_is_rendered_and_recorded_with_its_policies(board, send):
    Path("variants").mkdir()
    Path("variants/asm.yaml").write_text("problem: amd-mxfp4-mm\ndefault: {backend: aiter-asm}\n")
    assert send(target="asm").status == 0
    assert [row["code"] for row in board.submissions] == [Path("submissions/asm.py").read_text()]
    assert {case.policy.backend for case in recorded()[0].cases} == {"aiter-asm"}


def test_a_ranked_run_records_six_stages_and_the_boards_own_score(send):
    assert send("leaderboard").status == 0
    scores = {(run.mode, run.secret): run.score_ns for run in recorded()}
    assert len(scores) == 6
    assert scores["leaderboard", False] == pytest.approx(9000)
    assert scores["leaderboard", True] == pytest.approx(9100)


CRASHED = {"benchmark-count": "6", "benchmark.0.spec": "k: 512; m: 4; n: 2880; seed: 4565"}


@pytest.mark.parametrize(
    ("mode", "ending", "words", "blames_the_file"),
    [
        ("test", ([stage("test", False)], "succeeded", None), "Mismatched: 7\n", True),
        ("benchmark", ([stage("benchmark", False)], "succeeded", None), "Mismatched", True),
        ("benchmark", ([stage("benchmark", False, result=CRASHED)], "succeeded", None),
         "stopped during this case", True),
        ("benchmark", ([], "hacked", "Matched rules: POINTER_REPLAY."), "POINTER_REPLAY", True),
        ("leaderboard", ([*job(), stage("test", False, secret=True)], "failed", "secret"),
         "secret test on MI355X: fail", True),
        ("leaderboard", (job(), "failed", "secret validation failed"), "no result", False),
        ("test", ([], "succeeded", None), "no result", False),
        ("leaderboard", (job(), None, None), "no result", False),
        ("test", ([], "timed_out", "hard timeout reached"), "hard timeout", False),
        ("test", ([], "failed", "please resubmit"), "please resubmit", False),
    ],
)  # fmt: skip
def test_a_failure_exits_1_and_is_sent_again_only_if_it_was_the_boards(
    board, send, mode, ending, words, blames_the_file
):
    board.endings.append(ending)
    result = send(mode)
    assert result.status == 1
    assert words in result.stdout
    assert send(mode).status == (1 if blames_the_file else 0)
    assert len(board.submissions) == (1 if blames_the_file else 2)


def test_a_result_is_not_earned_twice_unless_forced(board, send):
    send("leaderboard")
    for mode in ("test", "benchmark", "leaderboard"):
        result = send(mode)
        assert (result.status, len(board.submissions)) == (0, 1)
        assert "already has" in result.stdout
    send("benchmark", "--force")
    assert len(board.submissions) == 2


@pytest.mark.parametrize("verdict", [Verdict.FAIL, Verdict.ALTERS_REFERENCE])
def test_a_source_known_to_be_bad_is_held_back_under_any_name(board, send, verdict):
    local_run(verdict)
    local_run(Verdict.PASS, GEMM.tests[:1])
    local_run(Verdict.PASS, device="Another card")
    result = send()
    assert (result.status, board.submissions) == (verdict.exit_status, [])
    assert "[why] it did" in result.stdout
    assert send("benchmark", "--force").status == 0


def test_a_later_pass_of_the_failed_cases_lifts_the_hold(send):
    local_run(Verdict.FAIL, GEMM.tests[:1])
    local_run(Verdict.PASS)
    assert send().status == 0


@pytest.mark.parametrize(
    ("severity", "status", "uploads"), [("error", 1, 0), ("unchecked", 0, 1), ("warning", 0, 1)]
)
def test_only_a_failed_check_stops_an_upload(
    board, send, check_findings, severity, status, uploads
):
    check_findings.append(Finding("some-code", Severity(severity), "the cause"))
    result = send()
    assert (result.status, len(board.submissions)) == (status, uploads)
    assert "the cause" in result.stdout


def test_a_rate_limit_says_when_the_next_slot_opens(board, send):
    board.upload_faults.append(rate_limit(2533))
    result = send()
    assert (result.status, recorded()) == (3, [])
    assert "2533s" in result.stdout
    assert "next slot opens at" in result.stdout


def test_targets_queue_behind_a_rate_limit(board, send, clock):
    Path("second.py").write_bytes(SOURCE + b"# 2\n")
    board.upload_faults.extend([None, rate_limit(2533), rate_limit(0)])
    assert send("test", "second.py", "--wait").status == 0
    assert [row["file_name"] for row in board.submissions] == ["mine.py", "second.py"]
    assert 2534 in clock.slept


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (rate_limit(0, allowed=0), "takes no uploads"),
        ((400, {"detail": "The deadline to submit has passed."}), "deadline"),
        ((403, {"message": "You do not have access"}), "access"),
    ],
)
def test_a_refusal_is_shown_and_not_waited_for(board, send, answer, words):
    board.upload_faults.append(answer)
    result = send("test", "--wait")
    assert (result.status, board.submissions) == (1, [])
    assert words in result.stdout
    assert send("test").status == 0


@pytest.mark.parametrize("fault", ["drop-accepted", "502-accepted", "late"])
def test_an_upload_whose_answer_was_lost_is_found_again(board, send, fault):
    board.accept(GEMM.name, "test", "mine.py", SOURCE.decode())
    board.upload_faults.append(fault)
    assert send().status == 0
    assert len(board.submissions) == 2
    assert [run.submission_id for run in recorded()] == [701]


def test_an_upload_that_never_arrived_does_not_adopt_another(board, send):
    board.upload_faults.append("drop")
    assert (send("test").status, board.submissions) == (3, [])
    board.accept(GEMM.name, "test", "mine.py", "# other code")
    send("benchmark")
    assert send("test").status == 0
    assert [(run.mode, run.submission_id) for run in recorded()] == [
        ("benchmark", 701),
        ("test", 702),
    ]


def test_polling_outlasts_a_short_outage_and_resumes_after_a_long_one(board, send):
    board.read_faults.extend(["drop", (503, "down"), (200, "<html>"), (200, {"id": 1})])
    assert send("test").status == 0
    board.read_faults.extend(["drop"] * 100)
    assert send("benchmark").status == 3
    board.read_faults.clear()
    assert (send("benchmark").status, len(board.submissions)) == (0, 2)


@pytest.mark.parametrize("fault", [None, "late"])
def test_the_same_command_resumes_after_ctrl_c_even_if_forced(board, send, clock, fault):
    board.upload_faults.append(fault)
    clock.interrupt = True
    assert (send("benchmark", "--force").status, recorded()) == (130, [])
    assert send("benchmark", "--force").status == 0
    assert (len(board.submissions), len(recorded())) == (1, 1)


def test_a_job_that_never_ends_can_be_given_up(board, send, monkeypatch):
    monkeypatch.setattr(delivery, "RESULT_PATIENCE_S", 60)
    board.polls_to_finish = 10**6
    result = send()
    (note,) = Path("results/uploads").glob("*.json")
    assert result.status == 3
    assert str(note) in result.stdout


def test_two_commands_at_once_upload_once(board):
    target = resolve_target("mine.py", Workspace())
    submitters = [submit.Submitter(Client(), Workspace(), "test", print) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        attempts = list(pool.map(partial(submit.Submitter.submit, target=target), submitters))
    assert sorted(attempt.status for attempt in attempts) == ["already-known", "finished"]
    assert len(board.submissions) == 1


def test_a_server_that_is_down_is_no_verdict(board, send):
    board.shutdown()
    board.server_close()
    result = send()
    assert result.status == 3
    assert "cannot connect to 127.0.0.1" in result.stdout


def test_the_identity_is_never_shown_or_stored(board, send):
    echo = {"test.0.spec": "m: 1", "test.0.status": "fail", "test.0.error": f"\x1b[2J{IDENTITY}"}
    board.upload_faults.extend([(400, {"detail": IDENTITY}), (500, {"detail": IDENTITY})])
    board.endings.extend(
        [([], "failed", IDENTITY), ([stage("test", False, result=echo)], "succeeded", None)]
    )
    for _ in range(4):
        result = send("test")
        assert "<identity>" in result.stdout
        assert IDENTITY not in result.stdout + result.stderr
        assert "\x1b" not in result.stdout
    stored = [path.read_text() for path in Path("results").rglob("*") if path.is_file()]
    assert IDENTITY not in "".join(stored)


def test_a_redirect_is_not_followed(board, send):
    elsewhere = FakeBoard()
    board.upload_faults.append((307, "", {"Location": f"{elsewhere.url}/user/submissions"}))
    result = send()
    elsewhere.shutdown()
    elsewhere.server_close()
    assert (result.status, elsewhere.requests) == (2, [])
    assert "redirect" in result.stderr


@pytest.mark.parametrize(
    "config", [None, "", "cli_id: null", "cli_id: [hush", 'cli_id: "hush\\nX: y"', "cli_id: hush"]
)
def test_a_missing_or_bad_identity_says_how_to_register(board, send, config):
    path = Path("home/.popcorn.yaml")
    path.unlink() if config is None else path.write_text(config)
    result = send()
    assert (result.status, board.submissions) == (2, [])
    assert "popcorn-cli register" in result.stderr
    assert "hush" not in result.stdout + result.stderr


def test_an_identity_saved_on_windows_works(send):
    Path("home/.popcorn.yaml").write_text(f"\ufeffcli_id: {IDENTITY}\r\n")
    assert send().status == 0


def test_bad_arguments_upload_nothing(board, send, capsys):
    Path("local.py").write_text("#!POPCORN leaderboard amd-mxfp4-mm\n#!POPCORN gpu H100\n")
    assert run_command(capsys, "submit", "mine.py").status == 2
    assert send("ranked").status == 2
    assert send("test", "missing.py").status == 2
    assert "local-only" in send("test", "local.py", "--force").stderr
    assert board.requests == []


LISTED_SHAPES_ONLY = """\
import torch
import triton
import triton.language as tl


@triton.jit
def norm(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    start = tl.program_id(0) * columns
    offs = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + start + offs, mask=offs < columns, other=0)
    y = x * tl.rsqrt(tl.sum(x * x) / columns)
    tl.store(out_ptr + start + offs, y, mask=offs < columns)


BLOCKS = {7: 8, 1000: 1024, 1024: 1024, 8192: 8192}


def custom_kernel(data):
    rows, columns = data.shape
    out = torch.empty_like(data)
    norm[(rows,)](data, out, columns, BLOCKS[columns])
    return out
"""


def test_a_file_that_knows_only_the_boards_shapes_is_uploaded(board, send, capsys):
    Path("listed.py").write_text(LISTED_SHAPES_ONLY)
    problem = ("--problem", BUNDLED / "examples/row-norm")
    other = run_command(capsys, "eval", "listed.py", *problem, "--case", "rows: 2; columns: 64")
    assert other.status == 1
    send("test", *problem, target="listed.py")
    assert len(board.submissions) == 1


def test_a_failure_on_another_shape_neither_holds_nor_keeps_a_hold(board, send):
    unlisted = {"m": 1, "n": 64, "k": 64, "seed": 1}
    reseeded = GEMM.tests[0] | {"seed": 5}
    local_run(Verdict.FAIL, [unlisted, reseeded])
    assert (send().status, board.submissions) == (1, [])
    cases = [CaseRecord(case=reseeded, verdict="pass"), CaseRecord(case=unlisted, verdict="fail")]
    ledger.append(Workspace(), replace(recorded()[0], id="later", cases=cases))
    assert send().status == 0


def test_a_refused_name_does_not_follow_the_source_to_a_new_one(send):
    local_run(Verdict.PASS)
    refused = replace(recorded()[0], id="later", verdict="fail", errors=["[file-name] 455.py"])
    ledger.append(Workspace(), refused)
    assert send().status == 0


@pytest.mark.parametrize(("index", "status"), [(0, 0), (-1, 1)])
def test_a_board_that_ranks_by_its_last_case_runs_no_other(send, monkeypatch, index, status):
    monkeypatch.setattr(GEMM, "ranking", "last")
    failed = CaseResult(GEMM.benchmarks[index], findings=[Finding("a", Severity.ERROR, "wrong")])
    monkeypatch.setattr(submit, "check", lambda target: Evaluation(None, [], [failed]))
    assert send().status == status


@pytest.mark.parametrize("severity", ["unchecked", "warning"])
def test_an_unchecked_upload_says_so(send, check_findings, severity):
    local_run(Verdict.UNCHECKED)
    check_findings.append(Finding("some-code", Severity(severity), "the cause"))
    result = send("test", "--json")
    assert result.status == 0
    for text in (result.stderr, result.json["submissions"][0]["message"]):
        assert ("unchecked" in text) == (severity == "unchecked")


def test_a_full_disk_holds_back_no_upload_and_hides_no_result(board, send, monkeypatch):
    def fill(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    for module, name in ((submit, "check"), (pending, "write_atomically"), (recording, "revising")):
        monkeypatch.setattr(module, name, fill)
    result = send()
    assert (result.status, len(board.submissions)) == (0, 1)
    assert "uploaded unchecked" in result.stdout and "score 8.00" in result.stdout
    assert "was not recorded" in result.stderr


@pytest.mark.parametrize("more", [[], ["--force"]])
@pytest.mark.parametrize(("status", "silent_s"), [("running", 200), ("pending", 2000)])
def test_a_job_whose_heartbeat_stopped_is_not_waited_for(
    board, send, clock, more, status, silent_s
):
    board.waiting_status, board.silent_s[700] = status, silent_s
    result = send("test")
    assert (result.status, clock.slept) == (3, [])
    assert "heartbeat" in result.stdout
    assert send("test", *more).status == 0
    assert [(run.submission_id, run.verdict) for run in recorded()] == [
        (700, "unchecked"),
        (701, "pass"),
    ]


def test_a_job_that_beats_again_is_resumed(board, send):
    board.silent_s[700] = 200
    send("test")
    board.silent_s.clear()
    assert (send("test").status, len(board.submissions)) == (0, 1)


@pytest.mark.parametrize(("status", "silent_s"), [("running", 60), ("pending", 600)])
def test_a_late_beat_or_a_queue_is_waited_for(board, send, monkeypatch, status, silent_s):
    monkeypatch.setattr(delivery, "RESULT_PATIENCE_S", 60)
    board.waiting_status, board.silent_s[700] = status, silent_s
    assert "no result after" in send("test").stdout


@pytest.fixture
def move(board, monkeypatch):
    """Put submission 700 out of the user's reach. Returns the server that is in use then."""
    other = FakeBoard()

    def do(how):
        if how == "deleted":
            board.deleted.add(700)
        elif how == "identity":
            board.identities.append("somebody-else")
            Path("home/.popcorn.yaml").write_text("cli_id: somebody-else\n")
        else:
            monkeypatch.setenv("POPCORN_API_URL", other.url)
            if how == "server with that id":
                other.accept(GEMM.name, "test", "mine.py", SOURCE.decode())
            return other
        return board

    yield do
    other.shutdown()
    other.server_close()


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("how", ["deleted", "identity", "server", "server with that id"])
def test_a_submission_that_is_not_yours_here_is_made_again(send, move, clock, how, interrupted):
    clock.interrupt = interrupted
    send("leaderboard")
    server = move(how)
    before = len(server.submissions)
    for _ in range(2):
        assert (send("leaderboard").status, len(server.submissions)) == (0, before + 1)
    assert len(recorded()) == (6 if interrupted else 12)


@pytest.mark.parametrize(("how", "status"), [("server", 0), ("deleted", 1)])
def test_a_failure_counts_only_on_its_own_server(board, send, move, how, status):
    board.endings.append(([stage("test", False)], "succeeded", None))
    send("test")
    move(how)
    assert send("test").status == status


def test_an_imported_text_report_counts_while_the_server_has_its_upload(board, send, capsys):
    run_command(capsys, "import", DATA / "reports/report_nbsp_rows.txt", "--target", "mine.py")
    board.polls_to_finish = 0
    board.accept(GEMM.name, "benchmark", "renamed.py", SOURCE.decode())
    assert "already has" in send().stdout
    board.deleted.add(700)
    assert (send().status, len(board.submissions)) == (0, 2)


def test_importing_what_submit_recorded_changes_nothing(board, send, capsys):
    send()
    before = recorded()
    Path("saved.json").write_text(json.dumps(board.details(board.submissions[0])))
    assert "Already recorded" in run_command(capsys, "import", "saved.json").stdout
    assert recorded() == before


@pytest.mark.parametrize(("blob_bytes", "uploads"), [(39_000, 1), (43_000, 0), (900_000, 0)])
def test_a_file_too_large_for_the_board_is_not_uploaded(board, send, blob_bytes, uploads):
    blob = base64.b16encode(random.Random(1).randbytes(blob_bytes * 7 // 8))
    Path("mine.py").write_bytes(SOURCE + b"# " + blob)
    result = send()
    assert len(board.submissions) == uploads
    assert ("file-size" in result.stdout) == (not uploads)


def test_a_profile_is_shown_and_saved_under_our_own_names_and_fetched_once(board, send):
    table = "Name ???>>> Self CUDA µs\n\x1b[2Jgemm 6.1"
    runs = {
        "../../outside": profiled("../../m: 4", table, b"PK\xff\xff\xff", f"{board.url}/artifact"),
        "profile.1": profiled("m: 16", f"echo {IDENTITY}"),
    }
    board.profile_answers += [(200, profile_events(runs))] * 2
    before = set(Path().rglob("*"))
    result = send("profile")
    assert result.status == 0 and "| Name ???>>> Self CUDA µs\n  | gemm 6.1" in result.stdout
    assert IDENTITY not in result.stdout and f"{board.url}/artifact" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("profiled: mine")
    again = send("profile", "--json").json["submissions"][0]
    folder = Path(again["profile"]["folder"])
    assert (again["status"], len(board.requests), recorded()) == ("already-known", 1, [])
    assert (folder / again["profile"]["cases"][0]["trace_file"]).read_bytes() == b"PK\xff\xff\xff"
    written = {path for path in set(Path().rglob("*")) - before if path.is_file()}
    names = ["case-1.txt", "case-1.zip", "case-2.txt", "index.json"]
    assert written == {Path("results/profiles/.gitignore"), *(folder / name for name in names)}
    assert (send("profile", "--force").status, len(board.requests)) == (0, 2)


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ((200, profile_events({"p": profiled("m: 4", success=False, stderr="Boom")})), 1, "| Boom"),
        ((200, profile_events({}, "the runner is down")), 3, "the runner is down"),
        ((200, events("error", {"detail": "banned", "status_code": 400})), 1, "refused it: banned"),
        ((200, events("error", {"detail": "KeyError", "raw_error": "x"})), 3, "KeyError"),
        ((200, events("status", {})), 3, "ended before the result"),
        ((200, events("result", {"results": [None]})), 3, "not a profile"),
        ((200, events("result", [])), 3, "cannot be read"),
        ((400, {"detail": "no such GPU"}), 1, "no such GPU"),
        ((307, "", {"Location": "/elsewhere"}), 2, "redirect"),
    ],
)
def test_a_profile_that_does_not_come_names_the_cause(board, send, answer, status, words):
    board.profile_answers += [answer] * 2
    result = send("profile")
    assert result.status == status and words in result.stdout + result.stderr
    assert (send("profile").status, len(board.requests)) == (status, 2)


def test_a_profile_waits_out_a_rate_limit_and_is_held_back_only_by_the_check(
    board, send, clock, check_findings
):
    local_run("fail")
    limited = 200, events("error", rate_limit(90)[1] | {"status_code": 400})
    board.profile_answers += [limited, limited, (200, profile_events({"p": profiled("m: 4", "x")}))]
    assert "Add --wait" in send("profile").stdout
    check_findings.append(Finding("why", Severity.ERROR, "it cannot compile"))
    assert (send("profile").status, len(board.requests)) == (1, 1)
    check_findings.clear()
    assert (send("profile", "--wait").status, clock.slept) == (0, [91])


def test_a_ranked_upload_says_when_no_run_has_checked_a_ranked_case(send):
    local_run(Verdict.PASS, GEMM.tests + GEMM.benchmarks[:-1])
    result = send("leaderboard")
    assert "its result on the ranked (m: 256; n: 3072; k: 1536)" in result.stderr
    assert "had not all been checked" in result.stdout
    assert "ranked (" not in send("leaderboard", "--force").stderr


def test_a_refusal_with_the_status_500_is_no_lost_answer(board, send):
    board.profile_answers.append((500, {"detail": "Leaderboard `x` does not exist."}))
    assert send("profile", "--json").json["submissions"][0]["status"] == "refused"
