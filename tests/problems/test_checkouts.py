import shutil
from pathlib import Path

import pytest

from harness.errors import UsageError
from harness.problems import find_problem, recorded_problem
from harness.problems.checkouts import add_checkout
from harness.results.ledger import target_fields
from harness.targets import resolve_target
from harness.variants import load_variant
from harness.variants.writing import write_variant
from harness.workspace import Workspace
from tests.checkouts import as_repository, make_checkout
from tests.in_process import run_command


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "their kernels é")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    (tmp_path / "mine/variants").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "mine")
    return Workspace()


@pytest.mark.parametrize("part", ["", "problems"])
def test_a_registered_name_works_everywhere_and_from_a_subfolder(
    workspace, checkout, part, monkeypatch
):
    assert add_checkout(workspace, str(checkout / part)).boards == ["norm_v2"]
    folder = str(checkout / "problems/practice/norm_py")
    Path("templates").mkdir()
    Path("templates/t.py.j2").write_text("custom_kernel = abs")
    Path("variants/v.yaml").write_text("problem: norm_v2\ntemplate: t.py.j2")
    monkeypatch.chdir("templates")
    Path("named.py").write_text("#!POPCORN leaderboard norm_v2\n#!POPCORN gpu A100\n")
    Path("bare.py").write_text("pass")
    for name, problem in (
        ("v", None),
        ("v", "norm_v2"),
        ("named.py", None),
        ("bare.py", "norm_v2"),
    ):
        assert resolve_target(name, Workspace(), problem).problem.address == folder
    assert Path("../submissions/v.py").read_text().startswith("#!POPCORN leaderboard norm_v2\n")


def test_adding_twice_registers_once_and_the_later_checkout_counts(workspace, checkout, tmp_path):
    assert [add_checkout(workspace, str(checkout)).is_new for _ in range(2)] == [True, False]
    newer = make_checkout(tmp_path / "newer", norm_py="name: norm_v2, gpus: [T4]")
    add_checkout(workspace, str(newer))
    assert find_problem("norm_v2").gpus == ("T4",)
    assert workspace.boards_file.read_text().count("\n- ") == 2


def test_a_url_is_cloned_once_and_moves_with_the_workspace(workspace, tmp_path):
    url = as_repository(make_checkout(tmp_path / "owner/kernels; touch x"))
    assert [add_checkout(workspace, url).is_new for _ in range(2)] == [True, False]
    moved = Path(shutil.move(Path.cwd(), tmp_path / "moved"))
    assert Path(find_problem("norm_v2", workspace=Workspace(moved)).address).is_relative_to(moved)
    assert not list(tmp_path.rglob("x"))


def test_another_repository_does_not_pass_for_a_clone(workspace, tmp_path):
    first, second = (as_repository(make_checkout(tmp_path / top / "a/b")) for top in "12")
    add_checkout(workspace, first)
    with pytest.raises(UsageError, match="is not a clone of"):
        add_checkout(workspace, second)


def test_what_is_no_checkout_is_refused_and_leaves_nothing(workspace, checkout, tmp_path):
    problem = checkout / "problems/practice/norm_py"
    refusals = {
        "--upload-pack=touch x": "there is no folder",
        str(problem): "is one problem",
        "variants": "has no boards",
        f"file://{tmp_path}/absent": "git failed",
        as_repository(shutil.copytree(problem, tmp_path / "lone")): "is one problem",
    }
    for source, words in refusals.items():
        with pytest.raises(UsageError, match=words):
            add_checkout(workspace, source)
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def test_an_unknown_name_says_how_to_get_it(workspace, checkout):
    with pytest.raises(UsageError, match="`kettle boards add` gets"):
        find_problem("norm_v2")
    add_checkout(workspace, str(checkout))
    with pytest.raises(UsageError, match=r"Did you mean 'norm_v2'.*git pull"):
        find_problem("norm-v2")
    shutil.rmtree(checkout)
    with pytest.raises(UsageError, match="which is gone"):
        find_problem("norm_v2")


@pytest.mark.parametrize("text", ["checkouts: [", "checkouts: here", "- here"])
def test_a_broken_list_is_named_and_kept(workspace, checkout, text):
    workspace.boards_file.write_text(text)
    with pytest.raises(UsageError, match=r"boards\.yaml"):
        add_checkout(workspace, str(checkout))
    assert workspace.boards_file.read_text() == text


def test_the_folder_of_a_built_in_board_means_that_board(tmp_path):
    make_checkout(tmp_path, mm="name: amd-mxfp4-mm")
    assert find_problem(str(tmp_path / "problems/practice/mm")) is find_problem("amd-mxfp4-mm")


def test_a_run_finds_its_board_from_any_folder_and_after_a_move(
    workspace, checkout, tmp_path, monkeypatch
):
    add_checkout(workspace, str(checkout))
    monkeypatch.chdir("variants")
    Path("a.py").write_text("#!POPCORN leaderboard norm_v2")
    address = target_fields(resolve_target("a.py", Workspace()))["problem_address"]
    assert address == "../their kernels é/problems/practice/norm_py"
    add_checkout(Workspace(), str(checkout.rename(tmp_path / "elsewhere")))
    assert "elsewhere" in recorded_problem("norm_v2", address, Workspace()).address


def test_a_written_variant_names_a_registered_board(workspace, checkout):
    add_checkout(workspace, str(checkout))
    parent = load_variant(checkout / "problems/practice/norm_py/row-norm.yaml", workspace)
    path = workspace.variants / "child.yaml"
    write_variant(path, parent, "", [], workspace=workspace, problem=parent.problem)
    assert "problem: norm_v2\n" in path.read_text()


def test_a_report_is_told_by_the_cases_of_a_registered_board(workspace, checkout, capsys):
    add_checkout(workspace, str(checkout))
    case = "; ".join(f"{key}: {v}" for key, v in find_problem("norm_v2").benchmarks[0].items())
    head = '"**L4 on Modal ✅ success**\n> ✅ Benchmarking successful\n\n## Benchmarks:'
    Path("r.txt").write_text(f"{head}\n```\n{case}\n ⏱ 9.5 ± 0.1 µs\n```\n" + '"\n')
    result = run_command(capsys, "import", "r.txt", "--json")
    assert result.json.get("problem") == "norm_v2", result.stderr
