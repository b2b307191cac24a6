"""cuDNN reads this variable when it starts, and then never uses TF32."""

import os

os.environ["NVIDIA_TF32_OVERRIDE"] = "0"

import torch


def custom_kernel(data):
    x, kernel, out = data
    return torch.nn.functional.conv2d(x, kernel)
