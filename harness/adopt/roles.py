"""What a setting is for, as far as its name tells, and the values worth trying for it."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any


class Role(Enum):
    FIXED_CHOICES = auto()
    FLAG = auto()
    WARPS = auto()
    STAGES = auto()
    GROUP = auto()
    LOG2_SPLIT = auto()
    SPLIT = auto()
    THREADS = auto()
    COUNT = auto()
    """Work for each thread, blocks in the grid and the like."""
    TILE = auto()
    KERNEL = auto()


_CHOICES: dict[str, list[Any]] = {
    "waves_per_eu": [0, 1, 2, 3, 4],
    "matrix_instr_nonkdim": [16, 32],
    "kpack": [1, 2],
    "cache_modifier": ["", ".cg"],
    "eviction_policy": ["", "evict_first", "evict_last"],
}
_SPLIT = r"(split_?k|k_?splits?|kv_splits?|(num|n)_?splits?)"
# Each is matched against whole words of a name. The first match counts.
_NAMES: list[tuple[str, Role | None]] = [
    ("|".join(_CHOICES), Role.FIXED_CHOICES),
    (r"^(use|enable)", Role.FLAG),
    (r"kernel_name\d?", Role.KERNEL),
    (r"(warp|wave|wavefront)_size|threads_per_(warp|wave)|idx|id|index|offs?|offset|start", None),
    (r"quant_block\w*|scale_block\w*|(mx|mxfp4|fp4|sf)_block\w*|bytes|mask|even|iters", None),
    (rf"{_SPLIT}_(block|size)|per_split|mma|mfma|wmma|max_block\w*", None),
    (r"n?warps|(num|n)_waves", Role.WARPS),
    (r"n?stages|pipeline_depth", Role.STAGES),
    (r"group_(size_)?m|gsm", Role.GROUP),
    (rf"log2_{_SPLIT}", Role.LOG2_SPLIT),
    (_SPLIT, Role.SPLIT),
    (r"n?threads(?!_per_(?!block))|tpb|block_?dim(_[xy])?|tb_size", Role.THREADS),
    (r"unroll|coarsen\w*|per_(thread|block|warp|wave|program|cta|sm)|n?blocks", Role.COUNT),
    (r"block(size)?|tile|chunk|blk|cta_(rows|cols|[mnk])|[bt][mnk]|nb", Role.TILE),
]
_PATTERNS = [(re.compile(rf"(?:^|_)(?:{words})\d?(?:_|$)"), role) for words, role in _NAMES]
_AXIS = re.compile(r"(?:^|_)[bt]?([mnk])\d?(?:_|$)")
_LEAST_TILE = 16
"""The least that `tl.dot` takes."""
_MOST_THREADS = 1024


def role_of(name: str) -> Role | None:
    return next((role for pattern, role in _PATTERNS if pattern.search(name)), None)


def axis_of(name: str) -> str | None:
    """The letter of the dimension that a tile runs along."""
    return found[-1] if (found := _AXIS.findall(name)) else None


def proposed_range(name: str, used: Sequence[Any], sizes_of_k: Sequence[int]) -> list[Any]:
    """Values to try for a knob: the author's own, `used`, and others around them.

    It is empty if the name says nothing of what other values would do.
    """
    role = role_of(name)
    numbers = [value for value in used if type(value) is int]
    if role == Role.FIXED_CHOICES:
        others = next(values for option, values in _CHOICES.items() if option in name)
        # None is Triton's default, as "" is.
        others = [value for value in others if value != "" or None not in used]
    elif role == Role.FLAG:
        others = [False, True] if any(type(value) is bool for value in used) else []
    elif role == Role.SPLIT and 0 in numbers:  # A count from 0 is a logarithm.
        others = _numbers(Role.LOG2_SPLIT, name, numbers, sizes_of_k)
    elif role and role != Role.KERNEL and not any(type(value) in (str, bool) for value in used):
        others = _numbers(role, name, [value for value in numbers if value > 0], sizes_of_k)
    elif any(isinstance(value, str | None) for value in used):
        others = []
    else:
        return []
    values = sorted(dict.fromkeys([*used, *others]), key=_in_order)
    return values if len(values) > 1 else []


def _numbers(role: Role, name: str, used: list[int], sizes_of_k: Sequence[int]) -> list[int]:
    low, high = min(used, default=0), max(used, default=0)
    match role:
        case Role.WARPS:
            return _doublings(1, max(1, min(2, low // 2)), max(8, 2 * low))
        case Role.STAGES:
            return list(range(max(1, low - 2), max(3, high + 1) + 1))
        case Role.GROUP:
            return [1, 4, 8] + [16] * (high >= 8)
        case Role.LOG2_SPLIT:
            return [0, 1, 2, 3, 4]
        case Role.SPLIT:
            counts = range(1, min(max(16, 2 * high), 64) + 1)
            exact = [n for n in counts if any(k % (64 * n) == 0 for k in sizes_of_k)]
            return exact or _doublings(1, 1, max(16, 2 * high))
        case Role.THREADS:
            return _doublings(1, *((min(64, low), _MOST_THREADS) if high >= 32 else (4, 64)))
        case Role.COUNT:
            return _doublings(high or 1, max(1, low // 4), 4 * (high or 1))
    floor = _LEAST_TILE if low >= _LEAST_TILE or not low else max(1, low // 2)
    if axis_of(name):
        # A tile of a product costs its area, and the best is often far below the author's.
        return _doublings(1, max(floor, low // 8), max(128, high, min(256, 2 * high)))
    return _doublings(1, max(floor, low // 4), 4 * (high or 32))


def _doublings(base: int, low: int, high: int) -> list[int]:
    """The values from `low` to `high` that halving or doubling `base` gives."""
    odd = base // (base & -base)
    return [value for power in range(64) if low <= (value := odd << power) <= high]


def _in_order(value: Any) -> tuple[bool, bool, Any]:
    return value is not None, isinstance(value, str), value or ("" if value == "" else 0)
