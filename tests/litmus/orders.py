"""The programs of orders.cu in Triton, with the same faults under the same numbers."""

import triton
import triton.language as tl

COUNTER, UNRELATED, LOCK, FLAGS = map(tl.constexpr, range(4))


@triton.jit
def tickets(x, out, staged, words, how: tl.constexpr):
    lanes = tl.arange(0, 256)
    row = tl.atomic_add(words + COUNTER, 1)
    source = tl.program_id(0) if how == 1 else row
    tl.store(out + row * 256 + lanes, tl.load(x + source * 256 + lanes))


@triton.jit
def gather(x, out, staged, words, how: tl.constexpr):
    own, every, ticket = tl.program_id(0) * 256 + tl.arange(0, 256), tl.arange(0, 1024), 0
    if how == 4:
        ticket = tl.atomic_add(words + COUNTER, 1)
    tl.store(staged + own, tl.load(x + own))
    if how != 5:
        tl.debug_barrier()
    if how != 2 and how != 4:
        ticket = tl.atomic_add(words + COUNTER, 1, sem="relaxed" if how == 3 else "acq_rel")
    tl.debug_barrier()
    if (tl.program_id(0) if how == 1 or how == 2 else ticket) == 3:
        tl.store(out + every, tl.load(staged + every))


@triton.jit
def hand_over(x, out, staged, words, how: tl.constexpr):
    me = tl.program_id(0)
    own, flag = me * 256 + tl.arange(0, 256), words + FLAGS + me
    if how == 4:
        tl.atomic_xchg(flag, 1)
    tl.store(staged + own, tl.load(x + own))
    tl.debug_barrier()
    if how != 4:
        tl.atomic_xchg(flag, 1, (me != 1) | (how != 5), sem="relaxed" if how == 1 else "release")
    if me > 0:
        if how == 3:
            tl.atomic_add(words + UNRELATED, 1)
        elif how != 2:
            while tl.atomic_add(flag - 1, 0, sem="relaxed" if how == 1 else "acquire") == 0:
                pass
        tl.debug_barrier()
        tl.store(out + own - 256, tl.load(staged + own - 256, volatile=how == 2))
    if me == 3:
        tl.store(out + own, tl.load(x + own))


@triton.jit
def sum(x, out, staged, words, how: tl.constexpr):
    every = tl.arange(0, 1024)
    part = tl.load(x + every) * 0.25
    if how == 3 or how == 4:
        while tl.atomic_cas(words + LOCK, 0, 1, sem="acquire" if how == 3 else "relaxed") == 1:
            pass
        tl.debug_barrier()
    if how == 5:
        tl.store(out + every, 0.0, tl.program_id(0) == 0)
        tl.debug_barrier()
    if how == 0 or how == 5:
        tl.atomic_add(out + every, part, sem="relaxed")
    else:
        tl.store(out + every, tl.load(out + every, volatile=how == 2) + part)
    if how == 3 or how == 4:
        tl.debug_barrier()
        tl.atomic_xchg(words + LOCK, 0, sem="release" if how == 3 else "relaxed")


@triton.jit
def grid_barrier_by_hand(x, out, staged, words, how: tl.constexpr):
    own = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(staged + own, tl.load(x + own, own < 1024), own < 1024)
    tl.debug_barrier()
    tl.atomic_add(words + COUNTER, 1, sem="release")
    while tl.atomic_add(words + COUNTER, 0, sem="acquire") < tl.num_programs(0) - (how == 1):
        pass
    tl.debug_barrier()
    tl.store(out + 1023 - own, tl.load(staged + 1023 - own, own < 1024), own < 1024)


@triton.jit
def between_warps(x, out, staged, words, how: tl.constexpr):
    own = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(staged + own, tl.load(x + own))
    if how == 0:
        tl.debug_barrier()
    tl.store(out + (own ^ 255), tl.load(staged + (own ^ 255)))


@triton.jit
def last_store(x, out, staged, words, how: tl.constexpr):
    every = tl.arange(0, 1024)
    values = tl.where((how == 0) | (tl.program_id(0) == 3), tl.load(x + every), 0.0)
    if how == 2:
        tl.atomic_xchg(out + every, values)
    else:
        tl.store(out + every, values)
