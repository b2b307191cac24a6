"""What all commands share."""

import re
from pathlib import Path

import pytest
from rich.text import Text
from typer.main import get_command

from harness.cli import build_app
from harness.cli.output import print_finding, print_table, stdout, styled
from harness.files import write_atomically
from harness.findings import Finding, Severity
from harness.results.ledger import Run, append
from harness.workspace import Workspace
from tests.in_process import run_command
from tests.paths import DATA


def test_every_command_takes_json():
    for name, command in get_command(build_app()).commands.items():
        assert any("--json" in parameter.opts for parameter in command.params), name


def test_report_prints_one_object(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert Path(run_command(capsys, "report", "--json").json["path"]).is_file()


def test_the_version_comes_with_the_folder_of_the_packaged_templates(capsys):
    folder = run_command(capsys, "--version").stdout.strip().rpartition("templates: ")[2]
    assert Path(folder, "triton-fused.py.j2").is_file()


def test_a_file_that_cannot_be_read_is_named_plainly(tmp_path, capsys):
    result = run_command(capsys, "import", tmp_path)
    assert (result.status, result.stderr) == (2, f"error: {tmp_path}: Is a directory.\n")


def test_a_failed_write_names_its_file_and_leaves_no_draft(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError) as caught:
        write_atomically(tmp_path / "taken", b"")
    assert caught.value.filename == str(tmp_path / "taken")
    assert list(tmp_path.iterdir()) == [tmp_path / "taken"]


def test_text_that_the_terminal_lacks_does_not_end_a_command(kettle):
    result = kettle("init", "café", env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (0, "")


HOSTILE = "a\x1b[2J\x9bb\nverdict pass\u202e"
SHOWN = r"a\x1b[2J\x9bb\nverdict pass\u202e"


def test_control_characters_and_line_breaks_in_a_name_stay_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = Run(command="eval", target=HOSTILE, problem="p", device="d", mode="local", verdict="pass")
    append(Workspace(), run)
    Path(f"{HOSTILE}.txt").write_bytes((DATA / "reports/report_nbsp_rows.txt").read_bytes())
    for arguments in (
        ["history"],
        ["history", "--problem", HOSTILE],
        ["init", HOSTILE],
        ["import", f"{HOSTILE}.txt"],
        ["import", f"missing {HOSTILE}"],
        ["check", f"{HOSTILE}.py"],
        ["report", "--out", f"{HOSTILE}.html"],
    ):
        result = run_command(capsys, *arguments)
        printed = result.stdout + result.stderr
        assert SHOWN in printed, arguments
        assert printed.replace("\n", "").isprintable() and "\nverdict" not in printed, arguments


def test_styled_text_findings_and_cells_stay_text(capsys):
    stdout.print(Text.assemble(styled("pass"), f" {HOSTILE}"))
    print_finding(Finding("code", Severity.NOTE, "one\x1b\nverdict pass"), HOSTILE)
    print_table(["header"], [[[HOSTILE, "second"]]])
    lines = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
    assert lines[:3] == [f"pass {SHOWN}", rf"note [code] {SHOWN}: one\x1b", "    | verdict pass"]
    assert lines[-2:] == [SHOWN, "second"]


def test_an_error_that_quotes_something_huge_is_short(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number in range(40):
        fields = {"command": "eval", "target": "a", "problem": "p", "mode": "local", "score_ns": 1}
        append(Workspace(), Run(**fields, device=f"card {number}", verdict="pass"))
    assert re.search(r"card \d+ and \d+ more", run_command(capsys, "history", "--fastest").stderr)
    message = run_command(capsys, "report", "--out", "x" * 100_000).stderr
    assert len(message) < 1100
