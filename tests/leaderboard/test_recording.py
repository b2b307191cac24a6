"""Several records of one submission, and boards whose cases or rules are unusual."""

import json
import shutil
import statistics
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest

from harness.files import content_hash
from harness.results import ledger
from harness.results.store import stored_source
from harness.targets import resolve_target
from harness.workspace import BUNDLED, Workspace
from tests.in_process import run_command
from tests.leaderboard.fake_board import GEMM, job
from tests.paths import DATA

SERVER, CLI = (DATA / f"reports/import_501_{name}.json" for name in ("server", "cli"))
DETAILS = json.loads(SERVER.read_text())
MEANS_NS = [7000, 8000, 9000, 10000, 11000, 12000]


@pytest.fixture
def load(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("uploaded.py").write_text(DETAILS["code"])
    Path("other.py").write_text(DETAILS["code"].replace("num_warps=8", "num_warps=4"))
    Path("variants").mkdir()
    Path("variants/v7.yaml").write_text("problem: amd-mxfp4-mm\ndefault: {backend: triton-fused}\n")

    def run(saved, *more):
        if not isinstance(saved, Path):
            text = saved if isinstance(saved, str) else json.dumps(saved, ensure_ascii=False)
            (saved := Path("saved.json")).write_text(text, encoding="utf-8")
        return run_command(capsys, "import", saved, "--json", *more)

    return run


def recorded():
    return ledger.read(Workspace())[0]


def has_all_times(run):
    score = pytest.approx(statistics.geometric_mean(MEANS_NS))
    return [case.mean_ns for case in run.cases] == MEANS_NS and run.score_ns == score


@pytest.mark.parametrize(
    "imports", list(permutations([(SERVER,), (CLI, "--target", "uploaded.py"), (CLI,)]))
)
def test_the_records_of_one_submission_add_up_in_any_order(load, imports):
    assert [load(*arguments).status for arguments in imports] == [0, 0, 0]
    (run,) = recorded()
    assert has_all_times(run)
    assert (run.target, run.sha256) == ("uploaded", content_hash(DETAILS["code"].encode()))
    for arguments in imports:
        again = load(*arguments).json
        assert (again["added"], again["updated"], again["reassigned"]) == (0, 0, 0)


@pytest.mark.parametrize("server_first", [True, False])
def test_times_and_policies_meet_in_either_order(load, server_first):
    details = DETAILS | {"code": resolve_target("v7", Workspace()).source.decode()}
    imports = [(details,), (CLI, "--target", "v7")]
    for arguments in imports if server_first else imports[::-1]:
        load(*arguments)
    load(CLI, "--target", "submissions/v7.py")
    (run,) = recorded()
    assert has_all_times(run) and run.target == "v7"
    assert {case.policy.backend for case in run.cases} == {"triton-fused"}


def test_a_target_whose_source_is_not_the_reports_code_is_refused(load):
    listing = (
        f"Submission #7\n=====\nLeaderboard:    {GEMM.name} (id: 1)\nFile:           v7.py\n"
        "User ID:        42\nSubmitted:      2026-03-10T07:59:00+00:00\nStatus:         done\n\n"
        "Runs:\n  - test on MI355X: passed (score: -) (a - b)\n\n"
        f"Code:\n-----\n{DETAILS['code']}\n$ exit\n"
    )
    for saved in (SERVER, listing):
        result = load(saved, "--target", "other.py")
        assert (result.status, recorded()) == (2, [])
        assert "is not the source of other" in result.stderr
    Path("uploaded.py").write_bytes(DETAILS["code"].replace("\n", "\r\n").encode())
    assert [load(saved, "--target", "uploaded.py").status for saved in (SERVER, listing)] == [0, 0]


@pytest.mark.parametrize("imports", list(permutations([(SERVER,), (CLI, "--target", "v7")])))
def test_the_servers_code_outranks_the_users_word(load, imports):
    remarks = [load(*arguments).json["remarks"] for arguments in imports]
    (run,) = recorded()
    assert has_all_times(run) and "v7" in remarks[1][0]
    assert stored_source(Workspace(), run.sha256).decode() == DETAILS["code"]
    assert not any(case.policy for case in run.cases)


def test_the_servers_code_is_stored_exactly(load):
    code = "# a\xa0b \u03bcs\u200b  \r\nx = 1\n"
    load(DETAILS | {"code": code})
    assert stored_source(Workspace(), recorded()[0].sha256).decode() == code


def test_a_result_replaces_the_note_that_there_was_none_and_never_the_reverse(load):
    whole = {"id": 9, "leaderboard_name": GEMM.name, "done": True, "runs": job() + job(secret=True)}
    partial = whole | {"runs": job(), "job": {"status": "timed_out"}}
    for saved in (partial, whole, partial):
        load(saved)
    assert [run.verdict for run in recorded()] == ["pass"] * 6
    assert len({run.time for run in recorded()}) == 1


def test_two_servers_submissions_with_one_number_both_stay(load):
    for _ in range(2):
        load(SERVER)
        load(DETAILS | {"submission_time": "2026-05-05T10:00:00Z", "code": "x = 1"})
    assert len(recorded()) == 2


def benchmark(number, cases, means_ns):
    """The server's JSON for a board called `norm`, with each case as Python prints its values."""
    result = {"benchmark-count": len(cases)}
    for index, (case, mean) in enumerate(zip(cases, means_ns, strict=True)):
        spec = "; ".join(f"{key}: {value}" for key, value in reversed(case.items()))
        result |= {f"benchmark.{index}.spec": spec, f"benchmark.{index}.mean": str(mean)}
    run = {"mode": "benchmark", "runner": "H100", "passed": True, "result": result}
    details = {"id": number, "leaderboard_name": "norm", "file_name": f"v{number}.py"}
    return details | {"done": True, "runs": [run]}


CASES = [
    {"m": [96, 128], "nomask": True, "kind": "normal", "seed": 1},
    {"m": [96, 128], "nomask": False, "kind": "normal", "seed": 2},
]


def write_board(ranking):
    shutil.copytree(BUNDLED / "examples/row-norm", "norm")
    files = [{"name": "reference.py", "source": "reference.py"}]
    task = {"files": files, "benchmarks": CASES, "ranking_by": ranking}
    Path("norm/task.yml").write_text(json.dumps(task))


def test_booleans_lists_and_unknown_boards_all_get_a_score(load, capsys):
    write_board("geom")
    load(benchmark(1, CASES, [4000, 9000]), "--problem", "norm")
    (run,) = load(benchmark(2, CASES, [1000, 4000])).json["runs"]
    assert run["cases"][1]["spec"] == "seed: 2; kind: normal; nomask: false; m: [96, 128]"
    fastest = run_command(capsys, "history", "--fastest", "--json").json["runs"]
    assert [(run["target"], round(run["score_ns"])) for run in fastest] == [
        ("v2", 2000),
        ("v1", 6000),
    ]
    assert [case["case"] for case in fastest[1]["cases"]] == CASES
    assert run_command(capsys, "report").status == 0


def test_the_boards_own_rule_replaces_the_geomean_once_it_is_known(load):
    write_board("mean")
    for more in ([], ["--problem", "norm"], []):
        load(benchmark(1, CASES, [1000, 4000]), *more)
    assert [(run.score_ns, run.problem_address) for run in recorded()] == [(2500, "norm")]


def test_a_run_that_was_stored_with_its_values_as_text_gains_its_score(load, capsys):
    write_board("geom")
    load(benchmark(1, CASES, [4000, 9000]), "--problem", "norm")
    load(saved := benchmark(2, CASES, [1000, 4000]), "--problem", "norm")
    run = next(run for run in recorded() if run.target == "v2")
    as_text = [
        replace(record, case=record.case | {key: str(record.case[key]) for key in ("m", "nomask")})
        for record in run.cases
    ]
    path = next(Path("results/runs").iterdir())
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    ledger.append(Workspace(), replace(run, cases=as_text, score_ns=None))
    assert "not ranked: 1." in run_command(capsys, "history", "--fastest").stderr
    del saved["runs"][0]["result"]
    assert load(saved).json["runs"][0]["score_ns"] == pytest.approx(2000)
    assert run_command(capsys, "history", "--fastest").stderr == ""
