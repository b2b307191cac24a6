"""Run many programs at once, as one program whose values all have a leading axis.

That is right only while no two lanes meet at an address that is written, so it is watched for. A
launch in which they do is undone, and run again one program at a time, with the race detector.
"""

from collections.abc import Callable

import numpy as np

from harness.emulate.checks import sampling
from harness.emulate.checks.sampling import Pace
from harness.emulate.tiles.batches.builder import BatchBuilder
from harness.emulate.tiles.batches.walker import Diverged

FEWEST_PROGRAMS = 256
"""A smaller launch has too little to gain."""
_LANES, _LANES_OF_PRODUCTS = 1 << 19, 1 << 21
"""Of a batch's largest value. With more, its values would not stay in the processor's cache. In a
product that value is the sum, and most steps work on far smaller ones."""


def run(builder: BatchBuilder, pace: Pace, most: int, walk: Callable[[], object]) -> None:
    """Run the builder's grid, with at `most` so many programs at once. `walk` runs the kernel."""

    def run_batch(programs: np.ndarray) -> None:
        groups = [programs]
        while groups:
            builder.memory.begin(group := groups.pop())
            try:
                walk()
            except Diverged as diverged:
                builder.memory.undo_batch()
                parts = (group[diverged.ways == way] for way in np.unique(diverged.ways))
                groups = sorted([*groups, *parts], key=lambda part: -part[0])
        before = pace.ended
        pace.count(before + len(programs))
        if pace.ended.bit_length() > before.bit_length():  # so at most half the work is lost
            builder.memory.settle()

    while pace.ended < pace.blocks and not (pace.ended and pace.falls_back(pace.ended)):
        lanes = _LANES_OF_PRODUCTS if builder.has_product else _LANES
        size = min(max(1, lanes // builder.largest_tile) if pace.ended else 2, most)
        end = (pace.ended // size + 1) * size  # aligned, as are the groups that share tiles
        run_batch(np.arange(pace.ended, min(end, pace.blocks)))
    for index in [x for x in sampling.blocks_of(builder.grid_dim) if x >= pace.ended]:
        if not pace.is_over():
            run_batch(np.array([index]))
    builder.memory.settle()
