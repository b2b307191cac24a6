"""aiter's Triton kernel that quantises A in its loop and reads B shuffled."""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.aiter_facts.triton_gemm import SHUFFLED_K_STEP, default_config, fit_split
from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case
from harness.emulate.checks.faults import FAR_READ, stray_code
from harness.findings import Code, Finding, Severity

NO_EFFECT = Code(
    "a16-no-effect",
    Severity.NOTE,
    "A knob of aiter-a16wfp4 changes nothing on this shape.",
    "Remove the pin.",
)
RAGGED_N = Code(
    "a16-ragged-n",
    Severity.WARNING,
    "The N tile does not divide N, so aiter's kernel reads a little way past the end of B, and "
    "discards what it read.",
    "Choose a `block_n` that divides N.",
)

_CONFIG_KEYS = {
    "block_m": "BLOCK_SIZE_M",
    "block_n": "BLOCK_SIZE_N",
    "block_k": "BLOCK_SIZE_K",
    "group_m": "GROUP_SIZE_M",
    "split_k": "NUM_KSPLIT",
    "num_warps": "num_warps",
    "num_stages": "num_stages",
    "waves_per_eu": "waves_per_eu",
    "matrix_instr_nonkdim": "matrix_instr_nonkdim",
    "cache_modifier": "cache_modifier",
}
_BLOCK_NS = (32, 64, 128, 256)
_BLOCK_KS = (256, 512, 1024)
_WRAPPER_REDUCE_TILE = (16, 64)
_KERNELS = "aiter.ops.triton._triton_kernels.gemm.basic"


class A16Knobs(Knobs):
    """A knob that is not pinned keeps the value of aiter's own config for the shape."""

    launch: Literal["direct", "wrapper"] = "direct"
    """Launch the kernel itself with reused partial sums, or go through aiter's wrapper."""
    block_m: Literal[4, 8, 16, 32, 64, 128, 256] | None = None
    """Rows of A in a tile."""
    block_n: Literal[32, 64, 128, 256] | None = None
    """Rows of B in a tile."""
    block_k: Literal[256, 512, 1024] | None = None
    """Elements of K in a step of the loop. It must divide K."""
    split_k: Annotated[int, Field(ge=1, le=256)] | Literal["max"] | None = None
    """Slices of K, summed in fp32. It must divide the number of K tiles; `max` is one each."""
    group_m: Annotated[int, Field(ge=1, le=64)] | None = None
    """Rows of tiles that run next to each other. Only an unsplit K uses it."""
    num_warps: Literal[1, 2, 4, 8, 16] | None = None
    """Waves in a workgroup."""
    num_stages: Literal[1, 2, 3, 4] | None = None
    """Depth of the loop's software pipeline."""
    waves_per_eu: Annotated[int, Field(ge=0, le=8)] | None = None
    """The occupancy that the register allocator aims for; 0 leaves it free."""
    matrix_instr_nonkdim: Literal[16, 32] | None = None
    """M and N of the matrix instruction."""
    cache_modifier: Literal["", ".ca", ".cg", ".cv"] | None = None
    """Cache modifier of the loads of B and its scales."""
    reduce_m: Literal[4, 8, 16, 32, 64] = 16
    """Rows in a tile of the kernel that sums the slices. Needs `launch: direct`."""
    reduce_n: Literal[16, 32, 64] = 64
    """Columns in that tile. aiter notes that 128 fails with fp32 partial sums."""


