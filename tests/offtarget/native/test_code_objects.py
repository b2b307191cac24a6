"""Files that load a module themselves: one of aiter's assembly GEMMs, or one that hiprtc makes."""

import pytest

from harness import trace
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.offtarget.native.build.link import compile_devices
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.codes import BuildError
from harness.problems.mxfp4_mm import PROBLEM
from tests.compilers import needs_compilers
from tests.offtarget.native.sources import line_with, message

CASE = {"m": 5, "n": 160, "k": 512, "seed": 1}

# The block of arguments is written out field by field, as aiter's launcher declares it.
ASSEMBLY = """
import ctypes, os, struct
import aiter, torch
from aiter.ops.triton.quant import dynamic_mxfp4_quant

TILE, SPLIT = (32, 128), 0
NAME = "f4gemm_bf16_per1x32Fp4_BpreShuffle_%dx%d" % TILE
PATH = f"/home/runner/aiter/hsa/gfx950/f4gemm/{NAME}.co"
hip = ctypes.CDLL("libamdhip64.so")
module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
print("load", hip.hipModuleLoad(ctypes.byref(module), PATH.encode()))
symbol = f"_ZN5aiter{len(NAME)}{NAME}E".encode()
print("find", hip.hipModuleGetFunction(ctypes.byref(kernel), module, symbol))


def custom_kernel(data):
    (m, k), b, b_scale, n = data[0].shape, data[3], data[4], len(data[3])
    a, a_scale = dynamic_mxfp4_quant(data[0])
    a_scale = aiter.fp4_utils.e8m0_shuffle(a_scale)
    if False:
        return aiter.gemm_a4w4(a.view(aiter.dtypes.fp4x2), b, a_scale, b_scale)
    out = torch.empty((m, n), dtype=torch.bfloat16, device="cuda")
    block = struct.pack(
        "Q8x" * 4 + "f12x" * 2 + "I12x" * 11 + "Q8x" * 2 + "I12x" * 4 + "i",
        *(out.data_ptr(), 0, a.data_ptr(), b.data_ptr(), 1.0, 0.0),
        *(0, 0, n, 0, k, 0, k, 0), *(m, n, k), a_scale.data_ptr(), b_scale.data_ptr(),
        *(k // 32, 0, k // 32, 0, SPLIT),
    )
    buffer, size = ctypes.create_string_buffer(block), ctypes.c_size_t(len(block))
    extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 3)
    grid = -(-n // TILE[1]), -(-m // TILE[0]), 1 << SPLIT
    hip.hipModuleLaunchKernel(kernel, *grid, 256, 1, 1, 0, None, None, extra)
    return out
"""
FALLS_BACK = ("if False", "if not kernel")
SPLITS = ("(32, 128), 0", "(256, 256), 1")

