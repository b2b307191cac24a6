"""cuBLAS, cuBLASLt and cuSOLVER against what an H100 gave, and from a file's C++."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import trace
from harness.emulate.threads.device import DEVICE
from harness.evaluate.session import Session
from harness.findings import Severity
from harness.offtarget.callers import Caller, claim
from tests.boards import BENCHMARK, codes, make_board, snapshot
from tests.compilers import needs_nvcc
from tests.patched import findings, patched
from tests.paths import DATA
from tests.recorded import calls

RECORDED = json.loads(Path(calls.__file__).with_name("h100.json").read_text())["calls"]
# There the H100 leaves its own workspace in a part of the matrix.
UNDEFINED = {"solver batched_upper": 0}
GARBAGE = [f"lt f32_f16_{how}" for how in ("FAST_16F", "FAST_16BF", "FAST_TF32", "EMULATED")]
"""cuBLASLt took these, and its results were nowhere near the product."""


def tolerance(name):
    """Of the largest value. A GPU sums in another order, which may change a last bit."""
    if "bf16" in name:
        return 1e-2
    if name.startswith(("gemm_ex f16_f16", "gemm_ex batched")):
        return 1e-3
    if any(word in name for word in ("fp8", "e4m3", "scaled_mm")):  # Hopper keeps 13 bits of those
        return 2e-4
    return (
        3e-5  # Without the rounding to TF32, or with it in the wrong place, it is ten times that.
    )


def test_every_call_is_recorded():
    assert set(RECORDED) == set(calls.CALLS)


@pytest.mark.parametrize("family", sorted({name.split()[0] for name in calls.CALLS}))
@patched(gpu="H100")
def test_a_call_gives_what_an_h100_gave(family):
    claim(Path(calls.__file__), Caller.SUBMISSION)
    for name in (name for name in calls.CALLS if name.split()[0] == family):
        ours, theirs = calls.outcome(name), RECORDED[name]
        DEVICE.after_call()
        if name in GARBAGE:
            assert list(findings()) == ["cuda-not-run"]
            continue
        # These give cuSOLVER a buffer of a fixed size, which only the GPU can tell is enough.
        doubts = {"workspace-not-sized"} if family in ("solver", "captured") else set()
        assert set(findings()) - doubts <= {"library-emulated"}, name
        assert ours["statuses"] == theirs["statuses"], name
        if family == "solver" and any(theirs["statuses"]):
            continue  # It also writes the number of the wrong argument.
        for index, (got, wanted) in enumerate(zip(ours["values"], theirs["values"], strict=True)):
            error = np.abs(np.subtract(got, wanted)).max()
            assert (
                error <= tolerance(name) * np.abs(wanted).max() or UNDEFINED.get(name) == index
            ), name


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("write-outside-tensor", {"ldc": 17}),
        ("read-outside-tensor-used", {"k": 17}),
        ("race", {"c": "a"}),
        ("wrong-side-pointer", {"a": "host"}),
        ("wrong-side-pointer", {"alpha": "b"}),
    ],
)
@patched(gpu="H100")
def test_a_matrix_in_the_wrong_place_fails(code, change):
    claim(Path(calls.__file__), Caller.SUBMISSION)
    given = {name: calls.values(256) for name in "abc"} | {"host": calls.number(0)}
    given |= {"k": 16, "ldc": 16, "alpha": calls.number(1)}
    given |= {name: given.get(value, value) for name, value in change.items()}
    operands = given["alpha"], given["a"], 16, given["b"], 17 * (given["k"] > 16) or 16
    ending = calls.number(0), given["c"], given["ldc"]
    calls.call("cublasSgemm_v2", calls.blas(), 0, 0, 16, 16, given["k"], *operands, *ending)
    assert set(findings()) - {"library-emulated"} == {code}


def needed_by(routine, size, a):
    needed, given = calls.c_int(), (0, size) if routine == "potrf" else (size, size)
    query = f"cusolverDnS{routine}_bufferSize", calls.made("cusolverDnCreate"), *given
    assert calls.call(*query, a, size, calls.byref(needed)) == 0
    return needed.value


@pytest.mark.parametrize(
    ("asked", "floats", "said", "code"),
    [
        (("potrf", 24), "n", "n", None),
        (("potrf", 99), "n", "n", None),
        (("potrf", 24), "2 * n", "2 * n", None),
        (("potrf", 24), "1 << 24", "1 << 24", None),
        (("potrf", 8), "n", "n", "workspace-not-sized"),
        (("potrf", 24), "4096", "n", "workspace-not-sized"),
        (("potrf", 24), "4096", "4096", "workspace-not-sized"),
        (("potrf", 24), "n", "n // 2", "workspace-not-sized"),
        (("potrf", 24), "n / 4", "n", "write-outside-tensor"),
    ],
)
@patched(gpu="H100")
def test_cusolvers_workspace_must_follow_its_query(asked, floats, said, code):
    claim(Path(calls.__file__), Caller.SUBMISSION)
    a, info = calls.definite(24), calls.workspace(1, "i32")
    sizes = {"n": needed_by(*asked, a)}
    space = calls.workspace(int(4 * eval(floats, sizes)), "i8")
    given = calls.made("cusolverDnCreate"), 0, 24, a, 24, space, eval(said, sizes), info
    assert calls.call("cusolverDnSpotrf", *given) == 0
    assert set(findings()) - {"library-emulated"} == {code} - {None}


@pytest.mark.parametrize(
    ("room", "said", "code"),
    [
        (1 << 20, 1 << 20, None),
        (None, None, None),
        (0, 0, "workspace-not-sized"),
        (1 << 16, 1 << 16, "workspace-not-sized"),
        (1 << 16, 1 << 20, "write-outside-tensor"),
    ],
)
@patched(gpu="H100")
def test_cublaslts_workspace_must_do_for_its_algorithm(room, said, code):
    """None stands for the size that the heuristic gives."""
    claim(Path(calls.__file__), Caller.SUBMISSION)
    handle, wishes = calls.made("cublasLtCreate"), calls.made("cublasLtMatmulPreferenceCreate")
    operation = calls.made("cublasLtMatmulDescCreate", 68, 0)
    layout = calls.made("cublasLtMatrixLayoutCreate", 0, 16, 16, 16)
    calls.set_attribute("MatmulPreference", wishes, 1, calls.c_size_t(1 << 20))
    found, count = (calls.c_size_t * 12)(), calls.c_int()
    search = handle, operation, *[layout] * 4, wishes, 1, found, calls.byref(count)
    assert calls.call("cublasLtMatmulAlgoGetHeuristic", *search) == 0
    room, said = (found[8] if size is None else size for size in (room, said))
    a, out, space = calls.values(256), calls.workspace(256), calls.workspace(room, "i8")
    operands = calls.number(1), a, layout, a, layout, calls.number(0), out, layout, out, layout
    assert calls.call("cublasLtMatmul", handle, operation, *operands, found, space, said, None) == 0
    assert set(findings()) - {"library-emulated"} == {code} - {None}


@patched(gpu="B200")
def test_block_scales_are_read_as_torch_reads_them():
    claim(Path(calls.__file__), Caller.SUBMISSION)
    a, b = (calls.values(128 * 32, "i8", seed).view(torch.float4_e2m1fn_x2) for seed in range(2))
    scales = [calls.values(512, seed=seed).abs().to(torch.float8_e4m3fn) for seed in range(2)]
    wanted = torch._scaled_mm(
        b.view(128, 32), a.view(128, 32).T, *scales[::-1], None, None, torch.half
    )
    out, operation = torch.empty_like(wanted), calls.made("cublasLtMatmulDescCreate", 68, 0)
    pointers = [calls.c_void_p(one.data_ptr()) for one in scales]
    for setting in zip((3, 31, 32, 17, 18), [calls.c_int(1)] * 3 + pointers, strict=True):
        assert calls.set_attribute("MatmulDesc", operation, *setting) == 0
    narrow, wide = (
        calls.made("cublasLtMatrixLayoutCreate", *form)
        for form in ((33, 64, 128, 64), (2, *[128] * 3))
    )
    operands = calls.number(1), a, narrow, b, narrow, calls.number(0), out, wide, out, wide
    handle = calls.made("cublasLtCreate")
    assert calls.call("cublasLtMatmul", handle, operation, *operands, None, None, 0, None) == 0
    assert wanted.any() and out.equal(wanted)
    assert [one.severity for one in trace.collect().findings] == [Severity.NOTE]


FILE = '''
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
{source}"""
module = load_inline(
    "libraries", SOURCE, functions=["run"], with_cuda=True,
    extra_ldflags=["-lcuda", "-ltorch_cuda_linalg"],
)

