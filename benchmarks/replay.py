"""Replay `kettle tune --batch` against recorded times, and count the uploads that it needs.

    python -m benchmarks.replay benchmarks/h100-sweep.jsonl
    python -m benchmarks.replay PUBLIC.tsv

The first is from `benchmarks.sweep`. The second is a table of launches that competitors timed on
the MI355X; the ranking's weights are fitted to it, and printed. docs/tuning.md has the method.
"""

import argparse
import math
import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from itertools import combinations
from pathlib import Path
from statistics import fmean, geometric_mean, median

import optuna

from benchmarks.recorded_times import Row, Tables, fit, public_tables, read_launches, read_sweep
from harness.tuning.batch import SIZE
from harness.tuning.proposals import Proposer
from harness.tuning.shortlist import Built, Pool, shortlists
from harness.tuning.space import Point

NOISE = 0.01
"""The standard deviation of one launch's time from upload to upload on the MI355X."""
CLOSE = 1.05


class Shape:
    """One shape's recorded candidates, and what the uploads so far have said of them."""

    def __init__(self, rows: list[Row], chance: random.Random) -> None:
        self.chance = chance
        self.axes = {
            knob: sorted({row.knobs[knob] for row in rows}, key=lambda x: (type(x) is str, x))
            for knob in rows[0].knobs
            if len({row.knobs[knob] for row in rows}) > 1
        }
        self.rows: dict[Point, Row] = {}
        for row in rows:
            self.rows.setdefault(tuple(row.knobs[knob] for knob in self.axes), row)
        self.start = next(iter(self.rows))
        self.times: dict[Point, float] = {}
        self.dropped: dict[Point, float] = {}
        """Points that were found to spill, or to repeat the code of another."""
        self._taken: dict[Point, str | None] = {}
        self.take(self.start)
        self.upload(self.start)

    @property
    def gap(self) -> float:
        """The true time of the candidate that looks fastest, over that of the best."""
        chosen = min(self.times, key=self.times.__getitem__)
        return self.rows[chosen].time / min(row.time for row in self.rows.values())

    def is_open(self, point: Point) -> bool:
        return point not in self._taken and point not in self.dropped

    def is_repeat(self, code: str | None) -> bool:
        return code is not None and code in self._taken.values()

    def take(self, point: Point) -> bool:
        """Give a point a place in the batch, unless compiling it shows that it is not worth one."""
        built = self.rows[point].built
        if point != self.start and (built.spills or self.is_repeat(built.code)):
            twins = (time for one, time in self.times.items() if self._taken[one] == built.code)
            self.dropped[point] = math.inf if built.spills else next(twins, math.inf)
            return False
        self._taken[point] = built.code
        return True

    def upload(self, point: Point) -> None:
        self.times[point] = self.rows[point].time * self.chance.lognormvariate(0, NOISE)

    def build(self, point: Point) -> Future[Built]:
        done: Future[Built] = Future()
        done.set_result(self.rows[point].built)
        return done

    def fill(self, size: int, propose: Callable[[], Point | None]) -> list[Point]:
        batch: list[Point] = []
        while len(batch) < size and (point := propose()) is not None:
            batch += [point] * self.take(point)
        return batch


class NearestRecorded(Proposer):
    """The tuner's own proposals, each moved to the nearest point that has a recorded time."""

    def __init__(self, shape: Shape, explores: bool) -> None:
        super().__init__(shape.axes, shape.start, shape.chance.getrandbits(32), explores)
        self._shape = shape

    def propose(
        self,
        times: Mapping[Point, float],
        is_open: Callable[[Point], bool],
        hints: Sequence[Point] = (),
    ) -> Point | None:
        recorded = list(filter(is_open, self._shape.rows))
        if not recorded or (wanted := super().propose(times, is_open, hints)) is None:
            return None
        self._shape.chance.shuffle(recorded)
        return min(recorded, key=lambda point: self._steps(point, wanted))

    def _steps(self, a: Point, b: Point) -> int:
        pairs = zip(self._shape.axes.values(), a, b, strict=True)
        return sum(abs(values.index(x) - values.index(y)) for values, x, y in pairs)


