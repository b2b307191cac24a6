#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum ad9514cc01bf11db. Change the variant, not this file.
#
# One HIP kernel quantises A and shuffles its scales, then aiter's 32x128 assembly GEMM.

import ctypes
import subprocess
import tempfile
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

import torch
from aiter import dtypes, gemm_a4w4_asm


@cache
def asm_buffers(m, k, device):
    """Room for A's codes and shuffled scales. Every call overwrites all but the padding."""
    codes = torch.empty((m, k // 2), dtype=torch.uint8, device=device)
    scales = torch.zeros(((m + 255) // 256 * 256, k // 32), dtype=torch.uint8, device=device)
    return codes, scales


HIP_SOURCE = r"""
#include <hip/hip_runtime.h>

constexpr int THREADS = 256;

// The e2m1 code of a bf16 value, given in the high half of a word, times `inverse_scale`.
__device__ inline unsigned encode(unsigned bits, float inverse_scale) {
    const float scaled = fminf(__uint_as_float(bits & 0x7FFF0000u) * inverse_scale, 6.0f);
    // Adding 2^22 times a value's binade rounds it to one mantissa bit, ties to even.
    const unsigned binade = max(__float_as_uint(scaled) >> 23, 127u);
    const unsigned steps = __float_as_uint(scaled + __uint_as_float((binade + 22) << 23)) & 7;
    return (steps + 2 * (binade - 127)) | (bits >> 31 << 3);
}

// Each lane loads eight values at once, so four neighbouring lanes share a scale.
__global__ void __launch_bounds__(THREADS)
quantise_and_shuffle(const uint4* a, unsigned* codes, unsigned char* scales, int m, int k) {
    const unsigned lane = blockIdx.x * THREADS + threadIdx.x;
    const unsigned row = lane / (k / 8), column = lane % (k / 8) / 4;
    if (row >= m) return;
    const uint4 loaded = a[lane];
    const unsigned pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};

    // Magnitudes order like their bits.
    unsigned largest = 0;
    for (unsigned pair : pairs)
        largest = max(largest, max(pair << 16 & 0x7FFF0000u, pair & 0x7FFF0000u));
    largest = max(largest, __shfl_xor(largest, 1, 4));
    largest = max(largest, __shfl_xor(largest, 2, 4));

    // The scale doubles once the largest significand reaches 1.75.
    const unsigned scale = max((largest + 0x200000u) >> 23, 2u) - 2;
    const float inverse_scale = __uint_as_float((254 - scale) << 23);
    unsigned packed = 0;
    for (int i = 0; i < 4; ++i) {
        packed |= encode(pairs[i] << 16, inverse_scale) << 8 * i;
        packed |= encode(pairs[i], inverse_scale) << (8 * i + 4);
    }
    codes[lane] = packed;

    // A tile of 32 rows by 8 scales is stored as [column % 4][row % 16][column / 4][row / 16].
    const unsigned within = column % 4 * 64 + row % 16 * 4 + column / 4 % 2 * 2 + row / 16 % 2;
    if (lane % 4 == 0) scales[row / 32 * k + column / 8 * 256 + within] = scale;
}

extern "C" int quantise(const uint4* a, unsigned* codes, unsigned char* scales, int m, int k) {
    const unsigned blocks = (m * (k / 8) + THREADS - 1) / THREADS;
    quantise_and_shuffle<<<blocks, THREADS>>>(a, codes, scales, m, k);
    return hipGetLastError();
}
"""


@cache
def hip_launcher():
    """Build the kernel on first use. Later processes find it by the hash of its source."""
    digest = sha256(HIP_SOURCE.encode()).hexdigest()[:16]
    library = Path(tempfile.gettempdir(), f"quantise_{digest}.so")
    if not library.exists():
        with tempfile.TemporaryDirectory() as folder:
            source, built = Path(folder, "quantise.hip"), Path(folder, "quantise.so")
            source.write_text(HIP_SOURCE)
            flags = ["--offload-arch=gfx950", "-O3", "-shared", "-fPIC"]
            subprocess.run(["hipcc", *flags, source, "-o", built], check=True)
            built.replace(library)
    launcher = ctypes.CDLL(str(library)).quantise
    launcher.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 2
    return launcher


def quantise_with_hip(a):
    m, k = a.shape
    codes, scales = asm_buffers(m, k, a.device)
    if error := hip_launcher()(a.data_ptr(), codes.data_ptr(), scales.data_ptr(), m, k):
        raise RuntimeError(f"the HIP quantiser failed to launch, with error {error}")
    return codes, scales


@cache
def asm_output(m, n, device):
    """The output, which every call overwrites. The kernels store only m rows, so no padding."""
    return torch.empty((m, n), dtype=torch.bfloat16, device=device)


def aiter_asm(data, *, tile):
    """Quantise A, then run one of aiter's assembly GEMM kernels."""
    a, _, _, b, b_scales = data
    n, k = b.shape[0], a.shape[1]
    if n % 32 or k % 256:
        raise ValueError(f"aiter's assembly GEMM needs n % 32 == k % 256 == 0, not n={n}, k={k}")
    codes, scales = quantise_with_hip(a.contiguous())
    operands = (codes.view(dtypes.fp4x2), b, scales.view(dtypes.fp8_e8m0), b_scales)
    symbol = f"f4gemm_bf16_per1x32Fp4_BpreShuffle_{tile}"
    out = asm_output(a.shape[0], n, a.device)
    return gemm_a4w4_asm(*operands, out, f"_ZN5aiter{len(symbol)}{symbol}E", log2_k_split=0)


# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(aiter_asm, tile="32x128"),
    (16, 3072, 1536): partial(aiter_asm, tile="32x128"),
    (64, 3072, 1536): partial(aiter_asm, tile="32x128"),
    (256, 2880, 512): partial(aiter_asm, tile="32x128"),
    (4, 2880, 512): partial(aiter_asm, tile="32x128"),
    (16, 2112, 7168): partial(aiter_asm, tile="32x128"),
    (32, 4096, 512): partial(aiter_asm, tile="32x128"),
    (32, 2880, 512): partial(aiter_asm, tile="32x128"),
    (64, 7168, 2048): partial(aiter_asm, tile="32x128"),
    (256, 3072, 1536): partial(aiter_asm, tile="32x128"),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    return partial(aiter_asm, tile="32x128")  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
