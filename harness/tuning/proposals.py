"""Which point to try next.

Optuna's TPE sampler makes some of the proposals. The others are small steps from the fastest
points so far, because in a discrete space TPE soon repeats itself.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from harness.tuning.space import Axes, Point

SAMPLER_SHARE = 0.5
STARTUP_TRIALS = 10
_LEADERS = 3
_STEPS = 60
_SWEEP = 5000
"""The most points to look at when steps find nothing new. A larger space is sampled by chance."""


class Proposer:
    def __init__(self, axes: Axes, start: Point, seed: int | None, explores: bool = True) -> None:
        """Propose from `start`. With `explores`, TPE begins with random points; else it waits."""
        self._axes, self._start, self._explores = axes, start, explores
        self._random = random.Random(seed)
        sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=seed)
        # In memory, so that a repeated or invalid proposal costs no trip to the database.
        self._model = optuna.create_study(sampler=sampler)
        self._distributions = {key: _distribution(values) for key, values in axes.items()}
        self._told: set[Point] = set()

    def propose(
        self,
        times: Mapping[Point, float],
        is_open: Callable[[Point], bool],
        hints: Sequence[Point] = (),
    ) -> Point | None:
        """An open point, or None if there is none. A point that failed has an infinite time."""
        candidates = itertools.chain(hints, self._walk(self._origin(times)), self._sweep())
        return next(filter(is_open, candidates), None)

    def _origin(self, times: Mapping[Point, float]) -> Point:
        informed = self._explores or len(times) >= STARTUP_TRIALS
        if informed and self._random.random() < SAMPLER_SHARE:
            return self._sampled(times)
        ranked = sorted(
            (point for point in times if times[point] < math.inf), key=times.__getitem__
        )
        # Among points of the same code, any may be the one from which a step leads somewhere.
        leading = sorted({times[point] for point in ranked})[:_LEADERS]
        if not leading:
            return self._start
        (chosen,) = self._random.choices(leading, [2.0**-rank for rank in range(len(leading))])
        return self._random.choice([point for point in ranked if times[point] == chosen])

    def _sampled(self, times: Mapping[Point, float]) -> Point:
        for point in [point for point in times if point not in self._told]:
            self._told.add(point)
            indices = {
                key: v.index(x) for (key, v), x in zip(self._axes.items(), point, strict=True)
            }
            self._model.add_trial(
                create_trial(params=indices, distributions=self._distributions, value=times[point])
            )
        trial = self._model.ask(self._distributions)
        self._model.tell(trial, state=TrialState.FAIL)  # TPE ignores failed trials.
        return tuple(values[trial.params[key]] for key, values in self._axes.items())

    def _walk(self, origin: Point) -> Iterator[Point]:
        """The origin, then points ever further from it."""
        yield origin
        for attempt in range(_STEPS):
            point = origin
            for _ in range(self._random.choice((1, 1, 2)) + attempt // 15):
                point = self._step(point)
            yield point

    def _step(self, point: Point) -> Point:
        axes = list(self._axes.values())
        (axis,) = self._random.choices(range(len(axes)), [min(len(v) - 1, 3) for v in axes])
        values, here = axes[axis], axes[axis].index(point[axis])
        others = [index for index in range(len(values)) if index != here]
        weights = [abs(index - here) ** -2 if _is_ordered(values) else 1 for index in others]
        (index,) = self._random.choices(others, weights)
        return (*point[:axis], values[index], *point[axis + 1 :])

    def _sweep(self) -> Iterator[Point]:
        axes = list(self._axes.values())
        if math.prod(map(len, axes)) <= _SWEEP:
            points = list(itertools.product(*axes))
            yield from self._random.sample(points, len(points))
        else:
            for _ in range(_SWEEP):
                yield tuple(self._random.choice(values) for values in axes)


def _is_ordered(values: list) -> bool:
    return sum(type(value) in (int, float) for value in values) > 2


def _distribution(values: list) -> BaseDistribution:
    """Optuna's distribution over the indices of these values."""
    if _is_ordered(values):
        return IntDistribution(0, len(values) - 1)
    return CategoricalDistribution(range(len(values)))
