"""The thread engine's e2m1 is Python's. The tests of each backend hold its kernels to Python's."""

import ctypes

import torch

from harness import mxfp4
from harness.emulate.threads import engine
from tests.compilers import needs_compilers

SOURCE = """
#include "engine/small_floats.h"
extern "C" float decode(u64 code) { return E2M1::decode(code); }
extern "C" void encode(const float* values, u8* codes, u32 count) {
    for (u32 i = 0; i < count; ++i) codes[i] = E2M1::encode(values[i], NEAREST, true);
}
"""


@needs_compilers
def test_the_engine_decodes_and_rounds_as_python_does():
    library = engine.compile_kernel(SOURCE, ["-std=c++20", "-x", "c++"])
    library.decode.restype = ctypes.c_float
    assert [library.decode(ctypes.c_uint64(code)) for code in range(16)] == [*mxfp4.E2M1_VALUES]

    # Every bf16 value under 7, each in a group whose scale is 1.
    sizes = torch.arange(0x40E0, dtype=torch.int16).view(torch.bfloat16).float()
    values = torch.cat([sizes, -sizes])
    groups = torch.full((len(values), mxfp4.GROUP), 4.0)
    groups[:, 0] = values
    codes = torch.empty(len(values), dtype=torch.uint8)
    library.encode(*(ctypes.c_void_p(x.data_ptr()) for x in (values, codes)), len(values))
    assert torch.equal(codes, mxfp4.quantise(groups)[0][:, 0] & 15)
