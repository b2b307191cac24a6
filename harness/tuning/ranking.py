"""Rank untimed Triton candidates by their code, and correct that by the results so far.

The first guess is a weighted sum of a call's costs. A Gaussian process then learns the logarithm
of what the guess gets wrong. The scores only order candidates: never show one as a time.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.speed.costs import Costs

Weights = tuple[float, Costs]
WEIGHTS: Weights = 4.44, Costs(3.28, 0.0749, 0.293, 0.444, 1.81, 98.2)
"""A constant, and a weight for each cost. `benchmarks.replay` fitted them to 122 launches that
dgavriloff, samuelzxu and THINNGO2511 timed on the MI355X of `amd-mxfp4-mm` and published."""

# How far each thing may put the first guess out, as a standard deviation of the logarithm.
_SHAPE, _SLOPE, _WEIGHT, _KNOBS, _CANDIDATE = 1.0, 0.3, 0.5, 0.15, 0.03
_DIFFERENT_KNOBS = 4
"""Candidates that differ in this many knobs have little in common."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One compiled candidate of one search."""

    search: Hashable
    knobs: Mapping[str, Any]
    terms: np.ndarray
    """The weighted costs, whose sum is the first guess."""


def weighted(costs: Costs, weights: Weights = WEIGHTS) -> np.ndarray:
    return np.array([weights[0], *np.multiply(costs, weights[1])])


class Ranking:
    def __init__(self, times: Mapping[Entry, float]) -> None:
        """Learn from the times of all shapes. What holds on one partly holds on the others."""
        self._timed = list(times)
        errors = np.log(list(times.values())) - _first_guesses(self._timed)
        # Times are in any unit, and from any GPU.
        self._unit = float(errors.mean()) if times else 0.0
        self._precision = np.linalg.inv(_covariance(self._timed, self._timed))
        self._correction = self._precision @ (errors - self._unit)

    def scores(self, entries: Sequence[Entry]) -> np.ndarray:
        """Return each entry's score, on a logarithmic scale. Lower is better."""
        learned = _covariance(entries, self._timed) @ self._correction
        return _first_guesses(entries) + self._unit + learned

    def order(self, entries: Sequence[Entry], start: Entry) -> list[Entry]:
        """Put one search's entries in the order in which to try them.

        Each is the best at one standard deviation of hope. There is less hope in an entry that is
        like an earlier one, so a batch does not spend all its uploads on one idea.
        """
        entries = [start, *entries]
        scores, known = self.scores(entries), _covariance(entries, self._timed)
        doubt = _covariance(entries, entries) - known @ self._precision @ known.T
        chosen = [0]
        while len(chosen) < len(entries):
            last = doubt[chosen[-1]]
            doubt = doubt - np.outer(last, last) / (last[chosen[-1]] + _CANDIDATE**2)
            hopes = scores - np.sqrt(np.maximum(doubt.diagonal(), 0))
            hopes[chosen] = math.inf
            chosen.append(int(hopes.argmin()))
        return [entries[index] for index in chosen[1:]]


def _first_guesses(entries: Sequence[Entry]) -> np.ndarray:
    return np.log([entry.terms.sum() for entry in entries])


def _covariance(rows: Sequence[Entry], columns: Sequence[Entry]) -> np.ndarray:
    if not rows or not columns:
        return np.zeros((len(rows), len(columns)))
    is_same = np.array([[a is b for b in columns] for a in rows])
    same_search = np.array([[a.search == b.search for b in columns] for a in rows])
    shares = [np.array([one.terms / one.terms.sum() for one in side]) for side in (rows, columns)]
    guesses = [_first_guesses(side) - math.log(WEIGHTS[0]) for side in (rows, columns)]
    alike = np.exp(-_knob_distances(rows, columns) / _DIFFERENT_KNOBS)
    effects = (
        _SLOPE**2 * np.outer(*guesses) + _WEIGHT**2 * shares[0] @ shares[1].T + _KNOBS**2 * alike
    )
    return _SHAPE**2 * same_search + effects * (1 + same_search) / 2 + _CANDIDATE**2 * is_same


def _knob_distances(rows: Sequence[Entry], columns: Sequence[Entry]) -> np.ndarray:
    """Count the knobs that differ. Between two numbers, each doubling counts as one."""
    entries, distances = [*rows, *columns], np.zeros((len(rows), len(columns)))
    for knob in {knob for entry in entries for knob in entry.knobs}:
        values: list[Any] = [entry.knobs.get(knob) for entry in entries]
        is_size = np.array([type(value) in (int, float) and value > 0 for value in values])
        sizes = np.log2([value if ok else 1 for value, ok in zip(values, is_size, strict=True)])
        others = np.array(["" if ok else repr(x) for x, ok in zip(values, is_size, strict=True)])
        n = len(rows)
        distances += abs(sizes[:n, None] - sizes[n:]) + (others[:n, None] != others[n:])
    return distances
