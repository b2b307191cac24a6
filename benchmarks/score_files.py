"""The files that `board_score` times: long and short ones, and some that the host limits."""

from dataclasses import dataclass

from harness.cases import Case


@dataclass(frozen=True)
class File:
    folder: str
    name: str
    source: str
    case: Case
    evaluator: str = ""
    """Another folder's eval.py to run it under, where that board's own problems need aiter."""


_ADD = """
import triton
import triton.language as tl

@triton.jit
def add(a, b, out, size, SCALE: tl.constexpr):
    at = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    inside = at < size
    tl.store(out + at, tl.load(a + at, inside) + SCALE * tl.load(b + at, inside), inside)

def launch(a, b, out, scale=1):
    add[(triton.cdiv(a.numel(), 2048),)](a, b, out, a.numel(), scale)
    return out
"""
_ADD_IN_CUDA = '''
import ctypes, pathlib, subprocess, tempfile

folder = pathlib.Path(tempfile.mkdtemp())
(folder / "add.cu").write_text("""
#include <cuda_fp16.h>
__global__ void add(const half2* a, const half2* b, half2* out) {
    const int at = blockIdx.x * 512 + threadIdx.x;
    out[at] = a[at] + b[at];
}
extern "C" void run(half2* a, half2* b, half2* out, int size) {
    add<<<size / 1024, 512>>>(a, b, out);
}
""")
command = "nvcc -shared -arch=sm_90 -Xcompiler=-fPIC add.cu -o add.so"
subprocess.run(command.split(), cwd=folder, check=True)
run = ctypes.CDLL(str(folder / "add.so")).run
run.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int]

def launch(a, b, out):
    run(a.data_ptr(), b.data_ptr(), out.data_ptr(), a.numel())
    return out
'''
_BUSY = """
import time

def busy(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass
"""
_HISTOGRAM = """
import triton
import triton.language as tl

@triton.jit
def count(values, counts, size):
    at = tl.program_id(0) * 16384 + tl.arange(0, 16384)
    bins = tl.histogram(tl.load(values + at).to(tl.int32), 256)
    tl.atomic_add(counts + tl.arange(0, 256), bins.to(tl.int64))

def launch(values, counts):
    count[(values.numel() // 16384,)](values, counts.zero_(), values.numel(), num_warps=8)
    return counts
"""
_REFERENCE = "import torch\nfrom reference import ref_kernel as custom_kernel\n"
_TRIMUL = """
import torch.nn.functional as F

def trimul(x, mask, weights, config):
    def linear(values, name):
        return F.linear(values, weights[f"{name}.weight"])

    def norm(values, name):
        return F.layer_norm(
            values, values.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"]
        )

    x = norm(x, "norm")
    left, right = (
        linear(x, f"{side}_proj") * linear(x, f"{side}_gate").sigmoid() * mask[..., None]
        for side in ("left", "right")
    )
    product = torch.einsum("bikd,bjkd->bijd", left, right)
    return linear(norm(product, "to_out_norm") * linear(x, "out_gate").sigmoid(), "to_out")
"""


def _source(result: str, *helpers: str, first: str = "pass") -> str:
    kernel = f"def custom_kernel(data):\n    {first}\n    return {result}\n"
    return "\n".join(["import torch", *helpers, kernel])


def _size(size: int) -> Case:
    return {"size": size, "seed": 1}


def _trimul(length: int) -> Case:
    sizes = {"seqlen": length, "bs": 1, "dim": 128, "hiddendim": 128}
    return sizes | {"seed": 1, "nomask": True, "distribution": "normal"}


_HOST_300 = "busy(300e-6)"
_BYTES = {"size": 10485760, "contention": 10, "seed": 1}
_PRODUCT = {"m": 4096, "n": 5120, "k": 4096, "seed": 1}
_TOKENS = {"num_tokens": 256, "hidden_dim": 4096, "group_size": 128, "seed": 1}
_CHANNELS = {"B": 1, "D": 1536, "S": 2048, "W": 4, "seed": 1}
_COPY = "launch(data[0], data[0], data[1], 0)"
_CHOLESKY = _source("torch.linalg.cholesky_ex(data).L")
_TEN_LAUNCHES = _source("[launch(*data) for _ in range(10)][0]", _ADD)

# fmt: off
GROUPS = [
    [
        File("pmpp_v2/histogram_py", "Triton", _source("launch(*data)", _HISTOGRAM), _BYTES),
        File("pmpp_v2/histogram_py", "Triton, 300 µs on the host",
             _source("launch(*data)", _HISTOGRAM, _BUSY, first=_HOST_300), _BYTES),
        File("pmpp_v2/histogram_py", "torch, waits for the GPU",
             _source("torch.bincount(data[0], minlength=256)"), _BYTES),
        File("pmpp_v2/vectoradd_py", "Triton, short", _source("launch(*data)", _ADD), _size(1024)),
        File("pmpp_v2/vectoradd_py", "Triton, 10 launches", _TEN_LAUNCHES, _size(1024)),
        File("pmpp_v2/vectoradd_py", "Triton, long", _source("launch(*data)", _ADD), _size(8192)),
        File("pmpp_v2/vectorsum_py", "torch", _source("data[0].double().sum().float()"),
             _size(52428800)),
        File("pmpp_v2/matmul_py", "torch", _source("data[0] @ data[1]"), _PRODUCT),
        File("bioml/trimul", "torch, short", _source("trimul(*data)", _TRIMUL), _trimul(32)),
        File("bioml/trimul", "torch, long", _source("trimul(*data)", _TRIMUL), _trimul(256)),
    ],
    [
        File("pmpp/vectoradd_py", "CUDA, short",
             _source("launch(*data, torch.empty_like(data[0]))", _ADD_IN_CUDA), _size(1024)),
        File("pmpp/vectoradd_py", "Triton, short",
             _source("launch(*data, torch.empty_like(data[0]))", _ADD), _size(1024)),
        File("pmpp/vectorsum_py", "torch", _source("data.double().sum().float()"), _size(52428800)),
        File("pmpp/matmul_py", "torch", _source("data[0] @ data[1]"), _PRODUCT),
        File("amd/identity", "Triton, short", _source(_COPY, _ADD), _size(65536)),
        File("amd/identity", "torch, short", _source("data[0].clone()"), _size(65536)),
        File("amd/identity", "Triton, 300 µs on the host",
             _source(_COPY, _ADD, _BUSY, first=_HOST_300), _size(65536)),
        File("helion/fp8_quant_py", "torch", _REFERENCE, _TOKENS),
        File("helion/causal_conv1d_py", "torch", _REFERENCE, _CHANNELS),
        File("linalg/cholesky_py", "torch, 16 inputs", _CHOLESKY,
             {"batch": 4096, "n": 32, "cond": 2, "seed": 1}),
        File("linalg/cholesky_py", "torch, 4 inputs", _CHOLESKY,
             {"batch": 256, "n": 256, "cond": 2, "seed": 1}),
    ],
    [  # The board's flush takes 62.5 GiB, so few other processes may be on the card.
        File("amd/identity", "Triton, 300 µs on the host",
             _source(_COPY, _ADD, _BUSY, first=_HOST_300), _size(1 << 24), "amd_202602"),
    ],
]
# fmt: on
