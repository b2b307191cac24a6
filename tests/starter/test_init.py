import os
import subprocess
from pathlib import Path

import pytest

from harness.variants import load_variant
from harness.workspace import Workspace
from tests.in_process import run_command


def test_every_starter_variant_loads_and_finds_its_schema(tmp_path, capsys):
    root = tmp_path / "new" / "my café"
    assert run_command(capsys, "init", root).status == 0
    paths = list((root / "variants").glob("*.yaml"))
    assert "v68" in [load_variant(str(path), Workspace(root)).name for path in paths]
    schema = (root / "variants/v68.yaml").read_text().splitlines()[0].partition("$schema=")[2]
    assert (root / "variants" / schema).is_file()


def test_nothing_is_overwritten_or_written_through_a_link(tmp_path, capsys):
    (tmp_path / "variants").mkdir()
    (tmp_path / "Makefile").write_text("mine")
    (tmp_path / "variants/v68.yaml").symlink_to(tmp_path / "elsewhere")
    result = run_command(capsys, "init", tmp_path)
    assert (result.status, result.stdout.count("kept")) == (0, 2)
    assert (tmp_path / "Makefile").read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()
    assert (tmp_path / "variants/v67.yaml").is_file()


@pytest.mark.parametrize("name", ["space", "space/variants"])
def test_a_file_in_a_folders_place_is_refused(tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    result = run_command(capsys, "init", tmp_path / "space")
    assert result.status == 2
    assert "is a file" in result.stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["eval"], ["eval", "v68"]),
        (["submit"], ["submit", "v68"]),
        (["submit", "VARIANT=a b;c", "MODE=test"], ["submit", "a b;c", "--mode", "test"]),
    ],
)
def test_make_passes_its_variables_to_the_installed_command(tmp_path, capsys, words, expected):
    run_command(capsys, "init", tmp_path)
    echo = Path(tmp_path, "kettle")
    echo.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    echo.chmod(0o755)
    # A bare environment, since these tests may themselves run under make.
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    made = subprocess.run(["make", *words], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert made.stdout.splitlines() == expected


def test_the_example_of_the_manual_renders_in_a_new_workspace(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = run_command(capsys, "init", ".", "--json").json["files"]
    assert {"path": "examples/row-norm/task.yml", "state": "wrote"} in files
    assert run_command(capsys, "render", "examples/row-norm/row-norm.yaml").status == 0
