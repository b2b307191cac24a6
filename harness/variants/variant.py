"""A variant with its ancestors folded in. One that exists is valid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.cases import Case, format_spec, shape_of
from harness.errors import Location, UsageError
from harness.findings import Code, Finding, Severity
from harness.problems.base import Problem
from harness.variants.embedding import macro_of
from harness.variants.formulas import Formula
from harness.variants.nodes import Node
from harness.variants.policy import Backends, Plan, Policy, Rule
from harness.variants.regions import read_region, when_for
from harness.variants.slots import matches
from harness.variants.user_template import UserTemplate
from harness.variants.values import listing, shown

PIN_UNREACHED = Code(
    "pin-unreached",
    Severity.WARNING,
    "A pin of the variant is in force on no test or benchmark shape, so the board never runs it.",
    "Correct the rule's `when`, move it below the rule that overrides it, or remove it.",
)
PIN_FOR_OTHER_GPU = Code(
    "pin-for-other-gpu",
    Severity.WARNING,
    "A knob is set to something that the variant's GPU does not have, so it is left out.",
    "Set the knob to null in this variant.",
)

ShapePins = Sequence[tuple[Case, Mapping[str, Any]]]
"""Knobs, and perhaps `backend`, for one shape each. An empty shape stands for every shape."""


@dataclass(frozen=True, eq=False, repr=False)
class Variant:
    path: Path
    problem: Problem
    gpu: str
    notes: str
    env_nodes: dict[str, Node]
    declared_ranges: dict[str, list[Any]]
    """The values that the knobs of its template declare for a search."""
    tune: dict[str, list[Any] | None]
    """What `tune` says of each knob, here or in an ancestor. None keeps it out of the search."""
    parent: Variant | None
    template: UserTemplate | None
    backends: Backends
    """The backends that its rules may name."""
    plan: Plan
    unreached: tuple[Finding, ...] = ()

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def ranges(self) -> dict[str, list[Any]]:
        """The values that the tuner tries, by knob. Empty leaves the choice to the backend."""
        named = {knob: values for knob, values in self.tune.items() if values}
        return named or {
            knob: x for knob, x in self.declared_ranges.items() if knob not in self.tune
        }

    @property
    def local_only(self) -> bool:
        return self.gpu not in self.problem.gpus

    @property
    def env(self) -> dict[str, str]:
        return {name: node.text(name) for name, node in self.env_nodes.items()}

    @property
    def shared_knobs(self) -> frozenset[str]:
        """Knobs that a user's template writes once, so that they cannot differ between shapes."""
        return self.template.shared_knobs if self.template else frozenset()

    @property
    def formulas(self) -> dict[str, Formula]:
        """The derived knobs of a user's template."""
        return self.template.derived if self.template else {}

    def policy(self, shape: Case) -> Policy:
        return self.plan.pins(shape_of(shape)).policy(self.backends, Location(self.path, 1))

    def rows(self) -> list[tuple[Case, Policy]]:
        """The policy of each test and benchmark shape."""
        file = Location(self.path, 1)
        return [(shape, pins.policy(self.backends, file)) for shape, pins in self.plan.listed]

    def remarks(self) -> list[Finding]:
        findings = list(self.unreached)
        for shape, policy in self.rows():
            findings += policy.backend.remarks(policy.knobs, shape)
            kept = policy.on_gpu(self.gpu).values()
            findings += [
                policy.origins[knob].finding(
                    PIN_FOR_OTHER_GPU, f"the {self.gpu} has no `{knob}: {shown(value)}`."
                )
                for knob, value in policy.values().items()
                if kept[knob] != value != policy.backend.knobs.model_fields[knob].default
            ]
        return list(dict.fromkeys(findings))

    def with_pins(self, pins: ShapePins) -> Variant:
        """The variant with more rules at its end, in memory."""
        rules = []
        for number, (shape, settings) in enumerate(pins, 1):
            where = Location(Path("<pins>"), number)
            region = read_region(Node.of(when_for(shape), where), self.problem)
            rules.append(
                Rule(region, Node.of(self.spelled(settings), where).fields("a pin"), where)
            )
        return self.with_rules(rules)

    def spelled(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Settings as a rule of this variant, or of a child, writes them."""
        return self.template.spelled(settings) if self.template else dict(settings)

    def with_rules(self, rules: Sequence[Rule]) -> Variant:
        plan = self.plan
        for rule in rules:
            plan = plan.after(rule, self.backends)
        unreached = tuple(finding for rule in rules for finding in _unreached(rule, plan))
        variant = replace(self, plan=plan, unreached=self.unreached + unreached)
        variant._validate()
        return variant

    def _validate(self) -> None:
        file = Location(self.path, 1)
        rows = self.rows()
        others = [pins for _, pins in (*self.plan.named, *self.plan.regions)]
        policies = [policy for _, policy in rows]
        policies += [pins.policy(self.backends, file) for pins in others]
        if self.template:
            _refuse_differences(self.template, policies)
        _refuse_broken_ties(self.template.ties if self.template else [], rows, file)
        for policy in policies:
            if self.gpu not in policy.backend.gpus:
                raise UsageError(
                    f"{policy.backend.name} does not run on {self.gpu}, the GPU of {self.name}. "
                    f"Set `gpu` to one of: {listing(policy.backend.gpus)}.",
                    policy.origins.get("backend", file),
                )
        for shape, policy in rows:
            refusals = list(policy.backend.refusals(policy.knobs, shape))
            if self.template:  # A constraint blames all of its knobs. This file's own come first.
                own = [knob for knob, origin in policy.origins.items() if origin.path == self.path]
                refusals.sort(key=lambda refusal: refusal.knob not in own)
            for refusal in refusals:
                value = shown(policy.values()[refusal.knob])
                nearest = f" Nearest valid: {listing(refusal.nearest)}." if refusal.nearest else ""
                raise UsageError(
                    f"{refusal.knob} cannot be {value} on ({format_spec(shape)}): "
                    f"{refusal.reason.rstrip('.')}.{nearest}",
                    policy.origins.get(refusal.knob) or policy.origins.get("backend", file),
                )


def _unreached(rule: Rule, plan: Plan) -> Iterator[Finding]:
    reached = [pins for shape, pins in plan.listed if shape in rule.region]
    if not reached:
        cause = f"no test or benchmark shape has {rule.region.source()}."
        yield rule.where.finding(PIN_UNREACHED, cause)
    elif rule.region.limits:
        for key, node in rule.settings.items():
            in_force = (pins.origins.get(key) == node.where for pins in reached)
            if node.value is not None and key != "backend" and not any(in_force):
                yield node.where.finding(
                    PIN_UNREACHED,
                    f"later rules override '{key}' on every test and benchmark shape that this "
                    "rule matches. Put the more general rule first.",
                )


def _refuse_differences(template: UserTemplate, policies: list[Policy]) -> None:
    for knob in sorted(template.shared_knobs):
        if len({getattr(policy.knobs, knob) for policy in policies}) > 1:
            origins = [policy.origins[knob] for policy in policies if knob in policy.origins]
            file = template.embedded.knobs_read.get(knob)
            once = f"the template writes it once as {{{{ {knob} }}}}"
            once = f"{file} gets one value of it, as {macro_of(knob)}" if file else once
            raise UsageError(
                f"'{knob}' differs between shapes, but {once}. Set it under `default`, or let the "
                "template write {{ table() }} and call settings_for.",
                max(origins, key=lambda origin: origin.line),
            )


def _refuse_broken_ties(
    ties: Sequence[tuple[str, Case]], rows: list[tuple[Case, Policy]], file: Location
) -> None:
    for knob, part in ties:
        tied = [policy for shape, policy in rows if matches(part, shape)]
        if len({getattr(policy.knobs, knob) for policy in tied}) > 1:
            origins = [policy.origins.get(knob, file) for policy in tied]
            raise UsageError(
                f"'{knob}' differs between the shapes with ({format_spec(part)}), but the template "
                "writes it once for them all. Give its rule only those keys.",
                max(origins, key=lambda origin: (origin.path == file.path, origin.line)),
            )
