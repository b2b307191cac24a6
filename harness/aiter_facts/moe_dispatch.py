"""How aiter chooses its MoE kernels for a shape on an MI355X, as of commit f3be04a.

The choice sets the arithmetic too: with a split above 1, activations are not quantised.
"""

from dataclasses import dataclass

from harness.cases import Case

COMPUTE_UNITS = 256
BLOCK_SIZES = (32, 64, 128)
K_TILE = 256
"""A slice of a split must be a whole number of these."""
FUSED_QUANTISER_TOKENS = 1024
"""A larger batch goes through aiter's HIP quantiser, which rounds differently."""


@dataclass(frozen=True)
class Layer:
    """A shape as aiter's tuned table knows it."""

    tokens: int
    """The batch size after `padded_tokens`."""
    hidden: int
    inter: int
    experts: int
    topk: int

    @classmethod
    def of(cls, case: Case) -> "Layer":
        shared = case["nsharedexperts"]
        return cls(
            padded_tokens(case["bs"]),
            case["dhidden"],
            case["dexpert"],
            case["nroutedexperts"] + shared,
            case["nexpertspertoken"] + shared,
        )


@dataclass(frozen=True)
class Choice:
    """Stage kernels go by their short names. None leaves one to the rule for `block_m`."""

    block_m: int
    split: int = 0
    stage1: str | None = None
    stage2: str | None = None


# aiter's only fp4 rows are for DeepSeek-V3's layer. Each has the time that aiter lists, in µs,
# which decides between rows of the same key when tables are merged.
SHIPPED_ROWS = {
    Layer(tokens, 7168, 256, 257, 9): (Choice(block_m, 0, stage1, stage2), microseconds)
    for tokens, block_m, stage1, stage2, microseconds in (
        (1, 32, "64x32x32", "64x32x32", 30.7431),
        (2, 32, "64x32x32", "64x32x32", 32.3089),
        (4, 32, "64x32x32", "64x32x32", 42.6838),
        (8, 32, "64x32x32", "64x32x32", 49.6932),
        (16, 32, "64x32x32", "64x32x32", 68.7036),
        (32, 32, "64x32x32", "64x32x32", 101.4993),
        (64, 32, "256x32x128", "64x32x32", 126.4852),
        (128, 32, "256x32x128", "64x32x32", 139.8588),
        (256, 32, "64x32x32", "64x32x32", 155.7801),
        (512, 32, "64x32x32", "64x32x32", 167.9011),
        (1024, 32, "64x32x32", "64x32x32", 236.4649),
        (2048, 128, "256x128x128", "64x128x128", 373.0816),
        (16384, 64, "256x64x128", "flydsl-64x256-reduce", 1953.973),
    )
}


def padded_tokens(tokens: int) -> int:
    if tokens < 1024:
        return 1 << max(tokens - 1, 0).bit_length()
    return 1024 if tokens < 2048 else 2048 if tokens < 16384 else 16384


def untuned_block_m(tokens: int, topk: int, experts: int, inter: int, units: int) -> int:
    """The block that takes the fewest rounds of workgroups, then leaves the fewest units idle."""

    def cost(block: int) -> tuple[int, int]:
        slots = tokens * topk + experts * block - topk
        groups = -(-inter // 128) * (slots + block - 1) // block
        return -(-groups // units), units - groups % units

    return min(BLOCK_SIZES, key=cost)


def untuned_split(tokens: int, topk: int, experts: int, inter: int, hidden: int, units: int) -> int:
    """The most slices that idle units can take, when there is at most one row an expert."""
    groups = tokens * topk * -(-inter // 128)
    if tokens * topk > experts or groups >= units:
        return 0
    return max((split for split in splits(hidden) if split <= -(-units // groups)), default=0)


def splits(hidden: int) -> list[int]:
    """Each split above 1 that cuts the hidden size into whole K tiles."""
    return [split for split in range(2, hidden // K_TILE + 1) if hidden % (K_TILE * split) == 0]


def default_choice(layer: Layer) -> Choice:
    """What an untouched aiter runs."""
    if layer in SHIPPED_ROWS:
        return SHIPPED_ROWS[layer][0]
    sizes = (layer.tokens, layer.topk, layer.experts, layer.inter)
    return Choice(
        untuned_block_m(*sizes, COMPUTE_UNITS), untuned_split(*sizes, layer.hidden, COMPUTE_UNITS)
    )
