"""triton-fused: our own Triton GEMM, on `tl.dot_scaled`."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case
from harness.gpus import GPUS

_SHUFFLED_TILE = {"block_n": 32, "block_k": 256}
"""One tile of the shuffled scales: the least that a shuffled load can take."""
_STRUCTURE = ("quant", "b_layout", "buffers")
_ALWAYS_STATED = ("block_m", "block_n", "block_k", "num_warps", "num_stages")
_ALLOCATORS = {
    "fresh": "torch.empty",
    "reuse": "fused_buffer",
    "mixed": 'fused_buffer if buffers == "reuse" else torch.empty',
}
_B_INDICES = {"plain": "2", "shuffled": "3", "mixed": '3 if b_layout == "shuffled" else 2'}
"""Where the problem's input has B in each layout."""


class TritonFusedKnobs(Knobs):
    block_m: Literal[1, 2, 4, 8, 16, 32, 64, 128, 256] = 16
    """Rows of C in one tile."""
    block_n: Literal[16, 32, 64, 128, 256, 512] = 128
    """Columns of C in one tile."""
    block_k: Literal[64, 128, 256, 512, 1024, 2048] = 256
    """Elements of K in one step of the loop."""
    split_k: Annotated[int, Field(ge=1, le=1024)] | Literal["max"] = 1
    """Slices of K, summed in fp32 by a second launch. `max` is one slice for each K tile."""
    group_m: int = Field(1, ge=1, le=1024)
    """Rows of tiles that consecutive programs go down before they move along N."""
    quant: Literal["software", "hardware", "separate"] = "software"
    """How A is quantised: in the K loop with ordinary arithmetic, in the K loop with gfx950's
    conversion instruction, or once by a launch of its own."""
    b_layout: Literal["plain", "shuffled"] = "plain"
    """Read B_q and gather its scales, or read B_shuffle and the scales with wide loads.
    `shuffled` needs a block_n of 32 and a block_k of 256, or more."""
    cache_modifier: Literal["", ".ca", ".cg", ".cv"] = ""
    """Cache modifier of the loads of B."""
    store_modifier: Literal["", ".wb", ".cg", ".cs", ".wt"] = ""
    """Cache modifier of the stores."""
    reduce_block: Literal[64, 128, 256, 512, 1024, 2048, 4096] = 1024
    """Elements of C that one program of the split-K sum handles."""
    buffers: Literal["fresh", "reuse"] = "fresh"
    """With `reuse`, output and scratch are allocated once for each size, so a call overwrites
    the result of the one before."""
    num_warps: Literal[1, 2, 4, 8, 16] = 4
    """Warps (waves, on AMD) in one program."""
    num_stages: int = Field(2, ge=1, le=8)
    """Depth of the K loop's software pipeline."""
    waves_per_eu: int = Field(0, ge=0, le=8)
    """AMD only: the occupancy that registers are allocated for. 0 leaves it to the compiler."""
    matrix_instr_nonkdim: Literal[0, 16, 32] = 0
    """AMD only: the matrix instruction's size, 16x16 or 32x32. 0 picks one to suit the tile."""


