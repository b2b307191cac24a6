"""One product of bf16 rows and MXFP4 weights in Humming, with the settings that it picks itself."""

import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import torch
from humming.forward import humming_forward
from humming.kernel.humming import HummingKernel
from humming.ops import get_stream_k_locks_numel
from humming.schema import HummingWeightSchema
from humming.transform import prepare_layer_config, transform_humming_tensors
from humming.tune import get_heuristics_config
from humming.utils.cpu import get_parallel_build_workers
from torch import Tensor

from harness import mxfp4

Layout = Literal["dense", "indexed", "grouped_contiguous"]
_MXFP4 = HummingWeightSchema(
    b_dtype="float4e2m1", bs_dtype="float8e8m0", weight_scale_group_size=mxfp4.GROUP
)


@dataclass(frozen=True)
class Product:
    layout: Layout
    rows: int
    n: int
    k: int
    experts: int = 0

    @cached_property
    def layer(self) -> Any:
        return prepare_layer_config(
            self.n,
            self.k,
            _MXFP4,
            num_experts=self.experts,
            pad_n_to_multiple=128,
            torch_dtype=torch.bfloat16,
        )

    @cached_property
    def tuning(self) -> dict[str, Any]:
        """For these rows only. Left to itself, Humming builds a kernel for each range of rows."""
        return get_heuristics_config(self.layer, self.rows, gemm_type=self.layout)

    @property
    def configs(self) -> tuple[str, str, str]:
        """Of the layer, the computation and the tuning, which together name a kernel."""
        return self.layer.to_str(), json.dumps({"gemm_type": self.layout}), json.dumps(self.tuning)

    def bind(self, inputs: Tensor, codes: Tensor, scales: Tensor, **routing: Any) -> Callable:
        """Repack the weights, and return a call that only launches the product."""
        codes = codes.view(torch.uint8).view(torch.int32)
        scales = scales.view(torch.float8_e8m0fnu).view(*codes.shape[:-1], -1)
        weights = transform_humming_tensors(self.layer, {"weight": codes, "weight_scale": scales})
        _, compute, tuning = self.configs
        return partial(
            humming_forward,
            self.layer,
            inputs,
            locks=codes.new_zeros(get_stream_k_locks_numel()),
            compute_config=compute,
            tuning_config=tuning,
            **weights,
            **routing,
        )


def build(products: Iterable[Product]) -> None:
    """Compile the kernels side by side. Humming keeps them on disk."""
    kernels = {product.configs for product in products}
    with ThreadPoolExecutor(get_parallel_build_workers()) as pool:
        list(pool.map(lambda configs: HummingKernel.prepare_kernels(*configs), kernels))


def rounded(x: Tensor, rounding: mxfp4.Rounding) -> Tensor:
    """Return the values that `x` has in MXFP4. bf16 holds each of them exactly."""
    return mxfp4.dequantise(*mxfp4.quantise(x, rounding)).bfloat16()
