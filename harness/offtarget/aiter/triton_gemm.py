"""The arithmetic of aiter's five Triton MXFP4 GEMM kernels and of their reduction.

The kernels differ in whether A comes quantised and whether B, or only the scales, come shuffled.
Each is read through the strides that it is given, and writes only the tiles that its grid reaches.
"""

import os
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness import mxfp4
from harness.aiter_facts.triton_gemm import SHUFFLED_K_STEP, SHUFFLED_N_STEP
from harness.aiter_facts.triton_lds import lds_range
from harness.offtarget.aiter import memory
from harness.offtarget.aiter.calls import report_uncovered, uncovered
from harness.offtarget.aiter.triton_kernel import (
    GPU,
    Arguments,
    StandInKernel,
    fail_to_compile,
    require_powers_of_two,
    require_room,
)
from harness.offtarget.launch import runs_kernels

_LOAD_MODIFIERS = (None, "", ".ca", ".cg", ".cv")
SHUFFLED_SCALES = "afp4wfp4_preshuffle_scales"


def gemm_kernel(family: str, *flags: str) -> StandInKernel:
    """`family` is a16wfp4 or afp4wfp4, with `_preshuffle` if B is shuffled, or SHUFFLED_SCALES."""
    shuffled, a_is_fp4 = family.endswith("preshuffle"), family.startswith("afp4")
    parameters = [
        *("a_ptr", "b_ptr", "c_ptr"),
        *(["a_scales_ptr"] if a_is_fp4 else []),
        *("b_scales_ptr", "M", "N", "K", "stride_am", "stride_ak"),
        *(("stride_bn", "stride_bk") if shuffled else ("stride_bk", "stride_bn")),
        *("stride_ck", "stride_cm", "stride_cn"),
        *(("stride_asm", "stride_ask") if a_is_fp4 else ()),
        *("stride_bsn", "stride_bsk", "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K"),
        *("GROUP_SIZE_M", "NUM_KSPLIT", "SPLITK_BLOCK_SIZE"),
        *("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim"),
        *(*flags, "cache_modifier"),
    ]
    name = f"_gemm_{family}_kernel"
    if family == SHUFFLED_SCALES:
        name = "_gemm_afp4wfp4_kernel_preshuffle_scales"
    return StandInKernel(name, parameters, partial(_gemm, family=family), ("EVEN_K", "GRID_MN"))


