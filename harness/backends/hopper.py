"""hopper: our own CUDA kernels for NVIDIA's H100, built with NVRTC."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, get_args

from pydantic import Field

from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case
from harness.findings import Code, Finding, Severity
from harness.gpus import GPUS, KIB

OTHER_KERNEL = Code(
    "hopper-unused-knob",
    Severity.NOTE,
    "A knob of one `hopper` kernel is set on a shape that runs the other.",
    "Move it into a rule for the shapes that run its kernel.",
)

BlockM = Literal[8, 16, 24, 32, 40, 48, 56, 64, 96, 128]
BlockN = Literal[16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 256]

_OWN_KNOBS = {"mma": ("k_warps", "sum_warps"), "wgmma": ("quant_warps", "stages", "prefetch")}
_K_STEP = {"mma": 64, "wgmma": 128}
_WARPS = {
    "mma": 'min(settings["k_warps"] + settings["sum_warps"], 32)',
    "wgmma": 'settings["quant_warps"] + block_n // 16',
}
_PARTS = {"mma": ("mma",), "wgmma": ("ring", "wgmma")}
_FRAGMENT_BYTES = 8 * 16 * 4
_REGISTERS_BESIDE_SUMS = 32
_SHARED_BYTES = GPUS["H100"].shared_bytes


class HopperKnobs(Knobs):
    kernel: Literal["mma", "wgmma"] = "mma"
    """`mma` loads straight into registers, and suits an m of up to 32. `wgmma` runs a pipeline
    through shared memory, and suits more rows."""
    block_m: BlockM = 16
    """Rows of C in one block."""
    block_n: BlockN = 64
    """Columns of C in one block. `wgmma` needs a multiple of 64."""
    split_k: int = Field(1, ge=1, le=8)
    """Slices of K: the blocks of one cluster, which sum in each other's shared memory."""
    k_warps: int = Field(8, ge=1, le=32)
    """`mma` only: warps that multiply. Each takes its own steps of 64 along K."""
    sum_warps: int = Field(0, ge=0, le=8)
    """`mma` only: more warps, up to 32 in all, which sum the first columns while the last are still
    loading. They suit a wide block. With 0, the warps that multiply sum everything at the end."""
    quant_warps: Literal[4, 8] = 8
    """`wgmma` only: warps that copy A and B and quantise A, beside one for every 16 of block_n."""
    stages: int = Field(4, ge=1, le=16)
    """`wgmma` only: steps of 128 along K that the ring of A and B holds, if there is room."""
    prefetch: int = Field(2, ge=1, le=8)
    """`wgmma` only: steps that the copies of A and B run ahead. At most `stages`."""


class Hopper(Backend[HopperKnobs]):
    name = "hopper"
    problem = "amd-mxfp4-mm"
    knobs = HopperKnobs
    gpus = ("H100",)

    def refusals(self, knobs: HopperKnobs, shape: Case) -> Iterator[Refusal]:
        if refusal := _unbuildable(knobs):
            yield refusal
        elif not _fills_slices(knobs, shape["k"]):
            reason = f"K of {shape['k']} is too short for these settings, so a slice would be empty"
            fewer = range(knobs.split_k - 1, 0, -1)
            best = _first(knobs, "split_k", fewer, lambda one: _fills_slices(one, shape["k"]))
            yield Refusal("split_k", reason, best)

    def remarks(self, knobs: HopperKnobs, shape: Case) -> Iterator[Finding]:
        changed = knobs.model_dump(exclude_defaults=True)
        for kernel, names in _OWN_KNOBS.items():
            for name in names:
                if kernel != knobs.kernel and name in changed:
                    yield OTHER_KERNEL(f"{name} has no effect on the {knobs.kernel} kernel.")

    def settings(self, knobs: HopperKnobs, shape: Case | None) -> dict[str, Any]:
        names = ("kernel", "block_m", "block_n", "split_k", *_OWN_KNOBS[knobs.kernel])
        buildable = _buildable(knobs)
        stated = {name: getattr(buildable, name) for name in names}
        return stated | {
            "shared_bytes": min(_shared_bytes(buildable, buildable.stages), _SHARED_BYTES)
        }

    def imports(self, used: Sequence[HopperKnobs]) -> list[str]:
        return [
            "import ctypes",
            "import math",
            "from functools import cache",
            "import torch",
            "from cuda.bindings import driver",
            "from cuda.bindings import nvrtc",
        ]

    def templates(self, used: Sequence[HopperKnobs]) -> list[str]:
        parts = ("formats", "sums", *(part for kernel in _kernels(used) for part in _PARTS[kernel]))
        return [*(f"hopper/{part}.py.j2" for part in parts), "pieces/nvrtc.py.j2", "hopper.py.j2"]

    def slots(
        self, used: Sequence[HopperKnobs], rows: Sequence[tuple[Case, HopperKnobs]]
    ) -> dict[str, Any]:
        kernels = _kernels(used)
        sources = ", ".join(f'"{kernel}": HOPPER_{kernel.upper()}' for kernel in kernels)
        return {
            "sources": f"{{{sources}}}",
            "warps": {kernel: _WARPS[kernel] for kernel in kernels},
        }

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        m, k = shape["m"], shape["k"]
        splits = [count for count in (1, 2, 4, 6, 8) if count == 1 or 384 * count <= k]
        if m <= 32:
            return {
                "kernel": ["mma"],
                "block_m": [size for size in (8, 16, 32) if size == 8 or size < 2 * m],
                "block_n": [16, 32, 48, 64, 80, 96, 144],
                "split_k": splits,
                "k_warps": [
                    count for count in (4, 7, 8, 14, 16, 28) if count == 4 or 64 * count <= k
                ],
                "sum_warps": [0, 2, 3, 4],
            }
        return {
            "kernel": ["wgmma"],
            "block_m": [32, 64, 128] if m > 64 else [32, 64],
            "block_n": [64, 128, 192, 256],
            "split_k": splits[:3],
            "quant_warps": [4, 8],
            "stages": [3, 4, 6, 8],
            "prefetch": [2, 3, 4],
        }


