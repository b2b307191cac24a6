"""How much the runs on one board differ by chance, learned from code that ran more than once."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from harness.results.statistics import (
    USUAL_NOISE,
    Estimate,
    Ratio,
    SpeedVerdict,
    Tally,
    blended_variance,
    learned_variance,
    standard_errors,
)

USUAL_SHARED_NOISE = 0.006
"""The part of `USUAL_NOISE` that moves all shapes of one run together."""
LEAST_NOISE = 0.003
"""The least that is believed of one shape, since a text report rounds to three digits."""
MOST_FURTHER_RUNS = 100

Pool = Mapping[str, Estimate]
"""The times of one code on one shape, by the id of their run."""


class Noise:
    """The spread of a run's times: a part that all its shapes share, and each shape's own."""

    def __init__(self, pools: Iterable[tuple[str, Pool]]) -> None:
        """Learn from pools, each after its shape's spec."""
        self._squares: dict[str, float] = defaultdict(float)
        self.repeats: Counter[str] = Counter()
        """By shape, how many runs repeated the code of an earlier one."""
        deviations: dict[str, list[float]] = defaultdict(list)
        worth: dict[str, list[float]] = defaultdict(list)
        for spec, pool in pools:
            if len(pool) > 1:
                tally = Tally.of(pool.values())
                self._squares[spec] += tally.squares
                self.repeats[spec] += tally.count - 1
                for run, time in pool.items():
                    deviations[run].append(math.log(time.mean_ns) - tally.mean_log)
                    worth[run].append(1 - 1 / tally.count)
        # A shape that is always being changed has no repeats, and may be the noisiest of all.
        of_all_shapes = sum(self._squares.values()) / max(self.repeats.total(), 1)
        self._expected = max(USUAL_NOISE**2, of_all_shapes)
        several = [run for run in deviations if len(deviations[run]) > 1]
        self.shared_variance = blended_variance(
            max(sum(_mean_product(deviations[run]) for run in several), 0),
            sum(fmean(worth[run]) for run in several),
            USUAL_SHARED_NOISE**2,
        )

    def variance(self, spec: str) -> float:
        """Of the logarithm of one run's time on a shape, the shared part included."""
        learned = learned_variance(self._squares[spec], self.repeats[spec], self._expected)
        return max(learned, self.shared_variance + LEAST_NOISE**2)


@dataclass(frozen=True)
class Pair:
    """The times of two files on one shape."""

    spec: str
    baseline: Pool
    other: Pool

    @property
    def is_one_pool(self) -> bool:
        return self.baseline.keys() == self.other.keys()


class Gap:
    """The ratio of two files' geomeans over some shapes, and how far noise can move it.

    It is a weighted sum of logarithms. One run may count on several shapes, and on either side,
    so the shared noise enters by each run's total weight.
    """

    def __init__(self, pairs: list[Pair], noise: Noise) -> None:
        self._shapes, self._noise = len(pairs), noise
        self._pairs = [pair for pair in pairs if not pair.is_one_pool]
        self._tallies = [
            (Tally.of(pair.baseline.values()), Tally.of(pair.other.values()))
            for pair in self._pairs
        ]
        places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for shape, pair in enumerate(self._pairs):
            for side, pool in enumerate((pair.baseline, pair.other)):
                for run in pool:
                    places[run].append((shape, side))
        self._runs_by_places = Counter(map(tuple, places.values()))

    def ratio(self, more: tuple[int, int] = (0, 0)) -> Ratio:
        """The other's time over the baseline's, if each side had so many more runs like its own."""
        if not self._pairs:
            return Ratio(1, 1, 1)
        noise, squared_error, weights = self._noise, 0.0, {}
        for shape, (pair, tallies) in enumerate(zip(self._pairs, self._tallies, strict=True)):
            for side, tally in enumerate(tallies):
                count = tally.count + more[side]
                own = max(noise.variance(pair.spec), tally.variance) - noise.shared_variance
                squared_error += own / count
                weights[shape, side] = (1 if side else -1) / count
        further = [
            (tuple(place for place in weights if place[1] == side), count)
            for side, count in enumerate(more)
        ]
        for places, runs in [*self._runs_by_places.items(), *further]:
            squared_error += (
                runs * noise.shared_variance * sum(map(weights.__getitem__, places)) ** 2
            )
        repeats = min(noise.repeats[pair.spec] for pair in self._pairs) + sum(more)
        fewest = round(1 / max(map(abs, weights.values())))
        margin = standard_errors(repeats, fewest) * math.sqrt(squared_error)
        gap = sum(other.mean_log - baseline.mean_log for baseline, other in self._tallies)
        return Ratio.around(gap / self._shapes, margin / self._shapes)

    def runs_to_decide(self) -> tuple[int, int] | None:
        """The further runs of each side that give a verdict if the ratio stays as it is.

        None if that takes more than `MOST_FURTHER_RUNS`.
        """
        more = (0, 0)
        for _ in range(MOST_FURTHER_RUNS):
            choices = (more[0], more[1] + 1), (more[0] + 1, more[1])
            more = min(choices, key=lambda choice: self.ratio(choice).high)
            if self.ratio(more).outcome != SpeedVerdict.CANNOT_TELL:
                return more
        return None


def _mean_product(values: list[float]) -> float:
    """The mean over all pairs of their product."""
    count = len(values)
    return (sum(values) ** 2 - sum(value**2 for value in values)) / (count * (count - 1))