class AiterA16(Backend[A16Knobs]):
    name = "aiter-a16wfp4"
    problem = "amd-mxfp4-mm"
    knobs = A16Knobs

    def refusals(self, knobs: A16Knobs, shape: Case) -> Iterator[Refusal]:
        k = shape["k"]
        if knobs.block_k and k % knobs.block_k:
            effect = "shrink it silently" if knobs.block_k > k else "fail to compile"
            reason = f"{knobs.block_k} does not divide k={k}, so aiter would {effect}"
            yield Refusal("block_k", reason, [size for size in _BLOCK_KS if k % size == 0])
            return
        block_k = _fitted(knobs, shape)["BLOCK_SIZE_K"]
        if isinstance(asked := knobs.split_k, int) and k // block_k % asked:
            valid = _divisors(k // block_k)
            yield Refusal(
                "split_k",
                f"{asked} slices do not share {k // block_k} K tiles of {block_k} evenly, "
                f"so aiter would silently run {fit_split(k, block_k, asked)[2]}",
                sorted(sorted(valid, key=lambda count: abs(count - asked))[:2]),
            )
        if knobs.launch == "wrapper":
            for knob, fixed in zip(("reduce_m", "reduce_n"), _WRAPPER_REDUCE_TILE, strict=True):
                if getattr(knobs, knob) != fixed:
                    yield Refusal(knob, "aiter's wrapper always sums in tiles of 16x64", [fixed])

    def remarks(self, knobs: A16Knobs, shape: Case) -> Iterator[Finding]:
        config = _fitted(knobs, shape)
        n, block_n, split = shape["n"], config["BLOCK_SIZE_N"], config["NUM_KSPLIT"] > 1
        if knobs.block_n and n % block_n:
            excess = -n % block_n * shape["k"] // 2
            is_far = stray_code(writing=False, bytes_outside=excess) is FAR_READ
            yield (FAR_READ if is_far else RAGGED_N)(
                f"block_n {block_n} does not divide n={n}: {excess:,} bytes past B are read."
            )
        if (knobs.group_m or 1) > 1 and (split or shape["m"] <= config["BLOCK_SIZE_M"]):
            yield NO_EFFECT("group_m needs an unsplit K and more than one row of tiles.")
        if not split and (knobs.reduce_m, knobs.reduce_n) != _WRAPPER_REDUCE_TILE:
            yield NO_EFFECT("reduce_m and reduce_n need a split K.")

    def settings(self, knobs: A16Knobs, shape: Case | None) -> dict[str, Any]:
        settings = _pins(knobs)
        if knobs.launch == "wrapper":
            return {"wrapper": True, **settings}
        if (tile := (knobs.reduce_m, knobs.reduce_n)) != _WRAPPER_REDUCE_TILE:
            settings["reduce_tile"] = tile
        return settings

    def built_in_settings(self, used: Sequence[A16Knobs]) -> set[str]:
        return {"wrapper"} if all(knobs.launch == "wrapper" for knobs in used) else set()

    def imports(self, used: Sequence[A16Knobs]) -> list[str]:
        launches = {knobs.launch for knobs in used}
        imports = [
            "from functools import cache",
            "from math import gcd",
            "import torch",
            f"from {_KERNELS}.gemm_a16wfp4 import _get_config",
        ]
        if "direct" in launches:
            imports += [
                "import triton",
                f"from {_KERNELS}.gemm_a16wfp4 import _gemm_a16wfp4_preshuffle_kernel",
                f"from {_KERNELS}.gemm_afp4wfp4 import _gemm_afp4wfp4_reduce_kernel",
            ]
        if "wrapper" in launches:
            imports += [
                "from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4_preshuffle"
            ]
        return imports

    def slots(
        self, used: Sequence[A16Knobs], rows: Sequence[tuple[Case, A16Knobs]]
    ) -> dict[str, Any]:
        return {"a16_launches": {knobs.launch for knobs in used}}

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        tallest = max(8, 1 << (shape["m"] - 1).bit_length())
        return {
            "block_m": [size for size in (4, 8, 16, 32, 64) if size <= tallest],
            "block_n": list(_BLOCK_NS),
            "block_k": [size for size in _BLOCK_KS if shape["k"] % size == 0],
            "split_k": _divisors(shape["k"] // SHUFFLED_K_STEP),
            "num_warps": [2, 4, 8],
            "num_stages": [1, 2, 3],
            "waves_per_eu": [1, 2, 4],
            "cache_modifier": ["", ".cg"],
        }


def _pins(knobs: A16Knobs) -> dict[str, Any]:
    """The pinned knobs under aiter's own keys. None means no modifier, or a slice per K tile."""
    values = {key: getattr(knobs, knob) for knob, key in _CONFIG_KEYS.items()}
    return {
        key: None if value in ("", "max") else value
        for key, value in values.items()
        if value is not None
    }


def _fitted(knobs: A16Knobs, shape: Case) -> dict[str, Any]:
    """The config that the template's `a16_config` arrives at."""
    config, _ = default_config("a16wfp4_preshuffle", shape["m"], shape["n"], shape["k"])
    config |= _pins(knobs)
    block_k = gcd(config["BLOCK_SIZE_K"], shape["k"])
    counts = _divisors(shape["k"] // block_k)
    slices = max(count for count in counts if count <= (config["NUM_KSPLIT"] or count))
    return config | {"BLOCK_SIZE_K": block_k, "NUM_KSPLIT": slices}


def _divisors(number: int) -> list[int]:
    return [count for count in range(1, number + 1) if number % count == 0]


BACKEND = AiterA16()