class TritonFused(Backend[TritonFusedKnobs]):
    name = "triton-fused"
    problem = "amd-mxfp4-mm"
    knobs = TritonFusedKnobs
    gpus = tuple(GPUS)

    def refusals(self, knobs: TritonFusedKnobs, shape: Case) -> Iterator[Refusal]:
        tiles = _k_tiles(shape, knobs.block_k)
        if knobs.split_k != "max" and knobs.split_k > tiles:
            reason = (
                f"a block_k of {knobs.block_k} cuts K into only {tiles}, so slices would be empty"
            )
            yield Refusal("split_k", reason, (tiles, "max"))
        if knobs.block_k == 64 and knobs.matrix_instr_nonkdim == 16:
            reason = "that instruction takes 128 of K at once, and block_k is 64"
            yield Refusal("matrix_instr_nonkdim", reason, (32, 0))
        for knob, least in _too_small_to_shuffle(knobs).items():
            yield Refusal(knob, "shuffled B comes in tiles of 32 rows by 256", (least,))

    def on_gpu(self, knobs: TritonFusedKnobs, gpu: str) -> TritonFusedKnobs:
        changes: dict[str, Any] = {"waves_per_eu": 0, "matrix_instr_nonkdim": 0}
        if GPUS[gpu].vendor == "amd":
            changes = {"matrix_instr_nonkdim": _instruction_size(knobs)}
        if GPUS[gpu].arch != "gfx950" and knobs.quant == "hardware":
            changes["quant"] = "software"
        return knobs.model_copy(update=changes)

    def settings(self, knobs: TritonFusedKnobs, shape: Case | None) -> dict[str, Any]:
        # Only a shape that is not listed can get here with a tile that is too small.
        knobs = knobs.model_copy(update=_too_small_to_shuffle(knobs))
        stated = knobs.model_dump(exclude_defaults=True)
        if knobs.split_k == 1:
            stated.pop("reduce_block", None)
        return {name: getattr(knobs, name) for name in _ALWAYS_STATED} | stated

    def built_in_settings(self, used: Sequence[TritonFusedKnobs]) -> set[str]:
        return {knob for knob in _STRUCTURE if len(_kinds(used, knob)) == 1}

    def imports(self, used: Sequence[TritonFusedKnobs]) -> list[str]:
        reuse = ["from functools import cache"] if "reuse" in _kinds(used, "buffers") else []
        return ["import torch", "import triton", "import triton.language as tl", *reuse]

    def templates(self, used: Sequence[TritonFusedKnobs]) -> list[str]:
        quants = _kinds(used, "quant")
        parts = ["load_k_tile"]
        for operand, kinds in (("a", quants), ("b", _kinds(used, "b_layout"))):
            parts += [f"{operand}_{kind}" for kind in dict.fromkeys([*kinds, _one_kind(kinds)])]
        parts += ["reduce"] if _splits(used) else []
        parts += ["buffer"] if "reuse" in _kinds(used, "buffers") else []
        shared = [] if quants == ["hardware"] else ["pieces/quantise.py.j2"]
        return [*shared, *(f"triton-fused/{part}.py.j2" for part in parts), "triton-fused.py.j2"]

    def slots(
        self, used: Sequence[TritonFusedKnobs], rows: Sequence[tuple[Case, TritonFusedKnobs]]
    ) -> dict[str, Any]:
        optional = [knob for knob in _STRUCTURE if knob not in self.built_in_settings(used)]
        optional += ["reduce_block"] if _splits(used) else []
        fields = self.knobs.model_fields
        parameters = [f"{knob}={json.dumps(fields[knob].default)}" for knob in optional]
        switches = [knob for knob in ("quant", "b_layout") if knob in optional]
        return {
            **_a_slots(_kinds(used, "quant")),
            **_b_slots(_kinds(used, "b_layout")),
            "allocator": _ALLOCATORS[_one_kind(_kinds(used, "buffers"))],
            "splits": _splits(used),
            "splits_to_max": any(knobs.split_k == "max" for knobs in used),
            "c": "c" if _splits(used) else "out",
            "switches": switches,
            "parameters": ", ".join([*parameters, "**launch"]),
            "last_arguments": ", ".join([*switches, "**launch"]),
        }

    def remedies(self, knobs: TritonFusedKnobs) -> dict[str, str]:
        found = {}
        if knobs.b_layout == "plain":
            found["narrow-loads"] = "Set b_layout to shuffled."
        if knobs.quant == "software":
            found["instructions"] = "Set quant to separate or, on the MI355X, to hardware."
        return found

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        m, k = shape["m"], shape["k"]
        space: dict[str, list[Any]] = {
            "block_m": [size for size in (16, 32, 64, 128) if size == 16 or size < 2 * m],
            "split_k": [
                count for count in (1, 2, 3, 4, 7, 8, 14) if count == 1 or 256 * count <= k
            ],
            "num_stages": [1, 2, 3],
        }
        if GPUS[gpu].vendor == "nvidia":
            # Here tl.dot_scaled decodes both tiles to bf16, which wants smaller K tiles.
            return space | {
                "block_n": [16, 32, 64, 128, 256],
                "block_k": [64, 128, 256],
                "quant": ["software", "separate"],
                "b_layout": ["plain", "shuffled"],
                "num_warps": [2, 4, 8],
            }
        return space | {
            "block_m": [size for size in (4, 8) if m <= 4 * size] + space["block_m"],
            "block_n": [32, 64, 128, 256],
            "block_k": [256, 512, 1024] if k >= 1024 else [256, 512],
            "group_m": [1, 4] if m > 16 else [1],
            "quant": ["software", "hardware", "separate"],
            "b_layout": ["plain", "shuffled"],
            "cache_modifier": ["", ".cg"],
            "store_modifier": ["", ".wt"],
            "num_warps": [2, 4, 8],
            "waves_per_eu": [0, 1, 2, 3, 4],
            "matrix_instr_nonkdim": [16, 32] if m >= 64 else [16],
        }