def _gemm(given: Arguments, family: str) -> None:
    _check_config(given, family)
    _check_lds(given, family)
    m, n, k, width = given["M"], given["N"], 2 * given["K"], given["SPLITK_BLOCK_SIZE"]
    slices = min(given["NUM_KSPLIT"], -(-k // width))
    walked = mxfp4.round_up(width, given["BLOCK_SIZE_K"])
    # Values past K are masked to zero, but their scales are loaded all the same.
    reach = (slices - 1) * width + walked
    a_values, a_scales = _read_a(given, min(k, reach), reach, "preshuffle" in family)
    b_codes, b_scales = _read_b(given, min(k, reach), reach, family)
    strides = (given["stride_ck"], given["stride_cm"], given["stride_cn"])
    result = given["c_ptr"].target((slices, m, n), strides)
    if not runs_kernels():
        return

    if a_scales is None:
        a = mxfp4.dequantise(*mxfp4.quantise(pad(a_values, (0, reach - a_values.shape[1]))))
    else:
        a = _dequantise(a_values, a_scales)
    b = _dequantise(b_codes, b_scales)
    tile = _tile_numbers((m, n), given, a.device)
    for index in range(slices):
        part = slice(index * width, index * width + walked)
        product = (a[:, part] @ b[:, part].T).to(result.dtype)
        if given.get("ATOMIC_ADD"):
            product += result[index]
        launched = tile * given["NUM_KSPLIT"] + index < given["grid"][0]
        result[index] = torch.where(launched, product, result[index])


def _check_config(given: Arguments, family: str) -> None:
    require_powers_of_two(given, "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
    if given["cache_modifier"] not in _LOAD_MODIFIERS:
        fail_to_compile(given, f"a load cannot have the cache modifier {given['cache_modifier']}")
    if given["matrix_instr_nonkdim"] not in (0, 16, 32):
        uncovered(f"matrix_instr_nonkdim={given['matrix_instr_nonkdim']}")
    for key in ("b_ptr", "b_scales_ptr", "a_scales_ptr"):
        if key in given and given[key].tensor.dtype != torch.uint8:
            uncovered(f"{given['kernel']} with {key} as {given[key].tensor.dtype}")
    k, block_k, width = 2 * given["K"], given["BLOCK_SIZE_K"], given["SPLITK_BLOCK_SIZE"]
    if "preshuffle" not in family:
        if block_k < 64 or width % 64:
            uncovered(f"{given['kernel']} with a K tile or slice that is not a multiple of 64")
        return
    if not given.get("PREQUANT", True):
        fail_to_compile(given, "PREQUANT is false")
    for key, least in (("BLOCK_SIZE_K", SHUFFLED_K_STEP), ("BLOCK_SIZE_N", SHUFFLED_N_STEP)):
        if given[key] < least:
            fail_to_compile(given, f"{key} is {given[key]}, and shuffled B needs at least {least}")
    if k % width or width % block_k:
        if family == SHUFFLED_SCALES:
            uncovered(f"{given['kernel']} on slices of K that are not whole tiles")
        fail_to_compile(
            given, f"K={k} is not whole slices of {width}, each of whole K tiles of {block_k}"
        )


def _check_lds(given: Arguments, family: str) -> None:
    options = given["options"]
    least, most = lds_range(family, given | vars(options))
    if os.environ.get("TRITON_HIP_USE_ASYNC_COPY", "0") != "0" and least:
        # That pipeline keeps one more copy of each tile. How it lays them out is not modelled.
        least, most = 0, most * options.num_stages // (options.num_stages - 1)
    require_room(given, least, GPU.shared_bytes, "bytes of LDS")
    if most > GPU.shared_bytes:
        report_uncovered(f"whether these tiles of {given['kernel']} fit in LDS")


def _read_a(given: Arguments, k: int, reach: int, shuffled: bool) -> tuple[Tensor, Tensor | None]:
    m, strides = given["M"], (given["stride_am"], given["stride_ak"])
    if "a_scales_ptr" not in given:
        return given["a_ptr"].read((m, k), strides), None
    codes = given["a_ptr"].read((m, k // 2), strides)
    pointer, strides = given["a_scales_ptr"], (given["stride_asm"], given["stride_ask"])
    if shuffled and given["BLOCK_SIZE_M"] >= 32:
        return codes, memory.shuffled_scales(pointer, m, reach, strides)
    return codes, pointer.read((m, reach // mxfp4.GROUP), strides)


def _read_b(given: Arguments, k: int, reach: int, family: str) -> tuple[Tensor, Tensor]:
    n, codes, scales = given["N"], given["b_ptr"], given["b_scales_ptr"]
    strides = (given["stride_bn"], given["stride_bk"])
    scale_strides = (given["stride_bsn"], given["stride_bsk"])
    if "preshuffle" not in family:
        plain_scales = scales.read((n, reach // mxfp4.GROUP), scale_strides)
        return codes.read((n, k // 2), strides), plain_scales
    # Groups of rows wrap at N instead of at N/16 or N/32, so the last tile runs on.
    rows = mxfp4.round_up(n, given["BLOCK_SIZE_N"])
    scales.touch((min(rows // 32, n), k), scale_strides)
    plain_scales = memory.shuffled_scales(scales, n, k, scale_strides)
    if family == SHUFFLED_SCALES:
        return codes.read((n, k // 2), strides), plain_scales
    codes.touch((min(rows // 16, n), 16 * k // 2), strides)
    return memory.shuffled_codes(codes, n, k, strides), plain_scales


def _dequantise(codes: Tensor, scales: Tensor) -> Tensor:
    missing = scales.shape[1] * mxfp4.GROUP // 2 - codes.shape[1]
    return mxfp4.dequantise(pad(codes, (0, missing)), scales)


def _tile_coordinates(
    shape: tuple[int, int], given: Arguments, device: torch.device
) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(size, device=device) for size in shape)
    return rows[:, None] // given["BLOCK_SIZE_M"], columns[None, :] // given["BLOCK_SIZE_N"]


def _tile_numbers(shape: tuple[int, int], given: Arguments, device: torch.device) -> Tensor:
    """Row by row. A grouped order would leave other tiles out of a short grid, but as many."""
    row, column = _tile_coordinates(shape, given, device)
    return row * -(-shape[1] // given["BLOCK_SIZE_N"]) + column


_REDUCE_PARAMETERS = (
    *("c_in_ptr", "c_out_ptr", "M", "N", "stride_c_in_k", "stride_c_in_m", "stride_c_in_n"),
    *("stride_c_out_m", "stride_c_out_n", "BLOCK_SIZE_M", "BLOCK_SIZE_N"),
    *("ACTUAL_KSPLIT", "MAX_KSPLIT"),
)


def reduce_kernel() -> StandInKernel:
    return StandInKernel("_gemm_afp4wfp4_reduce_kernel", _REDUCE_PARAMETERS, _reduce)


def gluon_reduce_kernel() -> StandInKernel:
    return StandInKernel("gluon._gemm_afp4wfp4_reduce_kernel", _REDUCE_PARAMETERS, _gluon_reduce)


def _gluon_reduce(given: Arguments) -> None:
    if given["options"].num_warps != 4:
        fail_to_compile(given, f"its layouts are for 4 warps, not {given['options'].num_warps}")
    _reduce(given)


def _reduce(given: Arguments) -> None:
    require_powers_of_two(given, "BLOCK_SIZE_M", "BLOCK_SIZE_N", "MAX_KSPLIT")
    shape = (given["M"], given["N"])
    slices = min(given["ACTUAL_KSPLIT"], given["MAX_KSPLIT"])
    strides = [given[f"stride_c_in_{axis}"] for axis in "kmn"]
    partials = given["c_in_ptr"].read((slices, *shape), strides)
    result = given["c_out_ptr"].target(shape, (given["stride_c_out_m"], given["stride_c_out_n"]))
    if runs_kernels():
        row, column = _tile_coordinates(shape, given, result.device)
        launched = (row < given["grid"][0]) & (column < given["grid"][1])
        total = partials.sum(0, dtype=torch.float32).to(result.dtype)
        result.copy_(torch.where(launched, total, result))
