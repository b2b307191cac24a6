import json
import multiprocessing
import re
import shutil
import subprocess
import time
from dataclasses import replace
from datetime import datetime

import pytest

from harness.cli import main
from harness.files import content_hash
from harness.problems import find_problem
from harness.results.history import Filter
from harness.results.ledger import (
    CaseRecord,
    Run,
    StoredPolicy,
    append,
    problem_fields,
    read,
)
from harness.results.store import revising, scan
from harness.workspace import BUNDLED, Workspace
from tests.in_process import run_command
from tests.paths import DATA


def a_run(**fields):
    case = CaseRecord(
        case={"m": 4, "n": 64, "k": 512, "seed": 1},
        verdict="pass",
        policy=StoredPolicy(backend="triton-fused", knobs={"block_m": 16}),
        mean_ns=20000.0,
        samples_ns=[19000.0, 21000.0] * 50,
    )
    usual = {"command": "eval", "target": "v1", "problem": "amd-mxfp4-mm", "device": "NVIDIA H100"}
    return Run(**usual | {"mode": "local", "verdict": "pass", "cases": [case]} | fields)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


def runs_file(workspace):
    return next((workspace.results / "runs").iterdir())


def history(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        main(["history", *arguments])
    return ending.value.code, *capsys.readouterr()


def listed(capsys, *arguments):
    return [run["target"] for run in json.loads(history(capsys, "--json", *arguments)[1])["runs"]]


@pytest.mark.parametrize("text", ["plain", 'a "b",\n"skip":3,"end":3}', "é\u2028µ", "x" * 2000])
def test_a_run_comes_back_as_it_went_in(workspace, text):
    runs = [a_run(target=text, notes=text, env={"A": text}), a_run()]
    for run in runs:
        append(workspace, run)
    assert read(workspace) == (runs, [])


def test_a_line_torn_at_any_byte_costs_no_other_run(workspace):
    first, last = a_run(cases=[]), a_run(cases=[])
    append(workspace, first)
    line = runs_file(workspace).read_bytes()
    torn = line.replace(first.id.encode(), b"0" * 16)
    for cut in range(1, len(torn) - 1, 3):
        runs_file(workspace).write_bytes(line + torn[:cut])
        append(workspace, last)
        runs, skipped = read(workspace)
        assert runs == [first, last]
        assert skipped == [f"{runs_file(workspace)}:2: the line is torn or damaged"]


def test_lines_that_another_tool_rewrote_are_still_read(workspace):
    runs = [a_run(target="é"), a_run()]
    for run in runs:
        append(workspace, run)
    one, two = runs_file(workspace).read_text().splitlines()
    rewritten = f"\ufeff{one}\r\n\r\n{json.dumps(json.loads(two), sort_keys=True)}"
    runs_file(workspace).write_text(rewritten)
    assert read(workspace) == (runs, [])


def test_a_newer_format_is_skipped_with_advice(workspace, capsys):
    append(workspace, a_run())
    with runs_file(workspace).open("a") as file:
        file.write('{"format":2,"anything":1}\n')
    status, printed, warned = history(capsys)
    assert status == 0 and "v1" in printed
    assert ":2: the line has format 2" in warned and "Upgrade" in warned


def test_format_1_stays_readable(workspace):
    (workspace.results / "runs").mkdir(parents=True)
    shutil.copy(DATA / "ledger-format-1.jsonl", workspace.results / "runs")
    (local, board), skipped = read(workspace)
    assert not skipped
    assert (local.target, local.parent, local.env) == ("v2", "v1", {"HIP_FORCE_DEV_KERNARG": "1"})
    assert local.cases[0].samples_ns == [19000, 21000]
    assert local.cases[0].policy == StoredPolicy(backend="triton-fused", knobs={"block_m": 16})
    assert (board.mode, board.secret, board.submission_id) == ("leaderboard", True, 7)
    assert (board.sha256, board.score_ns, board.cases[0].worst_ns) == (None, 8000, 9000)


def write_many(workspace, name):
    for number in range(25):
        append(workspace, a_run(target=f"{name}{number}"))
        with revising(workspace) as (ledger, write):
            if b"report%d" % number not in [entry.id for entry in ledger.entries]:
                write(a_run(id=f"report{number}", cases=[]), None)


def test_concurrent_writers_lose_and_repeat_nothing(workspace):
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=write_many, args=(workspace, name)) for name in "abcd"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    runs, skipped = read(workspace)
    assert (len(runs), skipped) == (125, [])
    assert len(runs_file(workspace).read_bytes().splitlines()) == 125


