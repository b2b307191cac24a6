import json
import re
import shutil
import subprocess
import sys

import pytest

from harness import api
from tests.paths import ROOT, ROW_NORM

CASE = "rows: 2; columns: 8"


def test_the_manuals_example_runs_without_torch_in_its_process(tmp_path):
    shutil.copytree(ROOT / "variants", tmp_path / "variants")
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)[1]
    script = f"{example}\nimport sys\nassert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert re.fullmatch(rb"m: 16; n: 128; k: 512; seed: 1 pass \d+ registers\n", done.stdout)


def test_a_result_is_the_commands_json_and_nothing_is_printed(kettle, tmp_path, capfd):
    variant = ROW_NORM / "row-norm.yaml"
    result = api.check(variant, cases=[CASE], workspace=tmp_path)
    assert capfd.readouterr() == ("", "")
    done = kettle("check", variant, "--case", CASE, "--json")
    assert result.to_json() | {"path": ""} == json.loads(done.stdout) | {"path": ""}
    assert result.exit_status == done.returncode == 0
    is_the_boards = result.machine.versions["triton"].startswith("3.7")
    assert ("other-triton" in [finding.code for finding in result.findings]) != is_the_boards


def test_a_wrong_file_is_a_result_in_its_workspace_and_bad_input_an_error(tmp_path):
    wrong = tmp_path / "wrong.py"
    wrong.write_text("def custom_kernel(data): return data")
    result = api.evaluate(wrong, problem=ROW_NORM, cases=CASE, workspace=tmp_path)
    assert (result.verdict, result.exit_status) == ("fail", 1)
    assert any((tmp_path / "results").iterdir())
    with pytest.raises(api.UsageError, match="does not name its problem"):
        api.evaluate(wrong)


def test_render_says_what_it_did(tmp_path):
    variant, file = ROW_NORM / "row-norm.yaml", tmp_path / "submissions" / "row-norm.py"
    assert api.render(variant, check=True, workspace=tmp_path).exit_status == 1
    assert api.render(variant, workspace=tmp_path).files == {file: "wrote"}
    assert api.render(variant, check=True, workspace=tmp_path).files == {file: "current"}
