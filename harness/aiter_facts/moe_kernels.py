"""aiter's fp4 stage kernels for shuffled weights, by short name.

A CK kernel is `THREADSxMxN`, and a FlyDSL one `flydsl-MxN-MODE`.
"""

from dataclasses import dataclass

CKTILE_BLOCK_SIZES = (16, 32, 64)


@dataclass(frozen=True)
class StageKernel:
    name: str
    """As aiter's tuned table spells it."""
    block_m: int


def _ck(stage: int, tile: str) -> StageKernel:
    threads, block_m, _ = tile.split("x")
    start = f"moe_ck2stages_gemm{stage}_{tile}x128_1x{int(threads) // 64}"
    if stage == 1:
        middle = "MulABScaleShuffled_v3_Nswizzle0_Quant3_MulRoutedWeight0_silu"
    else:
        pipeline = "v1" if tile == "64x32x32" else "v3"
        middle = f"MulABScaleExpertWeightShuffled_{pipeline}_Nswizzle0_Quant3_MulRoutedWeight1"
    return StageKernel(f"{start}_{middle}_FP4X2_FP4X2_B16", int(block_m))


_WIDE_TILES = ("256x32x128", "256x64x128", "256x128x128")
STAGE1 = {tile: _ck(1, tile) for tile in ("64x32x32", *_WIDE_TILES)}
CK_STAGE2 = {tile: _ck(2, tile) for tile in ("64x32x32", "64x64x128", "64x128x128", *_WIDE_TILES)}
FLYDSL_STAGE2 = {
    f"flydsl-{m}x{n}-{mode}": StageKernel(f"flydsl_moe2_afp4_wfp4_bf16_t{m}x{n}x256_{mode}", m)
    for m in (32, 64)
    for n in (128, 256)
    for mode in ("atomic", "reduce")
}
STAGE2 = CK_STAGE2 | FLYDSL_STAGE2


def unnamed_kernel(stage: int, block_m: int, inter: int) -> str:
    """The CK kernel that runs when a row names none."""
    if stage == 1:
        return "64x32x32" if block_m == 32 else f"256x{block_m}x128"
    if inter > 256:
        return f"256x{block_m}x128"
    return "64x32x32" if block_m == 32 else f"64x{block_m}x128"


def cktile_block_m(tokens: int) -> int:
    """The block of a split, whatever the tuned row says."""
    return 16 if tokens < 2048 else 32 if tokens < 16384 else 64
