"""Two files' runs, set side by side shape by shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import median
from typing import Any

from harness.cases import Case, format_spec, shape_of
from harness.evaluate.records import CaseResult
from harness.findings import Verdict
from harness.results.statistics import (
    ENOUGH_RUNS,
    SAME_WITHIN,
    USUAL_NOISE,
    Estimate,
    Ratio,
    SpeedVerdict,
    geomean_of,
    ratio_of,
    typical_ns,
)

GEOMEAN = "geomean"


@dataclass
class Side:
    """One file's runs, all on one device and in one mode."""

    name: str
    runs: list[dict[str, Estimate]] = field(default_factory=list)
    """Each run's times, by the shape's spec."""
    medians_ns: dict[str, float] = field(default_factory=dict)
    untimed: dict[str, str] = field(default_factory=dict)
    """Why a shape has no time."""
    scores: list[Estimate] = field(default_factory=list)
    """The board's scores. A ranked run may report its score and nothing else."""

    def on(self, shapes: Sequence[Case]) -> "Side":
        """This side with only these shapes, whatever the order of their keys."""
        wanted = [set(format_spec(shape).split("; ")) for shape in shapes]
        specs = {spec for run in self.runs for spec in run if set(spec.split("; ")) in wanted}
        runs = [{spec: run[spec] for spec in run if spec in specs} for run in self.runs]
        return Side(self.name, runs, self.medians_ns)

    def times(self, spec: str) -> list[Estimate]:
        return [run[spec] for run in self.runs if spec in run]

    def geomeans(self, specs: Sequence[str]) -> list[Estimate]:
        whole = [run for run in self.runs if specs and all(spec in run for spec in specs)]
        return [geomean_of([run[spec] for spec in specs]) for run in whole]


@dataclass(frozen=True)
class Row:
    spec: str
    baseline_ns: float | None
    other_ns: float | None
    ratio: Ratio | None
    reason: str = ""
    runs: tuple[int, int] | None = None
    """How many runs are behind the baseline's time and the other's."""
    same_code: bool = False
    """Whether the two are known to run the same code."""
    to_decide: tuple[int, int] | None = None
    """How many more uploads of each would give a verdict."""

    @property
    def outcome(self) -> SpeedVerdict:
        return self.ratio.outcome if self.ratio else SpeedVerdict.CANNOT_TELL


@dataclass(frozen=True)
class Comparison:
    baseline: Side
    other: Side
    shapes: list[Row]
    geomean: Row
    noise: dict[str, tuple[float, int]] = field(default_factory=dict)
    """From the ledger, by shape: one run's standard deviation, and the repeats that show it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline.name,
            "target": self.other.name,
            "cases": [self._row_json(row) for row in self.shapes],
            "geomean": self._row_json(self.geomean),
            "noise": [
                {"spec": spec, "deviation": deviation, "repeats": repeats}
                for spec, (deviation, repeats) in self.noise.items()
            ],
        }

    def _row_json(self, row: Row) -> dict[str, Any]:
        return {
            "spec": row.spec,
            "baseline_ns": row.baseline_ns,
            "target_ns": row.other_ns,
            "baseline_median_ns": self.baseline.medians_ns.get(row.spec),
            "target_median_ns": self.other.medians_ns.get(row.spec),
            "ratio": row.ratio and row.ratio.value,
            "interval": row.ratio and [row.ratio.low, row.ratio.high],
            "verdict": row.outcome,
            "reason": row.reason or None,
            "runs": row.runs and list(row.runs),
            "same_code": row.same_code,
            "to_decide": row.to_decide and list(row.to_decide),
        }


def compare_sides(baseline: Side, other: Side) -> Comparison:
    """Compare two files that were timed together, by their own runs alone."""
    sides = (baseline, other)
    specs = dict.fromkeys(spec for side in sides for spec in chain(*side.runs, side.untimed))
    rows = []
    for spec in specs:
        absent = [
            f"{side.name}: {side.untimed.get(spec, 'no time for this shape')}"
            for side in sides
            if not side.times(spec)
        ]
        rows.append(_row(spec, baseline.times(spec), other.times(spec), absent))
    shared = [row.spec for row in rows if row.ratio]
    remarks = [f"over {len(shared)} of {len(rows)} shapes"] if len(shared) < len(rows) else []
    geomean = _row(GEOMEAN, baseline.geomeans(shared), other.geomeans(shared), remarks)
    return Comparison(baseline, other, rows, geomean)


def _row(spec: str, baseline: list[Estimate], other: list[Estimate], reasons: list[str]) -> Row:
    ratio = ratio_of(baseline, other) if baseline and other else None
    if ratio and min(len(baseline), len(other)) < ENOUGH_RUNS:
        reasons.append(f"{len(baseline)} and {len(other)} runs: {USUAL_NOISE:.1%} noise assumed")
    elif ratio and ratio.outcome == SpeedVerdict.CANNOT_TELL:
        reasons.append(f"runs vary by too much to show a gap, or none within {SAME_WITHIN:.0%}")
    elif not ratio and not reasons:
        reasons.append("no one run timed all these shapes")
    baseline_ns, other_ns = (typical_ns(runs) if runs else None for runs in (baseline, other))
    return Row(spec, baseline_ns, other_ns, ratio, "; ".join(reasons), (len(baseline), len(other)))


def live_side(name: str, runs: Sequence[Sequence[CaseResult]]) -> Side:
    """Return a file's side from the runs that were just made."""
    side = Side(name)
    samples: dict[str, list[float]] = {}
    for results in runs:
        side.runs.append({})
        for result in results:
            spec = format_spec(shape_of(result.case))
            if timing := result.timing:
                side.runs[-1][spec] = Estimate(timing.mean_ns, timing.error_ns)
                samples.setdefault(spec, []).extend(timing.samples_ns)
            elif result.verdict != Verdict.PASS:
                side.untimed[spec] = result.verdict
            elif result.emulated:
                side.untimed[spec] = "emulated here"
    side.medians_ns = {spec: median(values) for spec, values in samples.items()}
    return side
