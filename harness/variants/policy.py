"""Which backend and knobs each shape gets, once the rules have been applied in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from harness.backends.base import Backend, Knobs
from harness.cases import Case, format_spec, shape_of
from harness.errors import Location, UsageError, suggest
from harness.problems.base import Problem
from harness.variants.nodes import Node
from harness.variants.regions import Region, rule_keys, when_for
from harness.variants.values import knob_value

MAX_REGIONS = 256

Backends = Mapping[str, Backend]


@dataclass(frozen=True)
class Policy:
    backend: Backend
    knobs: Knobs
    origins: dict[str, Location]
    """The line that set `backend` and each knob. A knob that is at its default has none."""

    def values(self) -> dict[str, Any]:
        return {"backend": self.backend.name, **self.knobs.model_dump(mode="json")}

    def on_gpu(self, gpu: str) -> Policy:
        return replace(self, knobs=self.backend.on_gpu(self.knobs, gpu))


@dataclass(frozen=True)
class Rule:
    region: Region
    settings: dict[str, Node]
    where: Location


@dataclass(frozen=True)
class Pins:
    """What the rules so far have said about some shapes."""

    backend: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, Location] = field(default_factory=dict)

    def after(self, rule: Rule, backends: Backends) -> tuple[Pins, dict[str, UsageError]]:
        """These pins with the rule applied, and by key what the backend did not take."""
        name, values, origins = self.backend, dict(self.values), dict(self.origins)
        settings = dict(rule.settings)
        if node := settings.pop("backend", None):
            chosen = node.text("'backend'")
            if chosen not in backends:
                raise UsageError(
                    f"this variant has no backend '{chosen}'. {suggest(chosen, backends)}",
                    node.where,
                )
            if chosen != name:
                name, values, origins = chosen, {}, {}
            origins["backend"] = node.where
        refused = {}
        for key, node in settings.items():
            try:
                value = knob_value(_backend(name, backends, node.where, key), key, node)
            except UsageError as error:
                refused[key] = error
                continue
            values[key], origins[key] = value, node.where
            if node.value is None:
                del values[key], origins[key]
        return Pins(name, values, origins), refused

    def policy(self, backends: Backends, file: Location) -> Policy:
        backend = _backend(self.backend, backends, file)
        try:
            return Policy(backend, backend.knobs.model_validate(self.values), self.origins)
        except ValidationError as error:
            first = error.errors()[0]
            key = str(next(iter(first["loc"]), ""))
            where = self.origins.get(key) or next(reversed(self.origins.values()), file)
            message = first["msg"].removeprefix("Value error, ").rstrip(".")
            raise UsageError(f"{key or backend.name}: {message}.", where) from None


def _backend(name: str | None, backends: Backends, where: Location, key: str = "") -> Backend:
    if name is None:
        subject = f"'{key}' comes before any backend" if key else "some shapes have no backend"
        raise UsageError(
            f"{subject}. Set `backend` under `default`, to one of: {', '.join(sorted(backends))}.",
            where,
        )
    return backends[name]


@dataclass(frozen=True)
class Plan:
    """Pins for every possible shape: a table of single shapes, then the first region that fits."""

    keys: tuple[str, ...]
    listed: list[tuple[Case, Pins]]
    """The problem's test and benchmark shapes."""
    named: list[tuple[Case, Pins]]
    """Other shapes that a rule names in full."""
    regions: list[tuple[Region, Pins]]
    """The pins of all other shapes, in order. The last region holds every shape."""

    @classmethod
    def start(cls, problem: Problem, backend: str | None = None) -> Plan:
        shapes = {format_spec(shape): shape for shape in map(shape_of, problem.cases)}
        pins = Pins(backend)
        listed = [(shape, pins) for shape in shapes.values()]
        return cls(rule_keys(problem), listed, [], [(Region({}), pins)])

    def pins(self, shape: Case) -> Pins:
        for known, pins in self.listed + self.named:
            if known == shape:
                return pins
        return next(pins for region, pins in self.regions if shape in region)

    def after(self, rule: Rule, backends: Backends) -> Plan:
        """Apply one more rule.

        On a listed shape each of its settings must suit the backend. Elsewhere rules may meet in
        ways that their author never meant, so a setting need only suit somewhere.
        """
        outcomes: dict[int, tuple[Pins, dict[str, UsageError]]] = {}

        def apply(pins: Pins) -> Pins:
            if id(pins) not in outcomes:
                outcomes[id(pins)] = pins.after(rule, backends)
            return outcomes[id(pins)][0]

        def apply_to(rows: list[tuple[Case, Pins]]) -> list[tuple[Case, Pins]]:
            return [(shape, apply(pins) if shape in rule.region else pins) for shape, pins in rows]

        listed = apply_to(self.listed)
        for _, refused in outcomes.values():
            for error in refused.values():
                raise error
        named, regions = self.named, self.regions
        known = [when_for(shape) for shape, _ in self.listed + named]
        # A rule that names a few shapes in full needs rows in the table, and no branch.
        if (shapes := rule.region.shapes(self.keys, most=16)) is not None:
            fresh = sorted((shape for shape in shapes if shape not in known), key=format_spec)
            named = named + [(shape, self.pins(shape)) for shape in fresh]
        else:
            regions = []
            for region, pins, inside in _split(self.regions, rule.region):
                regions.append((region, apply(pins) if inside else pins))
        named = apply_to(named)
        if len(regions) + len(named) > MAX_REGIONS:
            raise UsageError(
                f"the rules cut the unlisted shapes into more than {MAX_REGIONS} parts, which is "
                "the limit. Use fewer rules, or fewer that overlap.",
                rule.where,
            )
        for key in rule.settings:
            errors = [refused[key] for _, refused in outcomes.values() if key in refused]
            if errors and len(errors) == len(outcomes):
                raise errors[-1]
        return replace(self, listed=listed, named=named, regions=regions)


def _split(regions: list[tuple[Region, Pins]], cut: Region) -> Iterator[tuple[Region, Pins, bool]]:
    """Put before each region its overlap with `cut`, marked True, unless that is out of reach."""
    earlier: list[Region] = []
    for region, pins in regions:
        overlap = region.overlap(cut)
        if overlap == region or (overlap and not any(one.covers(overlap) for one in earlier)):
            earlier.append(overlap)
            yield overlap, pins, True
        if overlap != region:
            earlier.append(region)
            yield region, pins, False
