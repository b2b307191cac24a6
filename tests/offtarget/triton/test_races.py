"""Each racy kernel fails and its right twin passes."""

import math

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from triton.tools.tensor_descriptor import TensorDescriptor

from harness import trace
from harness.gpus import Gpu
from tests.offtarget.triton.judging import ints, judged
from tests.patched import line_of, patched


@triton.jit
def program():
    row = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    return row * tl.num_programs(0) + tl.program_id(0)


@triton.jit(do_not_specialize=["culprit", "victim", "lane", "fault"])
def doubles(x, out, culprit, victim, lane, fault):
    """Doubles `x` in place and copies it. One program also touches another's element."""
    me, i = program(), tl.arange(0, 8)
    values = tl.load(x + me * 8 + i)
    theirs = victim * 8 + lane
    if (me == culprit) & (fault == 1):
        tl.store(out + theirs, -1.0)
    if (me == culprit) & (fault == 2):
        # Right only if the victim has run exactly when it has the lower number.
        values += tl.load(x + theirs) - tl.where(victim < me, 2, 1)
    if (me == culprit) & (fault == 3):
        tl.atomic_add(out + theirs, 1.0)
    if (me == culprit) & (fault == 4):
        tl.store(out + theirs, 2.0)
    if (me == culprit) & (fault == 5):
        values += tl.minimum(tl.load(x + theirs), 0)
    tl.store(x + me * 8 + i, 2 * values)
    tl.store(out + me * 8 + i, 2 * values)


FAULTY_LINES = {1: "-1.0", 2: "victim < me", 3: "atomic_add"}


