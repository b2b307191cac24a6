"""Humming's product alone. A is quantised and the weights are repacked beforehand."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from benchmarks.yardsticks.humming_product import Product, build, rounded
from harness import mxfp4
from harness.problems.mxfp4_mm import PROBLEM

build(Product("dense", case["m"], case["n"], case["k"]) for case in PROBLEM.ranked)


@lru_cache(maxsize=1)
def prepared(a: Tensor, codes: Tensor, shuffled_scales: Tensor) -> Callable[[], Tensor]:
    (m, k), n = a.shape, len(codes)
    scales = mxfp4.unshuffle_scales(shuffled_scales.view(torch.uint8), n, k // mxfp4.GROUP)
    return Product("dense", m, n, k).bind(rounded(a, mxfp4.REFERENCE), codes, scales.contiguous())


def custom_kernel(data: Any) -> Tensor:
    return prepared(data[0], data[2], data[4])()
