import json
import shutil
from pathlib import Path

import pytest

from harness.errors import UsageError
from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.paths import ROW_NORM

EXAMPLE = ROW_NORM
RIGHT = "data / data.square().mean(1, keepdim=True).sqrt()"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(EXAMPLE, tmp_path / "set" / "norm é"))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_example_passes_through_its_template(kettle):
    done = kettle("eval", EXAMPLE / "row-norm.yaml", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, len(report["cases"])) == (0, 4)
    assert report["cases"][3]["kernels"][0]["constants"]["BLOCK"] == "4096"


def test_the_problems_own_check_decides(folder):
    problem = find_problem(str(folder))
    outputs = {RIGHT: "pass", "data": "fail", "None": "fail", "data.new_empty(data.shape)": "fail"}
    with Session(problem, "H100") as session:
        for output, verdict in outputs.items():
            path = session.snapshot(f"def custom_kernel(data): return {output}".encode())
            assert session.verify(path, problem.tests[1]).verdict == verdict, output


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (".to(DEVICE)", ".cuda()", "pass"),
        ("return data * data", "return data * data.cuda()", "pass"),
        ("import torch", "import torch, flydsl", "unchecked"),
    ],
)
def test_a_reference_runs_with_no_gpu_but_not_without_its_libraries(folder, old, new, verdict):
    edit(folder / "reference.py", old, new)
    problem = find_problem(str(folder))
    with Session(problem, "H100", device="cpu") as session:
        path = session.snapshot(f"def custom_kernel(data): return {RIGHT}".encode())
        assert session.verify(path, problem.tests[0]).verdict == verdict


def test_name_and_gpus_come_from_the_competition_file(folder):
    assert (find_problem(str(folder)).name, find_problem(str(folder)).gpus) == ("norm é", ("H100",))
    board = "problems:\n  - {directory: set/norm é, name: norm_v2, gpus: [L4, A100]}\n"
    (folder.parents[1] / "set.yaml").write_text(board)
    problem = find_problem(str(folder))
    assert (problem.name, problem.gpus) == ("norm_v2", ("L4", "A100"))


@pytest.mark.parametrize(("rule", "score"), [("geom", 4), ("mean", 5), ("last", 8)])
def test_the_ranking_rule_is_the_boards(folder, rule, score):
    edit(folder / "task.yml", "geom", rule)
    assert find_problem(str(folder)).score([2, 8]) == pytest.approx(score)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("geom", "best", "ranking_by"),
        ("source: task.py", "source: gone.py", "gone.py, which is missing"),
        ("name: task.py", "name: ../task.py", "files.1.name"),
        ("tests:", "Tests:", "unknown key 'Tests'. Did you mean 'tests'?"),
        ("lang: py", "lang: [py", "task.yml:"),
    ],
)
def test_a_broken_task_file_names_its_fault(folder, old, new, words):
    edit(folder / "task.yml", old, new)
    with pytest.raises(UsageError, match=words):
        find_problem(str(folder))