def at_random(shapes: list[Shape], size: int) -> list[list[Point]]:
    def batch(shape: Shape) -> list[Point]:
        points = shape.chance.sample(list(shape.rows), len(shape.rows))
        return shape.fill(size, lambda: next(filter(shape.is_open, points), None))

    return list(map(batch, shapes))


def unranked(shapes: list[Shape], size: int) -> list[list[Point]]:
    """The search of Kettle 0.1.0, which is still that of candidates that cannot be ranked."""
    return [_proposed(shape, size, []) for shape in shapes]


def ranked(shapes: list[Shape], size: int) -> list[list[Point]]:
    pools = [
        Pool(
            shape.start,
            shape.times,
            NearestRecorded(shape, explores=True),
            shape.is_open,
            shape.is_repeat,
            shape.build,
        )
        for shape in shapes
    ]
    found = shortlists(pools, size, workers=1, has_time=lambda: True)
    return [_proposed(shape, size, hints) for shape, hints in zip(shapes, found, strict=True)]


def _proposed(shape: Shape, size: int, hints: list[Point]) -> list[Point]:
    proposer = NearestRecorded(shape, explores=False)
    return shape.fill(
        size, lambda: proposer.propose(shape.dropped | shape.times, shape.is_open, hints)
    )


Strategy = Callable[[list[Shape], int], list[list[Point]]]


def uploads_needed(tables: Tables, strategy: Strategy, size: int, seed: int) -> tuple[float, float]:
    """Count the uploads until the geomean is close to the best, and until every shape is."""
    chance = random.Random(seed)
    shapes = [Shape(rows, chance) for rows in tables.values()]
    uploads, for_geomean = 0, math.inf
    while any(batches := strategy(shapes, size)):
        for index in range(max(map(len, batches))):
            uploads += 1
            for shape, batch in zip(shapes, batches, strict=True):
                if index < len(batch):
                    shape.upload(batch[index])
            gaps = [shape.gap for shape in shapes]
            if geometric_mean(gaps) <= CLOSE:
                for_geomean = min(for_geomean, uploads)
            if max(gaps) <= CLOSE:
                return for_geomean, uploads
    return for_geomean, math.inf


def rightly_ordered(tables: Tables) -> float:
    """Return the share of pairs over 10% apart that the first guess alone puts in order."""
    return fmean(
        (a.time < b.time) == (a.built.terms.sum() < b.built.terms.sum())
        for rows in tables.values()
        for a, b in combinations(rows, 2)
        if abs(math.log(a.time / b.time)) > math.log(1.1)
        and a.built.terms is not None
        and b.built.terms is not None
    )


def _summary(counts: Sequence[float]) -> str:
    return f"{median(counts):g} ({sorted(counts)[math.ceil(0.9 * len(counts)) - 1]:g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--batch", type=int, default=SIZE)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if args.table.suffix == ".tsv":
        launches = read_launches(args.table)
        constant, weights = fit(launches)
        print(f"weights: {constant:.3g}, {', '.join(f'{weight:.3g}' for weight in weights)}")
        tables = public_tables(launches)
    else:
        tables = read_sweep(args.table)
    print(f"candidates by shape: {', '.join(str(len(rows)) for rows in tables.values())}")
    print(
        f"pairs over 10% apart that the first guess orders rightly: {rightly_ordered(tables):.0%}"
    )
    print("median uploads (90th percentile): search | the geomean within 5% | every shape")
    for strategy in (at_random, unranked, ranked):
        runs = [uploads_needed(tables, strategy, args.batch, seed) for seed in range(args.seeds)]
        print(" | ".join([strategy.__name__, *map(_summary, zip(*runs, strict=True))]), flush=True)


if __name__ == "__main__":
    main()
