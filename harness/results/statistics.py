"""Whether one time differs from another by more than runs differ among themselves."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from statistics import fmean

from scipy.special import stdtrit

CONFIDENCE = 0.99
SAME_WITHIN = 0.01
ENOUGH_RUNS = 3
USUAL_NOISE = 0.012
"""The standard deviation that is expected of one shape's runs, as on the MI355X leaderboard."""
_USUAL_WEIGHT = 8
"""How many repeated runs that expectation counts for."""
_FREEDOM_PER_RUN = 8
"""Runs have outliers, so the mean of a few keeps heavy tails however well their spread is known."""
_CONTEST_FREEDOM_PER_RUN = 6
"""The luckiest of many lies further out in those tails."""
_LEAST_NOISE = 0.0005
"""The least spread that is believed: timers round, so times can be equal by chance."""


class SpeedVerdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True)
class Estimate:
    """One run's mean time, and the standard error within that run."""

    mean_ns: float
    error_ns: float = 0.0


@dataclass(frozen=True)
class Ratio:
    """The other file's time over the baseline's, with its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, logarithm: float, margin: float) -> "Ratio":
        return cls(*map(math.exp, (logarithm, logarithm - margin, logarithm + margin)))

    @property
    def outcome(self) -> SpeedVerdict:
        if self.low >= 1 - SAME_WITHIN and self.high <= 1 + SAME_WITHIN:
            return SpeedVerdict.SAME
        if self.high < 1:
            return SpeedVerdict.FASTER
        return SpeedVerdict.SLOWER if self.low > 1 else SpeedVerdict.CANNOT_TELL


@dataclass(slots=True)
class Tally:
    """Any number of runs of one thing, as running sums over the logarithms of their means."""

    count: int = 0
    mean_log: float = 0.0
    squares: float = 0.0
    """The sum of the squared deviations from `mean_log`."""
    within: float = 0.0
    """The sum of each run's own squared relative error."""

    @classmethod
    def of(cls, runs: Iterable[Estimate]) -> "Tally":
        tally = cls()
        for run in runs:
            tally.add(run.mean_ns, run.error_ns)
        return tally

    def add(self, mean_ns: float, error_ns: float = 0.0) -> None:
        value = math.log(mean_ns)
        deviation = value - self.mean_log
        self.count += 1
        self.mean_log += deviation / self.count
        self.squares += deviation * (value - self.mean_log)
        self.within += (error_ns / mean_ns) ** 2

    @property
    def typical_ns(self) -> float:
        return math.exp(self.mean_log)

    @property
    def variance(self) -> float:
        """Of one run, as far as these runs show it: between them, or else within each."""
        return max(self.squares / max(self.count - 1, 1), self.within / self.count)


class Contest:
    """Several things that were timed on one shape, to be compared with one of them.

    All their repeats show the shape's noise, so a thing that ran once can be judged too. The
    fastest of many is partly the luckiest, so the intervals widen with their number (Bonferroni)
    until all hold together with `CONFIDENCE`.
    """

    def __init__(self, entrants: Sequence[Tally]) -> None:
        self._repeats = sum(entrant.count - 1 for entrant in entrants)
        squares = sum(entrant.squares for entrant in entrants)
        self._variance = learned_variance(squares, self._repeats, USUAL_NOISE**2)
        self._rivals = max(len(entrants) - 1, 1)

    def ratio(self, baseline: Tally, other: Tally) -> Ratio:
        """The other's time over the baseline's."""
        both = (baseline, other)
        error = math.sqrt(sum(max(self._variance, runs.variance) / runs.count for runs in both))
        most = _CONTEST_FREEDOM_PER_RUN * min(baseline.count, other.count)
        width = _half_width(min(self._repeats + _USUAL_WEIGHT, most), self._rivals)
        return Ratio.around(other.mean_log - baseline.mean_log, width * error)


def blended_variance(squares: float, repeats: float, expected: float) -> float:
    """A variance that starts as expected, and moves to what repeated runs show."""
    return (squares + _USUAL_WEIGHT * expected) / (repeats + _USUAL_WEIGHT)


def learned_variance(squares: float, repeats: int, expected: float) -> float:
    """As `blended_variance`, but more noise than expected is believed at once."""
    return max(blended_variance(squares, repeats, expected), squares / max(repeats, 1))


def standard_errors(repeats: int, fewest_runs: int) -> float:
    """Half an interval's width, where `learned_variance` had so many repeats to go by."""
    return _half_width(min(repeats + _USUAL_WEIGHT, _FREEDOM_PER_RUN * fewest_runs))


@cache
def _half_width(freedom: int, intervals: int = 1) -> float:
    return float(stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / intervals))


def typical_ns(runs: Sequence[Estimate]) -> float:
    return math.exp(fmean(math.log(run.mean_ns) for run in runs))


def ratio_of(baseline: Sequence[Estimate], other: Sequence[Estimate]) -> Ratio:
    """The other side's time over the baseline's, with Welch's interval on the logarithms.

    A run counts once, however long it was.
    """
    sides = [_uncertainty(baseline), _uncertainty(other)]
    total = sum(squared_error for squared_error, _ in sides)
    freedom = total**2 / sum(squared_error**2 / freedom for squared_error, freedom in sides)
    margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total)
    return Ratio.around(math.log(typical_ns(other) / typical_ns(baseline)), margin)


def geomean_of(shapes: Sequence[Estimate]) -> Estimate:
    """One run's geometric mean over its shapes."""
    mean = typical_ns(shapes)
    relative = math.hypot(*(shape.error_ns / shape.mean_ns for shape in shapes)) / len(shapes)
    return Estimate(mean, mean * relative)


def _uncertainty(runs: Sequence[Estimate]) -> tuple[float, int]:
    """The squared standard error of the mean logarithm, and its degrees of freedom."""
    tally = Tally.of(runs)
    if tally.count < ENOUGH_RUNS:
        return max(tally.variance, USUAL_NOISE**2) / tally.count, _USUAL_WEIGHT
    return max(tally.variance, _LEAST_NOISE**2) / tally.count, tally.count - 1
