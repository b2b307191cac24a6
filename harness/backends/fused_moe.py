"""fused-moe: our own MoE kernels, on `tl.dot_scaled` or on Hopper's wgmma."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

from pydantic import Field

from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case
from harness.gpus import GPUS

_STAGES = ("up", "down")
_AMD_ONLY = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0}
_ONLY_FOR = {"wgmma": ("extra_m",), "dot-scaled": ("block_k", "cache_modifier", *_AMD_ONLY)}
_OPTIONAL = ("extra_m", "cache_modifier", *_AMD_ONLY)
_TEMPLATES = {"dot-scaled": ["dot-scaled"], "wgmma": ["wgmma-decode", "wgmma-loop", "wgmma-stages"]}
_FUNCTIONS = {"dot-scaled": "scaled_moe", "wgmma": "wgmma_moe"}
_WGMMA_STEP = 128
_WGMMA_ROWS_A_WARP = 16
_MOST_SUMS = 160
"""Accumulators that a thread can hold beside the decoded weights, in its 255 registers."""


class FusedMoeKnobs(Knobs):
    kernels: Literal["dot-scaled", "wgmma"] = "dot-scaled"
    """`dot-scaled` multiplies fp4 by fp4. `wgmma`, on an H100 only, decodes weights to bf16."""
    block_m: Literal[8, 16, 32, 64, 128] = 32
    """Tokens of one expert that a program takes. `dot-scaled` needs 16 or more."""
    extra_m: Literal[0, 8, 16, 32] = 0
    """`wgmma` only: tokens that a program takes beyond block_m, at no cost if there are none."""
    block_k: Literal[256, 512, 1024] = 256
    """`dot-scaled` only: elements of K in one step of the loop. It must divide dhidden; the
    second stage takes the largest part of it that divides dexpert."""
    up_block_n: Literal[64, 128, 256] = 128
    """Rows of weights in one tile of the first stage: half from the gate and half from up."""
    up_warps: Literal[1, 2, 4, 8] = 4
    """Warps (waves, on AMD) in one program of the first stage."""
    up_stages: int = Field(default=2, ge=1, le=8)
    """Depth of the first stage's software pipeline."""
    down_block_n: Literal[64, 128, 256] = 128
    """Rows of weights in one tile of the second stage."""
    down_tiles: int = Field(default=1, ge=1, le=64)
    """Tiles that one program of the second stage does in turn."""
    down_warps: Literal[1, 2, 4, 8] = 4
    """Warps in one program of the second stage."""
    down_stages: int = Field(default=2, ge=1, le=8)
    """Depth of the second stage's software pipeline."""
    cache_modifier: Literal["", ".ca", ".cg", ".cv"] = ""
    """`dot-scaled` only: cache modifier of the loads of weights."""
    waves_per_eu: int = Field(default=0, ge=0, le=8)
    """AMD only: the occupancy that registers are allocated for. 0 leaves it to the compiler."""
    matrix_instr_nonkdim: Literal[0, 16, 32] = 0
    """AMD only: the matrix instruction's size, 16x16 or 32x32. 0 leaves it to the compiler, which
    gives up the fp4 instruction at a block_m of 16."""

    def of_stage(self, stage: str) -> tuple[int, int, int]:
        """Rows of a tile, warps and pipeline depth."""
        rows, warps, depth = (getattr(self, f"{stage}_{x}") for x in ("block_n", "warps", "stages"))
        return rows, warps, depth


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
        for knob in _foreign(knobs):
            if getattr(knobs, knob) != (default := self.knobs.model_fields[knob].default):
                yield Refusal(knob, f"the {knobs.kernels} kernels have no such setting", (default,))
        yield from _unbuildable(knobs)
        hidden = shape["dhidden"]
        if hidden % knobs.block_k:
            sizes = [size for size in _values("block_k") if hidden % size == 0]
            yield Refusal("block_k", "it does not divide dhidden", sizes[-1:])
        if (tiles := hidden // knobs.down_block_n) % knobs.down_tiles:
            reason = f"it does not divide the {tiles} tiles of dhidden"
            yield Refusal("down_tiles", reason, _around(knobs.down_tiles, _divisors(tiles)))
        steps = knobs.down_tiles * shape["dexpert"] // _WGMMA_STEP
        if knobs.kernels == "wgmma" and knobs.down_stages > steps:
            reason = f"a program has only {steps} steps to pipeline; raise down_tiles"
            yield Refusal("down_stages", reason, (steps,))

    def on_gpu(self, knobs: FusedMoeKnobs, gpu: str) -> FusedMoeKnobs:
        if gpu == "H100":
            return knobs.model_copy(update=_AMD_ONLY)
        # Tiles that were chosen for wgmma need not fit another GPU.
        return FusedMoeKnobs() if knobs.kernels == "wgmma" else knobs

    def settings(self, knobs: FusedMoeKnobs, shape: Case | None) -> dict[str, Any]:
        # Only a shape that is not listed can get here with knobs that cannot be built.
        while refusal := next(_unbuildable(knobs), None):
            knobs = knobs.model_copy(update={refusal.knob: refusal.nearest[0]})
        unset = [knob for knob in _OPTIONAL if not getattr(knobs, knob)]
        return knobs.model_dump(exclude={*_foreign(knobs), *unset})

    def built_in_settings(self, used: Sequence[FusedMoeKnobs]) -> set[str]:
        return {"kernels"} if len(_kinds(used)) == 1 else set()

    def imports(self, used: Sequence[FusedMoeKnobs]) -> list[str]:
        common = [
            "from math import gcd",
            "import torch",
            "import triton",
            "import triton.language as tl",
            "from triton.language.extra import libdevice",
        ]
        gluon = [
            "from triton.experimental import gluon",
            "from triton.experimental.gluon import language as gl",
            "from triton.experimental.gluon.language.nvidia import hopper",
            "from triton.experimental.gluon.language.nvidia.hopper import async_copy",
        ]
        return common + gluon if "wgmma" in _kinds(used) else common

    def templates(self, used: Sequence[FusedMoeKnobs]) -> list[str]:
        kinds = _kinds(used)
        parts = ["routing", "rounding", *(part for kind in kinds for part in _TEMPLATES[kind])]
        parts += ["choose"] if len(kinds) > 1 else []
        return [f"fused-moe/{part}.py.j2" for part in parts]

    def slots(
        self, used: Sequence[FusedMoeKnobs], rows: Sequence[tuple[Case, FusedMoeKnobs]]
    ) -> dict[str, Any]:
        kinds = _kinds(used)
        return {"names": _FUNCTIONS if len(kinds) > 1 else {kinds[0]: self.function}}

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        load = shape["bs"] * shape["nexpertspertoken"] / shape["nroutedexperts"]
        blocks = [size for size in _values("block_m") if load / 2 <= size <= max(2 * load, 32)]
        space: dict[str, list[Any]] = {
            "up_block_n": [64, 128, 256],
            "down_block_n": [64, 128, 256],
            "down_tiles": [count for count in _divisors(shape["dhidden"] // 128) if count <= 16],
        }
        if gpu == "H100":
            return space | {
                "kernels": ["wgmma"],
                "block_m": blocks or [128],
                "extra_m": [0, 8, 16, 32],
                **{f"{stage}_warps": [4, 8] for stage in _STAGES},
                **{f"{stage}_stages": [3, 4, 5, 6] for stage in _STAGES},
            }
        return space | {
            "block_m": [size for size in blocks if size >= 16] or [128],
            "block_k": [256, 512],
            **{f"{stage}_warps": [2, 4, 8] for stage in _STAGES},
            **{f"{stage}_stages": [1, 2, 3] for stage in _STAGES},
            "cache_modifier": ["", ".cg"],
            "waves_per_eu": [0, 2, 4],
            "matrix_instr_nonkdim": [16, 32],
        }


def _unbuildable(knobs: FusedMoeKnobs) -> Iterator[Refusal]:
    """The refusals that hold on any shape. Taking each first nearest value ends at valid knobs."""
    if knobs.kernels == "dot-scaled":
        if knobs.block_m < 16:
            yield Refusal("block_m", "the fp4 matrix instruction has 16 rows or more", (16,))
        return
    width = knobs.block_m + knobs.extra_m
    for stage in _STAGES:
        rows, warps, depth = knobs.of_stage(stage)
        if warps < 4:
            yield Refusal(f"{stage}_warps", "wgmma needs a group of four warps", (4,))
        if rows < _WGMMA_ROWS_A_WARP * warps:
            yield Refusal(f"{stage}_warps", f"{rows} rows are too few for them, at 16 each", (4,))
        if rows * width > _MOST_SUMS * 32 * warps:
            reason = f"its sums for {width} tokens do not fit the registers of {warps} warps"
            yield Refusal(f"{stage}_block_n", reason, (rows // 2,))
        if depth < 2:
            yield Refusal(f"{stage}_stages", "the copies need a second buffer", (2,))
        if depth > (deepest := _deepest_ring(knobs, stage)):
            yield Refusal(f"{stage}_stages", "they do not fit an H100's shared memory", (deepest,))


def _deepest_ring(knobs: FusedMoeKnobs, stage: str) -> int:
    rows, warps, _ = knobs.of_stage(stage)
    width = knobs.block_m + knobs.extra_m
    # A slot has a step of bf16 activations, 64 bytes of codes a row, and two steps' scales.
    slot = width * _WGMMA_STEP * 2 + rows * (64 + 8)
    # The second stage keeps routing weights, and transposes one tile while the next is fetched.
    beside = 4 * width + 512 * warps * (knobs.down_tiles > 1) if stage == "down" else 0
    return (GPUS["H100"].shared_bytes - beside) // slot


def _foreign(knobs: FusedMoeKnobs) -> list[str]:
    """Knobs of the kernels that are not in use."""
    return [knob for kind, own in _ONLY_FOR.items() if kind != knobs.kernels for knob in own]


def _kinds(used: Sequence[FusedMoeKnobs]) -> list[str]:
    return sorted({knobs.kernels for knobs in used})


def _values(knob: str) -> tuple[int, ...]:
    return get_args(FusedMoeKnobs.model_fields[knob].annotation)


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, min(number, 64) + 1) if number % divisor == 0]


def _around(value: int, valid: Sequence[int]) -> list[int]:
    return [x for x in valid if x < value][-1:] + [x for x in valid if x > value][:1]


BACKEND = FusedMoe()
