"""What is right only by luck: false hints, far reads, reused kernels and autotuning."""

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import trace
from harness.gpus import GPUS
from tests.offtarget.triton.judging import ints, judged
from tests.patched import findings, line_of, patched


@triton.jit
def gathers(indices, x, out, HINT: tl.constexpr, GROUP: tl.constexpr):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    at = tl.load(indices + i)
    if HINT == "multiple_of":
        at = tl.multiple_of(at, GROUP)
    elif HINT == "max_contiguous":
        at = tl.max_contiguous(at, GROUP)
    elif HINT == "max_constancy":
        at = tl.max_constancy(at, GROUP)
    else:
        tl.assume(tl.min(at) >= 8)
    tl.store(out + i, tl.load(x + at))


@patched()
def test_a_hint_passes_until_one_lane_belies_it():
    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(
        st.sampled_from(["multiple_of", "max_contiguous", "max_constancy", "assume"]),
        st.sampled_from([2, 8]),
        st.integers(0, 31),
        st.randoms(use_true_random=False),
    )
    def check(hint, group, lane, random):
        starts = torch.tensor([random.randrange(1, 9) * 8 for _ in range(32 // group)])
        indices = (starts[:, None] + torch.arange(group) * (hint != "max_constancy")).flatten()
        gathers[(2,)](indices, ints(128), ints(32), hint, group)
        assert not findings()
        indices[lane] = 3
        gathers[(2,)](indices, ints(128), ints(32), hint, group)
        message = findings()["triton-false-hint"]
        assert message.startswith(f"{line_of(gathers, f'tl.{hint}')}: tl.{hint} is false")
        assert f"program {lane // 16}" in message

    check()


@triton.jit
def usual_hints(x, stride, M):
    start = tl.multiple_of(tl.program_id(0) * 8, 8)
    rows = tl.max_contiguous(tl.multiple_of((start + tl.arange(0, 8)) % M, 8), 8)
    columns = tl.max_contiguous(tl.multiple_of(tl.arange(0, 8), 16), 16)
    base = tl.multiple_of(x + start * stride * 4, 512)
    pointers = tl.multiple_of(x + rows[:, None] * stride + columns[None, :], (16, 16))
    tl.store(tl.max_contiguous(pointers, (1, 8)), tl.load(base) * 0)


@patched()
def test_hints_on_pointers_count_bytes_along_the_contiguous_axis():
    x = torch.zeros(4096)
    usual_hints[(2,)](x, 12, 16)
    assert not findings()
    for arguments in ((x, 10, 16), (x[1:], 12, 16), (x[4:], 12, 16), (x, 12, 12)):
        usual_hints[(2,)](*arguments)
        assert "triton-false-hint" in findings()


@triton.jit
def peeks(x, out, distance, KEPT: tl.constexpr):
    ahead = tl.load(x + distance)
    tl.store(out, tl.where(distance == 0, ahead, 0) if KEPT else 0)


@patched()
def test_a_discarded_read_fails_only_far_outside_its_allocation():
    x, out = torch.zeros(4, dtype=torch.uint8), torch.zeros(1, dtype=torch.uint8)
    view = torch.zeros(4 << 20, dtype=torch.uint8)[:4]
    for tensor, distance, kept, code in (
        (x, 224 << 10, True, "read-outside-tensor"),
        (x, 2 << 20, True, "read-far-outside-tensor"),
        (x, -2 << 20, True, "read-far-outside-tensor"),
        (view, (4 << 20) + 1, True, "read-outside-tensor"),
        (x, 2 << 20, False, "read-outside-tensor"),
    ):
        peeks[(1,)](tensor, out, distance, kept)
        assert list(findings()) == [code]


@triton.jit
def fills(out, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 1, mask=i < count)


@patched()
def test_a_compiled_kernel_must_be_given_what_it_was_compiled_for():
    x = torch.zeros(64)
    trace.mode.execute = False
    huge = torch.empty(2**29, device="meta")
    for built, given_, words in (
        ((x, 16), (x[4:], 32), None),
        ((x[1:], 7), (x, 16), None),
        ((x, 7), (x, 1), None),
        ((x, 7), (x.view(torch.uint8), 7), None),
        ((x, 16), (x, 7), "count=7, but was compiled for a multiple of 16"),
        ((x, 1), (x, 7), "count=7, but was compiled for 1"),
        ((x, 7), (x, 2**31 + 1), "an integer of 32 bits"),
        ((x, 7), (x[1:], 7), "an aligned address"),
        ((x, 7), (x.half(), 7), "as torch.float16"),
        ((x, 7), (huge, 7), "32-bit offsets"),
    ):
        fills.warmup(*built, 8, grid=(1,))[(1, 1, 1)](*given_, 8)
        found = findings()
        assert words in found["triton-reused-kernel"] if words else not found


@patched(gpu="H100")
def test_a_grid_past_the_limit_raises_even_if_nothing_runs():
    trace.mode.execute = False
    fills[(70_000, 65_535)](ints(8), 7, 8)
    with pytest.raises(RuntimeError):
        fills[(1, 1, 65_536)](ints(8), 7, 8)
    assert "65,536 along z" in findings()["grid-too-large"]
    tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 8)], key=[])(fills)
    with pytest.raises(RuntimeError):
        tuned[lambda meta: (1, 800_000 // meta["BLOCK"])](ints(8), 7)
    assert "100,000 along y" in findings()["grid-too-large"]


@triton.jit
def split_sum(out, BLOCK: tl.constexpr, SPLIT: tl.constexpr, RACY: tl.constexpr):
    i = tl.arange(0, BLOCK)
    if SPLIT == 1:
        tl.store(out + i, 2.0)
    elif RACY:
        tl.store(out + i, tl.load(out + i) + 1)
    else:
        tl.atomic_add(out + i, 1.0)


@pytest.mark.parametrize(
    ("second", "reset", "code"),
    [
        ({"SPLIT": 2}, ["out"], None),
        ({"SPLIT": 2}, None, "mismatch"),
        ({"BLOCK": 4}, None, "mismatch"),
        ({"BLOCK": 16}, None, "write-outside-tensor"),
        ({"SPLIT": 2, "RACY": True}, ["out"], "race"),
    ],
)
@patched()
def test_every_config_that_could_win_is_judged(second, reset, code):
    first = {"BLOCK": 8, "SPLIT": 1, "RACY": False}
    configs = [triton.Config(first), triton.Config(first | second)]
    kernel = triton.autotune(configs, key=[], reset_to_zero=reset)(split_sum)

    def call():
        kernel[lambda meta: (meta["SPLIT"],)](out := torch.zeros(8))
        return out

    found = judged(call, 2)
    assert str(configs[1]) in found[code] if code else not found


@patched()
def test_configs_that_cannot_differ_here_are_run_once():
    configs = [triton.Config({"BLOCK": 8}, num_stages=stages) for stages in (1, 2)]
    configs.append(triton.Config({"BLOCK": 16}))
    triton.autotune(configs, key=[])(fills)[(1,)](ints(8), 7)
    assert list(trace.collect().untried_configs["fills"].values()) == [[str(configs[2])]]


@triton.jit
def counts(marks, out, BLOCK: tl.constexpr):
    tl.store(out, tl.sum(tl.load(marks + tl.arange(0, BLOCK))) / BLOCK)


@patched()
def test_two_kernels_whose_configs_must_agree_fail():
    configs = [triton.Config({"BLOCK": block}) for block in (4, 8)]
    first, second = (triton.autotune(configs, key=[])(kernel) for kernel in (fills, counts))

    def call():
        first[(1,)](marks := ints(8), 8)
        second[(1,)](marks, out := torch.empty(1))
        return out

    assert "for counts with the key" in judged(call, 1)["mismatch"]


@patched()
def test_a_winner_that_the_file_has_pinned_has_no_rivals():
    configs = [triton.Config({"BLOCK": block}) for block in (2, 8)]
    kernel = triton.autotune(configs, key=["count"])(fills)
    kernel.cache[7, "torch.int32"] = configs[1]
    kernel[(1,)](out := ints(8), 7)
    assert out.sum() == 7 and not trace.collect().untried_configs


@pytest.mark.parametrize(
    ("gpu", "warps", "registers", "shared", "blocks"),
    [
        ("T4", 1, 8, 4206, 15),
        ("T4", 1, 8, 8412, 7),
        ("A100", 2, 8, 7711, 19),
        ("L4", 1, 8, 0, 24),
        ("H100", 3, 47, 0, 13),
        ("H100", 5, 73, 0, 4),
        ("H100", 3, 112, 0, 5),
        ("B200", 6, 99, 0, 2),
    ],
)
def test_blocks_per_sm_is_what_cuda_occupancy_h_gives(gpu, warps, registers, shared, blocks):
    assert GPUS[gpu].blocks_per_sm(warps, registers, shared) == blocks
