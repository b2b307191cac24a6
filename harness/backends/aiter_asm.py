"""A quantiser for A, then aiter's assembly GEMM."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.aiter_facts.asm_gemm import TILES, Tile, heuristic_kernel, padded_m
from harness.aiter_facts.asm_tuning import has_rows_not_carried, tuned_kernels
from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case
from harness.findings import Code, Finding, Severity

UNTUNED = Code(
    "asm-untuned",
    Severity.NOTE,
    "aiter has no tuned row for this shape, and its heuristic picks a tile far taller than A.",
    "Pin a `tile`, such as 32x128.",
)

_TILE_NAMES = [str(tile) for tile in sorted(TILES, key=lambda tile: (tile.m, tile.n))]
_NARROWER = Tile(128, 256)
"""The tile to use in place of 128x512 where 512 does not divide n."""
_FOR_BUFFERS = ["from functools import cache", "import torch"]
_IMPORTS = {
    "aiter": [
        "from aiter.ops.triton.quant import dynamic_mxfp4_quant",
        "from aiter.utility.fp4_utils import e8m0_shuffle",
    ],
    "triton": [*_FOR_BUFFERS, "import triton", "import triton.language as tl"],
    "hip": [
        *_FOR_BUFFERS,
        "import ctypes",
        "import subprocess",
        "import tempfile",
        "from hashlib import sha256",
        "from pathlib import Path",
    ],
}
_TEMPLATES = {
    "aiter": ["pieces/asm_quantise_aiter.py.j2"],
    "triton": [
        "pieces/asm_buffers.py.j2",
        "pieces/quantise.py.j2",
        "pieces/asm_quantise_triton.py.j2",
    ],
    "hip": ["pieces/asm_buffers.py.j2", "pieces/asm_quantise_hip.py.j2"],
}


class AsmKnobs(Knobs):
    quant: Literal["aiter", "triton", "hip"] = "aiter"
    """aiter's quantiser and then its shuffle, or one kernel of ours that does both."""
    tile: Literal[("auto", *_TILE_NAMES)] = "auto"  # type: ignore[valid-type]
    """M x N of the assembly kernel. `auto` follows aiter's tuned table, then its heuristic."""
    split_k: Annotated[int, Field(ge=1)] | Literal["max"] = 1
    """Only 1 is accepted: most tiles ignore a split, and the others sum it in bf16."""


class AiterAsm(Backend[AsmKnobs]):
    name = "aiter-asm"
    problem = "amd-mxfp4-mm"
    knobs = AsmKnobs

    def refusals(self, knobs: AsmKnobs, shape: Case) -> Iterator[Refusal]:
        tile = _pinned_tile(knobs)
        if tile and not tile.suits(shape["n"]):
            reason = f"{tile} needs n to be a multiple of {tile.n}, not {shape['n']}"
            yield Refusal("tile", reason, [str(_NARROWER), "128x384"])
        if knobs.split_k == 1:
            return
        if tile and not tile.splits_k:
            yield Refusal("split_k", f"the {tile} kernel silently ignores a split", [1])
        else:
            reason = "aiter would sum the slices with bf16 atomics, which misses the tolerance"
            yield Refusal("split_k", reason, [1])

    def remarks(self, knobs: AsmKnobs, shape: Case) -> Iterator[Finding]:
        m, n, k = shape["m"], shape["n"], shape["k"]
        keys = {(rows, n, k) for rows in (m, padded_m(m, n, 0), padded_m(m, n, 1))}
        if knobs.tile != "auto" or keys & tuned_kernels().keys() or has_rows_not_carried(n, k):
            return
        if (tile := heuristic_kernel(m, n, 0)[0]).m > 2 * m:
            yield UNTUNED(f"With no tuned row, aiter runs the {tile} tile on m={m}.")

    def settings(self, knobs: AsmKnobs, shape: Case | None) -> dict[str, Any]:
        tile = _pinned_tile(knobs)
        if tile and shape is None and not tile.suits(_NARROWER.n):
            tile = _NARROWER
        return {"quant": knobs.quant} | ({"tile": str(tile)} if tile else {})

    def built_in_settings(self, used: Sequence[AsmKnobs]) -> set[str]:
        return {"quant"} if len(_quantisers(used)) == 1 else set()

    def imports(self, used: Sequence[AsmKnobs]) -> list[str]:
        imports = ["from aiter import dtypes"]
        if any(knobs.tile == "auto" for knobs in used):
            imports += ["from aiter import gemm_a4w4"]
        if any(knobs.tile != "auto" for knobs in used):
            imports += [*_FOR_BUFFERS, "from aiter import gemm_a4w4_asm"]
        return imports + [line for quant in _quantisers(used) for line in _IMPORTS[quant]]

    def templates(self, used: Sequence[AsmKnobs]) -> list[str]:
        pieces = [piece for quant in _quantisers(used) for piece in _TEMPLATES[quant]]
        return [*dict.fromkeys(pieces), *super().templates(used)]

    def slots(
        self, used: Sequence[AsmKnobs], rows: Sequence[tuple[Case, AsmKnobs]]
    ) -> dict[str, Any]:
        return {
            "asm_quantisers": _quantisers(used),
            "asm_auto": any(knobs.tile == "auto" for knobs in used),
            "asm_pinned": any(knobs.tile != "auto" for knobs in used),
        }

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        tallest = max(64, 2 * shape["m"])
        tiles = [name for name in _TILE_NAMES if Tile.parse(name).m <= tallest]
        return {"quant": list(_IMPORTS), "tile": ["auto", *tiles]}


def _pinned_tile(knobs: AsmKnobs) -> Tile | None:
    return None if knobs.tile == "auto" else Tile.parse(knobs.tile)


def _quantisers(used: Sequence[AsmKnobs]) -> list[str]:
    return sorted({knobs.quant for knobs in used})


BACKEND = AiterAsm()
