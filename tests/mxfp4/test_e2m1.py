"""Each definition of e2m1, in C++ or in Triton, is Python's."""

import ctypes
import runpy

import pytest
import torch

from harness import mxfp4
from harness.emulate.threads import engine
from tests.compilers import needs_compilers
from tests.patched import patched
from tests.paths import ROOT

SOURCE = """
#include "engine/small_floats.h"
extern "C" float decode(u64 code) { return E2M1::decode(code); }
extern "C" void encode(const float* values, u8* codes, u32 count) {
    for (u32 i = 0; i < count; ++i) codes[i] = E2M1::encode(values[i], NEAREST, true);
}
"""
KERNEL = """
import triton
import triton.language as tl

{pieces}

@triton.jit
def kernel(groups, out, WHICH: tl.constexpr):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 32)[None, :]
    x = tl.load(groups + rows * 32 + columns)
    if WHICH == "quantise_tile":
        pairs = quantise_tile(x)[0]
        results = tl.interleave(pairs & 15, pairs >> 4)
    elif WHICH == "round_to_fp4":
        results = round_to_fp4(x, "even")[0].reshape(64, 32)
    else:
        operands = [x.to(tl.uint32, bitcast=True) >> 16, tl.full(x.shape, 1, tl.float32)]
        results = 15 & tl.inline_asm_elementwise(
            "v_cvt_scalef32_pk_fp4_bf16 $0, $1, $2", "=v,v,v", operands, tl.uint32, True, 1
        )
    tl.store(out + rows * 32 + columns, results)
"""


def groups_under(limit):
    """Return every bf16 value under these bits, each first in a group whose scale is 1."""
    sizes = torch.arange(limit, dtype=torch.int16).view(torch.bfloat16).float()
    groups = torch.full((2 * limit, mxfp4.GROUP), 4.0)
    groups[:, 0] = torch.cat([sizes, -sizes])
    return groups, mxfp4.quantise(groups)[0][:, 0] & 15


@needs_compilers
def test_the_engine_decodes_and_rounds_as_python_does():
    library = engine.compile_kernel(SOURCE, ["-std=c++20", "-x", "c++"])
    library.decode.restype = ctypes.c_float
    assert [library.decode(ctypes.c_uint64(code)) for code in range(16)] == [*mxfp4.E2M1_VALUES]

    groups, wanted = groups_under(0x40E0)  # 7
    values, codes = groups[:, 0].contiguous(), torch.empty_like(wanted)
    library.encode(*(ctypes.c_void_p(x.data_ptr()) for x in (values, codes)), len(values))
    assert torch.equal(codes, wanted)


@pytest.mark.parametrize("which", ["quantise_tile", "round_to_fp4", "gfx950's instruction"])
@patched()
def test_triton_rounds_as_python_does(which, tmp_path):
    pieces = ("pieces/quantise.py.j2", "fused-moe/rounding.py.j2")
    text = "\n\n".join((ROOT / "templates" / piece).read_text() for piece in pieces)
    (file := tmp_path / "kernel.py").write_text(KERNEL.format(pieces=text))
    # From 6 on, the quantiser that gives values doubles its scale.
    groups, wanted = groups_under(0x40C0 if which == "round_to_fp4" else 0x40E0)
    if which == "round_to_fp4":
        wanted = torch.tensor(mxfp4.E2M1_VALUES)[wanted.long()]
    out = torch.empty_like(groups)
    runpy.run_path(str(file))["kernel"][(len(groups) // 64,)](groups, out, which)
    assert torch.equal(out[:, 0], wanted.float())
