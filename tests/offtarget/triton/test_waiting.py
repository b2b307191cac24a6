"""Volatile loads in a `while` loop see a write as late as its ordering allows, but do see it."""

import pytest
import triton
import triton.language as tl

from harness import trace
from tests.offtarget.triton.judging import ints, judged
from tests.patched import patched


@triton.jit
def peek(pointer):
    return tl.load(pointer, volatile=True)


@triton.jit
def receive(flag, READS: tl.constexpr):
    """Wait for a flag, and return the word after it."""
    data, ready, value = flag + 1, 0, 0
    if READS == "flag, data":
        while ready == 0:
            ready = tl.load(flag, volatile=True)
            value = tl.load(data, volatile=True)
    elif READS == "data, flag":
        while ready == 0:
            value = tl.load(data, volatile=True)
            ready = tl.load(flag, volatile=True)
    elif READS == "by one line":
        while ready == 0:
            ready, value = peek(flag), peek(data)
    elif READS == "in a branch":
        while ready == 0:
            ready = peek(flag)
            if ready != 0:
                value = peek(data)
    elif READS == "in an outer loop":
        while ready == 0:
            while tl.load(flag, volatile=True) == 0:
                pass
            ready, value = 1, tl.load(data, volatile=True)
    elif READS == "in one load":
        while ready == 0:
            ready, value = tl.split(peek(flag + tl.arange(0, 2)))
    elif READS == "until both are set":
        while (ready == 0) | (value == 0):
            ready, value = peek(flag), peek(data)
    elif READS == "data only":
        while peek(data) == 0:
            pass
        value = peek(data)
    elif READS == "data only, by an atomic":
        while tl.atomic_add(data, 0, sem="relaxed") == 0:
            pass
        value = peek(data)
    elif READS == "data only, writing meanwhile":
        while value == 0:
            tl.atomic_add(flag + 2, 1, sem="relaxed")
            value = peek(data)
    return value


SIGNALS = ["early store", "store", "write-through", "relaxed", "release", "add", "swapped in"]


@triton.jit(do_not_specialize=["sender", "signal"])
def hand_over(words, out, sender, signal, READS: tl.constexpr):
    if tl.program_id(0) != sender:
        tl.store(out, receive(words, READS))
    elif signal == 0:
        tl.store(words, 1)
        tl.store(words + 1, 7)
    elif signal == 6:
        tl.atomic_xchg(words + 1, 7, sem="relaxed")
        tl.atomic_xchg(words, 1, sem="relaxed")
    else:
        tl.store(words + 1, 7)
        if signal == 1:
            tl.store(words, 1)
        elif signal == 2:
            tl.store(words, 1, cache_modifier=".wt")
        elif signal == 3:
            tl.atomic_xchg(words, 1, sem="relaxed")
        elif signal == 4:
            tl.atomic_xchg(words, 1, sem="release")
        else:
            tl.atomic_add(words, 1, sem="relaxed")


def handed_over(signal, reads):
    """Return the findings when the first program sends, and when the last does."""

    def call(sender):
        hand_over[(2,)](ints(3), out := ints(1), sender, SIGNALS.index(signal), reads)
        return out

    return [judged(lambda sender=sender: call(sender), 7) for sender in (0, 1)]


@pytest.mark.parametrize("reads", ["flag, data", "by one line", "in a branch", "in an outer loop"])
@patched()
def test_data_that_is_read_in_the_loop_needs_a_release(reads):
    assert handed_over("release", reads) == [{}, {}]
    for signal in ("relaxed", "store", "early store", "add", "swapped in"):
        assert all("race" in found for found in handed_over(signal, reads)), signal


@pytest.mark.parametrize("reads", ["data, flag", "in one load"])
@patched()
def test_data_that_is_not_read_after_its_flag_is_stale_however_it_was_sent(reads):
    for signal in ("release", "store"):
        assert all("race" in found for found in handed_over(signal, reads)), signal


@patched()
def test_a_write_through_flag_orders_only_what_is_read_after_it_was_seen():
    assert handed_over("write-through", "flag, data") == [{}, {}]
    assert all("race" in found for found in handed_over("write-through", "data, flag"))


@pytest.mark.parametrize(
    "reads",
    ["until both are set", "data only", "data only, by an atomic", "data only, writing meanwhile"],
)
@patched()
def test_data_that_is_its_own_flag_arrives_in_the_end_and_stays(reads):
    assert handed_over("store", reads) == handed_over("swapped in", reads) == [{}, {}]


@triton.jit
def look_back(states, totals, out, rounds, PACKED: tl.constexpr):
    """Count the programs up to this one. A state of 1 stands for one, and of 2 for a total."""
    me = tl.program_id(0)
    tl.store(states + me, 1)
    count, other = 1, me - 1
    while other >= 0:
        tl.atomic_add(rounds, 1, sem="relaxed")
        state = tl.load(states + other, volatile=True)
        total = state >> 2 if PACKED else tl.load(totals + other, volatile=True)
        count += tl.where(state > 1, total, state)
        other = tl.where(state > 1, -1, other - state)
    tl.store(totals + me, count)
    tl.store(states + me, 2 | count << 2)
    tl.store(out + me, count)


@patched()
def test_a_look_back_needs_its_flag_and_total_in_one_word_and_stays_short():
    rounds = ints(1)

    def call(count, packed):
        look_back[(count,)](ints(count), ints(count), out := ints(count), rounds, packed)
        return out

    assert not judged(lambda: call(3, True), [1, 2, 3])
    assert "race" in judged(lambda: call(3, False), [1, 2, 3])
    rounds.zero_()
    trace.mode.alternative = trace.Alternative(trace.Order.LATE)
    assert call(40, True).tolist() == list(range(1, 41))
    assert 2 * 40 < rounds.item() < 10 * 40
