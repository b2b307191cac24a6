"""The 128 bytes that describe a tensor to TMA, and what the driver refuses to put into them.

NVIDIA calls them opaque, but CuTe DSL and Triton write them bit by bit. engine/tensor_maps.h
reads them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

BYTES = 128
MOST_AXES = 5
_BOX_BYTES = 228 * 1024
_ELEMENT_BITS = (8, 16, 32, 32, 64, 64, 16, 32, 32, 64, 16, 32, 32, 4, 4, 6)
"""By the codes of `tensormap.replace`, as are all types below."""
_FLOATS, _PACKED, _PADDED = range(6, 13), 13, (14, 15)
_DRIVERS_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12, 13, 14, 15)


@dataclass(frozen=True)
class Bits:
    """Where a part of a field lies: `width` bits at `start`, which hold its bits from `shift`."""

    start: int
    width: int
    shift: int = 0


def places_of(field: str, axis: int = 0) -> list[Bits]:
    """Return where a field lies, by its name in `tensormap.replace`."""
    return {
        "global_address": [Bits(0, 64)],
        "rank": [Bits(68, 3)],
        "elemtype": [Bits(71, 4), Bits(80, 1, 4)],
        "interleave_layout": [Bits(75, 2)],
        "swizzle_mode": [Bits(77, 2)],
        "fill_mode": [Bits(79, 1)],
        "l2_promotion": [Bits(81, 2)],
        "swizzle_atomicity": [Bits(83, 2)],
        "global_stride": [Bits(96 + 32 * axis, 32, 4), Bits(224 + 4 * axis, 4, 36)],
        "global_dim": [Bits(256 + 32 * axis, 32)],
        "element_stride": [Bits(416 + 3 * axis, 3)],
        "box_dim": [Bits(440 + 8 * axis, 8)],
    }[field]


COUNTS = ("global_dim", "element_stride", "box_dim")
"""These fields hold one less than their value."""


def stored_type(type: int) -> int:
    """Return a type as a map holds it: tf32 is f32 with a flag."""
    return type if type < 11 else 16 + type - 4 if type < _PACKED else type - 2


@dataclass(frozen=True)
class Tiling:
    """The arguments of `cuTensorMapEncodeTiled`, with the driver's codes."""

    type: int
    address: int
    sizes: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int]
    steps: Sequence[int]
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    fill: int = 0

    def encoded(self) -> bytes:
        values = {
            "global_address": [self.address],
            "rank": [len(self.sizes) - 1],
            "elemtype": [stored_type(_DRIVERS_TYPES[self.type])],
            "interleave_layout": [self.interleave],
            "swizzle_mode": [min(self.swizzle, 3)],
            "swizzle_atomicity": [max(self.swizzle - 3, 0)],
            "fill_mode": [self.fill],
            "l2_promotion": [self.l2_promotion],
            "global_stride": self.strides,
            "global_dim": self.sizes,
            "element_stride": self.steps,
            "box_dim": self.box,
        }
        whole = sum(
            ((value - (field in COUNTS)) >> bits.shift) % (1 << bits.width) << bits.start
            for field, listed in values.items()
            for axis, value in enumerate(listed)
            for bits in places_of(field, axis)
        )
        return whole.to_bytes(BYTES, "little")

    def faults(self, has_narrow_types: bool) -> Iterator[str]:
        """Yield each reason for which the driver refuses it. Only Blackwell has fp4 and fp6."""
        if not 1 <= len(self.sizes) <= MOST_AXES:
            yield f"the rank must be from 1 to {MOST_AXES}"
            return
        limits = {
            "data type": (self.type, 16 if has_narrow_types else _PACKED),
            "interleave": (self.interleave, 3),
            "swizzle": (self.swizzle, 7 if has_narrow_types else 4),
            "L2 promotion": (self.l2_promotion, 4),
            "fill": (self.fill, 2),
        }
        if unknown := [f"{name} {x}" for name, (x, end) in limits.items() if not 0 <= x < end]:
            yield f"this GPU has no {unknown[0]}"
            return
        type = _DRIVERS_TYPES[self.type]
        alignment = 32 if self.interleave == 2 or type in _PADDED else 16
        if self.address % alignment:
            yield f"the address must be a multiple of {alignment}"
        for name, values, most in (
            ("size", self.sizes, 2**32),
            ("size of the box", self.box, 256),
            ("element stride", self.steps, 8),
        ):
            yield from (
                f"a {name} is {x:,}, not 1 to {most:,}" for x in values if not 0 < x <= most
            )
        for stride in self.strides:
            if stride % alignment or stride >= 2**40:
                yield f"a stride is {stride:,} bytes, not a multiple of {alignment} below 2**40"
        if self.fill and type not in _FLOATS:
            yield "only floats of 16 bits or more can be filled with NaN"
        if self.interleave and len(self.sizes) < 3:
            yield "an interleaved tensor needs a rank of 3 or more"
        yield from self._faults_of_the_box(type)

    def _faults_of_the_box(self, type: int) -> Iterator[str]:
        row_bytes, span = self.box[0] * _ELEMENT_BITS[type] / 8, 16 << min(self.swizzle, 3)
        if row_bytes % 16:
            yield f"a row of the box has {row_bytes:g} bytes, not a multiple of 16"
        if not self.interleave and self.swizzle and row_bytes > span:
            yield f"a row of the box has {row_bytes:g} bytes, more than the swizzle's {span}"
        box_bytes = _ELEMENT_BITS[type] / 8
        for size, step in zip(self.box, self.steps, strict=True):
            box_bytes *= size // (step or 1)
        if box_bytes > _BOX_BYTES:
            yield f"the box has {box_bytes:,.0f} bytes, more than shared memory"
        if type == _PACKED and self.sizes[0] % 2:
            yield "packed fp4 needs an even size along the first axis"
        if type in _PADDED and (self.sizes[0] % 128 or self.box[0] != 128):
            yield "padded fp4 and fp6 need rows of 128 in the box, and of a multiple in the tensor"
        if type in _PADDED and self.swizzle in (1, 2, 5):
            yield "padded fp4 and fp6 need no swizzle, or one of 128 bytes"
