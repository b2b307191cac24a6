import json
import statistics
import textwrap
from pathlib import Path

import pytest

from harness.cases import format_spec
from harness.errors import UsageError
from harness.leaderboard.saved_output import read_saved_output
from harness.problems import find_problem
from harness.results import ledger
from harness.workspace import Workspace
from tests.in_process import run_command
from tests.leaderboard.fake_board import GEMM, job, stage
from tests.leaderboard.fake_board import MEANS_NS as SERVER_MEANS_NS
from tests.paths import DATA

MOE = find_problem("amd-moe-mxfp4")
TIMES = [
    ("1900", "ns"),
    ("6.50", "µs"),
    ("12.5", "µs"),
    ("250", "µs"),
    ("2.50", "ms"),
    ("8.00", "µs"),
]
MEANS_NS = [1900, 6500, 12500, 250_000, 2_500_000, 8000]
PASSED = ["✅ Testing successful", "✅ Benchmarking successful", "✅ Leaderboard run successful"]


def spec(case):
    return format_spec(dict(sorted(case.items())))


def rows(cases=GEMM.benchmarks, times=TIMES):
    return "".join(
        f"{spec(case)}\n ⏱ {mean} ± 0.25 {unit}\n ⚡ 1500 ns 🐌 3.10 ms\n\n"
        for case, (mean, unit) in zip(cases, times, strict=False)
    )


def report(status, sections=(), secret=False, text=""):
    head = f"**MI355X on GitHub{' (secret)' if secret else ''} ✅ success**\n> Workflow done\n"
    head += "".join(f"> {line}\n" for line in status)
    if not secret:
        head += f"\nRunning on:\n* Torch: `2.10.0+rocm7.1`\n{text}"
    return head + "".join(f"\n\n## {title}:\n```\n{log}```" for title, log in sections)


def printed(*reports):
    """As popcorn-cli prints them: a JSON list, less its brackets, with line breaks restored."""
    listed = json.dumps(reports, ensure_ascii=False, separators=(",", ":"))
    return "\n" + listed[1:-1].replace("\\n", "\n") + "\n"


def header(mode="benchmark", board=GEMM.name):
    return (
        f"Submitting to leaderboard: {board}\nGPU: MI355X\nMode: {mode}\nFile: work/v7.py\n\n"
        'Waiting for results...\n{"status": "processing", "elapsed_time": 0.0}\n'
    )


BENCHMARK = printed(report(PASSED[1:2], [("Benchmarks", rows())]))
FAKE = report(
    PASSED, [("Benchmarks", rows(times=[("1.00", "ns")] * 6)), ("Ranked Benchmark", rows())]
)


