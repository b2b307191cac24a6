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
