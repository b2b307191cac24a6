"""The environment variables that a worker starts with."""

import os

from harness import cache, offtarget
from harness.offtarget import cutlass_headers

STAYS_WARM = "KETTLE_STAYS_WARM"
"""Set on a host, whose fork server outlives a command."""


def worker_env(device: str | None = None, device_index: int | None = None) -> dict[str, str]:
    flags_aside = offtarget.without_library_flags(os.environ)
    env = {name: value for name, value in flags_aside.items() if not name.startswith("POPCORN_")}
    env |= cache.environment() | cutlass_headers.environment()
    env.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 2) // 2)))
    env.setdefault("GOMP_SPINCOUNT", "20000")  # on a busy machine, long spins starve the others
    env.setdefault("OPENBLAS_NUM_THREADS", "1")  # the interpreter's products are tiny
    env.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # large tensors are then aligned, as on a GPU
    # By default glibc hands each freed tensor back to the system, and the next one faults anew.
    env.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
    env.setdefault("MALLOC_TRIM_THRESHOLD_", str(128 << 20))
    if device == "cpu":
        env |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    elif device_index is not None:
        # ROCm reads both variables, and its own wins.
        for name in {"CUDA_VISIBLE_DEVICES"} | ({"HIP_VISIBLE_DEVICES"} & env.keys()):
            listed = env[name].split(",") if env.get(name) else []
            env[name] = listed[device_index] if device_index < len(listed) else str(device_index)
    return env
