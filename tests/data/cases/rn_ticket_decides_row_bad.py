import torch
import triton
import triton.language as tl


@triton.jit
def norm(x_ptr, out_ptr, count_ptr, columns, BLOCK: tl.constexpr):
    start = tl.program_id(0) * columns
    offs = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + start + offs, mask=offs < columns, other=0)
    y = x * tl.rsqrt(tl.sum(x * x) / columns)
    row = tl.atomic_add(count_ptr, 1)
    tl.store(out_ptr + row * columns + offs, y, mask=offs < columns)


def custom_kernel(data):
    rows, columns = data.shape
    out = torch.empty_like(data)
    count = torch.zeros(1, dtype=torch.int32, device=data.device)
    norm[(rows,)](data, out, count, columns, triton.next_power_of_2(columns))
    return out
