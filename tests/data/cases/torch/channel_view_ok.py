"""The kernel gets the red channel's view and reads green and blue beside it."""
import torch
import triton
import triton.language as tl


@triton.jit
def gray(red, y, n, step, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    at, m = red + i * step, i < n
    v = 0.2989 * tl.load(at, m) + 0.5870 * tl.load(at + 1, m) + 0.1140 * tl.load(at + 2, m)
    tl.store(y + i, v, m)


def custom_kernel(data):
    x, y = data
    red = x.view(-1, 3)[:, 0]
    gray[(triton.cdiv(y.numel(), 1024),)](red, y, y.numel(), red.stride(0), 1024)
    return y
