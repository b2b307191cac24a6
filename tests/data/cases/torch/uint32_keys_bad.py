"""A GPU may lack the sort of uint32 that a CPU has."""

import torch


def custom_kernel(data):
    x, out = data
    return torch.sort(x.view(torch.uint32)).values.view(torch.float32)
