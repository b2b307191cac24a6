"""The GPUs that leaderboards name, with the limits and features of each."""

from dataclasses import dataclass
from typing import Literal

KIB = 1024
MOST_THREADS = 1024
"""In a block, on every one of them."""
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
class Card:
    """What a card says of itself. The H100's figures were read off one, the others published."""

    name: str
    memory_bytes: int
    l2_bytes: int
    bus_bits: int


_CARDS = {
    "MI355X": Card("AMD Instinct MI355X", 288 * 10**9, 4 << 20, 8192),
    "MI300": Card("AMD Instinct MI300X", 192 * 10**9, 4 << 20, 8192),
    "B200": Card("NVIDIA B200", 180 * 10**9, 126 << 20, 7680),
    "H100": Card(H100_SXM, 85_017_493_504, 50 << 20, 5120),
    "A100": Card("NVIDIA A100-SXM4-80GB", 80 * 10**9, 40 << 20, 5120),
    "L4": Card("NVIDIA L4", 24 * 10**9, 48 << 20, 192),
    "T4": Card("Tesla T4", 16 * 10**9, 4 << 20, 256),
}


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
    def card(self) -> Card:
        return _CARDS.get(self.name, _CARDS["H100"])

    @property
    def version(self) -> tuple[int, int]:
        """The compute capability, major and minor."""
        return divmod(int(self.arch[3:5] if self.vendor == "amd" else self.arch[3:]), 10)

    @property
    def wave_size(self) -> int:
        """Threads in a wave or a warp."""
        return 64 if self.vendor == "amd" else 32

    @property
    def has_tf32(self) -> bool:
        """Whether torch multiplies fp32 matrices in TF32 on it, where its flags allow."""
        return self.vendor == "nvidia" and self.arch != "sm_75"

    @property
    def has_clusters(self) -> bool:
        """Clusters of blocks came with Hopper, as did TMA."""
        return self.vendor == "nvidia" and self.version >= (9, 0)

    @property
    def threads_per_unit(self) -> int:
        return {"sm_75": 1024, "sm_89": 1536}.get(self.arch, 2048)

    @property
    def blocks_per_unit(self) -> int:
        return {"sm_75": 16, "sm_89": 24}.get(self.arch, 32)

    @property
    def registers_per_unit(self) -> int:
        return (128 if self.vendor == "amd" else 64) * KIB

    @property
    def reserved_shared_bytes(self) -> int:
        """What the driver keeps of each block's shared memory."""
        return KIB if self.vendor == "nvidia" and self.arch != "sm_75" else 0

    @property
    def persisting_l2_bytes(self) -> int:
        """The most L2 that can be set aside for chosen data, which came with Ampere."""
        return self.card.l2_bytes // 8 * 5 if self.has_tf32 else 0

    @property
    def access_window_bytes(self) -> int:
        """The most data that can be chosen for that."""
        return 128 * KIB * KIB if self.persisting_l2_bytes else 0

    @property
    def default_shared_bytes(self) -> int:
        """The shared memory that a block gets without asking for more."""
        return self.shared_bytes if self.vendor == "amd" else 48 * KIB

    def most_blocks_along(self, axis: int, threads: int) -> int:
        """Return a grid's limit on one axis, given the block's threads on that axis."""
        if self.vendor == "nvidia":
            return 65_535 if axis else 2**31 - 1
        # ROCm counts an axis in threads, in 32 bits. It reports 65,536 for y and z, but
        # launches more.
        return min(2**31 - 1, (2**32 - 1) // max(threads, 1))

    def blocks_per_sm(self, warps: int, registers: int, shared: int) -> int:
        """Return how many blocks an NVIDIA GPU's SM holds, by the rules of `cuda_occupancy.h`."""
        # An SM has four partitions of 16 Ki registers, and a warp takes from one, 256 at a time.
        by_registers = 16 * KIB // _round_up(max(registers, 1) * 32, 256) * 4 // warps
        reserved = self.reserved_shared_bytes
        each = _round_up(max(shared + reserved, 1), 128 if reserved else 256)
        by_shared = (self.shared_bytes + reserved) // each
        by_threads = self.threads_per_unit // 32 // warps
        return min(self.blocks_per_unit, by_threads, by_registers, by_shared)

    def resident_blocks(self, threads: int, registers: int, shared: int) -> int:
        """Return how many blocks the whole GPU holds at once."""
        waves = max(1, -(-threads // self.wave_size))
        if self.vendor == "nvidia":
            return self.compute_units * self.blocks_per_sm(waves, registers, shared)
        # A CU has four SIMDs, each with 512 registers a lane and room for eight waves.
        by_waves = 4 * min(8, 512 // _round_up(max(registers, 1), 8)) // waves
        return self.compute_units * min(by_waves, self.shared_bytes // max(shared, 1))


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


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