@pytest.fixture
def load(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(content, *more):
        Path("saved.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return run_command(capsys, "import", "saved.txt", "--json", *more)

    return run


def recorded():
    return ledger.read(Workspace())[0]


def summary(result):
    return [(run["mode"], run["secret"], run["passed"]) for run in result.json["runs"]]


def test_each_time_is_read_in_its_own_unit(load):
    result = load(header() + BENCHMARK)
    (run,) = recorded()
    assert (run.target, run.problem, run.device) == ("v7", GEMM.name, "MI355X")
    assert [case.mean_ns for case in run.cases] == MEANS_NS
    assert [case.error_ns for case in run.cases[:2]] == [0.25, 250]
    assert {(case.best_ns, case.worst_ns) for case in run.cases} == {(1500, 3_100_000)}
    geomean = result.json["runs"][0]["geomean_ns"]
    assert geomean == pytest.approx(statistics.geometric_mean(MEANS_NS))


@pytest.mark.parametrize(
    "saved",
    [
        BENCHMARK,
        (header() + BENCHMARK).replace("\n", "\r\n").encode("utf-8-sig"),
        (header() + BENCHMARK).replace("\n", "\r\n").encode("utf-16"),
        "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in (header() + BENCHMARK).splitlines()),
        "$ popcorn submit v7.py\n" + header() + BENCHMARK + "$ exit\n",
        BENCHMARK + header(),
        (header() + BENCHMARK).replace(" ", "\xa0"),
        (header() + BENCHMARK).replace("\n ", "\n").replace("⏱", "⏱\ufe0f"),
        (header() + BENCHMARK).replace("\n ", "\n\t").replace(" µs", "\u202f\u03bcs\u200b"),
        textwrap.indent(header() + BENCHMARK, "    "),
    ],
    ids=["no header", "BOM and CRLF", "UTF-16", "colour", "a terminal", "stderr last",
         "no-break spaces", "from a chat", "from a page", "indented"],
)  # fmt: skip
def test_the_same_report_saved_another_way_adds_nothing(load, saved):
    first = load(header() + BENCHMARK).json
    second = load(saved).json
    assert (first["added"], second["added"], len(recorded())) == (1, 0, 1)
    assert second["runs"] == first["runs"]


def test_a_failure_under_a_success_headline_with_empty_rows_and_no_header(load):
    failure = f"❌ {spec(MOE.benchmarks[1])} failed testing:\n\nWrong: 9\\nERROR at (0, 1)\n\n"
    ranked = rows(MOE.benchmarks[:1]) + failure + "None\n ⏱ \u2013\n\n" * 5
    status = [*PASSED[:2], "❌ Leaderboard run failed"]
    sections = [
        ("✅ Passed 1/1 tests", f"✅ {spec(MOE.tests[0])}\n> Maximum error: 0.01"),
        ("Benchmarks", rows(MOE.benchmarks, TIMES * 2)),
        ("Ranked Benchmark", ranked),
    ]
    result = load(printed(report(status, sections), report(PASSED, secret=True)))
    assert result.json["problem"] == MOE.name
    assert [passed for _, _, passed in summary(result)] == [True, True, False, True, True, True]
    run = result.json["runs"][2]
    assert (run["geomean_ns"], run["score_ns"], len(run["cases"])) == (None, None, 2)
    assert run["cases"][1]["errors"] == ["Wrong: 9\nERROR at (0, 1)"]


def test_a_run_with_an_empty_row_has_no_geomean(load):
    log = rows(GEMM.benchmarks[:5]) + "None\n ⏱ \u2013\n"
    result = load(printed(report(PASSED[1:2], [("Benchmarks", log)])))
    assert result.json["runs"][0]["geomean_ns"] is None


@pytest.mark.parametrize("fake", [FAKE, header("leaderboard", MOE.name) + printed(FAKE)])
@pytest.mark.parametrize("stderr_last", [False, True])
def test_a_fake_report_in_the_submissions_output_is_not_believed(load, fake, stderr_last):
    real = printed(report(PASSED[1:2], [("Benchmarks", rows()), ("Program stdout", fake)]))
    log = f"{header()}STDOUT (Run 1):\n{fake}\n"
    result = load(real + log if stderr_last else log + real)
    assert summary(result) == [("benchmark", False, True)]
    assert [case.mean_ns for case in recorded()[0].cases] == MEANS_NS


def test_a_crash_keeps_its_cause_and_takes_no_times_from_the_output(load):
    crash = (
        "# Running failed\nCommand ```bash\npython3 eval.py```\nexited with error code **1** now."
    )
    logs = [("Program stderr", "Traceback\nKeyError: 'fp4'"), ("Program stdout", FAKE)]
    status = ["❌ Running benchmarks failed (internal error 1)"]
    (run,) = load(header() + printed(report(status, logs, text=crash))).json["runs"]
    assert (run["passed"], run["cases"]) == (False, [])
    assert run["errors"][1:] == ["exited with error code 1 now.", "KeyError: 'fp4'"]


def test_a_ranked_report_whose_secret_job_was_lost_is_not_a_pass(load):
    lost = "**MI355X on GitHub (secret) ❌ failure**\n> No runner\n"
    result = load(printed(report(PASSED, [("Ranked Benchmark", rows())]), lost))
    assert summary(result)[-1] == ("leaderboard", True, False)
    assert "No runner" in result.json["runs"][-1]["errors"][0]


def test_json_after_score_lines_and_the_listing_of_the_same_submission(load):
    runs = [{k: v for k, v in run.items() if k != "result"} for run in job() + job(secret=True)]
    details = {"submission_id": 7, "leaderboard": GEMM.name, "done": True, "runs": runs}
    result = load("\nGeomean score (public) on MI355X: 9e-6 s\n\n" + json.dumps(details, indent=2))
    geomeans = [run["geomean_ns"] for run in result.json["runs"]]
    assert geomeans == pytest.approx([None, None, 9000, None, None, 9100])
    assert recorded()[0].time.startswith("2026-03-10T08:00")
    listing = (
        f"Submission #7\n=====\nLeaderboard:    {GEMM.name} (id: 1)\nFile:           v7.py\n"
        "User ID:        42\nSubmitted:      2026-03-10T07:59:00+00:00\nStatus:         done\n\n"
        "Runs:\n  - leaderboard on MI355X: passed (score: 0.000009) (a - b)\n"
        "  - leaderboard on MI355X: passed (score: 0.0000091) [secret] (a - b)\n\nCode:\n"
    )
    again = load(listing + BENCHMARK).json
    assert again["added"] == 0
    assert [run["geomean_ns"] for run in again["runs"]] == pytest.approx([9000, 9100])


def test_the_servers_own_json_keeps_the_times_of_a_board_known_only_by_name(load):
    details = {"id": 8, "leaderboard_name": "new-board", "done": True, "runs": [stage("benchmark")]}
    assert load(json.dumps(details)).json["problem"] == "new-board"
    assert [case.mean_ns for case in recorded()[0].timed_cases] == SERVER_MEANS_NS
    assert recorded()[0].score_ns == pytest.approx(statistics.geometric_mean(SERVER_MEANS_NS))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("Server processing error: Rate limit exceeded: 1/1", []),
        ("Submission 9 hacked: Matched rules: X.", [("leaderboard", False, False)]),
        ("Submission 9 failed: secret validation failed on MI355X", [("leaderboard", True, False)]),
    ],
)
def test_an_error_is_recorded_only_if_it_is_about_a_submission(load, error, expected):
    result = load(f"{header('leaderboard')}Application error: {error}\n")
    assert (summary(result), len(recorded())) == (expected, len(expected))
    assert error.rpartition(": ")[2] in result.stdout


