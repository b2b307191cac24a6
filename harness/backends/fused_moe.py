"""fused-moe: our own MoE kernels, on `tl.dot_scaled` or on Hopper's wgmma."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

from pydantic import Field

from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case
from harness.findings import Code, Finding, Severity
from harness.gpus import GPUS

UNUSED_KNOB = Code(
    "moe-unused-knob",
    Severity.NOTE,
    "A `fused-moe` knob has no effect, or not its whole effect, on the kernels that a shape runs.",
    "Remove it, or move it into a rule for the shapes that run its kernels.",
)

_STAGES = ("up", "down")
_AMD_ONLY = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0}
_OPTIONAL = ("extra_m", "cache_modifier", *_AMD_ONLY)
_FOR_BOTH = ("kernels", "block_m", "down_tiles")
_TEMPLATES = {
    "dot-scaled": [f"fused-moe/{part}.py.j2" for part in ("routing", "rounding", "dot-scaled")],
    "wgmma": [
        *(f"fused-moe/wgmma-{part}.py.j2" for part in ("prepare", "copies", "products")),
        "pieces/nvrtc.py.j2",
        "fused-moe/wgmma.py.j2",
    ],
}
_IMPORTS = {
    "dot-scaled": [
        "from math import gcd",
        "import triton",
        "import triton.language as tl",
        "from triton.language.extra import libdevice",
    ],
    "wgmma": [
        "from ctypes import c_uint",
        "from ctypes import c_void_p",
        "from functools import cache",
        "from cuda.bindings import driver",
        "from cuda.bindings import nvrtc",
    ],
}
_FUNCTIONS = {"dot-scaled": "scaled_moe", "wgmma": "wgmma_moe"}
_WIDEST = 152
"""Tokens whose sums fit beside the decoded weights, in the 112 registers of a `wgmma` thread."""


class FusedMoeKnobs(Knobs):
    kernels: Literal["dot-scaled", "wgmma"] = "dot-scaled"
    """`dot-scaled` multiplies fp4 by fp4. `wgmma`, on an H100 only, decodes weights to bf16."""
    block_m: Literal[8, 16, 32, 64, 128] = 32
    """Tokens of one expert that a program takes at a time. `dot-scaled` needs 16 or more."""
    extra_m: int = Field(default=0, ge=0, le=_WIDEST - 8, multiple_of=8)
    """`wgmma` only: an expert with at most this many tokens over block_m is not cut into blocks.
    No block is wider than 152."""
    down_tiles: int = Field(default=1, ge=1, le=64)
    """Tiles of the second stage that a program does in turn. `wgmma`'s have 256 rows."""
    block_k: Literal[256, 512, 1024] = 256
    """`dot-scaled` only: elements of K in one step of the loop. It must divide dhidden; the
    second stage takes the largest part of it that divides dexpert."""
    up_block_n: Literal[64, 128, 256] = 128
    """`dot-scaled` only: rows of weights in a tile of the first stage, half of them the gate's."""
    up_warps: Literal[1, 2, 4, 8] = 4
    """`dot-scaled` only: warps (waves, on AMD) in one program of the first stage."""
    up_stages: int = Field(default=2, ge=1, le=8)
    """`dot-scaled` only: depth of the first stage's software pipeline."""
    down_block_n: Literal[64, 128, 256] = 128
    """`dot-scaled` only: rows of weights in one tile of the second stage."""
    down_warps: Literal[1, 2, 4, 8] = 4
    """`dot-scaled` only: warps in one program of the second stage."""
    down_stages: int = Field(default=2, ge=1, le=8)
    """`dot-scaled` only: depth of the second stage's software pipeline."""
    cache_modifier: Literal["", ".ca", ".cg", ".cv"] = ""
    """`dot-scaled` only: cache modifier of the loads of weights."""
    waves_per_eu: int = Field(default=0, ge=0, le=8)
    """AMD only: the occupancy that registers are allocated for. 0 leaves it to the compiler."""
    matrix_instr_nonkdim: Literal[0, 16, 32] = 0
    """AMD only: the matrix instruction's size, 16x16 or 32x32. 0 leaves it to the compiler, which
    gives up the fp4 instruction at a block_m of 16."""