# Its kernel copies A. The char and the struct leave gaps among the arguments.
HIPRTC = '''
import ctypes, pathlib, subprocess, tempfile
import aiter, torch
from aiter.ops.triton.quant import dynamic_mxfp4_quant

KERNEL = b"""
struct Ends { const unsigned short* in; unsigned short* out; };
template <int N> __global__ void copy(char step, Ends ends, int size) {
    int index = blockIdx.x * N + threadIdx.x * step;
    if (index < size) ends.out[index] = ends.in[index];
}
"""
SOURCE = r"""
#include <hip/hip_runtime.h>
#include <hip/hiprtc.h>
#include <hipblaslt/hipblaslt.h>
#include <vector>
hipFunction_t build(const char* source, const char* expression) {
    hiprtcProgram program;
    hiprtcCreateProgram(&program, source, "copy.hip", 0, nullptr, nullptr);
    hiprtcAddNameExpression(program, expression);
    const char* options[] = {"--offload-arch=gfx950"};
    hiprtcCompileProgram(program, 1, options);
    size_t size;
    hiprtcGetCodeSize(program, &size);
    std::vector<char> code(size);
    hiprtcGetCode(program, code.data());
    hiprtcGetLoweredName(program, expression, &expression);
    hipModule_t module = nullptr;
    hipFunction_t kernel = nullptr;
    hipModuleLoadData(&module, code.data());
    hipModuleGetFunction(&kernel, module, expression);
    return kernel;
}
extern "C" void launch(const char* source, void* in, void* out, int size, int way) {
    static hipFunction_t kernel = build(source, "copy<128>");
    struct { char step; void *in, *out; int size; } block = {1, in, out, size};
    size_t bytes = sizeof block;
    void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &block, HIP_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                     HIP_LAUNCH_PARAM_END};
    void* pointers[] = {&block.step, &block.in, &block.size};
    hipModuleLaunchKernel(kernel, size / 128 + 1, 1, 1, 128, 1, 1, 0, 0, way ? pointers : nullptr,
                          way ? nullptr : extra);
    hipblasLtHandle_t handle;
    if (way == 2) hipblasLtCreate(&handle);
}
"""
folder = pathlib.Path(tempfile.mkdtemp())
(folder / "k.hip").write_text(SOURCE)
subprocess.run(["hipcc", "-shared", "-fPIC", "k.hip", "-o", "k.so"], cwd=folder, check=True)
library = ctypes.CDLL(str(folder / "k.so"))


def custom_kernel(data):
    a = torch.empty_like(data[0])
    pointers = (ctypes.c_void_p(t.data_ptr()) for t in (data[0], a))
    library.launch(KERNEL, *pointers, a.numel(), 0)
    codes, scales = dynamic_mxfp4_quant(a)
    codes = codes.view(aiter.dtypes.fp4x2)
    return aiter.gemm_a4w4(codes, data[3], aiter.fp4_utils.e8m0_shuffle(scales), data[4])
'''


@pytest.fixture(scope="module")
def session():
    with Session(PROBLEM, "MI355X") as session:
        if session.machine.kind != "cpu":
            pytest.skip("modules are stood in for only with no GPU")
        yield session


def verify(session, text, *changes):
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return session.verify(session.snapshot(text.encode()), CASE)


def test_a_launch_of_aiters_file_is_the_launch_that_aiter_makes(session):
    direct = verify(session, ASSEMBLY)
    call = (
        "aiter.gemm_a4w4_asm(a.view(aiter.dtypes.fp4x2), b, a_scale, b_scale, out, symbol.decode())"
    )
    through_aiter = verify(session, ASSEMBLY, ("hip.hipModuleLaunchKernel(", f"{call}  # "))
    assert (direct.verdict, direct.mismatched) == (Verdict.PASS, 0)
    assert direct.launches == through_aiter.launches
    assert direct.launches[-1].arguments["kernel"] == "32x128"


def test_swapped_scales_give_a_wrong_result(session):
    change = "a_scale.data_ptr(), b_scale.data_ptr()", "b_scale.data_ptr(), b_scale.data_ptr()"
    assert message(verify(session, ASSEMBLY, change), "mismatch")


def test_a_split_adds_to_what_the_output_holds(session):
    def mismatched(start):
        filled = "torch.empty((m, n)", f"torch.full((m, n), {start}"
        return verify(session, ASSEMBLY, SPLITS, filled).mismatched

    # Sums in bf16 put a few values out of tolerance even so.
    assert mismatched(0) < 80 and mismatched(100) == 5 * 160


