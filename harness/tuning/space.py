"""What is searched: some shapes, and the values that their knobs may take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.evaluate.records import CaseResult
from harness.findings import Verdict
from harness.gpus import GPUS
from harness.tuning.tunable import Axis, Changes, Settings, Tunable
from harness.variants.slots import matches

Axes = dict[str, list[Any]]
Point = tuple[Any, ...]
"""One value for each axis, in their order."""


@dataclass(frozen=True)
class Space:
    tunable: Tunable
    cases: list[Case]
    """The cases that are timed: one, unless a shared knob ties them together."""
    named_axes: dict[str, Axis]

    @property
    def label(self) -> str:
        if len(self.cases) > 1 and not all(axis.shape for axis in self.named_axes.values()):
            return "all shapes"
        return " and ".join(format_spec(shape_of(case)) for case in self.cases)

    @property
    def axes(self) -> Axes:
        return {name: axis.values for name, axis in self.named_axes.items()}

    @property
    def start(self) -> Point:
        return tuple(axis.start for axis in self.named_axes.values())

    def changes(self, point: Point) -> Changes:
        """What differs between the start and this point."""
        changes: list[tuple[Case, Settings]] = []
        for axis, value in zip(self.named_axes.values(), point, strict=True):
            if value != axis.start:
                if not changes or changes[-1][0] != axis.shape:
                    changes.append((axis.shape, {}))
                changes[-1][1][axis.knob] = value
        return changes

    def source(self, point: Point) -> bytes:
        return self.tunable.source(self.changes(point))

    def relocate(self, point: Point, results: Sequence[CaseResult]) -> None:
        """Make the findings about a point's source name the lines of the user's own files."""
        if any(result.verdict != Verdict.PASS for result in results):
            start = self.tunable.target([], Path(), "")
            # A knob may add lines to a template, and then those of the start do not hold.
            is_alike = start.source.count(b"\n") == self.source(point).count(b"\n")
            copy = replace(start, path=Path("submission.py"), origins=start.origins * is_alike)
            for result in results:
                result.findings = list(map(copy.relocated, result.findings))

    def describe(self, point: Point) -> str:
        changed = zip(self.named_axes, point, self.start, strict=True)
        return ", ".join(f"{name}={value!r}" for name, value, start in changed if value != start)

    def is_valid(self, point: Point) -> bool:
        try:
            self.tunable.settings(self.changes(point), [])
        except UsageError:
            return False
        return True

    def cases_reached(self, point: Point) -> list[Case]:
        """The searched cases, then the others that the board runs, if this point changes them."""
        listed = self.tunable.problem.tests + self.tunable.problem.ranked
        before, after = (self.tunable.settings(one, listed) for one in ([], self.changes(point)))
        changed = [case for case, old, new in zip(listed, before, after, strict=True) if old != new]
        return self.cases + [case for case in changed if case not in self.cases]

    def point_of(self, recorded: Mapping[str, Settings]) -> Point | None:
        """The point that has these settings, given by shape, or None if they lie outside."""
        specs = [format_spec(shape_of(case)) for case in self.cases]
        if not all(spec in recorded for spec in specs):
            return None
        axes = self.named_axes.values()
        reached = (next(case for case in self.cases if matches(a.shape, case)) for a in axes)
        point = tuple(
            recorded[format_spec(shape_of(case))].get(axis.knob)
            for axis, case in zip(axes, reached, strict=True)
        )
        inside = all(value in axis.values for axis, value in zip(axes, point, strict=True))
        if not inside or not self.is_valid(point):
            return None
        in_force = self.tunable.settings(self.changes(point), self.cases)
        # A knob that was added since the run is taken to have been as it is now.
        same = all(
            recorded[spec].items() <= settings.items()
            for spec, settings in zip(specs, in_force, strict=True)
        )
        return point if same else None

    def score(self, times_ns: Sequence[float]) -> float:
        problem = self.tunable.problem
        return fmean(times_ns) if problem.ranking == "mean" else geometric_mean(times_ns)


def spaces_of(tunable: Tunable, cases: Sequence[Case]) -> list[Space]:
    """One space for each shape, or one for those that share a knob."""
    cases = list({format_spec(shape_of(case)): case for case in cases}.values())
    spaces = [
        Space(tunable, [case], {axis.knob: axis for axis in tunable.axes(case)}) for case in cases
    ]
    spaces = [space for space in spaces if space.named_axes]
    if not spaces:
        raise UsageError(
            f"{tunable.name} has nothing to search: give a knob several values, as in "
            "`tune: {num_warps: [4, 8]}`."
        )
    groups: list[list[Space]] = []
    for space in spaces:
        tied = [group for group in groups if any(_are_tied(space, other) for other in group)]
        groups = [group for group in groups if group not in tied]
        groups.append(sorted([*chain(*tied), space], key=spaces.index))
    return [group[0] if len(group) == 1 else _joined(group) for group in groups]


def _are_tied(one: Space, other: Space) -> bool:
    """Whether a knob is set for both shapes at once."""
    return any(
        matches(axis.shape, b.cases[0])
        for a, b in ((one, other), (other, one))
        for axis in a.named_axes.values()
    )


def _joined(spaces: list[Space]) -> Space:
    axes = [axis for space in spaces for axis in space.named_axes.values()]
    shared = {axis.knob: axis for axis in axes if not axis.shape}
    own = {f"{axis.knob} ({format_spec(axis.shape)})": axis for axis in axes if axis.shape}
    return Space(spaces[0].tunable, [space.cases[0] for space in spaces], shared | own)


def gpu_called(device: str) -> str | None:
    """The leaderboard's name for a card."""
    return next((name for name in GPUS if name in device), None)


def for_card(tunable: Tunable, device: str, vendor: str) -> Tunable:
    """The same file, written for the local card: what is fastest here says nothing of another."""
    gpu = gpu_called(device)
    if gpu is None:
        fits = tunable.gpu in GPUS and GPUS[tunable.gpu].vendor == vendor
        gpu = tunable.gpu if fits else {"nvidia": "H100", "amd": "MI355X"}[vendor]
    try:
        return tunable.on_gpu(gpu)
    except UsageError as error:
        raise UsageError(
            f"{tunable.name} cannot be timed on this {device}: {error.message.partition(', ')[0]}. "
            "--batch writes variants to upload instead."
        ) from None
