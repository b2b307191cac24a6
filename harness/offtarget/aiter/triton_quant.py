"""The arithmetic of aiter's two Triton quantiser kernels, for submissions that launch them."""

import torch
from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.calls import uncovered
from harness.offtarget.aiter.moe_slots import Slots
from harness.offtarget.aiter.triton_kernel import Arguments, StandInKernel, require_powers_of_two
from harness.offtarget.launch import runs_kernels


def quant_kernel() -> StandInKernel:
    parameters = [
        *("x_ptr", "x_fp4_ptr", "bs_ptr"),
        *(f"stride_{tensor}_{axis}_in" for tensor in ("x", "x_fp4", "bs") for axis in "mn"),
        *("M", "N", "BLOCK_SIZE_M", "BLOCK_SIZE_N", "NUM_ITER", "NUM_STAGES"),
        *("MXFP4_QUANT_BLOCK_SIZE", "SCALING_MODE"),
    ]
    return StandInKernel("_dynamic_mxfp4_quant_kernel", parameters, _quantise, ("EVEN_M_N",))


def _quantise(given: Arguments) -> None:
    require_powers_of_two(given, "BLOCK_SIZE_M", "BLOCK_SIZE_N")
    _require_whole_groups(given, given["N"], given["BLOCK_SIZE_N"])
    m = min(given["M"], given["grid"][0] * given["BLOCK_SIZE_M"])
    n = min(given["N"], given["grid"][1] * given["BLOCK_SIZE_N"] * given["NUM_ITER"])

    def strides(tensor: str) -> list[int]:
        return [given[f"stride_{tensor}_{axis}_in"] for axis in "mn"]

    x = given["x_ptr"].read((m, n), strides("x"))
    codes = given["x_fp4_ptr"].target((m, n // 2), strides("x_fp4"))
    scales = given["bs_ptr"].target((m, n // mxfp4.GROUP), strides("bs"))
    if runs_kernels():
        codes[:], scales[:] = mxfp4.quantise(x, mxfp4.REFERENCE)


def sorting_quant_kernel() -> StandInKernel:
    parameters = [
        *("x_ptr", "x_fp4_ptr", "sorted_ids_ptr", "num_valid_ids_ptr"),
        *("blockscale_e8m0_sorted_ptr", "Mx", "Nx", "scaleNx"),
        *(f"stride_{tensor}_{axis}" for tensor in ("x", "x_fp4") for axis in "mn"),
        *(f"stride_o{axis}" for axis in "32104"),
        *("token_num", "M_i", "N_i", "MXFP4_QUANT_BLOCK_SIZE"),
        *("BLOCK_SIZE_Mx", "BLOCK_SIZE_M", "BLOCK_SIZE_N", "TOPK"),
    ]
    return StandInKernel("_fused_dynamic_mxfp4_quant_moe_sort_kernel", parameters, _quantise_sorted)


def _quantise_sorted(given: Arguments) -> None:
    """Its first programs write the codes, and each of the others a tile of sorted scales."""
    require_powers_of_two(given, "BLOCK_SIZE_Mx", "BLOCK_SIZE_M", "BLOCK_SIZE_N")
    m, n, groups = given["Mx"], given["Nx"], given["Nx"] // mxfp4.GROUP
    _require_whole_groups(given, n)
    if {given["scaleNx"], given["N_i"]} != {groups} or groups % (2 * given["BLOCK_SIZE_N"]):
        uncovered(f"{given['kernel']} on rows that are not whole tiles of scales")
    x = given["x_ptr"].read((m, n), (given["stride_x_m"], given["stride_x_n"]))
    strides = (given["stride_x_fp4_m"], given["stride_x_fp4_n"])
    codes = given["x_fp4_ptr"].target((m, n // 2), strides)
    if runs_kernels():
        codes[:], scales = mxfp4.quantise(x, mxfp4.MOE_ACTIVATIONS)
        _store_sorted(given, scales, given["grid"][0] - -(-m // given["BLOCK_SIZE_Mx"]) * groups)


def _store_sorted(given: Arguments, scales: Tensor, programs: int) -> None:
    rows, columns = given["BLOCK_SIZE_M"], given["BLOCK_SIZE_N"]
    valid = given["num_valid_ids_ptr"].tensor.flatten()
    tiles = (-(-int(valid[0]) // (2 * rows)), scales.shape[1] // (2 * columns))
    if programs < tiles[0] * tiles[1]:
        uncovered(f"{given['kernel']} on a grid that leaves tiles out")
    slots = Slots.read(
        given["sorted_ids_ptr"].read((int(valid[0]),), (1,)), valid, given["token_num"]
    )
    if (slots.rows(given["TOPK"]) >= len(scales)).any():
        uncovered(f"{given['kernel']} on slots whose rows lie past Mx")
    by_slot = scales.new_zeros((tiles[0] * 2 * rows, scales.shape[1]))
    by_slot[slots.positions] = scales[slots.rows(given["TOPK"])]
    # Each tile is cut in four, and the quarters are interleaved byte by byte.
    quarters = by_slot.view(tiles[0], 2, rows, tiles[1], 2, columns).permute(0, 3, 2, 5, 4, 1)
    strides = [given[f"stride_o{axis}"] for axis in "32014"]
    target = given["blockscale_e8m0_sorted_ptr"].target((*tiles, rows, columns, 4), strides)
    target.copy_(quarters.flatten(-2))


def _require_whole_groups(given: Arguments, *sizes: int) -> None:
    if given["MXFP4_QUANT_BLOCK_SIZE"] != mxfp4.GROUP or any(n % mxfp4.GROUP for n in sizes):
        uncovered(f"{given['kernel']} on anything but whole groups of 32")
    for key in ("x_fp4_ptr", "bs_ptr", "blockscale_e8m0_sorted_ptr"):
        if key in given and given[key].tensor.dtype != torch.uint8:
            uncovered(f"{given['kernel']} with {key} as {given[key].tensor.dtype}")
