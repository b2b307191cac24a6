import ctypes

import pytest

from harness.emulate.threads.tensor_maps import Tiling
from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.patched import patched
from tests.paths import ROW_NORM

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="comes with torch's CUDA build")
SOURCE = """
from cuda.bindings import nvrtc

nvrtc.nvrtcVersion = lambda: (0, {major}, 0)
_, program = nvrtc.nvrtcCreateProgram(b"__global__ void k() {{ {body} }}", b"k.cu", 0, [], [])
assert not nvrtc.nvrtcCompileProgram(program, 0, [])[0]
"""


@pytest.mark.parametrize(
    ("major", "body", "verdict"),
    [
        (12, "__newer();", "unchecked"),
        (13, "__newer();", "fail"),
        (12, "int x", "fail"),
        (12, "typo();", "fail"),
    ],
)
def test_only_a_typo_is_certain_with_an_older_nvrtc(major, body, verdict):
    problem = find_problem(str(ROW_NORM))
    with Session(problem, "H100", device="cpu") as session:
        path = session.snapshot(SOURCE.format(major=major, body=body).encode())
        assert session.trace(path, problem.tests[0]).verdict == verdict


SCALING = '''
import ctypes, torch
from cuda.bindings import driver, nvrtc

CODE = """
#include <cuda_fp16.h>
extern "C" __global__ void scale(float* x, const float* factors, int columns) {
    if (threadIdx.x < columns)
        x[blockIdx.x * columns + threadIdx.x] *= factors[blockIdx.x];
}
"""

def through_torch(x, factors, columns):
    torch.cuda._compile_kernel(CODE, "scale")((len(x), 1, 1), (64, 1, 1), [x, factors, columns])

def load():
    _, major = driver.cuDeviceGetAttribute(75, driver.cuDeviceGet(0)[1])
    code = CODE.replace("#include <cuda_fp16.h>", "").encode()
    _, program = nvrtc.nvrtcCreateProgram(code, b"k.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_%d0" % major])
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return driver.cuModuleGetFunction(driver.cuModuleLoadData(cubin)[1], b"scale")[1]

def through_a_graph(x, factors, columns):
    values = [ctypes.c_int64(value) for value in (x.data_ptr(), factors.data_ptr(), columns)]
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    kernel, (_, own), (_, graph) = load(), driver.cuStreamCreate(1), driver.cuGraphCreate(0)
    driver.cuStreamBeginCapture(own, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    driver.cuLaunchKernel(kernel, len(x), 1, 1, 64, 1, 1, 0, own, arguments, 0)
    _, child = driver.cuStreamEndCapture(own)
    _, first = driver.cuGraphAddEmptyNode(graph, None, 0)
    driver.cuGraphAddChildGraphNode(graph, [first], 1, child)
    driver.cuGraphLaunch(driver.cuGraphInstantiate(graph, 0)[1], driver.CUstream(0))
    assert driver.cuCtxSynchronize() == (driver.CUresult.CUDA_SUCCESS,)

def through_bindings(x, factors, columns):
    kernel = load()
    types = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int
    arguments = (x.data_ptr(), factors.data_ptr(), columns), types
    driver.cuLaunchKernel(kernel, len(x), 1, 1, 64, 1, 1, 0, 0, arguments, 0)

def custom_kernel(data):
    out = data.clone()
    LAUNCH(out, data.square().mean(1).rsqrt(), data.shape[1])
    return out
'''


@pytest.mark.parametrize("way", ["through_torch", "through_bindings", "through_a_graph"])
def test_a_kernel_runs_and_its_faults_name_the_files_lines(way):
    source, case = SCALING.replace("LAUNCH", way), {"rows": 3, "columns": 40, "seed": 1}
    with Session(find_problem(str(ROW_NORM)), "H100", device="cpu") as session:
        right, wrong = (
            session.verify(session.snapshot(text.encode()), case)
            for text in (source, source.replace("x < columns", "x <= columns"))
        )
    assert right.verdict == "pass" and not right.findings, right.findings
    (stray,) = (found for found in wrong.findings if found.code == "write-outside-tensor")
    assert "*= factors" in source.split("\n")[stray.places[0].line - 1]


RETARGETED = """
import torch
from cuda.bindings import driver

kept = {}

def capture(data):
    graph, own, first = torch.cuda.CUDAGraph(keep_graph=True), torch.empty_like(data), data.clone()
    with torch.cuda.graph(graph):
        own.copy_(first)
        out = own * own.square().mean(1, keepdim=True).rsqrt()
    graph.instantiate()
    _, _, count = driver.cuGraphGetNodes(graph.raw_cuda_graph())
    _, (node, *_), _ = driver.cuGraphGetNodes(graph.raw_cuda_graph(), count)
    assert driver.cuGraphNodeGetType(node)[1] == driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEMCPY
    _, copy = driver.cuGraphMemcpyNodeGetParams(node)
    assert (int(copy.srcDevice), int(copy.dstDevice)) == (first.data_ptr(), own.data_ptr())
    assert (copy.WidthInBytes, copy.Height, copy.Depth) == (data.nbytes, 1, 1)
    return graph, node, copy, out, own, first.zero_()

def custom_kernel(data):
    if data.shape not in kept:
        kept[data.shape] = capture(data)
    graph, node, copy, out, *_ = kept[data.shape]
    copy.srcDevice = driver.CUdeviceptr(data.data_ptr())
    context = driver.cuCtxGetCurrent()[1]
    driver.cuGraphExecMemcpyNodeSetParams(graph.raw_cuda_graph_exec(), node, copy, context)
    graph.replay()
    return out.clone()
"""


@pytest.mark.parametrize(
    ("old", "new", "verdict", "code"),
    [
        ("", "", "pass", None),
        ("copy.srcDevice = driver", "driver", "fail", "mismatch"),
        ("(data.data_ptr())", "(data.data_ptr() + 64)", "fail", "read-outside-tensor-used"),
        ("    context = ", "    copy.Height = 2; context = ", "unchecked", "cuda-not-run"),
        ("own.copy_(first)", "own.copy_(first[:1])", "unchecked", "cuda-not-run"),
    ],
)
def test_a_graphs_copy_is_pointed_at_each_calls_input(old, new, verdict, code):
    source, case = RETARGETED.replace(old, new), {"rows": 3, "columns": 40, "seed": 1}
    with Session(find_problem(str(ROW_NORM)), "H100", device="cpu") as session:
        result = session.verify(session.snapshot(source.encode()), case)
    assert result.verdict == verdict, result.findings
    assert not code or code in {found.code for found in result.findings}, result.findings


@patched(gpu="H100")
def test_the_bindings_make_a_tensor_map_or_refuse_it():
    from cuda.bindings import driver

    def encode(stride):
        sizes = [driver.cuuint64_t(64), driver.cuuint64_t(8)], [driver.cuuint64_t(stride)]
        box = [driver.cuuint32_t(16), driver.cuuint32_t(4)], [driver.cuuint32_t(1)] * 2
        return driver.cuTensorMapEncodeTiled(0, 2, 4096, *sizes, *box, 0, 0, 0, 0)

    status, made = encode(64)
    wanted = Tiling(0, 4096, (64, 8), (64,), (16, 4), (1, 1), 0, 0, 0, 0).encoded()
    assert not status and ctypes.string_at(made.getPtr(), 128) == wanted
    assert encode(72) == (driver.CUresult.CUDA_ERROR_INVALID_VALUE, None)
