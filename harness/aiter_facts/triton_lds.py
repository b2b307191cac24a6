"""The LDS that Triton 3.6 allocates for aiter's four MXFP4 GEMM kernels on gfx950."""

from collections.abc import Mapping
from typing import Any

_WAVE = 64
_GROUP = 32


def lds_range(family: str, config: Mapping[str, Any]) -> tuple[int, int]:
    """Return the least and the most bytes that a launch needs. They are equal if it pipelines.

    A pipelined loop keeps `num_stages` - 1 copies of each tile that goes through LDS. Any other
    uses LDS only to change a tile's layout, whole or in parts.
    """
    m, n, k = (config[f"BLOCK_SIZE_{axis}"] for axis in "MNK")
    a_codes, b_codes = m * k // 2, n * k // 2
    if family.endswith("preshuffle") and _reads_b_directly(config):
        b_codes = 0
    # With a split, the compiler does not see that a loop makes one trip.
    loops = config["SPLITK_BLOCK_SIZE"] > k or config["NUM_KSPLIT"] > 1
    if config["num_stages"] < 2 or not loops:
        return 0, max(a_codes, n * k // 2)

    def scales(rows: int) -> int:
        size = rows * k // _GROUP
        return size if size >= _WAVE * config["num_warps"] else 0

    copies, b_bytes = config["num_stages"] - 1, b_codes + scales(n)
    if family.startswith("a16"):  # A is quantised in the loop, so one copy of it is enough
        total = a_codes + copies * b_bytes
    else:
        total = copies * (a_codes + scales(m) + b_bytes)
    return total, total


def _reads_b_directly(config: Mapping[str, Any]) -> bool:
    """Whether shuffled B is already in the layout of the product: all waves must lie along N."""
    m, n, waves = config["BLOCK_SIZE_M"], config["BLOCK_SIZE_N"], config["num_warps"]
    wave_columns = 16 if m < 16 and config["matrix_instr_nonkdim"] == 16 else 32
    return waves == 1 or (n >= waves * wave_columns and m * waves < 4 * n)
