"""A plain fp4 _scaled_mm."""

import torch


def blocked(scales):
    return scales.permute(2, 4, 0, 1, 3, 5).reshape(-1)


def custom_kernel(data):
    a, b, _, _, sa, sb, c = data
    c[:, :, 0] = torch._scaled_mm(
        a[:, :, 0], b[:, :, 0].T, blocked(sa), blocked(sb), out_dtype=torch.float16
    )
    return c
