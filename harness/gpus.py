"""The GPUs that leaderboards name."""

from dataclasses import dataclass
from typing import Literal

KIB = 1024
Vendor = Literal["amd", "nvidia"]
H100_SXM = "NVIDIA H100 80GB HBM3"
"""As the card names itself."""
BYTES_PER_S = {
    H100_SXM: 3.35e12,
    "NVIDIA H100 PCIe": 2e12,
    "NVIDIA H200": 4.8e12,
    "NVIDIA B200": 8e12,
    "NVIDIA A100-SXM4-80GB": 2.039e12,
    "NVIDIA A100 80GB PCIe": 1.935e12,
    "NVIDIA A100-SXM4-40GB": 1.555e12,
    "NVIDIA L4": 3e11,
    "Tesla T4": 3.2e11,
    "AMD Instinct MI300X": 5.3e12,
    "AMD Instinct MI355X": 8e12,
}
"""The published memory bandwidth, by the card's full name: one GPU comes with several memories."""


@dataclass(frozen=True)
class Rates:
    """The maker's published peaks."""

    bytes_per_s: float
    fp4_operations_per_s: float


@dataclass(frozen=True)
class Gpu:
    name: str
    vendor: Vendor
    arch: str
    compute_units: int
    shared_bytes: int
    """The most LDS or shared memory that one block may use."""
    rates: Rates | None = None

    @property
    def wave_size(self) -> int:
        """Threads in a wave or a warp."""
        return 64 if self.vendor == "amd" else 32

    @property
    def has_tf32(self) -> bool:
        """Whether torch multiplies fp32 matrices in TF32 on it, where its flags allow."""
        return self.vendor == "nvidia" and self.arch != "sm_75"


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("MI355X", "amd", "gfx950", 256, 160 * KIB, Rates(8e12, 10e15)),
        Gpu("MI300", "amd", "gfx942", 304, 64 * KIB),
        Gpu("B200", "nvidia", "sm_100", 148, 227 * KIB),
        Gpu("H100", "nvidia", "sm_90", 132, 227 * KIB),
        Gpu("A100", "nvidia", "sm_80", 108, 163 * KIB),
        Gpu("L4", "nvidia", "sm_89", 58, 99 * KIB),
        Gpu("T4", "nvidia", "sm_75", 40, 64 * KIB),
    )
}
# Runners that the leaderboard names for their owners.
GPUS |= dict.fromkeys(("NVIDIA", "B200_Nebius"), GPUS["B200"])


def nearest_gpu(name: str) -> Gpu:
    """Return the GPU of this name, or a similar one for a name such as `MI300x8`."""
    same_vendor = "MI355X" if name.startswith("MI") else "H100"
    return GPUS[next((known for known in GPUS if name.startswith(known)), same_vendor)]
