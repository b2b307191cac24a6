"""What is searched: some shapes, and the values that their knobs may take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean
from typing import Any

from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.gpus import GPUS
from harness.variants import Variant

Axes = dict[str, list[Any]]
Point = tuple[Any, ...]
"""One value for each axis, in their order."""
Pins = list[tuple[Case, dict[str, Any]]]


@dataclass(frozen=True)
class Axis:
    knob: str
    shape: Case
    """Empty for a knob that all shapes share."""
    values: list[Any]
    start: Any


@dataclass(frozen=True)
class Space:
    variant: Variant
    cases: list[Case]
    """One, unless a shared knob ties them together."""
    named_axes: dict[str, Axis]

    @property
    def label(self) -> str:
        return format_spec(shape_of(self.cases[0])) if len(self.cases) == 1 else "all shapes"

    @property
    def axes(self) -> Axes:
        return {name: axis.values for name, axis in self.named_axes.items()}

    @property
    def start(self) -> Point:
        return tuple(axis.start for axis in self.named_axes.values())

    def pins(self, point: Point) -> Pins:
        """Only what differs from the start."""
        pins: Pins = []
        for axis, value in zip(self.named_axes.values(), point, strict=True):
            if value != axis.start:
                if not pins or pins[-1][0] != axis.shape:
                    pins.append((axis.shape, {}))
                pins[-1][1][axis.knob] = value
        return pins

    def describe(self, point: Point) -> str:
        changed = zip(self.named_axes, point, self.start, strict=True)
        return ", ".join(f"{name}={value!r}" for name, value, start in changed if value != start)

    def is_valid(self, point: Point) -> bool:
        try:
            self.variant.with_pins(self.pins(point))
        except UsageError:
            return False
        return True

    def point_of(self, policies: Mapping[str, dict[str, Any]]) -> Point | None:
        """Where these policies, one a shape's spec, lie in the space. None if outside it."""
        specs = [format_spec(shape_of(case)) for case in self.cases]
        if not all(spec in policies for spec in specs):
            return None
        axes = self.named_axes.values()
        point = tuple(policies[format_spec(axis.shape) or specs[0]].get(axis.knob) for axis in axes)
        inside = all(value in axis.values for axis, value in zip(axes, point, strict=True))
        if not inside or not self.is_valid(point):
            return None
        pinned = self.variant.with_pins(self.pins(point))
        # A knob that was added since the run is taken to have been as it is now.
        same = all(
            policies[spec].items() <= pinned.policy(case).values().items()
            for spec, case in zip(specs, self.cases, strict=True)
        )
        return point if same else None

    def score(self, times_ns: Sequence[float]) -> float:
        problem = self.variant.problem
        return fmean(times_ns) if problem.ranking == "mean" else geometric_mean(times_ns)


def spaces_of(variant: Variant, cases: Sequence[Case]) -> list[Space]:
    cases = list({format_spec(shape_of(case)): case for case in cases}.values())
    spaces = [Space(variant, [case], _axes(variant, case)) for case in cases]
    spaces = [space for space in spaces if space.named_axes]
    if not spaces:
        raise UsageError(
            f"{variant.name} has nothing to search: give a knob several values, as in "
            "`tune: {num_warps: [4, 8]}`."
        )
    shared = {name: axis for name, axis in spaces[0].named_axes.items() if not axis.shape}
    if not shared:
        return spaces
    own = {
        f"{name} ({space.label})": axis
        for space in spaces
        for name, axis in space.named_axes.items()
        if axis.shape
    }
    return [Space(variant, cases, shared | own)]


def gpu_called(device: str) -> str | None:
    """The leaderboard's name for a card."""
    return next((name for name in GPUS if name in device), None)


def for_card(variant: Variant, device: str, vendor: str) -> Variant:
    """The variant with the local card as its GPU: what is fastest here says nothing of another."""
    gpu = gpu_called(device)
    if gpu is None:
        fits = variant.gpu in GPUS and GPUS[variant.gpu].vendor == vendor
        gpu = variant.gpu if fits else {"nvidia": "H100", "amd": "MI355X"}[vendor]
    try:
        return replace(variant, gpu=gpu).with_pins([])
    except UsageError as error:
        raise UsageError(
            f"{variant.name} cannot be timed on this {device}: {error.message.partition(', ')[0]}. "
            "--batch writes variants to upload instead."
        ) from None


def _axes(variant: Variant, case: Case) -> dict[str, Axis]:
    shape, policy = shape_of(case), variant.policy(case)
    now = policy.knobs.model_dump(mode="json")
    if variant.ranges:
        ranges = {knob: values for knob, values in variant.ranges.items() if knob in now}
    else:
        ranges = policy.backend.search_space(shape, variant.gpu)
    axes = {}
    for knob, given in ranges.items():
        values = sorted(dict.fromkeys([now[knob], *given]), key=_numbers_first)
        if len(values) > 1:
            axes[knob] = Axis(
                knob, {} if knob in variant.shared_knobs else shape, values, now[knob]
            )
    return axes


def _numbers_first(value: Any) -> tuple[float, str]:
    return (value if isinstance(value, int | float) else float("inf"), str(value))
