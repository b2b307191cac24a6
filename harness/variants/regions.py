"""The set of shapes that a rule's `when` describes."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any

from harness.cases import Case, shape_of
from harness.errors import UsageError
from harness.problems.base import Problem
from harness.variants.nodes import Node
from harness.variants.values import listing, typed

COMPARISON = r"\s*(>=|<=|==|!=|>|<)\s*([+-]?[0-9]{1,30})\s*"
_MOST_PROBES = 20_000


@dataclass(frozen=True)
class Allowed:
    """The values of one case key: those in `only`, or else a range with holes."""

    only: frozenset[Any] | None = None
    low: float = -math.inf
    high: float = math.inf
    holes: frozenset[int] = frozenset()

    def __contains__(self, value: Any) -> bool:
        if self.only is not None:
            return value in self.only
        is_number = isinstance(value, int | float)
        return is_number and self.low <= value <= self.high and value not in self.holes

    def __and__(self, other: Allowed) -> Allowed:
        for listed, rest in ((self, other), (other, self)):
            if listed.only is not None:
                return Allowed(frozenset(value for value in listed.only if value in rest))
        low, high = max(self.low, other.low), min(self.high, other.high)
        holes = frozenset(hole for hole in self.holes | other.holes if low <= hole <= high)
        if high - low < len(holes) + 1:
            return Allowed(frozenset(range(int(low), int(high) + 1)) - holes)
        return Allowed(None, low, high, holes)

    def source(self, key: str) -> str:
        if self.only is not None:
            values = tuple(sorted(self.only, key=lambda value: (isinstance(value, str), value)))
            return f"{key} == {values[0]!r}" if len(values) == 1 else f"{key} in {values!r}"
        tests = [f"{key} != {hole}" for hole in sorted(self.holes)]
        if self.low > -math.inf and self.high < math.inf:
            tests.insert(0, f"{self.low} <= {key} <= {self.high}")
        elif self.low > -math.inf:
            tests.insert(0, f"{key} >= {self.low}")
        elif self.high < math.inf:
            tests.insert(0, f"{key} <= {self.high}")
        return " and ".join(tests)


@dataclass(frozen=True)
class Region:
    """A set of shapes, given by limits on their keys. With no limits, it holds every shape."""

    limits: dict[str, Allowed]

    def __contains__(self, shape: Case) -> bool:
        return all(shape.get(key) in allowed for key, allowed in self.limits.items())

    def overlap(self, other: Region) -> Region | None:
        limits = dict(self.limits)
        for key, allowed in other.limits.items():
            limits[key] = limits[key] & allowed if key in limits else allowed
            if limits[key].only == frozenset():
                return None
        return Region(limits)

    def covers(self, other: Region) -> bool:
        return other.overlap(self) == other

    def shapes(self, keys: tuple[str, ...], most: int) -> list[Case] | None:
        """Every shape in the region, unless there are more than `most`."""
        choices = [self.limits.get(key, Allowed()).only for key in keys]
        finite = [values for values in choices if values is not None]
        if len(finite) < len(keys) or math.prod(map(len, finite)) > most:
            return None
        return [dict(zip(keys, values, strict=True)) for values in itertools.product(*finite)]

    def source(self) -> str:
        """The region as a Python condition."""
        return " and ".join(allowed.source(key) for key, allowed in self.limits.items())


def rule_keys(problem: Problem) -> tuple[str, ...]:
    """The case keys that `when` may use. A few boards have lists as values, which it cannot."""
    return tuple(when_for({key: value for case in problem.cases for key, value in case.items()}))


def when_for(case: Case) -> Case:
    return {key: value for key, value in shape_of(case).items() if not isinstance(value, list)}


def read_region(when: Node, problem: Problem) -> Region:
    fields = when.fields("`when`", rule_keys(problem))
    region = Region({key: _read_allowed(key, node, problem) for key, node in fields.items()})
    if reason := _why_no_shape(region, problem):
        listed = "; ".join(f"{key}: {listing(_listed_values(problem, key))}" for key in fields)
        raise UsageError(
            f"this rule can never match: {reason}. The listed cases have {listed}.", when.where
        )
    return region


def _read_allowed(key: str, node: Node, problem: Problem) -> Allowed:
    numeric = all(type(value) is int for value in _listed_values(problem, key))
    if numeric and isinstance(node.value, str) and (match := re.fullmatch(COMPARISON, node.value)):
        number = int(match[2])
        return {
            ">=": Allowed(low=number),
            ">": Allowed(low=number + 1),
            "<=": Allowed(high=number),
            "<": Allowed(high=number - 1),
            "==": Allowed(frozenset({number})),
            "!=": Allowed(holes=frozenset({number})),
        }[match[1]]
    values = []
    for item in node.value if isinstance(node.value, list) else [node]:
        values.append(typed(item.text(f"'{key}'")))
        if numeric and type(values[-1]) is not int:
            raise UsageError(
                f"cannot read {item.value!r} for '{key}'. Write a whole number, a list of them, "
                'or one comparison such as ">=4096".',
                item.where,
            )
        if isinstance(values[-1], str) and not values[-1].isidentifier():
            raise UsageError(
                f"cannot read {item.value!r} for '{key}'. Write one value or a list, "
                f"such as {listing(_listed_values(problem, key))}.",
                item.where,
            )
    return Allowed(frozenset(values))


def _listed_values(problem: Problem, key: str) -> list[Any]:
    values = [case[key] for case in problem.cases if key in case]
    distinct = [value for index, value in enumerate(values) if value not in values[:index]]
    return sorted(distinct) if all(type(value) is int for value in distinct) else distinct


def _why_no_shape(region: Region, problem: Problem) -> str | None:
    """Why the region holds no valid case, if it has none. The problem is probed for one."""
    if any(case in region for case in problem.cases):
        return None
    keys = rule_keys(problem)
    probes = [_probes(region.limits.get(key), _listed_values(problem, key)) for key in keys]
    if math.prod(map(len, probes)) > _MOST_PROBES:
        return None
    reasons = []
    for values in itertools.product(*probes):
        reasons.append(problem.why_invalid(problem.cases[0] | dict(zip(keys, values, strict=True))))
        if reasons[-1] is None:
            return None
    return reasons[0] if reasons else "its list is empty"


def _probes(allowed: Allowed | None, listed: list[Any]) -> list[Any]:
    if allowed is None:
        return [listed[0], 1, 2**20]
    if allowed.only is not None:
        return sorted(allowed.only, key=repr)
    # Boards ask for multiples of powers of two: try those nearest to each end of the range.
    steps = [2**power for power in range(13)]
    near = [-(-int(allowed.low) // step) * step for step in steps if allowed.low > -math.inf]
    near += [int(allowed.high) // step * step for step in steps if allowed.high < math.inf]
    return [value for value in dict.fromkeys([*near, *steps]) if value in allowed]
