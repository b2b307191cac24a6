"""A launch gives the same bits and findings in batches as one program at a time."""

import contextvars
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

from harness import trace
from harness.emulate.tiles import Interpreter, batches
from tests.patched import patched

PROGRAMS = 300
LANES = 256


@triton.jit
def tiles(x, out, me, i):
    square = tl.load(x + me * 256 + i).reshape(16, 16)
    left, right = tl.split(tl.trans(square).reshape(16, 8, 2))
    rows = tl.arange(0, 16)
    mixed = tl.join(right, tl.cumsum(left, 0, reverse=True) + rows[:, None]).reshape(16, 16)
    picked = tl.gather(tl.sum(square, 0), (rows + me) % 16, 0)
    total = tl.dot(mixed, square) + picked[None, :] + tl.argmax(square, 1)[:, None] + tl.max(square)
    tl.store(out + me * 256 + i, tl.sort(total.reshape(256)) / (me + 1))


@triton.jit
def ways_apart(x, out, me, i):
    """Each program stores before it turns off, so a batch that splits must be undone."""
    at = out + tl.multiple_of(me * 256, 256) + i
    tl.store(at, tl.load(at) + 1)
    if me % 7 == 3:
        return
    for row in range(me, me + me % 3):
        tl.store(at, tl.load(at) + tl.load(x + row % 9 * 256 + i, i % 5 != me % 5, other=row))
    size = tl.abs(tl.load(x + me))
    while size > 0.5:
        size /= 2
    tl.store(at, tl.load(at) * size, i < me)


@triton.jit
def counts(x, out, me, i):
    bins = (tl.abs(tl.load(x + me * 256 + i)) * 3).to(tl.int32) % 16
    tl.atomic_add(out + tl.arange(0, 16), tl.histogram(bins, 16).to(tl.float32))
    tl.atomic_add(out + 16, tl.sum(bins) * 0.1)


@triton.jit
def strays(x, out, me, i):
    tl.store(out + me * 256 + 255 - i, tl.where(i < 9, tl.load(x + me * 256 + i + 1), 0))


@triton.jit
def looks_back(x, out, me, i):
    """Each program raises a flag, and then waits for that of the one before it."""
    tl.atomic_xchg(out + me, 100.0, sem="relaxed")
    while tl.load(out + me - 1, me > 0, other=100.0, volatile=True) != 100.0:
        pass


@triton.jit
def looks_ahead(x, out, me, i):
    tl.atomic_xchg(out + me, 100.0, sem="relaxed")
    while tl.load(out + me + 1, me < 299, other=100.0, volatile=True) != 100.0:
        pass


@triton.jit
def late_meeting(x, out, me, i):
    at = out + tl.where(me == 290, 0, me) * 256 + i
    tl.store(at, tl.load(at) + tl.load(x + me * 256 + i))


@triton.jit
def lanes_meet(x, out, me, i):
    tl.store(out + me * 256 + i, tl.load(out + me * 256 + 255 - i) + tl.load(x + i))


@triton.jit
def one_cell_for_all(x, out, me, i):
    tl.store(out, tl.load(x + me))


@triton.jit
def stores_and_adds(x, out, me, i):
    tl.store(out + me, 1.0)
    tl.atomic_add(out + me + 1, 2.0)


@triton.jit
def shares_tiles(x, out, me, i):
    """A product whose programs share rows and columns, with a ragged last step and a branch."""
    side = tl.arange(0, 16)
    rows, columns = me // 3 * 16 + side, me % 3 * 16 + side
    left, right = x + rows[:, None] * 40 + side[None, :], x + side[:, None] + columns[None, :] * 40
    total, extra, scale = tl.zeros((16, 16), tl.float32), tl.zeros((16, 16), tl.float32), 1.0
    for k in range(0, 40, 16):
        a = tl.load(left, (rows[:, None] < 1590) & (k + side[None, :] < 40), other=0.5)
        b = tl.load(right, k + side[:, None] < 40).to(tl.float16)
        total += tl.dot((a - tl.sum(a, 1)[:, None]).to(tl.float16), b)
        if me % 3 == 1:
            extra += tl.sigmoid(a)
            if me % 2 == 0:
                scale = tl.max(a)
        else:
            right += 1
        left, right = left + 16, right + 16
    tl.store(out + rows[:, None] + columns[None, :] * 1600, total * scale + extra)


