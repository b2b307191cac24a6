"""The MI355X, as aiter's Triton code describes it."""

from functools import lru_cache

from harness.gpus import GPUS


@lru_cache(maxsize=1)
def get_arch() -> str:
    return GPUS["MI355X"].arch


def is_fp4_avail() -> bool:
    return True


def is_fp8_avail() -> bool:
    return True