def test_a_git_merge_keeps_both_branches_runs(workspace):
    def git(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    def commit_run(name, torn=b""):
        append(workspace, a_run(target=name), name.encode())
        with runs_file(workspace).open("ab") as file:
            file.write(torn)
        git("add", ".")
        git("commit", "-m", name)

    git("init", "-b", "main")
    commit_run("base")
    git("switch", "-c", "side")
    commit_run("theirs")
    git("switch", "main")
    commit_run("ours", torn=b'{"format":1,"id')
    git("merge", "side", "-m", "merge")
    runs, skipped = read(workspace)
    assert [run.target for run in runs] == ["base", "theirs", "ours"]
    assert len(skipped) == 1


def test_history_filters(workspace, capsys):
    board = {"device": "MI355X", "mode": "benchmark"}
    append(workspace, a_run(target="a", time="2026-01-01T00:00:00.000+00:00", score_ns=9.0))
    append(workspace, a_run(target="ab", sha256="abcdef12" * 8, score_ns=10.0))
    append(workspace, a_run(target="c", verdict="fail", **board))
    append(workspace, a_run(target="d", score_ns=1.0, **board))
    assert listed(capsys) == ["d", "c", "ab", "a"]
    assert listed(capsys, "--limit", "1") == ["d"]
    assert listed(capsys, "a") == ["a"]
    assert listed(capsys, "abcdef") == ["ab"]
    assert listed(capsys, "--device", "h100", "--fastest") == ["a", "ab"]
    assert listed(capsys, "--mode", "benchmark", "--verdict", "fail") == ["c"]
    assert listed(capsys, "--since", "2026-01-02") == ["d", "c", "ab"]
    assert listed(capsys, "--problem", "other") == []
    status, _, message = history(capsys, "--fastest")
    assert status == 2 and "--device: MI355X, NVIDIA H100" in message


def test_the_fastest_are_only_runs_that_the_board_ranks(workspace, capsys):
    for second, (name, score, twin) in enumerate(
        [("a", 9, "pass"), ("b", 5, "fail"), ("c", 8, "pass")]
    ):
        upload = {
            "target": name,
            "mode": "leaderboard",
            "time": f"2026-01-01T00:00:0{second}+00:00",
        }
        append(workspace, a_run(score_ns=score, **upload))
        append(
            workspace,
            a_run(score_ns=1 if twin == "pass" else None, secret=True, verdict=twin, **upload),
        )
    assert listed(capsys, "--fastest") == ["c", "a"]


def test_one_run_is_shown_with_all_of_its_errors(workspace, capsys):
    case = CaseRecord(case={"m": 4}, verdict="fail", errors=["[wrong] 7 differ\nat (0, 1)"])
    append(workspace, failed := a_run(verdict="fail", errors=["first\nsecond"], cases=[case]))
    append(workspace, a_run())
    assert "second" not in history(capsys)[1]
    shown = history(capsys, failed.id[:8])[1]
    assert "| first\n  | second\n  | m: 4: [wrong] 7 differ\n  | at (0, 1)" in shown


def test_a_source_can_be_got_back_byte_for_byte(workspace, capsysbinary):
    old, new = "# é\r\nold".encode(), b"new"
    for source in (old, new):
        append(workspace, a_run(sha256=content_hash(source)), source)
    assert history(capsysbinary, "v1", "--source")[1] == new
    assert history(capsysbinary, content_hash(old)[:8], "--source")[1] == old
    (workspace.results / "sources" / f"{content_hash(new)}.py").write_text("edited")
    status, printed, message = history(capsysbinary, "v1", "--source")
    assert (status, printed) == (2, b"") and b"was changed" in message


def test_history_answers_quickly_with_100_000_runs(workspace, capsys):
    run = a_run()
    append(workspace, run)
    line = runs_file(workspace).read_bytes()
    with runs_file(workspace).open("ab") as file:
        file.writelines(line.replace(run.id.encode(), b"%016x" % n) for n in range(99_999))
    started = time.process_time()
    printed = history(capsys, "v1")[1]
    assert time.process_time() - started < 2
    assert "50 of 100000 runs" in printed
    runs_file(workspace).unlink()


def test_history_takes_a_targets_path_and_corrects_a_name(workspace, capsys):
    append(workspace, a_run(target="v1.5"))
    for typed in ("variants/v1.5.yaml", "submissions/v1.5.py"):
        assert listed(capsys, typed) == ["v1.5"]
    assert listed(capsys, "v1.5.1") == []
    assert "Did you mean 'amd-mxfp4-mm'?" in history(capsys, "--problem", "mxfp4-mm")[2]


def test_since_honours_a_time_zone(workspace):
    append(workspace, a_run(time="2026-03-10T09:00:00.000+00:00"))
    since = datetime.fromisoformat("2026-03-10T10:00+02:00")
    assert len(Filter(since=since).apply(scan(workspace).entries)) == 1


@pytest.mark.parametrize("hashes", [(None, "ab"), ("ab", None)])
def test_a_merge_never_unties_a_report_from_its_source(workspace, hashes):
    for sha256 in hashes:
        append(workspace, a_run(id="imported", sha256=sha256))
    assert [run.sha256 for run in read(workspace)[0]] == ["ab"]


def test_a_problem_folder_is_recorded_from_the_workspace(workspace):
    shutil.copytree(BUNDLED / "examples/row-norm", "boards/norm")
    assert problem_fields(find_problem("boards/norm"))["problem_address"] == "boards/norm"


@pytest.mark.parametrize("scores", [(None, 9.0), (9.0, None)])
def test_a_merge_never_loses_a_reports_times(workspace, scores):
    for score in scores:
        append(workspace, a_run(id="imported", sha256="ab", score_ns=score))
    assert [run.score_ns for run in read(workspace)[0]] == [9.0]


def rewritten(line, old, new):
    """The line with other details, and with `skip` and `end` to match."""
    head, length, details = re.fullmatch(rb'(.*),"skip":(\d+),(.*),"end":\d+}\n', line).groups()
    size = int(length) + len(new) - len(old)
    return b'%s,"skip":%d,%s,"end":%d}\n' % (head, size, details.replace(old, new, 1), size)


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: b"[" * 100_000 + b"\n",
        lambda line: b'{"format":1,"a":' + b'{"a":' * 5000 + b"1" + b"}" * 5001 + b"\n",
        lambda line: b'{"format":[]}\n',
        lambda line: rewritten(line, b"16}", b"[" * 900 + b"]" * 900 + b"}"),
        lambda line: rewritten(line, b"20000.0", b"NaN"),
        lambda line: line.replace(b'"time":"2', b'"time":"x'),
        lambda line: line.replace(b'"NVIDIA H100"', b"[]"),
    ],
)
def test_a_line_of_nonsense_is_skipped_like_a_torn_one(workspace, capsys, damage):
    run = a_run()
    append(workspace, run)
    line = runs_file(workspace).read_bytes()
    runs_file(workspace).write_bytes(line + damage(line.replace(run.id.encode(), b"0" * 16)))
    assert read(workspace) == ([run], [f"{runs_file(workspace)}:2: the line is torn or damaged"])
    assert listed(capsys) == listed(capsys, "--device", "h100") == ["v1"]
    assert run_command(capsys, "report", "--json").json["runs"] == 1


@pytest.mark.parametrize("name", ["block_m", "policy", "mean_ns", "samples_ns", ',"policy":'])
def test_a_run_read_without_its_samples_lacks_nothing_else(workspace, name):
    policy = StoredPolicy(backend="b", knobs={"a": 1, name: [1]})
    cases = [
        CaseRecord(case={"m": 1, name: 2}, verdict="pass", policy=policy, samples_ns=[1.0]),
        CaseRecord(case={"m": 2}, verdict="fail", errors=[name], mean_ns=3.0),
    ]
    append(workspace, run := a_run(cases=cases, notes=name))
    ledger = scan(workspace)
    lean = replace(run, cases=[replace(case, samples_ns=[]) for case in cases])
    assert list(ledger.load(ledger.entries, samples=False)) == [lean]
