"""Small programs that each mean to copy a tensor, with the verdict of each of their variants.

A row has what the variant does, and the finding that it must get. With none it must pass.
"""

from pathlib import Path

HERE = Path(__file__).parent
RACE, HANG, ILLEGAL, WRONG = "race", "deadlock", "illegal-operation", "mismatch"

IN_BOTH_LANGUAGES = {
    "tickets": [
        ("a ticket chooses the row to read and to write", None),
        ("a ticket chooses only the row to write", RACE),
    ],
    "gather": [
        ("the last to arrive gathers", None),
        ("the highest block gathers, after an atomic", RACE),
        ("the highest block gathers", RACE),
        ("the ticket is relaxed", RACE),
        ("the ticket comes before the store", RACE),
        ("no barrier lies between the stores and the ticket", RACE),
    ],
    "hand_over": [
        ("each block acquires the flag of the one before", None),
        ("the flag is relaxed", RACE),
        ("the data are volatile, and nothing waits", RACE),
        ("an unrelated address is acquired", RACE),
        ("the flag comes before the data", RACE),
        ("one flag is never set", HANG),
    ],
    "sum": [
        ("by atomics", None),
        ("by a load and a store", RACE),
        ("by volatile accesses", RACE),
        ("under a lock", None),
        ("under a relaxed lock", RACE),
        ("by atomics, while the first block clears", RACE),
    ],
    "grid_barrier_by_hand": [
        ("all blocks wait for all", None),
        ("they wait for one too few", RACE),
        ("there are more than the GPU holds", HANG),
    ],
    "between_warps": [("with a barrier", None), ("with none", RACE)],
    "last_store": [
        ("all blocks store the same", None),
        ("the highest block's store must win", RACE),
        ("the highest block's exchange must win", RACE),
    ],
}
ONLY_IN_CUDA = {
    "plain_spin": [("the flag is volatile", None), ("it is read through the cache", RACE)],
    "named_barriers": [
        ("one warp arrives, and another waits", None),
        ("they use different barriers", HANG),
        ("they wait for a warp that has ended", HANG),
        ("the arrival comes before the store", RACE),
    ],
    "neighbours_memory": [
        ("the cluster meets before and after", None),
        ("it does not meet before", RACE),
        ("it does not meet after", RACE),
    ],
    "cooperative": [("the grid meets", None), ("only the block meets", RACE)],
}
IDIOMS_IN_BOTH = {
    "sum_then_ticket": [
        ("the last to arrive takes the sums out by an exchange", None),
        ("the ticket is relaxed", RACE),
        ("it is relaxed, and the sums are read by adding 0", RACE),
    ],
    "cleared_first": [
        ("all add, once the first block has cleared and released", None),
        ("the flag is relaxed", RACE),
        ("it is relaxed, and an exchange clears", RACE),
        ("it is relaxed, and the others store", RACE),
    ],
    "used_twice": [
        ("the highest block gathers what each has stored twice", RACE),
        ("it gathers what each has added and read back", RACE),
        ("all store the same, and then it stores the result", RACE),
    ],
    "two_steps": [
        ("two counters are taken to give the same ticket", RACE),
        ("a counter is read, and then exchanged", RACE),
        ("it is read, and swapped with no second try", RACE),
    ],
}
IDIOMS_IN_CUDA = {
    "two_launches": [("two kernels are taken to draw the same tickets", RACE)],
    "home_made_lock": [("it is taken by an exchange", None), ("it is tested, then set", RACE)],
    "look_back": [("a fence comes before each state", None), ("only before the first", RACE)],
    "flags_taken_down": [("they are volatile", None), ("they are polled by atomics", None)],
    "grid_rounds": [
        ("the grid meets twice a round", None),
        ("it meets once", RACE),
        ("the others' values are read by __ldg", RACE),
    ],
    "between_lanes": [
        ("a volatile load follows a store", None),
        ("a volatile store lies between two plain accesses", RACE),
        ("__activemask lies between them", RACE),
        ("each half of a warp shuffles with its own mask", None),
        ("both use the lower half's", "divergent-barrier"),
    ],
    "half_warps": [
        ("each half meets and shares", None),
        ("it reads the other half's", RACE),
        ("it reads that of a half that has left", RACE),
    ],
    "slot_used_again": [("its first store has been read by then", None)],
    "group_of_warps": [("four warps meet and share", None), ("they read four others'", RACE)],
    "fetched_twice": [("two threads copy the same to one place", None)],
}
PIPELINES = {
    "ring": [
        ("a full and an empty barrier for each stage", None),
        ("nothing waits for the tile", HANG),
        ("the wait always has the same parity", RACE),
        ("too many bytes are expected", HANG),
        ("too few bytes are expected", RACE),
        ("a stage is released before it is read", RACE),
        ("the producer does not wait for its stage", RACE),
        ("one arrival too many is expected", HANG),
        ("one thread releases a stage for both warps", RACE),
        ("the barriers are used before all know of their set-up", RACE),
    ],
    "bulk_stores": [
        ("a fence, a barrier, the store and a wait", None),
        ("with no proxy fence", RACE),
        ("with no barrier", RACE),
        ("the buffer is used again with no wait", RACE),
        ("the buffer is not aligned", "misaligned-access"),
        ("the size is no multiple of 16", ILLEGAL),
    ],
    "boxes": [
        ("a swizzled box is read by its pattern", None),
        ("it is read as if it were plain", WRONG),
        ("the bytes outside the tensor are not expected", HANG),
        ("the map is no grid constant", ILLEGAL),
        ("the box starts between two multiples of 16 bytes", ILLEGAL),
        ("the driver has refused the map", ILLEGAL),
    ],
    "multicast": [
        ("the pair meets before each copy", None),
        ("it does not meet after the set-up", RACE),
        ("it does not meet before the tile is used again", RACE),
    ],
    "library_barrier": [("cuda::barrier awaits the copies", None), ("nothing does", RACE)],
    "dependent": [
        ("the second kernel waits for the first", None),
        ("it does not wait", RACE),
        ("it does not wait, and the first never lets it start early", RACE),
    ],
}
BLACKWELL = {
    "clipped_store": [
        ("the rows outside the tensor are never set", None),
        ("one of them changes during the store", None),
        ("the last row inside is never set", "read-unset-used"),
        ("it changes during the store", RACE),
    ],
    "product": [
        ("each stage and each tile is committed", None),
        ("a stage is released by a plain arrival", RACE),
        ("a stage is committed before its product", RACE),
        ("the result is announced by a plain arrival", RACE),
        ("the next tile does not wait for the accumulator", RACE),
        ("the accumulator is released before it is read", RACE),
        ("the first product accumulates", "read-unset-used"),
        ("the instruction has no such shape", ILLEGAL),
        ("tensor memory is not freed", ILLEGAL),
        ("too few columns are allocated", ILLEGAL),
        ("the result is never committed", HANG),
        ("an mbarrier is overwritten", ILLEGAL),
    ],
    "work_stealing": [("a block does all that it cancels", None), ("it drops that", WRONG)],
}
FILES = {
    "orders.cu": IN_BOTH_LANGUAGES | ONLY_IN_CUDA,
    "idioms.cu": IDIOMS_IN_BOTH | IDIOMS_IN_CUDA,
    "pipelines.cu": PIPELINES,
    "blackwell.cu": BLACKWELL,
}


def rows(programs):
    """Return each variant as (program, how, finding)."""
    return [
        (name, how, code)
        for name, variants in programs.items()
        for how, (_, code) in enumerate(variants)
    ]