@patched()
def test_a_planted_race_is_found_with_both_lines_and_both_programs():
    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.integers(2, 3), min_size=1, max_size=3), st.integers(0, 5), st.data())
    def check(grid, fault, data):
        count = math.prod(grid)
        culprit, victim = data.draw(st.permutations(range(count)))[:2]
        lane = data.draw(st.integers(0, 7))

        def call():
            out = torch.empty(count * 8)
            doubles[tuple(grid)](torch.ones(count * 8), out, culprit, victim, lane, fault)
            return out

        found = judged(call, 2)
        if fault not in FAULTY_LINES:
            assert not found
            return
        own_line = "tl.store(x + me" if fault == 2 else "tl.store(out + me"
        for text in (FAULTY_LINES[fault], own_line):
            assert line_of(doubles, text) in found["race"]
        for index in (culprit, victim):
            place = tuple(index // math.prod(grid[:axis]) % size for axis, size in enumerate(grid))
            assert f"program {place if len(grid) > 1 else index} " in found["race"]

    check()


@triton.jit
def last_arriver(
    parts, count, out, SEM: tl.constexpr, SCOPE: tl.constexpr, BARRIER: tl.constexpr,
    ATOMIC: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    me, i = tl.program_id(0), tl.arange(0, 256)
    if EARLY:
        ticket = tl.atomic_add(count, 1)
    if ATOMIC:
        tl.atomic_add(parts + i, me + 1.0, sem="relaxed")
    else:
        tl.store(parts + me * 256 + i, me + 1.0)
    if BARRIER:
        tl.debug_barrier()
    if not EARLY:
        ticket = tl.atomic_add(count, 1, sem=SEM, scope=SCOPE)
    if ticket == 3:
        total = tl.zeros((256,), tl.float32)
        if ATOMIC:
            total = tl.atomic_xchg(parts + i, 0.0, sem="relaxed")
        else:
            for part in range(4):
                total += tl.load(parts + part * 256 + i)
        tl.store(out + i, total)
        tl.store(count, 0)


@pytest.mark.parametrize(
    ("change", "right"),
    [
        ({}, True),
        ({"ATOMIC": True}, True),
        ({"SCOPE": "sys"}, True),
        ({"BARRIER": False, "num_warps": 1}, True),
        ({"BARRIER": False}, False),
        ({"SEM": "relaxed"}, False),
        ({"SEM": "release"}, False),
        ({"SEM": "acquire"}, False),
        ({"SCOPE": "cta"}, False),
        ({"EARLY": True}, False),
        ({"ATOMIC": True, "SEM": "relaxed"}, False),
        ({"ATOMIC": True, "EARLY": True}, False),
    ],
)
@patched(gpu="H100")
def test_a_last_arriver_needs_a_barrier_a_release_and_an_acquire(change, right):
    usual = {"SEM": "acq_rel", "SCOPE": "gpu", "BARRIER": True, "ATOMIC": False, "EARLY": False}
    count = ints(1)

    def call():
        out = torch.empty(256)
        last_arriver[(4,)](torch.zeros(1024), count, out, **usual | change)
        return out

    found = judged(call, 10)
    assert not found if right else "race" in found, found


@triton.jit
def locked(lock, total, HOW: tl.constexpr):
    if HOW == "test, then set":
        while tl.atomic_add(lock, 0) == 1:
            pass
        tl.atomic_xchg(lock, 1)
    else:
        while tl.atomic_cas(lock, 0, 1, sem="relaxed" if HOW == "relaxed" else "acquire") == 1:
            pass
    if HOW == "unlocks early":
        tl.atomic_xchg(lock, 0)
    if HOW == "last wins":
        tl.store(total, tl.program_id(0) + 1)
    else:
        tl.store(total, tl.load(total) + 1)
    if HOW == "plain unlock":
        tl.store(lock, 0)
    else:
        tl.atomic_xchg(lock, 0, sem="release")


@pytest.mark.parametrize(
    "how", ["right", "relaxed", "test, then set", "unlocks early", "last wins", "plain unlock"]
)
@patched()
def test_only_a_sound_lock_passes(how):
    def call():
        total = ints(1)
        locked[(80,)](ints(1), total, how)
        return total

    found = judged(call, 80)
    assert not found if how == "right" else "race" in found, found


@triton.jit
def chained(flags, sums, STEP: tl.constexpr, HOW: tl.constexpr):
    """Each program waits for its neighbour's sum, and adds one."""
    me = tl.program_id(0)
    other, total, spins = me + STEP, 1, 0
    if (other >= 0) & (other < tl.num_programs(0)):
        if HOW == "volatile":
            while tl.load(flags + other, volatile=True) == 0:
                spins += 1
        elif HOW == "plain":
            while tl.load(flags + other) == 0:
                pass
        else:
            while tl.atomic_add(flags + other, 0, sem=HOW) == 0:
                pass
        total += tl.load(sums + other, volatile=HOW == "volatile")
    tl.store(sums + me, total)
    tl.atomic_xchg(flags + me, 1)


def run_chain(count, step, how):
    def call():
        sums = ints(count)
        chained[(count,)](ints(count), sums, step, how)
        return sums

    return judged(call, list(range(1, count + 1))[::-step])


@pytest.mark.parametrize("step", [-1, 1])
@pytest.mark.parametrize("how", ["acquire", "volatile", "relaxed", "plain"])
@patched()
def test_a_program_may_wait_for_an_earlier_or_a_later_one(step, how):
    found = run_chain(80 if how == "acquire" else 5, step, how)
    assert not found if how in ("acquire", "volatile") else "race" in found, found


@patched()
def test_waiting_for_a_program_that_cannot_start_is_a_deadlock():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gpu, "resident_blocks", lambda *_: 4)
        patch.setattr(chained, "target_builds", {}, raising=False)
        assert not run_chain(9, -1, "acquire") and not run_chain(4, 1, "acquire")
        assert "the other 1 never start" in run_chain(5, 1, "acquire")["deadlock"]
    message = judged(waits_for_itself, 0)["deadlock"]
    assert line_of(chained, "sem=HOW") in message and "will never read" in message


def waits_for_itself():
    chained[(2,)](ints(2), sums := ints(2), 0, "acquire")
    return sums


@triton.jit
def grid_barrier(arrivals, x, out, WAITS_FOR: tl.constexpr):
    me = tl.program_id(0)
    tl.store(x + me, me)
    tl.atomic_add(arrivals, 1)
    while tl.atomic_add(arrivals, 0) < WAITS_FOR:
        pass
    tl.store(out + me, tl.load(x + tl.maximum(me - 1, 0)))


@pytest.mark.parametrize("waits", [6, 5, 0])
@patched()
def test_atomics_order_nothing_unless_a_program_waits_for_them_all(waits):
    def call():
        out = ints(6)
        grid_barrier[(6,)](ints(1), ints(6) - 1, out, waits)
        return out

    found = judged(call, [0, 0, 1, 2, 3, 4])
    assert not found if waits == 6 else "race" in found, found


@triton.jit
def uses_atomics(shared, out, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 4)
    if HOW == "ticket for work":
        ticket = tl.atomic_add(shared, 1)
        tl.store(out + ticket, ticket + 1)
    elif HOW == "ticket for place":
        tl.store(out + tl.atomic_add(shared, 1), me + 1)
    elif HOW == "lanes' tickets":
        if me == 0:
            tl.store(out + tl.atomic_add(shared + i * 0, 1), i + 1)
    elif HOW == "exchange":
        tl.atomic_xchg(out + i, i + me - 2)
    elif HOW == "sum":
        tl.atomic_add(out + i, 1, mask=i >= me, sem="relaxed")
    elif HOW == "sum in one die":
        tl.atomic_add(out + i, 1, mask=i >= me, scope="cta")
    elif HOW == "read, then write":
        tl.atomic_xchg(out + i, tl.atomic_add(out + i, 0) + (i >= me))
    elif HOW == "peek, then maximum":
        mine = tl.minimum(i, me) + 1
        tl.atomic_max(out + i, mine, mask=mine > tl.load(out + i))
    elif HOW == "first ticket clears":
        if tl.atomic_add(shared, 1) == 0:
            tl.store(out + i, 0)
        tl.atomic_add(out + i, 1, mask=i >= me)
    elif HOW == "ticket reads ahead":
        ticket = tl.atomic_add(shared, 1)
        tl.store(out + ticket, ticket + 1 + tl.load(out + ticket + 1, mask=ticket < 3, other=0))
    elif HOW == "sum and maximum":
        tl.atomic_add(out + i, 1, mask=me == 0)
        tl.atomic_max(out + i, i + 1, mask=me == 1)


@pytest.mark.parametrize(
    ("how", "right"),
    [
        ("ticket for work", True),
        ("sum", True),
        ("peek, then maximum", True),
        ("ticket for place", False),
        ("lanes' tickets", False),
        ("exchange", False),
        ("sum in one die", True),
        ("read, then write", False),
        ("sum and maximum", False),
        ("first ticket clears", False),
        ("ticket reads ahead", False),
    ],
)
@patched(gpu="H100")
def test_atomics_fail_where_their_order_shows(how, right):
    def call():
        uses_atomics[(4,)](ints(1), out := ints(4), how)
        return out

    assert call().tolist() == [1, 2, 3, 4]
    trace.collect()
    found = judged(call, [1, 2, 3, 4])
    assert not found if right else "race" in found, found


@patched()
def test_an_atomic_with_a_narrow_scope_loses_updates_on_amd():
    def call():
        uses_atomics[(4,)](ints(1), out := ints(4), "sum in one die")
        return out

    assert '"cta"' in judged(call, [1, 2, 3, 4])["race"]


@triton.jit
def stores(scratch, out, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 4)
    if HOW == "unread dump":
        tl.store(scratch + i * 0, me + i)
        tl.store(out + i, i + 1)
    elif HOW == "equal, then read":
        tl.store(scratch + i, i + 1)
        tl.store(out + me, tl.load(scratch + me))
    elif HOW == "shared scratch":
        tl.store(scratch, me + 1)
        tl.store(out + me, tl.load(scratch))
    elif HOW == "middle differs":
        tl.store(out + i, tl.where(me == 1, 9, i + 1))
    elif HOW == "lanes collide":
        tl.store(out + me + i * 0, tl.where(i == 1, 9, me + 1))
    elif HOW == "equal lanes":
        tl.store(out + me + i * 0, me + 1)
    else:
        tl.store(out + me, me + 1)
        octets = out.to(tl.pointer_type(tl.int8))
        if HOW == "byte of the next":
            tl.store(octets + 4 * me + 5, 7, mask=me < 3)
        else:
            tl.store(octets + 4 * me + 1, 0)


@pytest.mark.parametrize(
    ("how", "right"),
    [
        ("unread dump", True),
        ("equal, then read", True),
        ("equal lanes", True),
        ("own byte", True),
        ("shared scratch", False),
        ("middle differs", False),
        ("lanes collide", False),
        ("byte of the next", False),
    ],
)
@patched()
def test_stores_to_one_place_fail_if_the_result_shows_which_won(how, right):
    def call():
        stores[(4,)](ints(4), out := ints(4), how)
        return out

    assert call().tolist() == [1, 2, 3, 4]
    trace.collect()
    found = judged(call, [1, 2, 3, 4])
    assert not found if right else "race" in found, found


@triton.jit
def move(source, target, N: tl.constexpr, BARRIER: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    values = tl.load(source + i)
    if BARRIER:
        tl.debug_barrier()
    tl.store(target + i, values)


@pytest.mark.parametrize(
    ("programs", "shift", "barrier", "right"),
    [
        (2, 512, False, True),
        (2, 0, False, True),
        (1, 4, True, True),
        (2, 4, True, False),
        (1, 4, False, False),
    ],
)
@patched()
def test_views_of_one_storage_share_their_addresses(programs, shift, barrier, right):
    def call():
        whole = torch.arange(1024.0)
        move[(programs,)](whole[shift:], whole[:512], 512 // programs, barrier)
        return whole[:512]

    found = judged(call, torch.arange(512.0) + shift)
    assert not found if right else "race" in found, found


@triton.jit
def reverses(scratch, out, HOW: tl.constexpr, BARRIER: tl.constexpr):
    i = tl.arange(0, 512)
    if HOW == "store, load":
        tl.store(scratch + i, i)
    elif HOW == "atomic, load":
        tl.atomic_add(scratch + i, i - 7, sem="relaxed")
    elif HOW == "store, store":
        tl.store(out + i, -1)
    else:
        values = 511 - i + tl.load(out + 511 - i) - tl.load(out + i)
    if BARRIER:
        tl.debug_barrier()
    if HOW == "store, store":
        tl.store(out + 511 - i, i)
    elif HOW == "load, store":
        tl.store(out + i, values)
    else:
        tl.store(out + i, tl.load(scratch + 511 - i))


@pytest.mark.parametrize("how", ["store, load", "atomic, load", "store, store", "load, store"])
@pytest.mark.parametrize("barrier", [True, False])
@patched(gpu="H100")
def test_warps_that_share_an_address_need_a_barrier(how, barrier):
    def call():
        reverses[(1,)](ints(512) + 7, out := ints(512), how, barrier)
        return out

    found = judged(call, torch.arange(512).flip(0))
    assert not found if barrier else "another warp" in found["race"], found


@triton.jit
def clamped_in_place(x, count):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(x + i, tl.load(x + tl.minimum(i, count - 1)) + 1, mask=i < count)


@pytest.mark.parametrize("count", [513, 700])
@patched(gpu="H100")
def test_lanes_that_are_clamped_and_then_masked_do_not_race(count):
    def call():
        clamped_in_place[(2,)](x := ints(count), count)
        return x

    assert not judged(call, 1)


@triton.jit
def tiles(out, described, STEP: tl.constexpr, HOW: tl.constexpr):
    me = tl.program_id(0)
    values = tl.where(tl.arange(0, 8) < STEP, 1.0, 0.0 if HOW == "sum" else 9.0)
    if HOW == "block pointer":
        block = tl.make_block_ptr(out, (16,), (1,), (me * STEP,), (8,), (0,))
        tl.store(block, values, boundary_check=(0,))
    elif HOW == "descriptor":
        described.store([me * STEP], values)
    else:
        described.atomic_add([me * STEP], values)


@pytest.mark.parametrize("how", ["block pointer", "descriptor", "sum"])
@pytest.mark.parametrize("step", [8, 4])
@patched(gpu="H100")
def test_block_pointers_and_descriptors_are_watched_too(how, step):
    def call():
        out = torch.zeros(16)
        tiles[(16 // step,)](out, TensorDescriptor.from_tensor(out, [8]), step, how)
        return out

    found = judged(call, 1)
    assert not found if step == 8 or how == "sum" else "race" in found, found
