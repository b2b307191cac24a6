"""The shuffled layouts in which AMD's matrix kernels read weights and scales."""

import torch
from torch import Tensor

POISON = 0xFF
"""NaN as a scale, and in every byte of a float. It stands for uninitialised memory."""


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def shuffle_weight(codes: Tensor) -> Tensor:
    """Store each [n, k/2] matrix as tiles of 16 rows by 16 bytes. The shape stays."""
    tiles = codes.reshape(-1, 16, codes.shape[-1] // 16, 16)
    return tiles.transpose(1, 2).reshape(codes.shape)


def unshuffle_weight(codes: Tensor) -> Tensor:
    tiles = codes.reshape(-1, codes.shape[-1] // 16, 16, 16)
    return tiles.transpose(1, 2).reshape(codes.shape)


def shuffle_scales(scales: Tensor, padding: int = POISON) -> Tensor:
    """Pad [rows, columns] to multiples of 256 and 8, and store it as tiles of 32 by 8."""
    rows, columns = scales.shape
    shape = (round_up(rows, 256), round_up(columns, 8))
    padded = torch.full(shape, padding, dtype=torch.uint8, device=scales.device)
    padded[:rows, :columns] = scales
    tiles = padded.view(-1, 2, 16, shape[1] // 8, 2, 4)
    return tiles.permute(0, 3, 5, 2, 4, 1).reshape(shape)


def unshuffle_scales(shuffled: Tensor, rows: int, columns: int) -> Tensor:
    width = shuffled.shape[1]
    tiles = shuffled.reshape(-1, width // 8, 4, 16, 2, 2)
    return tiles.permute(0, 5, 3, 1, 4, 2).reshape(-1, width)[:rows, :columns]
