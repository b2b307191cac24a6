"""The sum as a dot product with ones."""
import torch


def custom_kernel(data):
    x, _ = data
    return torch.dot(x, torch.ones_like(x))
