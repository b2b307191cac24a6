# mypy: allow-untyped-defs
"""Helpers that turn a program's id into its tile, which submissions inline in their kernels."""

import triton
import triton.language as tl


@triton.jit
def remap_xcd(pid, GRID_MN, NUM_XCDS: tl.constexpr = 8):
    """Programs are dealt to the dies in turn. This gives each die a run of adjacent ids."""
    die = pid % NUM_XCDS
    run_start = die * (GRID_MN // NUM_XCDS) + tl.minimum(die, GRID_MN % NUM_XCDS)
    return run_start + pid // NUM_XCDS


@triton.jit
def pid_grid(pid, num_pid_m, num_pid_n, GROUP_SIZE_M: tl.constexpr = 1):
    """Walk bands of GROUP_SIZE_M rows of tiles, each band column by column."""
    if GROUP_SIZE_M == 1:
        row, column = pid // num_pid_n, pid % num_pid_n
    else:
        band_tiles = GROUP_SIZE_M * num_pid_n
        top = pid // band_tiles * GROUP_SIZE_M
        height = tl.minimum(GROUP_SIZE_M, num_pid_m - top)
        row, column = top + pid % height, pid % band_tiles // height
    return row, column


@triton.jit
def pid_grid_3d(pid, num_pid_m, num_pid_n, num_pid_k):
    """Rows change fastest, then columns, then slices of K."""
    rest = pid // num_pid_m
    return pid % num_pid_m, rest % num_pid_n, rest // num_pid_n % num_pid_k
