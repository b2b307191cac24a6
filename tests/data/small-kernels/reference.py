import torch
from torch.nn.functional import pad

from task import input_t, output_t

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

WRONG = {
    "write_past_end": "write-outside-tensor",
    "write_before_start": "write-outside-tensor",
    "read_past_end": "read-outside-tensor-used",
    "read_far_away": "read-far-outside-tensor",
    "misaligned_vector": "misaligned-access",
    "no_barrier": "race",
    "no_barrier_before_reuse": "race",
    "dynamic_too_small": "write-outside-tensor",
    "shared_unset": "read-unset-used",
    "shared_counter_without_atomic": "race",
    "async_copy_without_wait": "mismatch",
    "shuffle_from_ended_lane": "read-unset-used",
    "warp_swap_without_sync": "race",
    "barrier_in_a_branch": "divergent-barrier",
    "sum_without_atomic": "race",
    "first_block_clears": "race",
    "last_block_adds_without_fence": "race",
    "failed_assertion": "kernel-trap",
    "past_launch_bounds": "cuda-launch",
    "block_too_large": "cuda-launch",
    "grid_too_tall": "grid-too-large",
    "much_shared_unasked": "cuda-launch",
    "unset_allocation": "read-unset",
    "memset_past_end": "write-outside-tensor",
    "host_array": "wrong-side-pointer",
    "host_reads_gpu_memory": "wrong-side-pointer",
    "mma_with_swapped_registers": "mismatch",
    "mma_after_lanes_have_left": "divergent-barrier",
    "ldmatrix_misaligned": "misaligned-access",
    "ldmatrix_without_barrier": "race",
    "wmma_padded_by_four": "misaligned-access",
    "wmma_store_past_end": "write-outside-tensor",
    "wgmma_without_proxy_fence": "race",
    "wgmma_without_barrier": "race",
    "wgmma_stage_reused_early": "race",
    "wgmma_without_swizzle": "mismatch",
    "wgmma_in_a_small_block": "illegal-operation",
    "wgmma_in_two_warps": "illegal-operation",
}
NOT_MODELLED = {
    "asks_for_its_sm": "%smid",
    "wave_swap_without_barrier": "lockstep",
    "assembly": "v_add_f32",
    "fp8_product": "mfma.scale",
}


def reversed_by(width):
    return lambda x: x.view(-1, width).flip(1)


def first(*values):
    return pad(torch.cat([value.view(-1) for value in values]), (0, 1024))[:1024]


def spread(x, width, reduce=torch.sum):
    return reduce(x.view(-1, width), 1).repeat_interleave(width)


def votes(x):
    counts = spread(x > 0, 32) + 10000 * spread(x > 2, 256)
    return counts + 100 * spread(x > 2, 32, torch.any) + 1000 * spread(x > -2, 32, torch.all)


def match_and_reduce(x):
    positive = spread(x > 0, 32)
    return torch.where(x > 0, positive, 32 - positive) + 100 * positive


def library_functions(x):
    terms = 2 * x.exp() + (x.abs() + 1).log() + x.sin() + x.tanh() + (x * x + 1).rsqrt()
    return terms + x.erf() + 2**x + x.floor()


def integers(x):
    def one(v, t):
        quotient = int(v / (t % 7 + 1))
        division = quotient + v - quotient * (t % 7 + 1)
        bits = 32 - (t + 1).bit_length() + (t & -t).bit_length() + int(f"{t:08b}"[::-1], 2)
        return (
            division + (v >> 3) + abs(v) + bits + v % 256 + (v >> 2) + 3 * (t % 128) + 5
        ) % 2**32

    return torch.tensor([one(v, i % 256) for i, v in enumerate((x * 1000).int().tolist())])


def half_pairs(x):
    pair = x.half().double()
    return torch.maximum((pair * pair + pair).half(), -x.half())


def fp8(x):
    return (x * 200).clamp(-448, 448).to(torch.float8_e4m3fn).float() + x.to(
        torch.float8_e5m2
    ).float()


def fp8_codes(x):
    kinds = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
    values = torch.cat([torch.arange(256).byte().view(kind).float() * 1024 for kind in kinds])
    return values.where(~values.isnan(), 3.3)


