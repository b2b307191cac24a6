"""How aiter's Triton GEMM wrappers choose a config and rewrite its split of K."""

import math
from collections.abc import Container, Sequence
from typing import Any

_CONFIG_KEYS = (
    "BLOCK_SIZE_M",
    "BLOCK_SIZE_N",
    "BLOCK_SIZE_K",
    "GROUP_SIZE_M",
    "num_warps",
    "num_stages",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "cache_modifier",
    "NUM_KSPLIT",
)
SHUFFLED_K_STEP = 256
SHUFFLED_N_STEP = 32
"""Shuffled scales come in tiles of 32 rows by 256 elements, and no block may be smaller."""

M_BOUNDS = (4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
"""The x for which a config file's keys `M_LEQ_x` and `M_GEQ_x` count."""
CONFIG_NAMES = {
    "a16wfp4": "GEMM-A16WFP4",
    "a16wfp4_preshuffle": "GEMM-A16WFP4_PRESHUFFLED",
    "afp4wfp4": "GEMM-AFP4WFP4",
    "afp4wfp4_preshuffle": "GEMM-AFP4WFP4_PRESHUFFLED",
}
FAMILY_BY_CONFIG_NAME = {name: family for family, name in CONFIG_NAMES.items()}

_ANY = math.inf
# By kernel family and (n, k), with None for every other pair; then by the largest m.
# The a16wfp4 families are whole. The afp4wfp4 ones hold only the leaderboard's pairs.
_DEFAULTS: dict[tuple[str, tuple[int, int] | None], dict[float, tuple[Any, ...]]] = {
    ("a16wfp4", None): {
        8: (4, 128, 512, 1, 4, 1, 2, 16, ".cg", 1),
        16: (4, 128, 512, 1, 4, 1, 2, 16, ".cg", 1),
        32: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 1),
        64: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 1),
        128: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 1),
        256: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 1),
        _ANY: (8, 128, 512, 1, 8, 1, 2, 16, None, 1),
    },
    ("a16wfp4", (512, 7168)): {
        8: (4, 128, 512, 1, 4, 1, 2, 16, ".cg", 14),
        32: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 14),
        64: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 14),
        128: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 14),
        256: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 14),
        _ANY: (8, 128, 512, 1, 8, 1, 2, 16, ".cg", 14),
    },
    ("a16wfp4", (7168, 2048)): {
        8: (8, 128, 512, 1, 8, 2, 1, 16, ".cg", 4),
        16: (16, 128, 512, 1, 4, 2, 2, 16, ".cg", 4),
        32: (16, 128, 512, 1, 8, 2, 2, 16, ".cg", 4),
        64: (16, 128, 512, 1, 8, 2, 4, 16, ".cg", 1),
        128: (32, 128, 256, 4, 8, 2, 4, 16, None, 1),
        256: (32, 256, 256, 4, 8, 2, 4, 16, None, 1),
        _ANY: (32, 256, 256, 1, 8, 2, 1, 16, None, 1),
    },
    ("a16wfp4_preshuffle", None): {
        _ANY: (32, 64, 512, 1, 8, 1, 2, 16, None, 1),
    },
    ("a16wfp4_preshuffle", (2112, 7168)): {
        8: (8, 128, 512, 1, 4, 1, 1, 16, ".cg", 14),
        16: (16, 128, 512, 1, 4, 1, 1, 16, ".cg", 14),
        32: (16, 128, 512, 1, 4, 1, 2, 16, None, 14),
        64: (16, 128, 512, 1, 4, 1, 2, 16, None, 14),
        128: (32, 128, 512, 1, 4, 1, 2, 16, None, 14),
        256: (32, 128, 512, 1, 4, 1, 2, 16, None, 14),
        _ANY: (32, 128, 256, 4, 2, 2, 2, 16, None, 1),
    },
    ("afp4wfp4", None): {
        16: (16, 128, 256, 1, 4, 2, 3, 16, None, 16),
        32: (32, 128, 256, 1, 4, 2, 3, 16, ".cg", 1),
        64: (64, 256, 256, 1, 4, 3, 2, 32, None, 1),
        128: (128, 256, 256, 1, 4, 3, 2, 32, None, 1),
        256: (128, 256, 256, 2, 4, 3, 2, 32, None, 1),
        _ANY: (256, 256, 256, 2, 8, 2, 1, 32, None, 1),
    },
    ("afp4wfp4", (2112, 7168)): {
        16: (16, 32, 256, 1, 4, 2, 1, 16, ".cg", 14),
        32: (32, 32, 256, 1, 4, 2, 1, 16, ".cg", 14),
        64: (32, 32, 1024, 2, 4, 3, 1, 16, ".cg", 1),
        128: (32, 64, 512, 1, 4, 3, 1, 16, None, 1),
        256: (128, 128, 256, 2, 4, 3, 1, 16, ".cg", 1),
        4096: (128, 256, 256, 4, 8, 3, 1, 16, ".cg", 1),
        _ANY: (128, 256, 128, 16, 4, 2, 2, 32, None, 1),
    },
    ("afp4wfp4", (3072, 1536)): {
        16: (16, 16, 512, 1, 4, 3, 6, 16, ".cg", 1),
        32: (32, 16, 512, 1, 4, 3, 1, 16, ".cg", 1),
        64: (32, 32, 512, 2, 4, 3, 1, 16, ".cg", 1),
        128: (32, 32, 512, 2, 4, 3, 1, 16, ".cg", 1),
        256: (64, 128, 512, 2, 4, 3, 2, 16, ".cg", 1),
        2048: (64, 128, 256, 2, 4, 3, 1, 16, None, 1),
        _ANY: (128, 256, 128, 16, 4, 2, 2, 32, None, 1),
    },
    ("afp4wfp4", (7168, 2048)): {
        16: (16, 32, 512, 1, 4, 2, 1, 16, ".cg", 1),
        32: (32, 32, 1024, 1, 4, 2, 1, 16, ".cg", 1),
        64: (32, 32, 1024, 2, 4, 2, 1, 16, ".cg", 1),
        128: (64, 64, 512, 1, 4, 3, 1, 16, ".cg", 1),
        256: (64, 64, 256, 2, 4, 2, 1, 16, ".cg", 1),
        _ANY: (128, 128, 512, 2, 8, 2, 1, 32, None, 1),
    },
    ("afp4wfp4_preshuffle", None): {
        8: (8, 64, 256, 4, 2, 2, 1, 16, None, 1),
        31: (16, 64, 256, 4, 2, 2, 1, 16, None, 1),
        32: (32, 64, 256, 4, 2, 2, 1, 16, None, 1),
        64: (32, 64, 256, 4, 2, 2, 1, 16, None, 1),
        128: (32, 64, 256, 4, 2, 2, 1, 16, None, 1),
        256: (32, 64, 256, 4, 2, 2, 1, 16, None, 1),
        _ANY: (32, 64, 256, 4, 2, 2, 1, 16, None, 1),
    },
    ("afp4wfp4_preshuffle", (2112, 7168)): {
        8: (8, 32, 512, 1, 2, 2, 1, 16, ".cg", 7),
        31: (16, 32, 512, 1, 4, 1, 4, 16, ".cg", 14),
        32: (32, 128, 512, 1, 4, 1, 1, 16, ".cg", 14),
        64: (64, 32, 512, 1, 4, 2, 1, 16, ".cg", 7),
        128: (64, 32, 1024, 1, 2, 2, 1, 16, None, 1),
        256: (64, 32, 1024, 1, 2, 2, 2, 16, None, 1),
        _ANY: (256, 64, 256, 1, 2, 2, 1, 16, None, 1),
    },
    ("afp4wfp4_preshuffle", (3072, 1536)): {
        8: (8, 32, 512, 1, 4, 2, 1, 16, ".cg", 1),
        31: (8, 32, 512, 1, 4, 2, 1, 16, None, 1),
        32: (32, 32, 512, 1, 4, 2, 1, 16, ".cg", 1),
        64: (64, 32, 512, 1, 2, 2, 1, 16, ".cg", 1),
        128: (64, 32, 512, 1, 2, 2, 1, 16, None, 1),
        256: (128, 32, 512, 1, 4, 2, 1, 16, None, 1),
        _ANY: (128, 64, 256, 8, 2, 2, 2, 16, None, 1),
    },
    ("afp4wfp4_preshuffle", (4096, 512)): {
        8: (8, 64, 512, 1, 2, 1, 1, 16, None, 1),
        31: (8, 64, 512, 1, 2, 1, 1, 16, None, 1),
        32: (32, 64, 512, 1, 4, 1, 1, 16, None, 1),
        64: (32, 128, 512, 1, 4, 1, 1, 16, None, 1),
        128: (32, 128, 512, 1, 4, 1, 1, 16, None, 1),
        256: (256, 256, 512, 1, 4, 1, 1, 16, None, 1),
        _ANY: (64, 256, 512, 1, 4, 1, 1, 16, None, 1),
    },
}
_BOARD_PAIRS = {(2112, 7168), (2880, 512), (3072, 1536), (4096, 512), (7168, 2048)}


