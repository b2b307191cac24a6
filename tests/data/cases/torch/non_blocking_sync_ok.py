"""The host reads a non_blocking copy after a synchronise."""
import torch


HOST = torch.zeros(1, dtype=torch.float64, pin_memory=True)


def custom_kernel(data):
    x, y = data
    HOST.copy_(x.double().sum(0, keepdim=True), non_blocking=True)
    torch.cuda.synchronize()
    return y.fill_(HOST.item())[0]
