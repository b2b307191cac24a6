"""What helps a user to find a fault: printing, saving, stopping, and the tolerance used."""

import textwrap

import pytest
import torch
from matplotlib.image import imread

from harness import api
from harness.cli.case_display import show_printed
from harness.errors import UsageError
from harness.evaluate.process.printed import Printed
from harness.evaluate.session import Session
from harness.problems.checks.comparison import compare
from tests.boards import DOUBLING, codes, make_board, verify

KERNEL = """
    import triton, triton.language as tl

    @triton.jit
    def double(x, out, SIZE: tl.constexpr):
        row = tl.program_id(0)
        at = row * SIZE + tl.arange(0, SIZE)
        half = tl.full([SIZE], 0.5, tl.bfloat16) * row
        if row >= 6:
            breakpoint()
        tl.store(out + at, 2 * tl.load(x + at))

    def custom_kernel(data):
        out = torch.empty_like(data)
        double[(len(data),)](data, out, len(data))
        return out
"""


@pytest.fixture
def evaluate(tmp_path):
    make_board(tmp_path / "board")

    def run(body, **options):
        (file := tmp_path / "mine.py").write_text(f"import torch\n{textwrap.dedent(body)}")
        return api.evaluate(file, problem=tmp_path / "board", workspace=tmp_path, **options)

    return run


def typing(*commands):
    """Return a user who types these commands, and the list of what they were shown."""
    shown, waiting = [], list(commands)
    return lambda text: shown.append(text) or waiting.pop(0), shown


def test_the_first_wrong_call_is_saved_and_ends_the_run(evaluate, tmp_path):
    body = """
        import ctypes
        calls = []

        def custom_kernel(data):
            calls.append(ctypes.CDLL(None).printf(b"from C\\n"))
            out = 2 * data
            out[5, 2:4] += len(calls) - 1
            return out
    """
    (old := tmp_path / "saved" / "case-2").mkdir(parents=True)
    for name in ("case.txt", "output.pt", "notes.txt"):
        (old / name).touch()
    ended = []
    result = evaluate(body, save=tmp_path / "saved", fail_fast=True, finished=ended.append)
    assert ([one.verdict for one in ended], codes(result)[-1]) == (["fail"], "stopped-early")
    assert [file.name for file in old.iterdir()] == ["notes.txt"]
    [folder] = result.written
    inputs, output, reference = (
        torch.load(folder / f"{name}.pt") for name in ("inputs", "output", "reference")
    )
    assert torch.equal(reference, 2 * inputs)
    assert (output != reference).nonzero().tolist() == [[5, 2], [5, 3]]
    assert (folder / "printed.txt").read_text() == "from C\n[call 2]\nfrom C\n"
    assert imread(folder / "errors.png").ndim == 3


def test_a_breakpoint_in_host_code_stops_there(evaluate):
    body = "def custom_kernel(data):\n    rows = len(data)\n    breakpoint()\n    return 2 * data"
    converse, shown = typing("p rows + 1, data.device.type", "continue")
    result = evaluate(body, converse=converse)
    assert "mine.py(" in shown[0]
    assert shown[1] == "(9, 'cuda')\n(Pdb) "
    assert (list(map(codes, result.cases)), result.cases[0].mismatched) == ([["breakpoint"]], 0)
    assert result.cases[0].findings[0].places[0].line == 4


def test_a_breakpoint_in_a_kernel_shows_each_programs_tiles(evaluate):
    converse, shown = typing("p row, SIZE, float(half[0]), int(at[1])", "c", "p row", "c")
    result = evaluate(KERNEL, converse=converse)
    assert "program (6, 0, 0)" in shown[0] and "mine.py(11)double()" in shown[0]
    assert [text.partition("\n")[0] for text in shown[1::2]] == ["(6, 8, 3.0, 49)", "7"]
    assert codes(result.cases[0]) == ["breakpoint"]


