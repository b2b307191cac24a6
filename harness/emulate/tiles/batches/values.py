"""A batch's tiles, kept without what repeats between programs or along an axis.

The programs of a product load the same rows, and a tile of pointers is a column plus a row. Code
that knows nothing of this reads `data`, and gets every lane of every program.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np
import triton.language as tl

from harness.emulate.tiles.arithmetic import without_repeats
from harness.emulate.tiles.floats import Handle


@dataclass(frozen=True, eq=False)
class Sharing:
    """Which programs of a batch share a row. Rows are numbered as their first programs come."""

    rows: np.ndarray
    """Each program's row."""
    firsts: np.ndarray
    """Each row's first program."""


def sharing_by(keys: np.ndarray) -> Sharing | None:
    """Return the sharing in which programs with equal bits have one row. None if all have."""
    return _sharing_by(keys.view(f"u{keys.itemsize}").astype(np.uint64).tobytes())


@lru_cache(256)
def _sharing_by(keys: bytes) -> Sharing | None:
    _, firsts, which = np.unique(np.frombuffer(keys, np.uint64), True, True)
    return _sharing_of(firsts[which].tobytes()) if len(firsts) > 1 else None


@lru_cache(256)
def _sharing_of(first_alike: bytes) -> Sharing:
    firsts, rows = np.unique(np.frombuffer(first_alike, np.intp), return_inverse=True)
    return Sharing(rows, firsts)


@lru_cache(256)
def unshared(programs: int) -> Sharing | None:
    return sharing_by(np.arange(programs))


@lru_cache(256)
def _finer(one: Sharing, other: Sharing) -> Sharing | None:
    return sharing_by(one.rows * len(other.firsts) + other.rows)


def joint(tiles: Iterable["Tile"]) -> Sharing | None:
    """Return the sharing in which programs have one row if they do in each of the tiles."""
    found = None
    for tile in tiles:
        if tile.sharing and tile.sharing is not found:
            found = _finer(found, tile.sharing) if found else tile.sharing
    return found


class Tile(Handle):
    """The sum of its terms. Each has an extent of 1 along any axis on which it does not vary.

    A term's first axis has the rows of `sharing`. Only integers have more than one term.
    """

    def __init__(
        self,
        terms: list[np.ndarray],
        dtype: tl.dtype,
        shape: tuple[int, ...],
        sharing: Sharing | None,
    ) -> None:
        self.terms, self.dtype, self.shape, self.sharing = terms, dtype, shape, sharing
        self._sum = terms[0] if len(terms) == 1 else None

    @cached_property
    def data(self) -> np.ndarray:  # type: ignore[override]
        return self.whole(self.sharing and unshared(len(self.sharing.rows)))

    def compact(self, sharing: Sharing | None) -> np.ndarray:
        """Return its values in one array, with the rows of its own sharing or a finer one."""
        if self._sum is None:
            self._sum = reduce(np.add, self.terms)
        return self._sum if sharing is self.sharing else self._regrouped(self._sum, sharing)

    def whole(self, sharing: Sharing | None) -> np.ndarray:
        """Return the same with every lane."""
        values = self.compact(sharing)
        if values.shape[1:] == self.shape:
            return values
        return np.broadcast_to(values, (len(values), *self.shape))

    def terms_in(self, sharing: Sharing | None) -> list[np.ndarray]:
        return [self._regrouped(term, sharing) for term in self.terms]

    def _regrouped(self, values: np.ndarray, finer: Sharing | None) -> np.ndarray:
        if not (finer and self.sharing) or len(values) in (1, len(finer.firsts)):
            return values
        return values[self.sharing.rows[finer.firsts]]


def as_tile(value: Handle) -> Tile:
    """Take a value with a row for each program, or one for all. A scalar has one lane."""
    if type(value) is Tile:
        return value
    data = value.data if value.data.ndim > 1 else value.data[:, None]
    values = without_repeats(data)
    tile = Tile([values], value.dtype, data.shape[1:], unshared(len(values)))
    tile.is_constant = getattr(value, "is_constant", False)
    return tile


def spread(scalar: Handle, shape: tuple[int, ...]) -> Tile:
    """Return a tile of each program's scalar. Here programs come to share rows."""
    values = scalar.data.ravel()
    sharing = sharing_by(values) if len(values) > 1 else None
    values = values[sharing.firsts] if sharing else values[:1]
    return Tile([values.reshape(-1, *[1] * len(shape))], scalar.dtype, shape, sharing)


def part_of(value: Handle, chosen: np.ndarray) -> Handle:
    """Return a value as some of the batch's programs have it. `chosen` is true for those."""
    tile = as_tile(value)
    if not tile.sharing:
        return value
    rows = tile.sharing.rows[chosen]
    sharing = sharing_by(rows)
    kept = rows[sharing.firsts] if sharing else rows[:1]
    terms = [term[kept] if len(term) > 1 else term for term in tile.terms]
    return Tile(terms, tile.dtype, tile.shape, sharing)


def merged(chosen: np.ndarray, of_chosen: Handle, of_others: Handle) -> Tile:
    """Return the whole batch's value, from those of its two parts."""
    tiles = as_tile(of_chosen), as_tile(of_others)
    sides, parts = (chosen, ~chosen), [tile.compact(tile.sharing) for tile in tiles]
    rows = np.zeros(len(chosen), np.intp)
    for side, tile, part in zip(sides, tiles, parts, strict=True):
        rows[side] = tile.sharing.rows if tile.sharing and len(part) > 1 else 0
    sharing = sharing_by(2 * rows + chosen)
    assert sharing
    extents = map(max, *(part.shape[1:] for part in parts))
    values = np.empty((len(sharing.firsts), *extents), parts[0].dtype)
    for side, part in zip(sides, parts, strict=True):
        values[side[sharing.firsts]] = part
    return Tile([values], tiles[0].dtype, tiles[0].shape, sharing)


def added(lhs: list[np.ndarray], rhs: list[np.ndarray]) -> list[np.ndarray]:
    """Return the terms of a sum of integers. Two are added only if that makes no larger array."""
    terms = list(lhs)
    for new in rhs:
        for index, term in enumerate(terms):
            if _fits(new, term) or _fits(term, new):
                terms[index] = term + new
                break
        else:
            terms.append(new)
    return terms


def _fits(small: np.ndarray, large: np.ndarray) -> bool:
    return all(map(int.__le__, small.shape, large.shape))


def may_wrap(terms: list[np.ndarray]) -> bool:
    """Whether adding them in their own type may give another number than adding them exactly."""
    if len(terms) == 1 or terms[0].itemsize == 8:  # as wide as an address, which wraps alike
        return False
    limits = np.iinfo(terms[0].dtype)
    lowest, highest = (sum(int(end(term)) for term in terms) for end in (np.min, np.max))
    return lowest < limits.min or limits.max < highest
