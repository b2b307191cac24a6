"""Whether one time differs from another by more than runs differ among themselves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean, variance

from scipy.special import stdtrit

CONFIDENCE = 0.99
SAME_WITHIN = 0.01
ENOUGH_RUNS = 3
ASSUMED_NOISE = 0.035
"""The relative spread of runs that is assumed where a side has too few to show it. Unchanged
files vary by up to 3.4% on the leaderboard."""
_LEAST_NOISE = 0.0005
"""The least spread that is believed: timers and reports round, so times can be equal by chance."""
_ASSUMED_FREEDOM = 30
USUAL_NOISE = 0.015
"""The spread that is expected of one launch's runs. The leaderboard's is 0.4% to 1.4%, by shape."""
_USUAL_WEIGHT = 8
"""How many repeated runs that expectation counts for. So few leave room for the odd outlier."""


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


class Contest:
    """Several things that were timed on one shape, to be compared with one of them.

    All their repeats show the shape's noise, so a thing that ran once can be judged too. The
    fastest of many is partly the luckiest, so the intervals widen with their number (Bonferroni)
    until all hold together with `CONFIDENCE`.
    """

    def __init__(self, entrants: Sequence[Tally]) -> None:
        repeats = sum(entrant.count - 1 for entrant in entrants)
        squares = sum(entrant.squares for entrant in entrants)
        freedom = repeats + _USUAL_WEIGHT
        expected = (squares + _USUAL_WEIGHT * USUAL_NOISE**2) / freedom
        self._variance = max(expected, squares / max(repeats, 1))
        tail = (1 - CONFIDENCE) / 2 / max(len(entrants) - 1, 1)
        self._standard_errors = float(stdtrit(freedom, 1 - tail))

    def ratio(self, baseline: Tally, other: Tally) -> Ratio:
        """The other's time over the baseline's."""
        error = math.sqrt(self._squared_error(baseline) + self._squared_error(other))
        margin = math.exp(self._standard_errors * error)
        value = math.exp(other.mean_log - baseline.mean_log)
        return Ratio(value, value / margin, value * margin)

    def _squared_error(self, runs: Tally) -> float:
        own = max(runs.squares / max(runs.count - 1, 1), runs.within / runs.count)
        return max(self._variance, own) / runs.count


def typical_ns(runs: Sequence[Estimate]) -> float:
    return math.exp(fmean(math.log(run.mean_ns) for run in runs))


def ratio_of(baseline: Sequence[Estimate], other: Sequence[Estimate]) -> Ratio:
    """The other side's time over the baseline's, with Welch's interval on the logarithms.

    A run counts once, however long it was.
    """
    sides = [_uncertainty(baseline), _uncertainty(other)]
    total = sum(squared_error for squared_error, _ in sides)
    freedom = total**2 / sum(squared_error**2 / freedom for squared_error, freedom in sides)
    margin = math.exp(float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total))
    value = typical_ns(other) / typical_ns(baseline)
    return Ratio(value, value / margin, value * margin)


def geomean_of(shapes: Sequence[Estimate]) -> Estimate:
    """One run's geometric mean over its shapes."""
    mean = typical_ns(shapes)
    relative = math.hypot(*(shape.error_ns / shape.mean_ns for shape in shapes)) / len(shapes)
    return Estimate(mean, mean * relative)


def _uncertainty(runs: Sequence[Estimate]) -> tuple[float, int]:
    """The squared standard error of the mean logarithm, and its degrees of freedom."""
    count = len(runs)
    between = variance([math.log(run.mean_ns) for run in runs]) if count > 1 else 0.0
    within = fmean((run.error_ns / run.mean_ns) ** 2 for run in runs)
    if count < ENOUGH_RUNS:
        return max(between, within, ASSUMED_NOISE**2) / count, _ASSUMED_FREEDOM
    return max(between, within, _LEAST_NOISE**2) / count, count - 1