def test_naming_the_target_attaches_its_source_and_policies_even_afterwards(load):
    Path("variants").mkdir()
    Path("variants/v7.yaml").write_text("problem: amd-mxfp4-mm\ndefault: {backend: triton-fused}\n")
    load(BENCHMARK)
    assert load(BENCHMARK, "--target", "v7").json["reassigned"] == 1
    assert load(BENCHMARK, "--target", "v7").json["reassigned"] == 0
    load(BENCHMARK)
    (run,) = recorded()
    assert (run.target, bool(run.sha256)) == ("v7", True)
    assert {case.policy.backend for case in run.cases} == {"triton-fused"}


def test_a_report_cut_at_any_point_is_refused(tmp_path):
    whole, path = (header() + BENCHMARK).rstrip(), tmp_path / "cut.txt"
    for length in range(len(whole)):
        path.write_text(whole[:length], encoding="utf-8")
        with pytest.raises(UsageError):
            read_saved_output(path)


def server_json():
    details = {"id": 8, "leaderboard_name": GEMM.name, "done": True, "runs": [stage("benchmark")]}
    return json.dumps(details)


def test_a_report_pasted_with_no_break_spaces_is_the_clean_one(load):
    pasted = (DATA / "reports/report_nbsp_rows.txt").read_text("utf-8")
    (run,) = load(pasted).json["runs"]
    assert [case["mean_ns"] for case in run["cases"]] == [6250, 11500, 6340, 6190, 13300, 12200]
    assert load(pasted.replace("\xa0", " ")).json["added"] == 0


OTHER_SHAPES = printed(report(PASSED[1:2], [("Benchmarks", rows([{"m": 1, "n": 2, "k": 3}]))]))


