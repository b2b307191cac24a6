import torch

from task import input_t, output_t

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def generate_input(rows: int, columns: int, seed: int) -> input_t:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(rows, columns, generator=generator).to(DEVICE)


def ref_kernel(data: input_t) -> output_t:
    return data * data.square().mean(1, keepdim=True).rsqrt()


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    try:
        torch.testing.assert_close(output, ref_kernel(data), rtol=1e-4, atol=1e-4)
    except AssertionError as difference:
        return False, str(difference)
    return True, ""
