"""The MI355X, as aiter describes it."""

import os
from functools import lru_cache

from harness.gpus import GPUS


def get_gfx() -> str:
    return GPUS["MI355X"].arch


@lru_cache(maxsize=1)
def get_cu_num() -> int:
    return int(os.environ.get("CU_NUM", 0)) or GPUS["MI355X"].compute_units
