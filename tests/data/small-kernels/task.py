import torch

input_t = tuple[str, torch.Tensor]
output_t = torch.Tensor
