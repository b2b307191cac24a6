"""Blackwell's `ldmatrix` and `stmatrix` for bytes. An H100 lacks them, so Gluon is the witness."""

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tests.patched import patched


@gluon.jit
def offsets(layout: gl.constexpr):
    rows = gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None]
    return rows * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def transpose(x, out, BY_LOADING: gl.constexpr):
    plain: gl.constexpr = gl.BlockedLayout([1, 16], [8, 4], [4, 1], [1, 0])
    sums: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8])
    factor: gl.constexpr = gl.DotOperandLayout(0, sums, 4)
    tile = gl.allocate_shared_memory(gl.int8, [64, 64], gl.SwizzledSharedLayout(16, 1, 1, [1, 0]))
    if BY_LOADING:
        tile.store(gl.load(x + offsets(plain)))
        gl.store(out + offsets(factor), tile.permute([1, 0]).load(factor))
    else:
        tile.permute([1, 0]).store(gl.load(x + offsets(sums)))
        gl.store(out + offsets(plain), tile.load(plain))


@pytest.mark.parametrize(
    "opcode", ["ldmatrix.sync.aligned.m16n16.x2", "stmatrix.sync.aligned.m16n8.x4"]
)
@patched(gpu="B200")
def test_bytes_are_transposed(opcode):
    x = torch.randint(-128, 128, (64, 64), generator=torch.Generator().manual_seed(0)).char()
    out = torch.zeros_like(x)
    assert opcode in transpose[1,](x, out, opcode.startswith("ld")).asm["ptx"]
    assert torch.equal(out, x.T)
