from pathlib import Path

import pytest

from harness.errors import UsageError
from harness.evaluate.upload_rules import check_upload
from harness.problems import find_problem
from harness.problems.checkouts import add_checkout
from harness.starter import new_variant
from harness.starter.new_variant import create_variant
from harness.starter.reference_source import ReferenceSource
from harness.targets import resolve_target
from harness.workspace import Workspace
from tests.checkouts import make_checkout

REFERENCE = '''"""About the problem."""
import math
import torch
from task import TestSpec, input_t

torch.set_printoptions(precision=3)
# Found by trial.
SCALE = {1: {2: 3}}[1][2]
UNUSED = math.pi

def scaled(x):
    # Reads x as a stream.
    return x * SCALE, f"{{{SCALE}}} {SCALE:#x}", "{% raw %}{# {{ 1 + 1 }}"

def generate_input(rows, columns, seed):
    return torch.ones(rows, columns)

@torch.no_grad()
def ref_kernel(data: input_t):
    return scaled(data)

check_implementation = make_match_reference(ref_kernel)

if __name__ == "__main__":
    print(generate_input(1, 1, 1))
'''
SUBMISSION = """import torch
from task import input_t
torch.set_printoptions(precision=3)
# Found by trial.
SCALE = {1: {2: 3}}[1][2]


def scaled(x):
    return x * SCALE, f"{{{SCALE}}} {SCALE:#x}", "{% raw %}{# {{ 1 + 1 }}"


@torch.no_grad()
def custom_kernel(data: input_t):
    return scaled(data)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")
    add_checkout(Workspace(), str(make_checkout(tmp_path / "theirs")))
    return tmp_path / "theirs/problems/practice/norm_py"


def new(board="norm_v2", **options):
    return create_variant(find_problem(board), Workspace(), **options)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_start_is_what_the_reference_needs_and_may_be_uploaded(folder, line_end):
    (folder / "reference.py").write_text(REFERENCE, newline=line_end)
    new(gpu="A100")
    target = resolve_target("norm_v2", Workspace())
    assert target.source.decode().endswith(f"this file.\n\n{SUBMISSION}")
    assert (target.gpu, check_upload(target)) == ("A100", [])
    assert "problem: norm_v2\n" in Path("variants/norm_v2.yaml").read_text()


def test_a_board_with_another_interface_starts_from_its_sample(folder):
    (folder / "reference.py").write_text("def reference_forward(x): return x")
    with pytest.raises(UsageError, match="no `ref_kernel`"):
        new()
    (folder / "submission.py").write_text("#!POPCORN leaderboard norm_v2\ndef forward(x): ...")
    assert new().files[-1].read_text().endswith("this file.\n\ndef forward(x): ...\n")


@pytest.mark.parametrize("board", ["amd-mxfp4-mm", "amd-moe-mxfp4"])
def test_a_built_in_board_starts_from_a_bundled_variant_in_an_empty_folder(folder, board):
    assert new(board).variant.parent.name in ("mi355x", "moe-fused")
    assert check_upload(resolve_target(board, Workspace())) == []


def test_a_tuned_starter_comes_before_the_reference(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(new_variant, "TUNED_STARTERS", tmp_path)
    (tmp_path / "norm_v2.yaml").write_text("knobs: {block: 64}\n")
    (tmp_path / "norm_v2.py.j2").write_text("BLOCK = {{ block }}\n")
    assert new(name="quick").files[-1].read_text().endswith("\nBLOCK = 64\n")


def test_a_start_from_the_boards_template_is_a_python_file(folder):
    with pytest.raises(UsageError, match="no template for 'python'"):
        new(from_board=True)
    (folder / "start.py").write_text("#!POPCORN leaderboard old\n\nTEXT = '{{ 1 }}'\n")
    with (folder / "task.yml").open("a") as task:
        task.write("templates: {Python: start.py}\n")
    made = new(from_board=True)
    assert made.editable == Path("src/norm_v2.py")
    assert made.files[-1].read_text().endswith("this file.\n\nTEXT = '{{ 1 }}'\n")
    with pytest.raises(UsageError, match=r"no template for 'hip'\. It has one for: python"):
        new(name="other", lang="hip")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "already exists"),
        ({"name": "by_hand"}, "already exists"),
        ({"name": "../up"}, "cannot name a variant"),
        ({"name": "mine.py"}, "cannot name a variant"),
        ({"name": "header"}, "of its own"),
        ({"name": "shit"}, "would refuse the name"),
        ({"name": "other", "gpu": "a100"}, "^unknown GPU 'a100'. Did you mean 'A100'"),
    ],
)
def test_a_refusal_changes_no_file(folder, options, words):
    new()
    Path("submissions/by_hand.py").write_text("mine")
    before = files()
    with pytest.raises(UsageError, match=words):
        new(**options)
    assert files() == before


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (" = make_match_reference(f)", "rtol 1e-05, atol 1e-08 ("),
        (" = make_match_reference(f, rtol=2e-2, atol=1e-3)", "rtol 0.02, atol 0.001 ("),
        ("(x, y): return verbose_allequal(y, x)", "exact ("),
        ("(x, y): n = len(x); n2 = n + 1; return f(rtol=2 * n2)", "rtol 2 * (len(x) + 1) ("),
        ("(x, y): return residual(x, y) < 1", "a check of its own ("),
    ],
)
def test_the_tolerance_is_read_from_the_check(tmp_path, check, words):
    path = tmp_path / "reference.py"
    path.write_text(f"\n{'def ' if check[0] == '(' else ''}check_implementation{check}")
    assert ReferenceSource(path).tolerance() == f"{words}{path}:2)"
