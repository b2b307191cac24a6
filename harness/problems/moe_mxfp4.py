"""amd-moe-mxfp4: a mixture-of-experts layer with MXFP4 weights and activations."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness.cases import Case
from harness.moe.dispatch import FUSED_QUANTISER_TOKENS, Layer, default_choice, padded_tokens
from harness.problems.base import BuiltInProblem

if TYPE_CHECKING:
    from torch import Tensor

    from harness.moe.arithmetic import Numerics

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
    tolerance = 5e-2
    shape_source = (
        "config = data[-1]",
        'dhidden, dexpert, bs = config["d_hidden"], config["d_expert"], config["bs"]',
        'nroutedexperts, nsharedexperts = config["n_routed_experts"], config["n_shared_experts"]',
        'nexpertspertoken = config["n_experts_per_token"]',
    )
    board_imports = ("aiter", "aiter.fused_moe", "aiter.utility.fp4_utils", "aiter.ops.shuffle")
    clones_inputs = False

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

    def memory_needed(self, case: Case) -> int:
        layer = Layer.of(case)
        # A weight is half a byte and a 32nd of a scale, held both plain and shuffled.
        inputs = 3 * layer.experts * layer.hidden * layer.inter * 17 // 16
        # A routed row has a few fp32 copies of its input, its intermediate and its output.
        rows = case["bs"] * layer.topk * (16 * layer.hidden + 24 * layer.inter)
        routing = 8 * layer.experts * (layer.hidden + case["bs"])
        return 2 * (inputs + rows + routing)

    def generate(self, case: Case, device: str) -> tuple[Any, ...]:
        import torch

        from harness.moe.weights import random_weights

        layer, tokens, routed = Layer.of(case), case["bs"], case["nroutedexperts"]
        generator = torch.Generator(device).manual_seed(case["seed"])
        hidden, router = (
            torch.randn(n, layer.hidden, dtype=torch.bfloat16, device=device, generator=generator)
            for n in (tokens, routed)
        )
        # A CPU without bf16 instructions is far quicker in fp32; the rounded logits are alike.
        logits = (hidden.float() @ (router / math.sqrt(layer.hidden)).float().T).bfloat16()
        scores, chosen = logits.softmax(-1).topk(case["nexpertspertoken"], sorted=False)
        shared = torch.arange(routed, layer.experts, device=device).expand(tokens, -1)
        gate_up = random_weights(layer.experts, 2 * layer.inter, layer.hidden, generator)
        down = random_weights(layer.experts, layer.hidden, layer.inter, generator)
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

    def reference(self, data: Any) -> Tensor:
        return _result(data, _default_numerics(data))

    def board_reference(self, data: Any) -> Tensor:
        from aiter import ActivationType, QuantType

        config = data[11]
        return _board_fused_moe()(
            data[0],
            data[5],
            data[6],
            data[9],
            data[10],
            expert_mask=None,
            activation=ActivationType.Silu,
            quant_type=QuantType.per_1x32,
            doweight_stage1=False,
            w1_scale=data[7],
            w2_scale=data[8],
            a1_scale=None,
            a2_scale=None,
            hidden_pad=config["d_hidden_pad"] - config["d_hidden"],
            intermediate_pad=config["d_expert_pad"] - config["d_expert"],
        )

    def suspects(self, data: Any) -> Iterator[tuple[str, Tensor]]:
        import torch

        from harness import mxfp4
        from harness.moe.arithmetic import Numerics

        right = _default_numerics(data)
        if right.rounding is None:
            mistakes = {
                "activations are quantised, though aiter leaves them in bf16 on a shape with so "
                "few tokens for its experts (none of the board's is one; try a larger bs)": (
                    Numerics(mxfp4.MOE_ACTIVATIONS)
                )
            }
        else:
            mistakes = {"activations are not quantised": Numerics(None)}
            for rounding in (mxfp4.REFERENCE, mxfp4.MOE_WEIGHTS, mxfp4.MOE_ACTIVATIONS):
                if rounding != right.rounding:
                    mistake = (
                        f"activations are quantised with ties {rounding.ties} and a scale that "
                        f"steps at {rounding.scale_step}, where the board has ties "
                        f"{right.rounding.ties} and {right.rounding.scale_step}"
                    )
                    mistakes[mistake] = Numerics(rounding)
            unrounded = replace(right, intermediate=torch.float32)
            mistakes["the intermediate is not rounded to bf16 before it is quantised"] = unrounded
        for mistake, numerics in mistakes.items():
            yield mistake, _result(data, numerics)
        yield (
            "the shuffled weights are read as plain ones, as aiter does with a clone or a view",
            _result(data, right, codes=data[5:7]),
        )
        yield "the plain weights are read as shuffled", _result(data, right, shuffled_codes=True)
        yield "the shuffled scales are read as plain", _result(data, right, scales=data[7:9])
        yield "the plain scales are read as shuffled", _result(data, right, shuffled_scales=True)


def _board_fused_moe() -> Any:
    from aiter.fused_moe import fused_moe

    return fused_moe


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
    data: Any, numerics: Numerics, codes: Any = None, scales: Any = None, **layout: bool
) -> Tensor:
    """The layer on the plain weights, unless other tensors or another layout are given."""
    from harness.moe.arithmetic import Experts, mixture

    pairs = zip(codes or data[1:3], scales or data[3:5], strict=True)
    gate_up, down = (Experts(*pair, **layout) for pair in pairs)
    return mixture(data[0], gate_up, down, data[9], data[10], numerics)


PROBLEM = MoeMxfp4()
