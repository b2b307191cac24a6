"""Humming's two products alone, in each of its layouts for a mixture of experts.

Repacking, routing, quantising and the activation are done beforehand, and the weighted sum not at
all. The output has a row for each pair of a token and an expert.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from humming.testing.data import generate_moe_tensors
from torch import Tensor

from benchmarks.yardsticks.humming_product import Layout, Product, build, rounded
from harness import mxfp4
from harness.aiter_facts.moe_dispatch import Layer
from harness.problems.moe_mxfp4 import PROBLEM

LAYOUTS: tuple[Layout, ...] = ("indexed", "grouped_contiguous")


def products(layout: Layout, rows: int, hidden: int, inter: int, experts: int) -> list[Product]:
    shapes = (2 * inter, hidden), (hidden, inter)
    return [Product(layout, rows, n, k, experts) for n, k in shapes]


build(
    product
    for case in PROBLEM.ranked
    for layer in [Layer.of(case)]
    for layout in LAYOUTS
    for product in products(
        layout, case["bs"] * layer.topk, layer.hidden, layer.inter, layer.experts
    )
)


def routing(product: Product, chosen: Tensor) -> dict[str, Any]:
    block_rows = product.tuning["block_shape"][0]
    _, *tables = generate_moe_tensors(chosen, product.experts, product.layout, block_rows)
    names = "expert_layout", "sorted_ids", "expert_ids", "num_tokens_padded"
    return dict(zip(names, tables, strict=True))


@lru_cache(maxsize=len(LAYOUTS))
def prepared(layout: Layout, hidden: Tensor, chosen: Tensor, *weights: Tensor) -> list[Callable]:
    (experts, doubled, _), top_k = weights[0].shape, chosen.shape[1]
    first, second = products(layout, chosen.numel(), hidden.shape[1], doubled // 2, experts)
    rows = rounded(hidden, mxfp4.MOE_ACTIVATIONS)
    if layout == "grouped_contiguous":
        rows, top_k = rows[chosen.flatten().argsort(stable=True) // top_k], 1
    gate_up = first.bind(rows, *weights[0::2], top_k=top_k, **routing(first, chosen))
    gate, up = gate_up().chunk(2, dim=1)
    activations = rounded(torch.nn.functional.silu(gate) * up, mxfp4.MOE_ACTIVATIONS)
    return [gate_up, second.bind(activations, *weights[1::2], **routing(second, chosen))]


def both_products(layout: Layout, data: Any) -> Tensor:
    gate_up, down = prepared(layout, data[0], data[10], *data[1:5])
    gate_up()
    return down()


def indexed(data: Any) -> Tensor:
    """The rows stay in the tokens' order, and the kernels gather them."""
    return both_products("indexed", data)


def grouped(data: Any) -> Tensor:
    """The rows are sorted by expert."""
    return both_products("grouped_contiguous", data)