@triton.jit
def in_blocks(x, out, me, i):
    """Its blocks hang over each edge of the tensors."""
    row, column = me // 3 * 16, me % 3 * 16
    block = tl.make_block_ptr(x, (1590, 44), (48, 1), (row - 3, 0), (16, 16), (1, 0))
    padded = tl.make_tensor_descriptor(x, [1595, 40], [48, 1], [16, 16], "nan")
    total = padded.load([row, column])
    total = tl.where(total == total, total, 7.0)
    for _ in range(2):
        if me % 2 == 0:
            block = tl.advance(block, (1, column))
        total += tl.load(block, boundary_check=(0, 1), padding_option="zero")
    tl.make_tensor_descriptor(out, [1599, 44], [48, 1], [16, 16]).store([row, column], total)


@triton.jit
def offsets_wrap(x, out, me, i):
    """Each part of the offset fits 32 bits. Their sum wraps round to a small one."""
    side = tl.arange(0, 16)
    at = (side * 16 + -(2**31))[:, None] + (side + me * 256 + -(2**31))[None, :]
    tl.store(out + at, tl.load(x + at))


@triton.jit
def stores_twice(x, out, me, i):
    tl.store(out + me * 256 + i, 1.0)
    if me % 5 == 0:
        return
    tl.store(out + me * 256 + i, tl.load(x + i))


@triton.jit
def corner_strays(x, out, me, i):
    side = tl.arange(0, 16)
    square = tl.load(x + me * 256 + side[:, None] * 16 + side[None, :] + 1)
    tl.store(out + me * 256 + i, tl.where(i < 255, square.reshape(256), 0))


@triton.jit
def last_stores_meet(x, out, me, i):
    tl.store(out + tl.where(me == 299, 0, me) * 256 + i, tl.load(x + me * 256 + i))


@triton.jit
def rows_overlap(x, out, me, i):
    side = tl.arange(0, 16)
    tl.store(out + me * 256 + side[:, None] * 15 + side[None, :], tl.load(x + i).reshape(16, 16))


@triton.jit
def branches_meet(x, out, me, i):
    if me % 2 == 0:
        tl.store(out + me * 256 + i, tl.load(x + i))
    else:
        tl.store(out + me * 256 + i, tl.load(out + (me - 1) * 256 + i))


@triton.jit
def kernel(x, out, BODY: tl.constexpr):
    BODY(x, out, tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.arange(0, 256))


def launch(*arguments):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    kernel[(PROGRAMS // 4, 4)](*arguments)


def outcome(body, fewest_programs):
    """Return the output, the trace, and whether the programs ran one at a time."""
    x, out = torch.randn(2, PROGRAMS * LANES, generator=torch.Generator().manual_seed(1)).cuda()
    x, out = x.clone(), out.clone()
    with (
        mock.patch.object(batches, "FEWEST_PROGRAMS", fewest_programs),
        mock.patch.object(Interpreter, "_run_each", autospec=True) as run_each,
    ):
        run_each.side_effect = RUN_EACH
        contextvars.copy_context().run(launch, x, out, globals()[body])
    return out, trace.collect(), run_each.called


RUN_EACH = Interpreter._run_each
STRAYING = ["strays", "corner_strays"]
BATCHED = [
    *("tiles", "ways_apart", "counts", "looks_back", "shares_tiles", "offsets_wrap"),
    *("in_blocks", "stores_twice", *STRAYING),
]
ONE_AT_A_TIME = [
    *("looks_ahead", "late_meeting", "lanes_meet", "one_cell_for_all", "stores_and_adds"),
    *("last_stores_meet", "rows_overlap", "branches_meet"),
]


@pytest.mark.parametrize("body", BATCHED + ONE_AT_A_TIME)
@patched(gpu="H100")
def test_batches_change_nothing_and_give_way_where_lanes_meet(body):
    out, seen, ran_each = outcome(body, batches.FEWEST_PROGRAMS)
    expected, seen_alone, _ = outcome(body, PROGRAMS + 1)
    assert ran_each == (body in ONE_AT_A_TIME)
    assert bool(seen.suspects) == (ran_each or body == "looks_back")
    assert torch.equal(out, expected)
    assert (seen.findings, seen.suspects) == (seen_alone.findings, seen_alone.suspects)
    assert [found.code for found in seen.findings] == ["read-outside-tensor"] * (body in STRAYING)
