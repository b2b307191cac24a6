"""amd-moe-mxfp4: a mixture-of-experts layer with MXFP4 weights and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from harness.aiter_facts.moe_dispatch import (
    FUSED_QUANTISER_TOKENS,
    Layer,
    default_choice,
    padded_tokens,
)
from harness.cases import Case
from harness.gpus import H100_SXM
from harness.problems.base import BuiltInProblem, Floor, Work
from harness.problems.mxfp4_mm import MXFP4_BYTES

if TYPE_CHECKING:
    from torch import Tensor

    from harness.moe.arithmetic import Numerics
    from harness.moe.weights import Weights

_INTERPRETED_WEIGHTS = 2**27
_KEYS = ("dhidden", "dexpert", "nroutedexperts", "nexpertspertoken", "nsharedexperts", "bs", "seed")


def _cases(*rows: tuple[int, ...]) -> list[Case]:
    return [dict(zip(_KEYS, row, strict=True)) for row in rows]


class MoeMxfp4(BuiltInProblem):
    name = "amd-moe-mxfp4"
    gpus = ("MI355X",)
    tests = _cases(
        (4096, 1024, 256, 8, 1, 8, 9371),
        (7168, 2048, 32, 8, 1, 32, 2291),
        (4096, 1536, 64, 6, 1, 128, 81934),
    )
    benchmarks = _cases(
        (7168, 256, 256, 8, 1, 16, 9371),
        (7168, 256, 256, 8, 1, 128, 2291),
        (7168, 256, 256, 8, 1, 512, 81934),
        (7168, 512, 32, 8, 1, 16, 2291),
        (7168, 512, 32, 8, 1, 128, 81934),
        (7168, 512, 32, 8, 1, 512, 81934),
        (7168, 2048, 32, 8, 1, 512, 81934),
    )
    stage_timeouts = (540, 540, 840)
    floors = MappingProxyType(
        {
            H100_SXM: Floor(
                [99e3, 247e3, 251e3, 62e3, 64e3, 127e3, 509e3],
                "computed",
                "the active experts' weights at 3.0 TB/s, or the bf16 work at 798 TFLOP/s if "
                "longer",
            )
        }
    )
    packed_files = 11_992
    deadline = "2026-04-07"
    description = "A mixture-of-experts layer with MXFP4 weights and activations."
    tolerance = 5e-2
    shape_source = (
        "config = data[-1]",
        'dhidden, dexpert, bs = config["d_hidden"], config["d_expert"], config["bs"]',
        'nroutedexperts, nsharedexperts = config["n_routed_experts"], config["n_shared_experts"]',
        'nexpertspertoken = config["n_experts_per_token"]',
    )
    board_imports = ("aiter", "aiter.utility.fp4_utils", "aiter.ops.shuffle", "harness.moe.board")
    rules = replace(BuiltInProblem.rules, clones_inputs=False)

    def why_invalid(self, case: Case) -> str | None:
        shared = case["nsharedexperts"]
        if type(shared) is not int or shared < 0:
            return "nsharedexperts must be a whole number, 0 or more"
        if reason := super().why_invalid({**case, "nsharedexperts": shared or 1}):
            return reason
        if case["dhidden"] % 256 or case["dexpert"] % 256:
            return "dhidden and dexpert must be multiples of 256"
        if case["nexpertspertoken"] > case["nroutedexperts"]:
            return "nexpertspertoken cannot exceed nroutedexperts"
        if case["nexpertspertoken"] + shared > 127:
            return "a token can use at most 127 experts, since aiter numbers them in one byte"
        return None

    def work(self, case: Case) -> Work:
        tokens, routed, shared = case["bs"], case["nroutedexperts"], case["nsharedexperts"]
        chosen = case["nexpertspertoken"]
        # The expected number of experts that get a token, under uniform routing.
        active = routed * (1 - (1 - chosen / routed) ** tokens) + shared
        weights = 3 * case["dhidden"] * case["dexpert"]
        moved = active * weights * MXFP4_BYTES + 4 * tokens * case["dhidden"]
        return Work(moved, 2 * tokens * (chosen + shared) * weights)

    def memory_needed(self, case: Case) -> int:
        layer = Layer.of(case)
        weights = 3 * layer.experts * layer.hidden * layer.inter
        # A weight is half a byte and a 32nd of a scale, held both plain and shuffled.
        inputs = weights * 17 // 16
        # A GPU draws weights 2^26 at a time, in fp32 and bf16.
        drawing = 12 * min(weights, 2**26)
        # A routed row has a few fp32 copies of its input, its intermediate and its output.
        rows = case["bs"] * layer.topk * (16 * layer.hidden + 24 * layer.inter)
        routing = 8 * layer.experts * (layer.hidden + case["bs"])
        return 2 * (inputs + max(drawing, rows) + routing)

    def smaller_case(self, case: Case) -> Case | None:
        # The interpreter's time goes with the weights that it reads, once a block of 16 rows.
        layer = Layer.of(case)
        rows = case["bs"] * layer.topk
        blocks = min(rows, layer.experts) + rows // 16
        if 3 * blocks * layer.hidden * layer.inter <= _INTERPRETED_WEIGHTS:
            return None
        return _cases((512, 256, 8, 2, 1, 16, case["seed"]))[0]

    def generate(self, case: Case, device: str) -> tuple[Any, ...]:
        from harness.moe.weights import random_weights

        return self._inputs(case, device, random_weights)

    def outline(self, case: Case, device: str) -> tuple[Any, ...]:
        from harness.moe.weights import zero_weights

        return self._inputs(case, device, zero_weights)

    def _inputs(self, case: Case, device: str, weights: Callable[..., Weights]) -> tuple[Any, ...]:
        import torch

        from harness.mxfp4 import draw_normal

        layer, tokens, routed = Layer.of(case), case["bs"], case["nroutedexperts"]
        generator = torch.Generator(device).manual_seed(case["seed"])
        hidden, router = (draw_normal((n, layer.hidden), generator) for n in (tokens, routed))
        # A CPU without bf16 instructions is far quicker in fp32; the rounded logits are alike.
        logits = (hidden.float() @ (router / math.sqrt(layer.hidden)).float().T).bfloat16()
        scores, chosen = logits.softmax(-1).topk(case["nexpertspertoken"], sorted=False)
        shared = torch.arange(routed, layer.experts, device=device).expand(tokens, -1)
        gate_up = weights(layer.experts, 2 * layer.inter, layer.hidden, generator)
        down = weights(layer.experts, layer.hidden, layer.inter, generator)
        return (
            hidden,
            gate_up.codes,
            down.codes,
            gate_up.scales,
            down.scales,
            gate_up.shuffled_codes,
            down.shuffled_codes,
            gate_up.shuffled_scales,
            down.shuffled_scales,
            torch.cat([scores.float(), torch.ones(shared.shape, device=device)], dim=1),
            torch.cat([chosen, shared], dim=1).int(),
            {
                "d_hidden": layer.hidden,
                "d_expert": layer.inter,
                "d_hidden_pad": layer.hidden,
                "d_expert_pad": layer.inter,
                "n_routed_experts": routed,
                "n_shared_experts": case["nsharedexperts"],
                "n_experts_per_token": case["nexpertspertoken"],
                "total_top_k": layer.topk,
                "bs": tokens,
            },
        )

    def result_outline(self, data: Any) -> Tensor:
        return data[0]

    def reference(self, data: Any) -> Tensor:
        return _result(data, _default_numerics(data))

    def board_reference(self, data: Any) -> Tensor:
        from harness.moe.board import board_result

        return board_result(data)

    def suspects(self, data: Any) -> Iterator[tuple[str, Tensor]]:
        right = _default_numerics(data)
        for mistake, numerics in _wrong_numerics(right):
            yield mistake, _result(data, numerics)
        yield (
            "reading the shuffled weights as plain ones, as aiter does once a clone, a view or a "
            "slice has dropped their `is_shuffled` attribute",
            _result(data, right, codes=data[5:7]),
        )
        yield "reading the plain weights as shuffled", _result(data, right, shuffled_codes=True)
        yield "reading the shuffled scales as plain", _result(data, right, scales=data[7:9])
        yield "reading the plain scales as shuffled", _result(data, right, shuffled_scales=True)


def _wrong_numerics(right: Numerics) -> Iterator[tuple[str, Numerics]]:
    import torch

    from harness import mxfp4

    if right.rounding is None:
        yield (
            "quantising the activations, which is right on the board's own shapes. With so few "
            "tokens for its experts, aiter leaves them in bf16: try a larger bs",
            replace(right, rounding=mxfp4.MOE_ACTIVATIONS, split=1),
        )
        return
    yield "not quantising the activations, as aiter's split-K does", replace(right, rounding=None)
    ties = {"even": "ties to even", "away": "ties away from zero"}
    for rounding in (mxfp4.REFERENCE, mxfp4.MOE_WEIGHTS, mxfp4.MOE_ACTIVATIONS):
        if rounding != right.rounding:
            yield (
                f"quantising the activations with {ties[rounding.ties]} and a scale that steps "
                f"at {rounding.scale_step}; the reference has {ties[right.rounding.ties]} and "
                f"steps at {right.rounding.scale_step}",
                replace(right, rounding=rounding),
            )
    yield (
        "quantising the intermediate without first rounding it to bf16",
        replace(right, intermediate=torch.float32),
    )


def _default_numerics(data: Any) -> Numerics:
    """The arithmetic of the kernels that an untouched aiter picks for these inputs."""
    from harness import mxfp4
    from harness.moe.arithmetic import Numerics

    config, (tokens, topk) = data[11], data[10].shape
    layer = Layer(padded_tokens(tokens), config["d_hidden"], config["d_expert"], len(data[1]), topk)
    if (split := default_choice(layer).split) > 1:
        return Numerics(None, split)
    fused = tokens <= FUSED_QUANTISER_TOKENS
    return Numerics(mxfp4.MOE_ACTIVATIONS if fused else mxfp4.MOE_WEIGHTS)


def _result(
    data: Any,
    numerics: Numerics,
    codes: Any = None,
    scales: Any = None,
    shuffled_codes: bool = False,
    shuffled_scales: bool = False,
) -> Tensor:
    """The layer on the plain weights, unless other tensors or another layout are given."""
    from harness.moe.arithmetic import Experts, mixture

    pairs = zip(codes or data[1:3], scales or data[3:5], strict=True)
    gate_up, down = (Experts(pair[0], pair[1], shuffled_codes, shuffled_scales) for pair in pairs)
    # The search for a stale cache passes the ids of earlier cases, which may have more experts.
    ids = data[10].clamp(max=len(gate_up.codes) - 1)
    return mixture(data[0], gate_up, down, data[9], ids, numerics)


PROBLEM = MoeMxfp4()