def _k_tiles(shape: Case, block_k: int) -> int:
    return -(-shape["k"] // block_k)


def _instruction_size(knobs: TritonFusedKnobs) -> int:
    """The matrix instruction's size to ask for, or 0 to leave it to Triton.

    For a small tile Triton 3.6 picks a size that has no FP4 form, and then often crashes.
    """
    if knobs.block_k == 64:
        return 32
    return knobs.matrix_instr_nonkdim or (16 if knobs.block_m < 16 else 0)


def _too_small_to_shuffle(knobs: TritonFusedKnobs) -> dict[str, int]:
    """The least value of each block size that is below it."""
    least = _SHUFFLED_TILE if knobs.b_layout == "shuffled" else {}
    return {knob: size for knob, size in least.items() if getattr(knobs, knob) < size}


def _kinds(used: Sequence[TritonFusedKnobs], knob: str) -> list[str]:
    return sorted({getattr(knobs, knob) for knobs in used})


def _one_kind(kinds: list[str]) -> str:
    """The one kind that a file uses, or `mixed` if its shapes differ."""
    return kinds[0] if len(kinds) == 1 else "mixed"


def _a_slots(quants: list[str]) -> dict[str, Any]:
    """The slots that say how A is quantised and loaded."""

    def sizes(*kinds: str) -> str:
        return "M, K" if "separate" in kinds else "K"

    is_mixed = len(quants) > 1
    tests = [f'{"elif" if i else "if"} QUANT == "{kind}"' for i, kind in enumerate(quants[:-1])]
    quantised = "fused_quantise(a, allocate)" + (' if quant == "separate" else a' * is_mixed)
    return {
        "quant": _one_kind(quants),
        "a_sizes": sizes(*quants),
        "a_constants": f"QUANT, {sizes(*quants)}" if is_mixed else sizes(*quants),
        "a_loaders": list(zip([*tests, "else"], quants, map(sizes, quants), strict=True)),
        "quantised_a": quantised if "separate" in quants else None,
    }


def _b_slots(layouts: list[str]) -> dict[str, Any]:
    """The slots that say which B is read, and how."""
    return {
        "b_layout": _one_kind(layouts),
        "b_index": _B_INDICES[_one_kind(layouts)],
        "b_constants": "B_LAYOUT, N, K" if len(layouts) > 1 else "N, K",
    }


def _splits(used: Sequence[TritonFusedKnobs]) -> bool:
    return any(knobs.split_k != 1 for knobs in used)


BACKEND = TritonFused()