def custom_kernel(data):
    torch.backends.cuda.matmul.allow_tf32 = data[0] == "tf32"
    return module.run(*data)
'''
PROBLEM = """
    def generate_input(size, seed, name=""):
        return name, torch.randn(size, size, device="cuda")

    def ref_kernel(data):
        return 2 * data[1]
"""


@needs_nvcc
def test_from_a_files_cpp(tmp_path):
    with Session(make_board(tmp_path, PROBLEM), "H100", device="cpu") as session:
        path = snapshot(session, FILE.format(source=(DATA / "libraries.cpp").read_text()))

        def run(name):
            return session.verify(path, BENCHMARK | {"name": name}, calls=1)

        right = run("right")
        assert (right.verdict, codes(right)) == ("pass", ["library-emulated"])
        assert [launch.name for launch in right.launches] == ["cuBLAS gemm"]
        assert codes(run("solver")) == ["library-emulated"]
        assert codes(run("tf32"))[:2] == ["library-emulated", "mismatch"]
        assert {"mismatch", "library-call"} <= set(codes(run("short_leading_dimension")))
        assert "race" in codes(run("overlapping"))
        assert (codes(run("freed")), codes(run("recorded"))) == (["freed-in-flight"], [])
        assert "POINTER_MODE_DEVICE" in run("pointer_mode_left").findings[0].message
        unlinked = snapshot(session, path.read_text().replace('"-ltorch_cuda_linalg"', ""))
        assert "build-needs-unknown" in codes(session.trace(unlinked, BENCHMARK))
        for name, call in {"uncovered": "cublasSgbmv_v2", "torchs": "at::cuda::CUDAGraph"}.items():
            session.next_stage()
            (gap,) = [x for x in run(name).findings if x.severity == Severity.UNCHECKED]
            assert call in gap.message
