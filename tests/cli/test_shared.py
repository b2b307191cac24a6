"""What all commands share."""

from pathlib import Path

import pytest
from typer.main import get_command

from harness.cli import build_app
from harness.files import write_atomically
from tests.in_process import run_command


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
