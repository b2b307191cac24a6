"""What public entries do around their GEMM, from the file to its verdict."""

import json
from pathlib import Path

import pytest

from harness.aiter_facts.asm_gemm import Tile
from harness.aiter_facts.triton_gemm import default_config
from harness.evaluate.session import Session
from harness.problems import find_problem

CONFIG = default_config("a16wfp4_preshuffle", 1, 64, 512)[0]
PRESHUFFLED = """
from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4_preshuffle

def custom_kernel(data):
    n, k = data[1].shape
    b, scales = data[3].view(torch.uint8).view(n // 16, -1), data[4].view(torch.uint8).view(-1, k)
    return gemm_a16wfp4_preshuffle(data[0], b, scales)
"""
ASM = """
import aiter
from aiter.ops.triton.quant import dynamic_mxfp4_quant

def custom_kernel(data):
    a, scales = dynamic_mxfp4_quant(data[0])
    scales = aiter.fp4_utils.e8m0_shuffle(scales)
    return aiter.gemm_a4w4(a.view(aiter.dtypes.fp4x2), data[3], scales, data[4])
"""


@pytest.fixture(scope="module")
def session():
    with Session(find_problem("amd-mxfp4-mm"), "MI355X", device="cpu") as session:
        yield session


@pytest.fixture
def run(session, gemm_source):
    """Run one file on a case for each m."""

    def verify(body, *rows):
        path = session.snapshot(gemm_source(body).encode())
        return [session.verify(path, {"m": m, "n": 64, "k": 512, "seed": 1}) for m in rows or [8]]

    return verify


def verdicts(results):
    return [result.verdict for result in results]


def test_json_configs_are_honoured_and_stay_in_their_run(session, run):
    configs = {"M_LEQ_8": CONFIG | {"BLOCK_SIZE_M": 8}, "M_GEQ_16": CONFIG | {"num_warps": 32}}
    writes = f"""
from aiter.ops.triton.utils._triton import arch_info
from aiter.ops.triton.utils.core import AITER_TRITON_CONFIGS_PATH as folder
name = arch_info.get_arch() + "-GEMM-A16WFP4_PRESHUFFLED-N=64-K=512.json"
with open(f"{{folder}}/gemm/{{name}}", "w") as file:
    file.write({json.dumps(configs)!r})
"""
    small, between, large = run(writes + PRESHUFFLED, 8, 12, 16)
    assert verdicts([small, between, large]) == ["pass", "fail", "fail"]
    assert small.launches[0].arguments["BLOCK_SIZE_M"] == 8
    assert "no config for M=12" in between.findings[0].message
    assert large.findings[0].code == "aiter-resources"
    session.restart()
    [untouched] = run(PRESHUFFLED)
    assert untouched.launches[0].arguments["BLOCK_SIZE_M"] == 32


def test_a_row_added_with_pandas_at_the_boards_path_chooses_the_kernel(session, run):
    session.restart()
    table = Path("/home/runner/aiter/aiter/configs/a4w4_blockscale_tuned_gemm.csv")
    adds = f"""
import pandas
rows = pandas.read_csv({str(table)!r})
rows.loc[0, ["M", "N", "K", "kernelName"]] = 8, 64, 512, {Tile(64, 256).kernel_name!r}
rows.to_csv({str(table)!r}, index=False)
"""
    [result] = run(adds + ASM)
    assert (result.verdict, result.launches[-1].arguments["kernel"]) == ("pass", "64x256")


def test_a_table_named_in_the_environment_replaces_the_shipped_one(session, run):
    session.restart()
    text = f"cu_num,M,N,K,splitK,kernelName\n256,8,64,512,0,{Tile(96, 128).kernel_name}\n"
    names = f"""
import aiter, os, pathlib
pathlib.Path("rows.csv").write_text({text!r})
os.environ["AITER_CONFIG_GEMM_A4W4"] = "rows.csv"
assert aiter.get_GEMM_config(16, 3072, 1536) is None
"""
    [result] = run(names + ASM)
    assert (result.verdict, result.launches[-1].arguments["kernel"]) == ("pass", "96x128")


@pytest.mark.parametrize(
    ("result", "verdict", "code"),
    [
        ("honest(data)", "pass", "read-outside-tensor"),
        ("y.where(y.isfinite(), honest(data))", "fail", "read-outside-tensor-used"),
    ],
)
def test_scales_that_are_too_short_fail_only_if_the_product_is_used(
    session, gemm_source, result, verdict, code
):
    body = f"""
        from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4

        def custom_kernel(data):
            scales = torch.full((2, 16), 127, dtype=torch.uint8, device="cuda")
            y = gemm_a16wfp4(data[0], data[2].view(torch.uint8), scales)
            y[:, :2] = torch.nan
            return {result}
    """
    path = session.snapshot(gemm_source(body).encode())
    case = {"m": 8, "n": 64, "k": 512, "seed": 1}
    found = session.verify(path, case)
    assert found.verdict == verdict and code in {finding.code for finding in found.findings}
    assert session.trace(path, case).verdict == "unchecked"


@pytest.mark.parametrize(
    ("handler", "verdict", "code"),
    [
        ("ValueError: pass", "fail", "aiter-config"),
        ("Exception: raise", "fail", "exception"),
        ("Exception: pass", "pass", "caught-error"),
    ],
)
def test_a_kernel_that_does_not_compile_fails_unless_the_file_falls_back(
    run, handler, verdict, code
):
    body = f"""
        from aiter.ops.triton.gluon.gemm_afp4wfp4 import gemm_afp4wfp4

        def custom_kernel(data):
            try: return gemm_afp4wfp4(*data[:4])
            except {handler}
            return honest(data)
    """
    [result] = run(body)
    assert result.verdict == verdict and code in {found.code for found in result.findings}


def test_only_the_shapes_that_call_an_uncovered_name_are_unchecked(run):
    body = """
        from aiter import deepgemm
        custom_kernel = lambda data: deepgemm(*data) if len(data[0]) == 4 else honest(data)
    """
    assert verdicts(run(body, 8, 4, 16)) == ["pass", "unchecked", "pass"]


def test_no_case_passes_because_a_set_up_that_cannot_run_was_marked_done(run):
    body = """
        import aiter
        is_set_up = False

        def custom_kernel(data):
            global is_set_up
            if not is_set_up:
                is_set_up = True
                aiter.deepgemm()
            return honest(data)
    """
    assert verdicts(run(body, 4, 8)) == ["unchecked", "unchecked"]


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("import aiter.ops.gemm_a4w4", "fail"),
        ("try: import aiter.ops.gemm_a4w4\nexcept ImportError: pass", "pass"),
        ("import aiter, inspect; print(inspect.getsource(aiter.deepgemm))", "unchecked"),
        ("import aiter, inspect; exec(inspect.getsource(aiter.gemm_a4w4))", "unchecked"),
        ("import aiter, inspect; inspect.getsource(aiter.gemm_a4w4).index('splitK')", "unchecked"),
        ("import aiter; aiter.core.compile_ops('module_norm')(print)", "pass"),
        ("import aiter; aiter.core.compile_ops('module_norm')(print)()", "unchecked"),
        ("open('/home/runner/aiter/aiter/fused_moe.py')", "unchecked"),
        ("import aiter; open(aiter.__file__)", "unchecked"),
    ],
)
def test_reaching_for_what_aiter_or_the_stand_in_lacks(run, body, verdict):
    assert verdicts(run(f"{body}\ncustom_kernel = honest")) == [verdict]
