"""aiter's assembly GEMM kernels for gfx950, how it chooses among them and how it launches one."""

import struct
from dataclasses import dataclass

from harness.gpus import GPUS

K_STEP = 256
N_STEP = 32
"""The kernels step K by 256 and store 32 columns at a time. Other shapes are unproven."""
BLOCK = (256, 1, 1)
FOLDER = "hsa/gfx950/f4gemm"
"""Under aiter's install folder. Each file holds one kernel."""


@dataclass(frozen=True)
class Tile:
    m: int
    n: int

    @classmethod
    def parse(cls, text: str) -> "Tile":
        return cls(*map(int, text.split("x")))

    def __str__(self) -> str:
        return f"{self.m}x{self.n}"

    @property
    def file_name(self) -> str:
        return f"f4gemm_bf16_per1x32Fp4_BpreShuffle_{self}.co"

    @property
    def kernel_name(self) -> str:
        symbol = self.file_name.removesuffix(".co")
        return f"_ZN5aiter{len(symbol)}{symbol}E"

    @property
    def argument_bytes(self) -> int:
        """Up to the end of the last argument that the kernel loads."""
        return _PLACES["log2_split" if self.splits_k else "b_scale_stride"][0] + 4

    @property
    def splits_k(self) -> bool:
        """Every other tile ignores `log2_k_split`."""
        return str(self) in ("256x256", "128x512")

    def suits(self, n: int) -> bool:
        return str(self) != "128x512" or n % self.n == 0

    def groups(self, m: int, n: int) -> int:
        return -(-m // self.m) * -(-n // self.n)

    def grid(self, m: int, n: int, k: int, log2_split: int) -> tuple[int, int, int]:
        return -(-n // self.n), -(-m // self.m), -(-k // slice_k(k, log2_split))


# The offset and type of each field of `KernelArgs`, in aiter's asm_gemm_a4w4.cu, that has an
# effect. By their disassembly, the preshuffled kernels load no other stride, and never use C.
_PLACES = {
    "out": (0x00, "Q"),
    "a": (0x20, "Q"),
    "b": (0x30, "Q"),
    "alpha": (0x40, "f"),
    "beta": (0x50, "f"),
    "out_stride": (0x80, "I"),
    "a_stride": (0xA0, "I"),
    "b_stride": (0xC0, "I"),
    "m": (0xE0, "I"),
    "n": (0xF0, "I"),
    "k": (0x100, "I"),
    "a_scale": (0x110, "Q"),
    "b_scale": (0x120, "Q"),
    "a_scale_stride": (0x130, "I"),
    "b_scale_stride": (0x150, "I"),
    "log2_split": (0x170, "I"),
}


@dataclass(frozen=True)
class Arguments:
    """A kernel's block of arguments. Strides count values, so those of A and B count fp4 codes."""

    out: int
    a: int
    b: int
    alpha: float
    beta: float
    out_stride: int
    a_stride: int
    b_stride: int
    m: int
    n: int
    k: int
    a_scale: int
    b_scale: int
    a_scale_stride: int
    b_scale_stride: int
    log2_split: int = 0

    @classmethod
    def read(cls, block: bytes, tile: Tile) -> "Arguments":
        loaded = {name: at for name, at in _PLACES.items() if at[0] < tile.argument_bytes}
        return cls(
            **{x: struct.unpack_from(kind, block, at)[0] for x, (at, kind) in loaded.items()}
        )


# The heuristic breaks ties by the order of a C++ hash map. This is that order under libstdc++.
_TILES_AS_VISITED = """
    96x640 96x384 96x256 96x128 64x896 224x128 128x384 160x256 96x512 160x384 32x128 128x256
    256x256 160x128 128x512 224x256 128x128 256x128 32x1024 64x384 32x512 32x640 32x768 32x896
    32x384 64x1024 32x256 64x128 192x256 64x256 192x128 64x512 64x640 64x768
"""
TILES = tuple(map(Tile.parse, _TILES_AS_VISITED.split()))
UNSHUFFLED_KERNEL = "_ZN5aiter44f4gemm_bf16_per1x32Fp4_noBpreShuffle_256x256E"
UNSHUFFLED_FILE = "f4gemm_bf16_per1x32Fp4_noBpreShuffle_256x256.co"


def slice_k(k: int, log2_split: int) -> int:
    """How much of K each part of a split takes."""
    return -(-(k >> log2_split) // K_STEP) * K_STEP


def heuristic_kernel(m: int, n: int, log2_split: int | None) -> tuple[Tile, int]:
    """The tile and log2 split that an empty kernel name stands for."""
    units = GPUS["MI355X"].compute_units
    chosen, rounds, idle, reuse = (TILES[0], 0), float("inf"), units, 1
    for tile in TILES:
        if not tile.suits(n) or (log2_split and not tile.splits_k):
            continue
        asked = range(1, 5) if log2_split is None else [log2_split]
        for split in asked if tile.splits_k else [0]:
            groups = tile.groups(m, n) << split
            its_rounds, its_idle = -(-groups // units), -groups % units
            its_reuse = tile.m * tile.n // (tile.m + tile.n)
            better_fit = its_idle < idle or its_reuse > reuse
            if its_rounds < rounds or (its_rounds == rounds and better_fit):
                chosen, rounds, idle, reuse = (tile, split), its_rounds, its_idle, its_reuse
    return chosen


def padded_m(m: int, n: int, level: int) -> int:
    if level == 0:
        step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
        return -(-m // step) * step
    if level == 1:
        return 8192 if m > 8192 and n > 4096 else 1 << max(m - 1, 0).bit_length()
    return m
