"""The runs of one board, device and mode, pooled on each shape by the code that they ran."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from statistics import fmean

from harness.cases import format_spec, shape_of
from harness.results.noise import Gap, Noise, Pair, Pool
from harness.results.runs import Run, StoredPolicy
from harness.results.same_code import launch_key
from harness.results.statistics import Estimate, SpeedVerdict, typical_ns

SCORE = "score"
"""Stands among the shapes' specs for the board's score."""
_WIDEST_CHANCE = math.log(1.1)
"""No two runs of one file were seen further apart on the leaderboard."""

_Code = tuple[str, str]
"""A shape's spec, and the first source that is sure to run this code there."""


class Pools:
    """Two sources are sure to run the same code where a built-in backend has the same policy.

    Equal launches leave room for other work on the host, and a user's template may give one shape
    the knobs of another. Those make two codes alike, which counts only while their times agree.
    """

    def __init__(self, runs: Iterable[Run], digests_of: Callable[[str], dict[str, str]]) -> None:
        """`digests_of` gives a source's `launch_digests`."""
        self._codes: dict[tuple[str, str], _Code] = {}
        self._times: dict[_Code, dict[str, Estimate]] = defaultdict(dict)
        self._likeness: dict[_Code, tuple[str, str]] = {}
        self._by_policy: dict[tuple[str, str], _Code] = {}
        digests_of = cache(digests_of)
        for run in runs:
            # The digests are of the board's GPU, and a local card gets other code.
            self._add(run, digests_of(run.sha256) if run.sha256 and run.mode != "local" else {})
        self._sure_noise = Noise((code[0], pool) for code, pool in self._times.items())
        self._alike = self._group_alike()
        groups = dict.fromkeys(self._alike.values())
        self.noise = Noise((codes[0][0], self._pooled(codes)) for codes in groups)

    def pair(self, spec: str, baseline: list[Run], other: list[Run]) -> Pair:
        """The pools of two files, each given by its own runs, on a shape that both timed."""
        a, b = (self._code_of(spec, runs) for runs in (baseline, other))
        pools = [
            [code for code in self._alike[own] if code == own or self._agree(own, code)]
            for own in (a, b)
        ]
        if b in pools[0]:
            return Pair(spec, both := self._pooled(pools[0]), both)
        if b in self._alike[a]:
            pools = [[a], [b]]
        return Pair(spec, *map(self._pooled, pools))

    def are_alike(self, spec: str, baseline: list[Run], other: list[Run]) -> bool:
        a, b = (self._likeness.get(self._code_of(spec, runs)) for runs in (baseline, other))
        return a is not None and a == b

    def _code_of(self, spec: str, runs: list[Run]) -> _Code:
        return next(filter(None, (self._codes.get((spec, _source_of(run))) for run in runs)))

    def _add(self, run: Run, digests: dict[str, str]) -> None:
        source = _source_of(run)
        for record in run.timed_cases:
            assert record.mean_ns
            spec = format_spec(shape_of(record.case))
            if not (code := self._codes.get((spec, source))):
                code = spec, source
                policy = record.policy
                recipe = policy and _recipe(run, policy)
                if policy and recipe and not policy.template:
                    code = self._by_policy.setdefault((spec, recipe), code)
                self._codes[spec, source] = code
                digest = digests.get(launch_key(run.problem, run.device, record.case))
                if likeness := digest or (recipe if policy and policy.template else None):
                    self._likeness.setdefault(code, (spec, likeness))
            self._times[code][run.id] = Estimate(record.mean_ns, record.error_ns or 0)
        if run.score_ns:
            code = self._codes[SCORE, source] = SCORE, source
            self._times[code][run.id] = Estimate(run.score_ns)

    def _group_alike(self) -> dict[_Code, tuple[_Code, ...]]:
        """For each code, those that are like it and have about its time, itself included."""
        by_likeness: dict[object, list[tuple[float, _Code]]] = defaultdict(list)
        for code, pool in self._times.items():
            key = ("like", self._likeness[code]) if code in self._likeness else code
            by_likeness[key].append((math.log(typical_ns(list(pool.values()))), code))
        alike: dict[_Code, tuple[_Code, ...]] = {}
        for timed in by_likeness.values():
            groups: list[list[tuple[float, _Code]]] = []
            for time, code in sorted(timed):
                if not groups or time - fmean(one for one, _ in groups[-1]) > _WIDEST_CHANCE:
                    groups.append([])
                groups[-1].append((time, code))
            for group in groups:
                codes = tuple(code for _, code in group)
                alike |= dict.fromkeys(codes, codes)
        return alike

    def _agree(self, a: _Code, b: _Code) -> bool:
        ratio = Gap([Pair(a[0], self._times[a], self._times[b])], self._sure_noise).ratio()
        return ratio.outcome in (SpeedVerdict.SAME, SpeedVerdict.CANNOT_TELL)

    def _pooled(self, codes: Iterable[_Code]) -> Pool:
        return {run: time for code in codes for run, time in self._times[code].items()}


def _source_of(run: Run) -> str:
    """A key for the run's source. Without a hash, only one submission's stages share it."""
    return run.sha256 or (f"{run.submission_id} {run.time}" if run.submission_id else run.id)


def _recipe(run: Run, policy: StoredPolicy) -> str:
    """All that decides a variant's code on a shape."""
    parts = [policy.backend, policy.knobs, policy.template, run.renderer, run.gpu, run.env]
    return json.dumps(parts, sort_keys=True)
