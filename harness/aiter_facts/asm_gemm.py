"""aiter's assembly GEMM kernels for gfx950, and how it chooses among them."""

from dataclasses import dataclass

from harness.gpus import GPUS

K_STEP = 256
N_STEP = 32
"""The kernels step K by 256 and store 32 columns at a time. Other shapes are unproven."""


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
    def kernel_name(self) -> str:
        symbol = f"f4gemm_bf16_per1x32Fp4_BpreShuffle_{self}"
        return f"_ZN5aiter{len(symbol)}{symbol}E"

    @property
    def splits_k(self) -> bool:
        """Every other tile ignores `log2_k_split`."""
        return str(self) in ("256x256", "128x512")

    def suits(self, n: int) -> bool:
        return str(self) != "128x512" or n % self.n == 0

    def groups(self, m: int, n: int) -> int:
        return -(-m // self.m) * -(-n // self.n)


# The heuristic breaks ties by the order of a C++ hash map. This is that order under libstdc++.
_TILES_AS_VISITED = """
    96x640 96x384 96x256 96x128 64x896 224x128 128x384 160x256 96x512 160x384 32x128 128x256
    256x256 160x128 128x512 224x256 128x128 256x128 32x1024 64x384 32x512 32x640 32x768 32x896
    32x384 64x1024 32x256 64x128 192x256 64x256 192x128 64x512 64x640 64x768
"""
TILES = tuple(map(Tile.parse, _TILES_AS_VISITED.split()))
UNSHUFFLED_KERNEL = "_ZN5aiter44f4gemm_bf16_per1x32Fp4_noBpreShuffle_256x256E"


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
