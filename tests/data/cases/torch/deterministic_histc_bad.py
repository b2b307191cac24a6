"""On a GPU, histc of floats raises while deterministic algorithms are on."""

import torch
from utils import DeterministicContext


def custom_kernel(data):
    with DeterministicContext():
        x, out = data
        out[...] = torch.histc(x.float(), bins=256, min=0, max=256)
        return out