def test_an_output_that_is_too_small_fails(session):
    result = verify(session, ASSEMBLY, ("*(m, n, k)", "*(32, n, k)"))
    assert "past the end of out" in message(result, "aiter-out-of-bounds")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([("-(-n // TILE[1])", "n // TILE[1]")], "grid (1, 1, 1) in place of (2, 1, 1)"),
        ([("256, 1, 1, 0", "64, 4, 1, 0")], "block (64, 4, 1)"),
        ([("256, 1, 1, 0", "256, 1, 1, 16")], "16 bytes of dynamic LDS"),
        ([("n, 0, k, 0, k, 0", "n, 0, k // 2, 0, k, 0")], "stride_A0=256"),
        ([("*(0, 0, n, 0", "*(n, 0, 0, 0")], "stride_C0=0"),
        ([("len(block))", "300)")], "fewer than 340 bytes"),
        ([("a.data_ptr(), b.", "0, b.")], "a pointer for a"),
        ([("*(m, n, k)", "*(m, n, k // 4)")], "k=128"),
        ([SPLITS, ("1.0, 0.0", "1.0, 1.0")], "beta=1.0"),
        ([SPLITS, ("1 << SPLIT", "1")], "in place of (1, 1, 2)"),
    ],
)
def test_a_launch_that_aiter_would_not_make_is_unchecked(session, changes, cause):
    result = verify(session, ASSEMBLY, *changes)
    assert result.verdict == Verdict.UNCHECKED
    assert cause in message(result, "aiter-uncovered")


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (("(32, 128)", "(16, 128)"), "load 301", "aiter has no file"),
        (("{len(NAME)}", "42"), "find 500", "no kernel _ZN5aiter42"),
    ],
)
def test_what_aiter_lacks_gives_the_boards_error_code(session, change, status, cause):
    call, code = status.split()
    expects = (
        ("print(", "statuses.append(("),
        ("encode()))\n", "encode())))\n"),
        ("symbol))\n", f"symbol)))\nassert ({call!r}, {code}) in statuses\n"),
        ("hip = ", "statuses = []\nhip = "),
    )
    assert cause in message(verify(session, ASSEMBLY, change), "hip-launch")
    unread = verify(session, ASSEMBLY, change, FALLS_BACK)
    assert "unread" in message(unread, "hip-not-run")
    reads_error = "\n\ndef ", "hip.hipGetLastError()\n\n\ndef "
    result = verify(session, ASSEMBLY, change, FALLS_BACK, *expects, reads_error)
    assert result.verdict == Verdict.PASS and cause in message(result, "hip-module")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("/f4gemm/", "/mla/"), "/mla/"),
        (("if False", "if not os.path.exists('/home/runner/aiter/hsa/gfx950')"), "hsa/gfx950"),
        (("if False", "if not __import__('glob').glob(PATH[:-6] + '*.co')"), "*.co"),
        (
            ("if False", "if not list(__import__('pathlib').Path('cache').rglob('*.hsaco'))"),
            "hsaco",
        ),
    ],
)
def test_a_binary_that_only_the_board_has_is_unchecked(session, change, cause):
    result = verify(session, ASSEMBLY, change)
    assert result.verdict == Verdict.UNCHECKED
    assert cause in message(result, "hip-not-run") + message(result, "sought-on-board")


def test_a_file_that_first_looks_for_aiters_file_finds_it(session):
    result = verify(session, ASSEMBLY, ("if False", "if not os.path.isfile(PATH)"))
    assert result.launches[-1].arguments["kernel"] == "32x128"


@needs_compilers
@pytest.mark.parametrize("way", [0, 1])
def test_a_kernel_from_hiprtc_runs_with_either_form_of_arguments(session, way):
    result = verify(session, HIPRTC, ("a.numel(), 0", f"a.numel(), {way}"))
    assert (result.verdict, result.mismatched) == (Verdict.PASS, 0)
    assert result.launches[0].compiled.target == "gfx950"


@needs_compilers
@pytest.mark.parametrize(
    ("old", "new", "verdict", "code"),
    [
        ("index < size", "index <= size", Verdict.FAIL, "write-outside-tensor"),
        ("index < size", "index < sise", Verdict.FAIL, "failed-build"),
        ("int index =", "uint32_t index =", Verdict.UNCHECKED, "hip-not-compiled"),
    ],
)
def test_a_fault_in_hiprtcs_source_is_told_at_its_line(session, old, new, verdict, code):
    result = verify(session, HIPRTC, (old, new))
    assert result.verdict == verdict
    assert f"submission.py:{line_with(HIPRTC, old)}:" in message(result, code)


@needs_compilers
def test_a_call_of_hipblaslt_is_unchecked_by_name(session):
    result = verify(session, HIPRTC, ("a.numel(), 0", "a.numel(), 2"))
    assert result.verdict == Verdict.UNCHECKED
    assert "uses hipblasLt" in message(result, "hip-not-run")


@needs_compilers
def test_an_error_that_may_come_from_our_hipblaslt_header_is_no_failure(monkeypatch):
    monkeypatch.setattr(trace.mode, "gpu", "MI355X")
    source = "#include <hipblaslt/hipblaslt.h>\nstd::regex pattern;"
    with pytest.raises(BuildError) as refusal:
        compile_devices([Unit("k.hip", source, True, ())])
    assert refusal.value.finding.code == "hip-not-compiled"
