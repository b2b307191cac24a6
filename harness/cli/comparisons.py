"""A comparison as a table."""

from rich.text import Text

from harness.cli.output import microseconds, print_prose, print_table
from harness.results.comparison import Comparison
from harness.results.statistics import CONFIDENCE, SpeedVerdict

_STYLES = {
    SpeedVerdict.FASTER: "green",
    SpeedVerdict.SLOWER: "red",
    SpeedVerdict.CANNOT_TELL: "yellow",
}


def print_comparison(comparison: Comparison, setting: str) -> None:
    baseline, other = comparison.baseline, comparison.other
    medians = " (median)" if baseline.medians_ns or other.medians_ns else ""
    print_prose(f"{other.name} (B) against {baseline.name} (A), {setting}. Mean µs{medians}.")
    rows = [*comparison.shapes, comparison.geomean]
    reasons = list(dict.fromkeys(row.reason for row in rows if row.reason))
    print_table(
        ["shape", "A", "B", "B/A", f"{CONFIDENCE:.0%} interval", "verdict"],
        (
            [
                row.spec,
                _time(row.baseline_ns, baseline.medians_ns.get(row.spec)),
                _time(row.other_ns, other.medians_ns.get(row.spec)),
                f"{row.ratio.value:.3f}" if row.ratio else "-",
                f"{row.ratio.low:.3f} to {row.ratio.high:.3f}" if row.ratio else "-",
                Text.assemble(
                    (row.outcome, _STYLES.get(row.outcome, "")),
                    f" [{reasons.index(row.reason) + 1}]" if row.reason else "",
                ),
            ]
            for row in rows
        ),
    )
    for number, reason in enumerate(reasons, start=1):
        print_prose(f"[{number}] {reason}")
    if comparison.noise:
        print_prose(_noise(*zip(*comparison.noise.values(), strict=True)))


def _noise(deviations: tuple[float, ...], repeats: tuple[int, ...]) -> str:
    spread = " to ".join(dict.fromkeys(f"{one:.1%}" for one in (min(deviations), max(deviations))))
    if not any(repeats):
        return f"A run is taken to vary by {spread}: no code is known to have run twice here."
    counts = " to ".join(dict.fromkeys(map(str, (min(repeats), max(repeats)))))
    return f"A run varies by {spread}. Repeats of unchanged code, by shape: {counts}."


def _time(mean_ns: float | None, median_ns: float | None) -> str:
    if mean_ns is None:
        return "-"
    return microseconds(mean_ns) + (f" ({microseconds(median_ns)})" if median_ns else "")
