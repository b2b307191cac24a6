"""Run many programs at once, as one program whose values all have a leading axis.

That is right only while no two lanes meet at an address that is written, so it is watched for. A
launch in which they do is undone, and run again one program at a time, with the race detector.
"""

import re
from collections.abc import Callable
from math import prod

import numpy as np

from harness.emulate.checks import sampling
from harness.emulate.checks.sampling import Pace
from harness.emulate.tiles.batches.builder import BatchBuilder
from harness.emulate.tiles.batches.walker import Diverged

FEWEST_PROGRAMS = 16
"""A smaller launch has too little to gain."""
_LANES, _LANES_OF_PRODUCTS = 1 << 19, 1 << 21
"""Of a batch's largest value. With more, its values would not stay in the processor's cache. In a
product that value is the sum, and most steps work on far smaller ones."""
_MOST_PROGRAMS = 4096
_TILE = re.compile(r"tensor<(\d+(?:x\d+)*)x")


def size_for(ttir: str, resident: int) -> int:
    """Return how many programs of a kernel make a batch. A GPU holds `resident` of them."""
    tiles = (prod(map(int, found.split("x"))) for found in _TILE.findall(ttir))
    size = max(1, (_LANES_OF_PRODUCTS if "tt.dot" in ttir else _LANES) // max(tiles, default=1))
    # Programs that wait for each other may count only on as many as the GPU holds.
    return min(size, resident if "scf.while" in ttir else _MOST_PROGRAMS)


def run(builder: BatchBuilder, pace: Pace, size: int, walk: Callable[[], object]) -> None:
    """Run the builder's grid in batches of this size. `walk` runs the kernel."""

    def run_batch(programs: np.ndarray) -> None:
        groups, before = [programs], pace.ended
        with pace.together(len(programs)):
            while groups:
                builder.memory.begin(group := groups.pop())
                try:
                    walk()
                except Diverged as diverged:
                    builder.memory.undo_batch()
                    parts = (group[diverged.ways == way] for way in np.unique(diverged.ways))
                    groups = sorted([*groups, *parts], key=lambda part: -part[0])
        if pace.ended.bit_length() > before.bit_length():  # so at most half the work is lost
            builder.memory.settle()

    run_batch(np.arange(min(2, size, pace.blocks)))  # which soon shows if batches will not do
    while pace.ended < pace.blocks and not pace.falls_back(pace.ended):
        end = (pace.ended // size + 1) * size  # aligned, as are the groups that share tiles
        run_batch(np.arange(pace.ended, min(end, pace.blocks)))
    for index in [x for x in sampling.blocks_of(builder.grid_dim) if x >= pace.ended]:
        if not pace.is_over():
            run_batch(np.array([index]))
    builder.memory.settle()
