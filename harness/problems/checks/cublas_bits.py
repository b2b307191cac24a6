"""The very bits of cuBLAS's fp16 product, where its order of summation is known."""

import numpy as np
import torch
from torch import Tensor

from harness.emulate.threads.products import Element, Factor, TensorCore, add_product
from harness.problems.checks.comparison import compare_values
from harness.problems.judgement import LIKELY_CAUSE, Judgement

SHAPES_IN_ONE_SUM = (
    *((size, size, size) for size in (64, 128, 256, 512, 1024, 2048)),
    *((32, 512, 32), (64, 1024, 64), (1024, 1536, 1024), (2048, 3072, 2048), (4096, 5120, 4096)),
)
"""M, N and K at which cuBLAS 13.1 on an H100 keeps one fp32 sum along all of K.

It does not at every shape: at (64, 64, 4096) its bits are others.
"""
_ORDER = LIKELY_CAUSE(
    "the order of summation. Only cuBLAS's own meets this tolerance: one fp32 sum an output on "
    "the tensor cores, from the first 16 of K to the last, and one rounding to fp16."
)


def product(a: Tensor, b: Tensor) -> Tensor:
    factors = (Factor(Element.F16, x.contiguous().numpy()) for x in (a, b.T))
    sums = np.zeros((a.shape[0], b.shape[1]), np.float32)
    add_product(TensorCore.HOPPER, next(factors), next(factors), sums)
    return torch.from_numpy(sums).half()


def judge(a: Tensor, b: Tensor, output: Tensor) -> Judgement | None:
    """Compare an output that is right but for rounding. None if cuBLAS's order is not known."""
    if (a.shape[0], b.shape[1], a.shape[1]) not in SHAPES_IN_ONE_SUM:
        return None
    judgement = compare_values(output, product(a, b), 0, 0)
    judgement.findings += [_ORDER] * bool(judgement.findings)
    return judgement
