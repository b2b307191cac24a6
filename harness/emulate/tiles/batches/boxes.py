"""Addresses that rise in even steps along a tile's axes, as a strided view of a tensor.

Their bounds follow from the corners, and numpy copies whole rows where it would look up each lane.
"""

from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from harness.emulate.tiles.regions import Region, Regions


@dataclass(slots=True)
class Boxes:
    """Elements of a region's span: a box of one size and the same steps at each of `starts`."""

    region: Region
    starts: np.ndarray
    """Of each box's lowest element. It has an extent of 1 along the box's axes."""
    axes: list[tuple[int, int, int]]
    """The step, the axis of the tile and the extent, from the longest step down."""

    @property
    def size(self) -> int:
        return self.starts.size * prod(extent for _, _, extent in self.axes)

    def read(self, elements: np.ndarray) -> np.ndarray:
        """Return these elements of an array that covers the span, with the tile's axes."""
        boxes, starts, order = self._in(elements)
        return boxes[starts].transpose(np.argsort(order))

    def write(self, elements: np.ndarray, values: np.ndarray) -> None:
        boxes, starts, order = self._in(elements)
        boxes[starts] = values.transpose(order)

    def _in(self, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Return a view with a box at every element, an index into it, and the order of axes."""
        steps, inner, extents = zip(*self.axes, strict=True) if self.axes else ((), (), ())
        outer = [axis for axis in range(self.starts.ndim) if axis not in inner]
        shape = len(elements) - _reach(self.axes), *extents
        strides = [step * elements.itemsize for step in (1, *steps)]
        boxes = np.ndarray(shape, elements.dtype, elements, strides=strides)
        return boxes, self.starts.squeeze(inner), [*outer, *inner]


def boxes_of(terms: list[np.ndarray], width: int, regions: Regions) -> Boxes | None:
    """Return a sum of terms as boxes, if all its addresses are whole elements of one region."""
    axes = []
    for axis in range(terms[0].ndim - 1, 0, -1):
        extent = max(term.shape[axis] for term in terms)
        step = _step_along(axis, terms) if extent > 1 else None
        if step and step > 0 and step % width == 0:
            axes.append((step // width, axis, extent))
            terms = [term[(slice(None),) * axis + (slice(1),)] for term in terms]
    addresses = reduce(np.add, terms)
    lowest, highest = int(addresses.min()), int(addresses.max())
    region = regions.holding(lowest)
    end = highest + (_reach(axes) + 1) * width
    if not region or lowest < region.start or region.start + region.size < end:
        return None
    offsets = addresses - (region.start - region.lead)
    if np.bitwise_or.reduce(offsets, None) % width:
        return None
    return Boxes(region, offsets >> width.bit_length() - 1, sorted(axes, reverse=True))


def _step_along(axis: int, terms: list[np.ndarray]) -> int | None:
    total = 0
    for term in terms:
        if term.shape[axis] > 1:
            lines = term.swapaxes(axis, -1)
            steps = lines[..., 1:] - lines[..., :-1]
            if (steps != steps.item(0)).any():
                return None
            total += steps.item(0)
    return total


def _reach(axes: list[tuple[int, int, int]]) -> int:
    """Return how many elements lie between a box's first and its last."""
    return sum(step * (extent - 1) for step, _, extent in axes)
