"""Triton launches: compiled for the target GPU, recorded, and run on whatever is here."""

import functools
from pathlib import Path

import triton
from triton._C import libtriton
from triton.runtime import cache

from harness import trace
from harness.files import content_hash
from harness.gpus import GPUS
from harness.offtarget.triton import autotune, hook, nvidia
from harness.offtarget.triton.driver import AbsentGpu

_hash_installation = cache.triton_key


def install(requested_gpu: str) -> None:
    gpu = GPUS[trace.mode.gpu]
    if trace.mode.device == "cpu":
        triton.runtime.driver.set_active(AbsentGpu(gpu))
    if gpu.vendor == "amd":
        nvidia.install()
    hook.install(gpu, requested_gpu)
    autotune.install()
    cache.triton_key = _remembered_key


@functools.cache
def _remembered_key() -> str:
    """Triton hashes its whole library in every process, which takes longer than a warm check."""
    status = Path(libtriton.__file__).stat()
    identity = f"{libtriton.__file__} {status.st_size} {status.st_ctime_ns}"
    entry = cache.get_cache_manager(content_hash(identity.encode()))
    file = entry.get_file("key") or entry.put(_hash_installation(), "key")
    return Path(file).read_text()
