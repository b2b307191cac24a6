"""The GPUs that leaderboards name."""

from dataclasses import dataclass
from typing import Literal

KIB = 1024


@dataclass(frozen=True)
class Gpu:
    name: str
    vendor: Literal["amd", "nvidia"]
    arch: str
    compute_units: int
    shared_bytes: int
    """The most LDS or shared memory that one block may use."""


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("MI355X", "amd", "gfx950", 256, 160 * KIB),
        Gpu("MI300", "amd", "gfx942", 304, 64 * KIB),
        Gpu("B200", "nvidia", "sm_100", 148, 227 * KIB),
        Gpu("H100", "nvidia", "sm_90", 132, 227 * KIB),
        Gpu("A100", "nvidia", "sm_80", 108, 163 * KIB),
        Gpu("L4", "nvidia", "sm_89", 58, 99 * KIB),
        Gpu("T4", "nvidia", "sm_75", 40, 64 * KIB),
    )
}