class FusedMoe(Backend[FusedMoeKnobs]):
    name = "fused-moe"
    problem = "amd-moe-mxfp4"
    knobs = FusedMoeKnobs
    gpus = ("MI355X", "H100")

    @property
    def function(self) -> str:
        # aiter has a `fused_moe`, and one file may use both.
        return "moe_layer"

    def refusals(self, knobs: FusedMoeKnobs, shape: Case) -> Iterator[Refusal]:
        if knobs.kernels == "wgmma":
            return
        if knobs.block_m < 16:
            yield Refusal("block_m", "the fp4 matrix instruction has 16 rows or more", (16,))
        hidden = shape["dhidden"]
        if hidden % knobs.block_k:
            sizes = [size for size in _values("block_k") if hidden % size == 0]
            yield Refusal("block_k", "it does not divide dhidden", sizes[-1:])
        if (tiles := hidden // knobs.down_block_n) % knobs.down_tiles:
            reason = f"it does not divide the {tiles} tiles of dhidden"
            yield Refusal("down_tiles", reason, _around(knobs.down_tiles, _divisors(tiles)))

    def remarks(self, knobs: FusedMoeKnobs, shape: Case) -> Iterator[Finding]:
        for knob in knobs.model_dump(exclude_defaults=True, include=_foreign(knobs)):
            yield UNUSED_KNOB(f"{knob} has no effect on the {knobs.kernels} kernels.")
        if knobs.kernels == "wgmma" and (extra := _buildable(knobs).extra_m) < knobs.extra_m:
            yield UNUSED_KNOB(f"extra_m acts as {extra}, since a block holds {_WIDEST} tokens.")

    def on_gpu(self, knobs: FusedMoeKnobs, gpu: str) -> FusedMoeKnobs:
        if gpu == "H100":
            return knobs.model_copy(update=_AMD_ONLY)
        # Tiles that were chosen for wgmma need not fit another GPU.
        return FusedMoeKnobs() if knobs.kernels == "wgmma" else knobs

    def settings(self, knobs: FusedMoeKnobs, shape: Case | None) -> dict[str, Any]:
        unset = {knob for knob in _OPTIONAL if not getattr(knobs, knob)}
        return _buildable(knobs).model_dump(exclude=_foreign(knobs) | unset)

    def built_in_settings(self, used: Sequence[FusedMoeKnobs]) -> set[str]:
        return {"kernels"} if len(_kinds(used)) == 1 else set()

    def imports(self, used: Sequence[FusedMoeKnobs]) -> list[str]:
        own = [line for kind in _kinds(used) for line in _IMPORTS[kind]]
        return ["from math import ceil", "import torch", *own]

    def templates(self, used: Sequence[FusedMoeKnobs]) -> list[str]:
        kinds = _kinds(used)
        own = [name for kind in kinds for name in _TEMPLATES[kind]]
        choice = ["fused-moe/choose.py.j2"] if len(kinds) > 1 else []
        return ["fused-moe/ties.py.j2", *own, *choice]

    def slots(
        self, used: Sequence[FusedMoeKnobs], rows: Sequence[tuple[Case, FusedMoeKnobs]]
    ) -> dict[str, Any]:
        kinds = _kinds(used)
        names = _FUNCTIONS if len(kinds) > 1 else {kinds[0]: self.function}
        return {"names": names, "shared_bytes": GPUS["H100"].shared_bytes}

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        if gpu == "H100":
            return {
                "kernels": ["wgmma"],
                "block_m": [16, 32, 64, 128],
                "extra_m": [0, 8, 16, 24, 56, 88],
                "down_tiles": [1, 2, 4, 7],
            }
        load = shape["bs"] * shape["nexpertspertoken"] / shape["nroutedexperts"]
        blocks = [size for size in _values("block_m") if load / 2 <= size <= max(2 * load, 32)]
        return {
            "up_block_n": [64, 128, 256],
            "down_block_n": [64, 128, 256],
            "down_tiles": [count for count in _divisors(shape["dhidden"] // 128) if count <= 16],
            "block_m": [size for size in blocks if size >= 16] or [128],
            "block_k": [256, 512],
            **{f"{stage}_warps": [2, 4, 8] for stage in _STAGES},
            **{f"{stage}_stages": [1, 2, 3] for stage in _STAGES},
            "cache_modifier": ["", ".cg"],
            "waves_per_eu": [0, 2, 4],
            "matrix_instr_nonkdim": [16, 32],
        }


def _buildable(knobs: FusedMoeKnobs) -> FusedMoeKnobs:
    """The nearest knobs that can be built. On a shape that is not listed, nothing is refused."""
    if knobs.kernels == "dot-scaled":
        return knobs.model_copy(update={"block_m": max(knobs.block_m, 16)})
    return knobs.model_copy(update={"extra_m": min(knobs.extra_m, _WIDEST - knobs.block_m)})


def _foreign(knobs: FusedMoeKnobs) -> set[str]:
    """Knobs of the kernels that are not in use."""
    if knobs.kernels == "dot-scaled":
        return {"extra_m"}
    return set(FusedMoeKnobs.model_fields) - {*_FOR_BOTH, "extra_m"}


def _kinds(used: Sequence[FusedMoeKnobs]) -> list[str]:
    return sorted({knobs.kernels for knobs in used})


def _values(knob: str) -> tuple[int, ...]:
    return get_args(FusedMoeKnobs.model_fields[knob].annotation)


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, min(number, 64) + 1) if number % divisor == 0]


def _around(value: int, valid: Sequence[int]) -> list[int]:
    return [x for x in valid if x < value][-1:] + [x for x in valid if x > value][:1]


BACKEND = FusedMoe()
