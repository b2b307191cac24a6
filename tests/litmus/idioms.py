"""The programs of idioms.cu that Triton can say, with the same faults under the same numbers."""

import triton
import triton.language as tl

from tests.litmus.orders import COUNTER, FLAGS, UNRELATED


@triton.jit
def sum_then_ticket(x, out, staged, words, how: tl.constexpr):
    every = tl.arange(0, 1024)
    tl.atomic_add(staged + every, tl.load(x + every) * 0.25, sem="relaxed")
    tl.debug_barrier()
    ticket = tl.atomic_add(words + COUNTER, 1, sem="acq_rel" if how == 0 else "relaxed")
    tl.debug_barrier()
    if ticket == 3:
        if how == 2:
            sums = tl.atomic_add(staged + every, 0.0, sem="relaxed")
        else:
            sums = tl.atomic_xchg(staged + every, 0.0, sem="relaxed")
        tl.store(out + every, sums)


@triton.jit
def cleared_first(x, out, staged, words, how: tl.constexpr):
    own, every = tl.program_id(0) * 256 + tl.arange(0, 256), tl.arange(0, 1024)
    if tl.program_id(0) == 0:
        if how == 2:
            tl.atomic_xchg(out + every, 0.0, sem="relaxed")
        else:
            tl.store(out + every, 0.0)
        tl.debug_barrier()
        tl.atomic_xchg(words + FLAGS, 1, sem="release" if how == 0 else "relaxed")
    while tl.atomic_add(words + FLAGS, 0, sem="acquire") == 0:
        pass
    tl.debug_barrier()
    if how == 3:
        tl.store(out + own, tl.load(x + own))
    else:
        tl.atomic_add(out + every, tl.load(x + every) * 0.25, sem="relaxed")


@triton.jit
def used_twice(x, out, staged, words, how: tl.constexpr):
    own, every = tl.program_id(0) * 256 + tl.arange(0, 256), tl.arange(0, 1024)
    if how == 0:
        tl.store(staged + own, tl.load(x + own))
        tl.debug_barrier()
        tl.store(staged + own, tl.maximum(tl.load(staged + own), -99.0))
    elif how == 1:
        tl.atomic_add(staged + own, tl.load(x + own), sem="relaxed")
        tl.debug_barrier()
        tl.store(words + FLAGS, 1, tl.max(tl.load(staged + own)) > 99)
    else:
        tl.store(out + every, -1.0)
    tl.debug_barrier()
    if tl.program_id(0) == 3:
        tl.store(out + every, tl.load((x if how == 2 else staged) + every))


@triton.jit
def two_steps(x, out, staged, words, how: tl.constexpr):
    lanes = tl.arange(0, 256)
    if how == 0:
        row, source = tl.atomic_add(words + COUNTER, 1), tl.atomic_add(words + UNRELATED, 1)
    else:
        row = tl.load(words + COUNTER, volatile=True)
        source = row
        tl.debug_barrier()
        if how == 1:
            tl.atomic_xchg(words + COUNTER, row + 1)
        else:
            tl.atomic_cas(words + COUNTER, row, row + 1)
    tl.store(out + row * 256 + lanes, tl.load(x + source * 256 + lanes))


@triton.jit
def by_ticket(source, target, counter, scatters: tl.constexpr):
    lanes = tl.arange(0, 128)
    own, drawn = tl.program_id(0) * 128 + lanes, tl.atomic_add(counter, 1) * 128 + lanes
    tl.store(target + (drawn if scatters else own), tl.load(source + (own if scatters else drawn)))