def fp4(x):
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    return x.sign() * values[(x.abs()[..., None] * 3 - values).abs().argmin(-1)]


def fp4_product(size):
    def product(x):
        row, k = torch.arange(size)[:, None], torch.arange(2048 // size)
        a = fp4(x[(row * 64 + k) % 1024]) * 2.0 ** (row % 3 + k // 32)
        b = fp4(x[(row * 7 + k * 3) % 1024]) * 2.0 ** -(row % 2)
        return first((a @ b.T + 1).flatten())

    return product


def two_products(x):
    a = (2 * x).round().view(64, 16)
    return a @ (a[:16] + a[16:32]).T


COPIES = "copy ragged_copy vector_copy local_array return_before_barrier within_launch_bounds"
RIGHT = {
    **dict.fromkeys([*COPIES.split(), "asks_about_the_gpu", "grid_barrier"], torch.clone),
    **dict.fromkeys(["reverse", "dynamic_reverse", "async_copy", "much_shared"], reversed_by(256)),
    **dict.fromkeys(["atomic_sum", "last_block_adds", "device_sum"], lambda x: first(x.sum())),
    "two_dimensions": lambda x: x.view(32, 32).T,
    "shared_counter": lambda x: spread(x > 0, 1024),
    "all_write_one_value": lambda x: x[0].expand(1024),
    "neighbouring_bytes": lambda x: x[::4].sign().repeat_interleave(4),
    "butterfly": lambda x: spread(x, 32),
    "scan_by_eights": lambda x: x.view(-1, 8).cumsum(1),
    "votes": votes,
    "block_sums": lambda x: first(x.view(4, 256).sum(1)),
    "device_scan": lambda x: x.cumsum(0),
    "wave_butterfly": lambda x: spread(x, 64),
    "wave_votes": lambda x: spread(x > 0, 64),
    "lanes_meet_after_a_branch": lambda x: 2 * spread(x > 0, 64) * (x > 0) + 128,
    "row_shift": lambda x: pad(x.view(-1, 16), (1, -1)),
    "fp4_product_32": fp4_product(32),
    "fp4_product_16": fp4_product(16),
    "match_and_reduce": match_and_reduce,
    "tiles_of_a_group": lambda x: x[3::16].repeat_interleave(16),
    "volatile_tail": lambda x: first(x.view(16, 64).sum(1)),
    "warp_swap": reversed_by(32),
    "maximum_by_swapping": lambda x: first(x.max()),
    "library_functions": library_functions,
    "integers": integers,
    "half_pairs": half_pairs,
    "bfloat16": lambda x: x.bfloat16() * 3,
    "fp8": fp8,
    "fp8_codes": fp8_codes,
    **dict.fromkeys(["fp4", "fp4_header"], fp4),
    "function_call": lambda x: 2 * x + torch.arange(1024) % 3,
    "copies_and_constants": lambda x: pad((x * x[0])[2:], (2, 0)),
}
# What a wrong kernel means to give, where it is not a copy.
MEANT = {
    **dict.fromkeys(
        ["no_barrier", "no_barrier_before_reuse", "dynamic_too_small"], reversed_by(256)
    ),
    **dict.fromkeys(["shared_unset", "async_copy_without_wait"], reversed_by(256)),
    **dict.fromkeys(["sum_without_atomic", "first_block_clears"], RIGHT["atomic_sum"]),
    "last_block_adds_without_fence": RIGHT["atomic_sum"],
    "shared_counter_without_atomic": RIGHT["shared_counter"],
    "shuffle_from_ended_lane": lambda x: first(x[:20].sum()),
    "warp_swap_without_sync": reversed_by(32),
}


def generate_input(kernel: str, seed: int) -> input_t:
    return kernel, torch.randn(1024, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def ref_kernel(data: input_t) -> output_t:
    kernel, x = data
    usual = two_products if "mma_" in kernel or "ldmatrix" in kernel else torch.clone
    return (RIGHT | MEANT).get(kernel, usual)(x.cpu()).float().flatten().to(x.device)


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    try:
        torch.testing.assert_close(output, ref_kernel(data), rtol=1e-5, atol=1e-4)
    except AssertionError as difference:
        return False, str(difference)
    return True, ""
