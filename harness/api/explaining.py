"""`explain`: each shape's policy, and the line that set each value."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cases import Case, format_spec, shape_of
from harness.variants import Variant, load_variant
from harness.workspace import Workspace


@dataclass(frozen=True)
class ExplainResult:
    variant: Variant
    cases: list[dict[str, Any]]
    """Each with its `spec`, `stages`, `policy`, `origins`, and the parent's values in `changed`."""
    exit_status = 0

    def to_json(self) -> dict[str, Any]:
        variant = self.variant
        return {
            "name": variant.name,
            "problem": variant.problem.name,
            "gpu": variant.gpu,
            "local_only": variant.local_only,
            "parent": variant.parent.name if variant.parent else None,
            "notes": variant.notes,
            "env": variant.env,
            "ranges": variant.ranges,
            "formulas": formulas_of(variant),
            "constraints": constraints_of(variant),
            "cases": self.cases,
            "findings": [finding.to_json() for finding in variant.remarks()],
        }


def explain(
    target: str | Path, *, cases: Iterable[str] | None = None, workspace: str | Path | None = None
) -> ExplainResult:
    """Give a variant's policy on each listed shape, or on these cases."""
    variant = load_variant(target, Workspace.at(workspace))
    chosen = variant.problem.chosen_cases(cases) or [shape for shape, _ in variant.rows()]
    return ExplainResult(variant, [_describe(variant, shape_of(case)) for case in chosen])


def _describe(variant: Variant, shape: Case) -> dict[str, Any]:
    values = _values(variant, shape)
    origins = variant.policy(shape).origins
    origins = origins | {name: formula.where for name, formula in variant.formulas.items()}
    stages = {"test": variant.problem.tests, "benchmark": variant.problem.benchmarks}
    return {
        "spec": format_spec(shape),
        "stages": [stage for stage, cases in stages.items() if shape in map(shape_of, cases)],
        "policy": values,
        "origins": {key: str(origins[key]) if key in origins else None for key in values},
        "changed": _changed(variant, shape),
    }


def _values(variant: Variant, shape: Case) -> dict[str, Any]:
    """The backend and every knob, derived ones included."""
    values = variant.policy(shape).values()
    return values | {name: one.value(shape | values) for name, one in variant.formulas.items()}


def _changed(variant: Variant, shape: Case) -> dict[str, Any] | None:
    """The parent's value of each knob that differs. Another backend shares no knob."""
    if not variant.parent:
        return None
    before, now = _values(variant.parent, shape), _values(variant, shape)
    keys = now if now["backend"] == before["backend"] else ["backend"]
    return {key: before.get(key) for key in keys if now[key] != before.get(key)}


def formulas_of(variant: Variant) -> dict[str, str]:
    return {name: formula.text for name, formula in variant.formulas.items()}


def constraints_of(variant: Variant) -> list[str]:
    return [one.text for one in variant.template.constraints] if variant.template else []
