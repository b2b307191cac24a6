from pathlib import Path

import pytest
import yaml

from harness.api import listing
from harness.database_urls import refuse_database_urls
from harness.evaluate.records import Machine
from tests.checkouts import as_repository, make_checkout
from tests.in_process import run_command


@pytest.fixture
def kettle(tmp_path, monkeypatch, capsys):
    boards = {
        "norm_py": "name: norm_v2, gpus: [L4, A100], deadline: 2100-12-31",
        "old_py": "name: norm, gpus: [NVIDIA], deadline: '2020-01-02 7:59'",
    }
    checkout = make_checkout(tmp_path / "theirs", **boards)
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    assert "Registered 2 boards" in run_command(capsys, "boards", "add", checkout).stdout
    return lambda *words: run_command(capsys, *words)


def test_boards_are_listed_with_what_this_machine_can_check(kettle, monkeypatch):
    monkeypatch.setattr(
        listing, "local_machine", lambda problem: Machine("nvidia", "NVIDIA B200", 1, {})
    )
    lines = [" ".join(line.split()) for line in kettle("boards").stdout.splitlines()]
    opening = lines.index("open board GPUs deadline checked here")
    assert "norm NVIDIA 2020-01-02 7:59 results, times" in lines[:opening]
    assert lines[opening + 2] == "norm_v2 L4 A100 2100-12-31 results"
    assert kettle("boards", "--json").json["boards"][-1]["is_open"]


def test_a_board_whose_reference_lacks_a_library_is_not_called_checked(kettle, monkeypatch):
    monkeypatch.setattr(listing, "local_machine", lambda problem: Machine("cpu", "CPU", 0, {}))
    Path("../theirs/problems/practice/norm_py/reference.py").write_text("import task, absent.part")
    board = kettle("boards", "--json").json["boards"][-1]
    assert board["checks"] == "upload rules"
    assert board["limits"] == ["its reference needs absent, which is not here"]


def test_a_new_variant_is_described_and_passes_from_a_subfolder(kettle, monkeypatch):
    said = kettle("new", "norm_v2", "--gpu", "A100", "--name", "first").stdout
    for words in ("data: float32[", "output: float32[", "rtol 0.0001", "geometric mean"):
        assert words in said
    monkeypatch.chdir("templates")
    next_step = said.splitlines()[-1].removeprefix("Next: kettle ").split()
    assert kettle(*next_step).status == 0
    assert kettle("history", "--problem", "norm_v2", "--json").json["matched"] == 1
    assert "norm_v2" in Path(kettle("report").stdout.strip()).read_text()


def test_check_speaks_of_an_nvidia_card_in_its_own_words_at_80_columns(kettle, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    variant = "../theirs/problems/practice/norm_py/row-norm.yaml"
    table = kettle("check", variant).stdout.splitlines()[1:-1]
    # In a pipe, a sentence stays on one line.
    assert max(len(line) for line in table if not line.startswith(("slow [", "note ["))) <= 80
    text = " ".join(table)
    assert "shared" in text and "SMs" in text and "LDS" not in text and "FP4" not in text


def test_a_case_too_large_for_this_machine_is_named_beside_the_passing_tests(kettle):
    task = Path("../theirs/problems/practice/norm_py/task.yml")
    fields = yaml.safe_load(task.read_text()) | {"ranking_by": "last"}
    fields["benchmarks"].append({"rows": 1 << 17, "columns": 1 << 14, "seed": 1})
    task.write_text(yaml.safe_dump(fields, sort_keys=False))
    assert "the time of:\n  rows: 131072;" in kettle("new", "norm_v2").stdout
    result = kettle("eval", "norm_v2")
    if result.status != 0:  # A GPU may have room for it.
        assert (result.status, "rows: 131072" in result.stdout) == (3, True)
        assert result.stdout.endswith("; the tests pass\n")


def test_a_git_url_is_not_taken_for_a_databases(kettle):
    added = kettle("boards", "add", as_repository(Path("../theirs").resolve()), "--json")
    assert added.json["boards"] == ["norm_v2", "norm"]
    refuse_database_urls(["ssh://git@host/boards", "git://host/boards", "git+ssh://host/boards"])