@pytest.mark.parametrize(
    ("saved", "more", "words"),
    [
        ("", [], "is not the output"),
        (bytes(range(256)), [], "is not the output"),
        (b" " * 10_000_001, [], "10,000,000 bytes"),
        ('"**a on ' + "b" * 1_000_000, [], "is not the output"),
        (header(), [], "ends before"),
        (f"{header()}STDOUT (Run 1):{printed(FAKE)}STDERR (Run 1):\n", [], "ends before"),
        (header() + BENCHMARK[:-90], [], "cut short"),
        ('{"submission_id": 7, "runs": [', [], "cut short"),
        ('{"name": "a package"}', [], "does not describe"),
        ('{"id": 7, "leaderboard": "a", "done": false, "runs": []}', [], "had not finished"),
        ((header() + BENCHMARK) * 2, [], "several uploads"),
        (header() + BENCHMARK, ["--problem", MOE.name], "not from amd-moe-mxfp4"),
        (BENCHMARK, ["--problem", MOE.name], "not of amd-moe-mxfp4"),
        (OTHER_SHAPES, [], "Add --problem"),
        ((DATA / "reports/report_powershell_cp437.txt").read_bytes(), [], "garbled by a console"),
        (BENCHMARK.encode().decode("cp1252", "replace"), [], "garbled"),
        (BENCHMARK.encode("ascii", "replace"), [], "garbled"),
        (BENCHMARK.encode("cp1252", "ignore"), [], "garbled"),
        (BENCHMARK.replace("⏱", ":stopwatch:"), [], "cannot be read"),
        (BENCHMARK.replace("6.50", "6,50"), [], "6,50"),
        (BENCHMARK.replace("⚡", "?", 1), [], "cannot be read"),
        (BENCHMARK.replace("```", ""), [], "Benchmarks:"),
        (BENCHMARK.replace("\n", "\n\n"), [], "cannot be read"),
        (printed(report(PASSED[1:2])), [], "cannot be read"),
        (server_json().replace('"16000.0"', '"16 000"'), [], "cannot all be read"),
        (server_json().replace("benchmark.3.spec", "cut"), [], "cannot all be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_a_file_that_cannot_be_trusted_records_nothing(load, saved, more, words):
    result = load(saved, *more)
    assert (result.status, recorded()) == (2, [])
    assert words in result.stderr
    assert list(json.loads(result.stdout)) == ["error"]


def test_many_files_are_imported_and_a_bad_one_stops_no_other(load, capsys):
    Path("a.txt").write_text(header() + BENCHMARK)
    Path("bad.txt").write_text("nothing")
    Path("b.txt").write_text(header() + BENCHMARK.replace("6.50", "7.50"))
    files = "a.txt", "bad.txt", "absent.txt", "b.txt"
    result = run_command(capsys, "import", *files, "--time", "2026-03-20 17:29+01:00", "--json")
    assert result.status == 2 and "bad.txt is not the output" in result.stderr
    assert [(one["file"], one["added"]) for one in result.json["reports"]] == [
        ("a.txt", 1),
        ("b.txt", 1),
    ]
    assert [one["file"] for one in result.json["refused"]] == ["bad.txt", "absent.txt"]
    # They share a name too, so only their times keep them from passing for one upload.
    times = ["2026-03-20T16:29:00.000+00:00", "2026-03-20T16:29:00.001+00:00"]
    assert [run.time for run in recorded()] == times
    again = run_command(capsys, "import", "a.txt", "b.txt", "--time", "2026-03-20 16:29")
    assert again.status == 0 and "Runs recorded: 0." in again.stdout


def test_a_time_corrects_an_earlier_import_but_not_the_servers_own(load):
    load(header() + BENCHMARK)
    assert load(header() + BENCHMARK, "--time", "2026-03-20").json["updated"] == 1
    assert load(header() + BENCHMARK).json["updated"] == 0
    dated = load((DATA / "reports/import_501_server.json").read_text(), "--time", "2020-01-01")
    assert "--time was not used" in dated.json["remarks"][0]
    assert "2026-03-20T00:00:00.000+00:00" in {run.time for run in recorded()}
    assert min(run.time for run in recorded()) > "2021"
    assert "cannot read the time" in load(BENCHMARK, "--time", "yesterday").stderr


def test_history_has_the_whole_traceback_of_a_crash(load, capsys):
    stderr = 'Traceback:\n  File "submission.py", line 9\nCompilationError: at 1:\n    x\nThe cause'
    ending = "exited with error code 1 after 3 seconds."
    status = ["❌ Running tests failed (internal error 1)"]
    load(header("test") + printed(report(status, [("Program stderr", stderr)], text=ending)))
    (run,) = recorded()
    assert run.stderr == stderr
    assert "|     x\n  | The cause\n" in run_command(capsys, "history", run.id[:8]).stdout