def test_with_no_terminal_a_breakpoint_only_fails(evaluate):
    assert list(map(codes, evaluate(KERNEL, mode="test").cases)) == [["breakpoint"]]


def test_a_module_beside_the_file_is_not_uploaded(tmp_path):
    # This runner's packages are not public, so any other missing module is unchecked.
    make_board(tmp_path / "board", gpus=["NVIDIA"])
    (tmp_path / "mine.py").write_text("import my_kernels\ndef custom_kernel(x): return 2 * x")
    found = []
    for _ in range(2):
        result = api.check(tmp_path / "mine.py", problem=tmp_path / "board", cases=[1])
        found += codes(result.cases[0])
        (tmp_path / "my_kernels.py").touch()
    assert found == ["missing-module", "not-uploaded"]


def test_output_is_never_cut_in_silence(capsys):
    printed = Printed()
    for byte in b"abcde":
        printed.add(bytes([byte]) * (1 << 20))
    assert "b\n[1,048,576 bytes are left out here]\nd" in str(printed)
    show_printed("".join(f"{number}\n" for number in range(1000)) + "x" * 2500)
    shown = capsys.readouterr().err
    assert "| 149\n... 801 lines are left out here" in shown
    assert "... 500 characters of that line are left out" in shown


@pytest.mark.parametrize(
    "refuses",
    [
        "(residual > 0.5 + 0 * residual).any()",
        "residual.max().item() > torch.tensor(0.5).item()",
        "not residual.max() <= 0.5",
        "not torch.allclose(output, 2 * data, rtol=0, atol=0.5)",
    ],
)
def test_a_check_of_residuals_says_how_much_was_used(tmp_path, refuses):
    check = f"""
    def check_implementation(data, output):
        residual = (output - 2 * data).abs()
        return not ((data.abs() <= 0).any() or {refuses}), "too far"
    """
    with Session(make_board(tmp_path, DOUBLING + check), "H100", device="cpu") as session:
        result = verify(session, "def custom_kernel(data): return 2 * data + 0.2")
    assert (result.verdict, result.tolerance_used) == ("pass", pytest.approx(0.4, 1e-4))


def test_the_tolerance_used_is_that_of_the_worst_element():
    expected = torch.tensor([1.0, 100.0])
    assert compare(expected + 0.01, expected, 0.01, 0.01).tolerance_used == pytest.approx(0.5, 1e-3)
    assert compare(expected, expected, 0, 0).tolerance_used is None


@pytest.mark.parametrize(
    ("shape", "wrong", "cell"),
    [
        ((1000, 300), (999, 7), (124, 2)),
        ((100,), (35,), (2, 3)),
        ((2, 3, 4, 1), (1, 0, 2, 0), (3, 2)),
        ((), (), (0, 0)),
    ],
)
def test_a_map_of_errors_keeps_a_single_wrong_output(shape, wrong, cell):
    output = torch.ones(shape)
    output[wrong] = torch.nan
    cells = torch.tensor(compare(output, torch.ones(shape), 0.1, 0).error_map.cells)
    assert (cells.nonzero().tolist(), cells[cell]) == ([list(cell)], torch.inf)


def test_a_case_is_chosen_by_its_number_or_some_keys(tmp_path):
    tests = [{"rows": 1, "size": 8, "seed": 5}, {"rows": 2, "size": 8, "seed": 6}]
    board = make_board(tmp_path, tests=tests, benchmarks=[{"rows": 2, "size": 9, "seed": 7}])
    assert board.chosen_cases(["3", "size: 8"]) == [*board.benchmarks, *tests]
    assert board.chosen_cases(["size: 8; rows: 1"]) == [{"rows": 1, "size": 8, "seed": 1}]
    for spec, message in [("4", "cases 1 to 3"), ("0", "no 0"), ("size: 7", "lacks rows")]:
        with pytest.raises(UsageError, match=message):
            board.chosen_cases([spec])