def default_config(family: str, m: int, n: int, k: int) -> tuple[dict[str, Any], bool]:
    """The config, and whether aiter calls it tuned."""
    rows = _DEFAULTS.get((family, (n, k)), _DEFAULTS[family, None])
    bound = next(bound for bound in rows if m <= bound)
    tuned = (family, (n, k)) in _DEFAULTS and bound != _ANY
    return dict(zip(_CONFIG_KEYS, rows[bound], strict=True)), tuned


def config_files() -> dict[str, dict[str, dict[str, Any]]]:
    """The same configs as aiter's JSON files hold them, by the file's stem."""
    return {
        f"gfx950-{CONFIG_NAMES[family]}" + (f"-N={pair[0]}-K={pair[1]}" if pair else ""): {
            "any" if bound == _ANY else f"M_LEQ_{bound}": dict(zip(_CONFIG_KEYS, row, strict=True))
            for bound, row in rows.items()
        }
        for (family, pair), rows in _DEFAULTS.items()
    }


def config_key(keys: Container[str], m: int, bounds: Sequence[int]) -> str:
    """The key of a config file that applies: the nearest bound above m, then below, then any."""
    above = [f"M_LEQ_{bound}" for bound in bounds if m <= bound]
    below = [f"M_GEQ_{bound}" for bound in reversed(bounds) if m >= bound]
    return next((key for key in above + below if key in keys), "any")


def is_default_certain(family: str, n: int, k: int) -> bool:
    return family.startswith("a16wfp4") or (n, k) in _BOARD_PAIRS


def fit_split(k: int, block_k: int, slices: int) -> tuple[int, int, int]:
    """Halve the number of slices until they are whole K tiles and divide `k` evenly.

    Gives the width of a slice, the K tile and the number of slices. All count elements.
    """

    def width() -> int:
        return -(-2 * -(-(k // 2) // slices) // block_k) * block_k

    while slices > 1 and block_k > 16 and k % width():
        slices //= 2
    return width(), block_k, -(-k // width())
