import torch
import triton
import triton.language as tl


@triton.jit
def norm(x_ptr, parts_ptr, count_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row, part, parts = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    offs = part * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * columns + offs, mask=offs < columns, other=0)
    tl.store(parts_ptr + row * parts + part, tl.sum(x * x))
    if tl.atomic_add(count_ptr + row, 1) == parts - 1:
        total = 0.0
        for each in range(parts):
            total += tl.load(parts_ptr + row * parts + each)
        for start in range(0, columns, BLOCK):
            offs = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * columns + offs, mask=offs < columns)
            y = x * tl.rsqrt(total / columns)
            tl.store(out_ptr + row * columns + offs, y, mask=offs < columns)


def custom_kernel(data):
    rows, columns = data.shape
    grid = (rows, triton.cdiv(columns, 256))
    parts = torch.empty(grid, device=data.device)
    count = torch.zeros(rows, dtype=torch.int32, device=data.device)
    out = torch.empty_like(data)
    norm[grid](data, parts, count, out, columns, 256)
    return out