def _shared_bytes(knobs: HopperKnobs, stages: int) -> int:
    """Bytes of shared memory that hold the template's `Shared` on any shape, as it asserts."""
    tiles = knobs.block_n // 16
    fragments = knobs.block_m // 8 * tiles
    owned = -(-fragments // knobs.split_k)
    if knobs.kernel == "mma":
        return (knobs.k_warps * fragments + knobs.split_k * owned) * _FRAGMENT_BYTES + 16
    inbox = max(owned * (knobs.split_k - 1), 1) * _FRAGMENT_BYTES + 8 * tiles
    return stages * (knobs.block_m * 256 + tiles * 1152 + 16) + inbox


def _fits_shared(knobs: HopperKnobs) -> bool:
    """Whether the shortest ring fits: the kernel drops the stages that it has no room for."""
    return _shared_bytes(knobs, knobs.prefetch) <= _SHARED_BYTES


def _fits_registers(knobs: HopperKnobs) -> bool:
    """Whether the sums fit in registers. wgmma cannot spill them, and mma can."""
    warps = knobs.quant_warps + knobs.block_n // 16
    # Each quarter of an SM has 512 registers a lane, handed out in eights.
    allowed = 512 // -(-warps // 4) // 8 * 8
    return knobs.kernel == "mma" or knobs.block_m // 2 + _REGISTERS_BESIDE_SUMS <= allowed


def _fills_slices(knobs: HopperKnobs, k: int) -> bool:
    steps = -(-k // _K_STEP[knobs.kernel])
    run = knobs.k_warps if knobs.kernel == "mma" else -(-steps // knobs.split_k)
    return run * (knobs.split_k - 1) < steps


def _unbuildable(knobs: HopperKnobs) -> Refusal | None:
    """The first reason why the kernel cannot be built, whatever the shape."""
    is_wgmma = knobs.kernel == "wgmma"
    if is_wgmma and knobs.block_n % 64:
        below = knobs.block_n // 64 * 64
        nearest = [size for size in (below, below + 64) if size]
        return Refusal("block_n", "wgmma takes 64 rows of B at a time", nearest)
    if is_wgmma and knobs.prefetch > knobs.stages:
        reason = f"the copies go into the ring, which has only {knobs.stages} stages"
        return Refusal("prefetch", reason, [knobs.stages])
    if not _fits_registers(knobs):
        return _shrunk(knobs, _fits_registers, "the block's fp32 sums would not fit its registers")
    if not _fits_shared(knobs):
        size, most = _shared_bytes(knobs, knobs.prefetch) / KIB, _SHARED_BYTES // KIB
        reason = f"a block would need {size:.0f} KiB of shared memory, and may have {most}"
        return _shrunk(knobs, _fits_shared, reason)
    return None


def _shrunk(knobs: HopperKnobs, fits: Callable[[HopperKnobs], bool], reason: str) -> Refusal:
    """A refusal of the first knob whose smaller value would make the kernel fit."""
    wide = 64 if knobs.kernel == "wgmma" else 16
    smaller: dict[str, Sequence[int]] = {
        "prefetch": range(knobs.prefetch - 1, 0, -1),
        "block_m": [size for size in get_args(BlockM)[::-1] if size < knobs.block_m],
        "block_n": [n for n in get_args(BlockN)[::-1] if n < knobs.block_n and n % wide == 0],
    }
    for knob, values in smaller.items():
        if nearest := _first(knobs, knob, values, fits):
            return Refusal(knob, reason, nearest)
    return Refusal("block_m", f"{reason}; block_n must shrink too", [8])


def _first(
    knobs: HopperKnobs, knob: str, values: Sequence[int], holds: Callable[[HopperKnobs], bool]
) -> list[int]:
    return [value for value in values if holds(knobs.model_copy(update={knob: value}))][:1]


def _buildable(knobs: HopperKnobs) -> HopperKnobs:
    """The nearest knobs that can be built.

    A rule that matches no listed shape is never refused, yet must give the right result.
    """
    while refusal := _unbuildable(knobs):
        knobs = knobs.model_copy(update={refusal.knob: refusal.nearest[0]})
    return knobs


def _kernels(used: Sequence[HopperKnobs]) -> list[str]:
    return sorted({knobs.kernel for knobs in used})


BACKEND = Hopper()
