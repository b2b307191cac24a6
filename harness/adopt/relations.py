"""Find how an author's settings depend on each other and on the shape.

A formula or a constraint is proposed only if it holds for the author's values on every shape.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

from harness.adopt.knobs import Knob
from harness.adopt.roles import Role, axis_of, role_of
from harness.cases import Case
from harness.errors import Location, UsageError
from harness.variants.formulas import Formula

_EVEN = re.compile(r"(?:^|_)(?:even|aligned|exact|divisible)(?:_([mnk]+))?(?:_|$)")
_MASKED = re.compile(r"(?:^|_)(?:mask|masked|ragged)(?:_([mnk]+))?(?:_|$)")
_MOST_CHOICES = 64
_LEAST_VOLUME = 2**21
"""A limit on a tile's m x n x k is never below this, which 128 x 256 x 64 needs."""


class Relations:
    def __init__(self, knobs: Sequence[Knob], shapes: Sequence[Case]) -> None:
        self._knobs, self._shapes = knobs, shapes
        self._sizes = {
            key.lower(): key
            for key in shapes[0]
            if all(type(shape.get(key)) is int for shape in shapes)
        }
        counted = [knob for knob in knobs if all(type(x) is int and x > 0 for x in knob.used)]
        counted = [knob for knob in counted if not knob.overrides_configs]
        self._tiles = [knob for knob in counted if role_of(knob.word) == Role.TILE]
        self._splits = [knob for knob in counted if role_of(knob.word) == Role.SPLIT]

    def formula_for(self, knob: Knob) -> str | None:
        """A formula that gives the author's value of a per-shape knob on each of its shapes."""
        if not knob.values or role_of(knob.word) not in (None, Role.FLAG):
            return None
        shapes = list(filter(knob.reaches, self._shapes))
        if all(type(value) is bool for value in knob.used):
            formulas = self._flags(knob)
        elif len(knob.used) > 1 or "iter" in knob.word:
            formulas = self._counts(knob)
        else:
            return None
        wanted = [knob.on(shape) for shape in shapes]
        return next((text for text in formulas if self._values(text, shapes) == wanted), None)

    def constraints(self) -> list[str]:
        """Conditions that keep a search to tiles that fit the shape and each other."""
        found = []
        for tile in (tile for tile in self._tiles if tile.range):
            if not (size := self._sizes.get(axis_of(tile.word) or "")):
                continue
            splits = [one.name for one in self._beside(tile, self._splits, any)][:1]
            if axis_of(tile.word) == "k":
                step = " * ".join([*splits, tile.name])
                options = [f"{size} % ({step}) == 0" if splits else f"{size} % {step} == 0"]
                options += [f"{split} == 1 or {step} <= {size}" for split in splits]
                found += list(filter(self._always_holds, options))[:1]
            elif tile.values:
                found += self._no_larger_than(size, tile)
        return list(dict.fromkeys([*found, *self._volume()]))

    def _no_larger_than(self, size: str, tile: Knob) -> list[str]:
        overhanging = [tile.on(one) for one in self._shapes if tile.on(one) >= 2 * one[size]]
        least = max([16, *overhanging])
        if all(max(tile.range) <= max(least, 2 * shape[size] - 1) for shape in self._shapes):
            return []
        return [f"{tile.name} <= {least} or {tile.name} < 2 * {size}"]

    def _volume(self) -> Iterator[str]:
        """A limit on a product's tile, since the largest take minutes to compile and spill."""
        for depth in (tile for tile in self._tiles if axis_of(tile.word) == "k" and tile.range):
            sides = [self._along(axis, depth)[:1] for axis in "mn"]
            if all(sides):
                tiles = [*sides[0], *sides[1], depth]
                largest = max(math.prod(tile.on(shape) for tile in tiles) for shape in self._shapes)
                limit = max(2 * largest, _LEAST_VOLUME)
                if math.prod(max(tile.range or tile.used) for tile in tiles) > limit:
                    yield f"{' * '.join(tile.name for tile in tiles)} <= {limit}"

    def _flags(self, flag: Knob) -> Iterator[str]:
        """Formulas for a flag that says whether the tiles cover the shape exactly."""
        even, masked = _EVEN.search(flag.word), _MASKED.search(flag.word)
        if not (named := even or masked):
            return
        axes = [axis for axis in named[1] or "mnk" if axis in self._sizes]
        choices = []
        for axis in axes:
            tiles = [tile.name for tile in self._along(axis, flag)]
            splits = self._beside(flag, self._splits) if axis == "k" else []
            steps = [f"({split.name} * {tile})" for split in splits for tile in tiles] + tiles
            choices.append([f"{self._sizes[axis]} % {step} == 0" for step in steps])
        for tests in islice(product(*choices), _MOST_CHOICES if axes else 0):
            yield " and ".join(tests) if even else f"not ({' and '.join(tests)})"
        for size, tile in self._without_axis(flag):
            yield f"{size} % {tile} {'==' if even else '!='} 0"

    def _counts(self, knob: Knob) -> Iterator[str]:
        """Formulas for a number of steps, a slice's length or a number of tiles."""
        tiles = {axis: [tile.name for tile in self._along(axis, knob)] for axis in "mnk"}
        if k := self._sizes.get("k"):
            for split in (one.name for one in self._beside(knob, self._splits)):
                for tile in tiles["k"]:
                    yield f"cdiv({k}, {split} * {tile})"
                    yield f"cdiv({k}, {split} * {tile}) * {tile}"
                yield f"cdiv({k}, {split})"
                yield f"cdiv({k}, 2 * {split})"
        counts = {
            axis: [f"cdiv({self._sizes[axis]}, {tile})" for tile in tiles[axis]]
            for axis in tiles
            if axis in self._sizes
        }
        yield from (count for along in counts.values() for count in along)
        yield from map(" * ".join, product(counts.get("m", []), counts.get("n", [])))
        yield from (f"cdiv({size}, {tile})" for size, tile in self._without_axis(knob))

    def _without_axis(self, knob: Knob) -> Iterator[tuple[str, str]]:
        """Each size with each tile whose name does not say what it runs along."""
        return product(self._sizes.values(), [tile.name for tile in self._along(None, knob)])

    def _along(self, axis: str | None, knob: Knob) -> list[Knob]:
        return self._beside(knob, [tile for tile in self._tiles if axis_of(tile.word) == axis])

    def _beside(
        self, knob: Knob, others: Sequence[Knob], on: Callable[[Iterable[bool]], bool] = all
    ) -> list[Knob]:
        """The others that are in force on all or any of the knob's shapes, the nearest first."""
        own = knob.sites[0]

        def distance(other: Knob) -> tuple[bool, bool, int]:
            site = other.sites[0]
            return site.owner != own.owner, bool(site.twins), abs(site.span.line - own.span.line)

        shapes = list(filter(knob.reaches, self._shapes))
        return sorted((one for one in others if on(map(one.reaches, shapes))), key=distance)

    def _always_holds(self, condition: str) -> bool:
        return self._values(condition, self._shapes) == [True] * len(self._shapes)

    def _values(self, text: str, shapes: Sequence[Case]) -> list[Any] | None:
        by_name = {knob.name: knob for knob in self._knobs}
        try:
            formula = Formula(text, Location(Path(), 0), [*by_name, *self._sizes.values()])
            used = [by_name[name] for name in formula.names if name in by_name]
            return [
                formula.value(one | {knob.name: knob.on(one) for knob in used}) for one in shapes
            ]
        except UsageError:
            return None
