"""Whole files with ordinary faults, each in HIP and in CUDA, and their right twins."""

import pytest

from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.problems import find_problem
from tests.compilers import needs_nvcc
from tests.offtarget.native.sources import CASES, ROW_NORM, ROW_NORM_CASE, line_with, message

pytestmark = needs_nvcc


@pytest.fixture(scope="module", params=[("hip", "MI355X"), ("cuda", "H100")], ids=["hip", "cuda"])
def language(request):
    name, gpu = request.param
    with Session(find_problem(ROW_NORM), gpu, device="cpu") as session:
        yield name, session


@pytest.mark.parametrize("name", ["ok", "dynamic_lds_ok", "wave_lockstep_ok", "load_inline_ok"])
def test_a_right_file_passes(language, name):
    prefix, session = language
    result = session.verify(CASES / f"{prefix}_{name}.py", ROW_NORM_CASE, calls=1)
    assert (result.verdict, result.findings) == (Verdict.PASS, [])
    assert [launch.name for launch in result.launches] == ["row_norm"]


@pytest.mark.parametrize(
    ("name", "code", "line"),
    [
        ("host_pointer", "wrong-side-pointer", "shape[1]"),
        ("launch_bounds_exceeded", "{}-launch", "lib.run(data"),
        ("lds_uninitialised", "read-unset-used", "total += waves[w]"),
        ("no_second_sync", "race", "row[i] * scale"),
        ("write_past_end", "write-outside-tensor", "row[i] * scale"),
        ("load_inline_syntax_error", "{}-compile", "float sum = 0"),
    ],
)
def test_a_wrong_file_fails_at_its_line(language, name, code, line):
    prefix, session = language
    path = CASES / f"{prefix}_{name}_bad.py"
    result = session.verify(path, ROW_NORM_CASE, calls=1)
    assert result.verdict == Verdict.FAIL
    number = line_with(path.read_text(), line)
    # nvcc names the line at which it misses a semicolon, and clang the one that lacks it.
    number += prefix == "cuda" and "syntax" in name
    assert message(result, code.format(prefix)).startswith(f"{path}:{number}: "), result.findings


def test_check_gives_figures_and_a_hash_that_only_the_code_changes(language):
    prefix, session = language
    text = (CASES / f"{prefix}_ok.py").read_text()

    def compiled(old="", new=""):
        assert old in text
        result = session.trace(session.snapshot(text.replace(old, new).encode()), ROW_NORM_CASE)
        assert result.verdict == Verdict.PASS
        return result.launches[0].compiled

    first = compiled()
    assert (first.shared_bytes, first.spills) == (68, 0) and 4 < first.registers <= 32
    assert compiled("// first", "\n// moved\n").code_hash == first.code_hash
    assert compiled("1.0f /", "2.0f /").code_hash != first.code_hash


def test_cuda_functions_that_clang_lacks_still_run():
    plain = "out[blockIdx.x * columns + i] = row[i] * scale"
    product = "__fmul2_rn({__ldca(row + i), __ldlu(row + i)}, {0, scale}).y"
    text = (CASES / "cuda_load_inline_ok.py").read_text().replace("H100", "B200")
    assert plain in text
    text = text.replace(plain, f"__stcs(out + blockIdx.x * columns + i, {product})")
    with Session(find_problem(ROW_NORM), "B200", device="cpu") as session:
        result = session.verify(session.snapshot(text.encode()), ROW_NORM_CASE, calls=1)
    assert (result.verdict, result.findings) == (Verdict.PASS, [])
