"""amd-mxfp4-mm: quantise a bf16 A to MXFP4 and multiply it by an MXFP4 B."""

from __future__ import annotations

from collections.abc import Iterator
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from harness.cases import Case
from harness.gpus import H100_SXM
from harness.problems.base import BuiltInProblem, Floor, Work

if TYPE_CHECKING:
    from torch import Tensor

MXFP4_BYTES = 1 / 2 + 1 / 32
"""Of one value: its code, and its share of a scale."""


def _cases(*rows: tuple[int, int, int, int]) -> list[Case]:
    return [dict(zip(("m", "n", "k", "seed"), row, strict=True)) for row in rows]


class Mxfp4Mm(BuiltInProblem):
    name = "amd-mxfp4-mm"
    gpus = ("MI355X",)
    tests = _cases(
        (8, 2112, 7168, 124), (16, 3072, 1536, 6635), (64, 3072, 1536, 45), (256, 2880, 512, 78)
    )
    benchmarks = _cases(
        (4, 2880, 512, 4565),
        (16, 2112, 7168, 15),
        (32, 4096, 512, 457),
        (32, 2880, 512, 54),
        (64, 7168, 2048, 687),
        (256, 3072, 1536, 7856),
    )
    stage_timeouts = (420, 420, 600)
    floors = MappingProxyType(
        {
            H100_SXM: Floor(
                [4580, 7820, 4640, 4500, 7780, 5520],
                "measured",
                "one kernel that only reads the quantised B, on an H100 80GB with a cold cache",
            )
        }
    )
    packed_files = 9_828
    deadline = "2026-04-07"
    description = "Quantise a bf16 A to MXFP4 and multiply it by an MXFP4 B."
    tolerance = 1e-2
    shape_source = ("m, k = data[0].shape", "n = data[1].shape[0]")
    board_imports = ("aiter", "aiter.ops.shuffle", "aiter.ops.triton.quant")

    def why_invalid(self, case: Case) -> str | None:
        if reason := super().why_invalid(case):
            return reason
        if case["n"] % 16 or case["k"] % 64:
            return "n must be a multiple of 16 and k a multiple of 64"
        return None

    def work(self, case: Case) -> Work:
        m, n, k = case["m"], case["n"], case["k"]
        return Work(2 * m * k + n * k * MXFP4_BYTES + 2 * m * n, 2 * m * n * k)

    def memory_needed(self, case: Case) -> int:
        m, n, k = case["m"], case["n"], case["k"]
        return 32 * (m * k + n * k + m * n)

    def generate(self, case: Case, device: str) -> tuple[Tensor, ...]:
        import torch

        from harness.mxfp4 import draw_normal

        generator = torch.Generator(device).manual_seed(case["seed"])
        a, b = (draw_normal((rows, case["k"]), generator) for rows in (case["m"], case["n"]))
        return self.inputs_from(a, b)

    def outline(self, case: Case, device: str) -> tuple[Tensor, ...]:
        import torch

        from harness.mxfp4 import GROUP, round_up

        m, n, k = case["m"], case["n"], case["k"]
        codes, scales = (n, k // 2), (round_up(n, 256), round_up(k // GROUP, 8))
        return (
            *(torch.zeros(rows, k, dtype=torch.bfloat16, device=device) for rows in (m, n)),
            *(
                torch.zeros(shape, dtype=torch.uint8, device=device).view(dtype)
                for shape, dtype in (
                    (codes, torch.float4_e2m1fn_x2),
                    (codes, torch.float4_e2m1fn_x2),
                    (scales, torch.float8_e8m0fnu),
                )
            ),
        )

    def inputs_from(self, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        """(A, B, B_q, B_shuffle, B_scale_sh) for any two bf16 matrices."""
        import torch

        from harness import mxfp4

        codes, scales = mxfp4.quantise(b)
        return (
            a,
            b,
            codes.view(torch.float4_e2m1fn_x2),
            mxfp4.shuffle_weight(codes).clone().view(torch.float4_e2m1fn_x2),
            mxfp4.shuffle_scales(scales).view(torch.float8_e8m0fnu),
        )

    def result_outline(self, data: Any) -> Tensor:
        return data[0].new_empty(len(data[0]), len(data[1]))

    def reference(self, data: Any) -> Tensor:
        from harness import mxfp4

        a = mxfp4.dequantise(*mxfp4.quantise(data[0]))
        return mxfp4.multiply(a, *_plain_b(data)).bfloat16()

    def board_reference(self, data: Any) -> Tensor:
        import aiter
        from aiter.ops.triton.quant import dynamic_mxfp4_quant
        from aiter.utility.fp4_utils import e8m0_shuffle

        codes, scales = dynamic_mxfp4_quant(data[0].contiguous())
        return aiter.gemm_a4w4(
            codes.view(aiter.dtypes.fp4x2),
            data[3],
            e8m0_shuffle(scales).view(aiter.dtypes.fp8_e8m0),
            data[4],
            dtype=aiter.dtypes.bf16,
            bpreshuffle=True,
        )

    def suspects(self, data: Any) -> Iterator[tuple[str, Tensor]]:
        from harness.mxfp4.mistakes import gemm_mistakes

        return gemm_mistakes(data[0], data[1], *_plain_b(data))


def _plain_b(data: Any) -> tuple[Tensor, Tensor]:
    import torch

    from harness import mxfp4

    n, k = data[1].shape
    scales = mxfp4.unshuffle_scales(data[4].view(torch.uint8), n, k // mxfp4.GROUP)
    return data[2].view(torch.uint8), scales


PROBLEM = Mxfp4Mm()
