import base64
import random
from pathlib import Path

import pytest

from harness.evaluate.upload_rules import too_large
from harness.targets import resolve_target
from harness.workspace import BUNDLED, Workspace
from tests.in_process import run_command

GEMM = "#!POPCORN leaderboard amd-mxfp4-mm\n"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blob(characters):
    return "# " + base64.b64encode(random.Random(1).randbytes(characters * 3 // 4)).decode()


@pytest.mark.parametrize(
    ("text", "problem", "is_refused"),
    [
        (GEMM + blob(53_000), None, False),
        (GEMM + blob(57_000), None, True),
        (GEMM + "# the same line\n" * 50_000, None, False),
        (blob(900_000), str(BUNDLED / "examples/row-norm"), False),
        (GEMM + "#!POPCORN gpu H100\n" + blob(2_000_000), None, False),
    ],
    ids=["fits", "not beside the board's files", "compresses", "not run by GitHub", "local-only"],
)
def test_github_takes_less_than_the_server(text, problem, is_refused):
    Path("mine.py").write_text(text)
    assert bool(too_large(resolve_target("mine.py", Workspace(), problem))) == is_refused


@pytest.mark.parametrize(("command", "status"), [("check", 1), ("eval", 1), ("diff", 2)])
def test_a_file_past_the_limit_is_neither_parsed_nor_run(monkeypatch, capsys, command, status):
    Path("big.py").write_text(GEMM + "x = {(1, 2): 3}\n" * 100_000)
    for name in ("unreached_entries", "check_upload", "file_run.Session"):
        monkeypatch.delattr(f"harness.evaluate.evaluation.{name}")
    result = run_command(capsys, command, *["big.py"] * (2 if command == "diff" else 1))
    assert result.status == status
    assert "1,600,035 bytes" in result.stdout + result.stderr
    assert not Path("results/sources").exists()
