"""Fill the page's template."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.cases import format_spec
from harness.errors import UsageError
from harness.findings import Verdict, worst
from harness.report.chart import score_chart
from harness.report.series import Details, Series, build_series
from harness.results.ledger import Run, Summary
from harness.results.rivals import saved_rivals
from harness.results.store import Ledger, source_path
from harness.variants.loading import Loader, variant_files
from harness.workspace import Workspace

MOST_NAMES = 2000


@dataclass
class Lineage:
    name: str
    problem: str
    parent: str | None
    notes: str
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """The latest verdict of its latest source, by device and mode."""


def render_page(workspace: Workspace, ledger: Ledger, path: Path) -> tuple[str, int]:
    """The page that is to be saved as `path`, and the number of runs that could be read for it."""
    unreadable = len(ledger.skipped)
    runs, by_id = [], {}
    for summary, entry in ledger.summaries(ledger.entries):
        runs.append(summary)
        by_id[summary.id] = entry

    def details(summaries: list[Summary]) -> Iterable[Run]:
        return ledger.load((by_id[summary.id] for summary in summaries), samples=False)

    all_series = [_with_rivals(series, workspace) for series in build_series(runs, details)]
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"us": _microseconds, "chart": score_chart, "spec": format_spec}
    environment.filters["link"] = partial(_source_link, workspace, path.resolve().parent)
    # For a variant that has run, the ledger's parent and notes are those that earned the result.
    entries = [*_workspace_lineages(workspace), *_ledger_lineages(runs, details)]
    lineages = {(entry.problem, entry.name): entry for entry in entries}
    run_count = len(ledger.entries) - (len(ledger.skipped) - unreadable)
    page = environment.get_template("page.html.j2").render(
        all_series=all_series,
        lineages=[lineages[key] for key in sorted(lineages)],
        run_count=run_count,
        skipped=ledger.skipped,
        names_left_out=len({(run.problem, run.target) for run in runs} - lineages.keys()),
        now=datetime.now(UTC),
    )
    return page, run_count


def _with_rivals(series: Series, workspace: Workspace) -> Series:
    if series.mode == "local":  # Another machine's times say nothing about a place on the board.
        return series
    return replace(series, rivals=saved_rivals(workspace, series.problem, series.device))


def _workspace_lineages(workspace: Workspace) -> Iterator[Lineage]:
    loader = Loader(workspace)
    for path in variant_files(workspace.variants):
        try:
            variant = loader.load(path)
        except UsageError as error:
            yield Lineage(path.stem, "", None, f"Invalid: {error}")
        else:
            parent = variant.parent.name if variant.parent else None
            yield Lineage(variant.name, variant.problem.name, parent, variant.notes or "")


def _ledger_lineages(runs: list[Summary], details: Details) -> list[Lineage]:
    """A lineage for each of the names that ran last."""
    latest: dict[tuple[str, str], Summary] = {}
    for run in reversed(runs):
        if len(latest) < MOST_NAMES:
            latest.setdefault((run.problem, run.target), run)
    lineages = {
        (run.problem, run.target): Lineage(run.target, run.problem, run.parent, run.notes)
        for run in details(list(latest.values()))
    }
    for run in runs:
        key = (run.problem, run.target)
        if key in lineages and run.sha256 == latest[key].sha256:
            verdicts, place = lineages[key].verdicts, f"{run.device} {run.mode}"
            # A secret stage follows its public twin, and both must pass.
            twin = verdicts.get(place) if run.secret else None
            verdicts[place] = worst([twin, run.verdict]) if twin else run.verdict
    return list(lineages.values())


def _source_link(workspace: Workspace, folder: Path, sha256: str | None) -> str | None:
    """The address of a stored source from the page's folder, which shows no home folder."""
    if not sha256 or not (path := source_path(workspace, sha256)).is_file():
        return None
    return quote(os.path.relpath(path.resolve(), folder), errors="surrogateescape")


def _microseconds(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return ""
    return f"{nanoseconds / 1000:.{1 if nanoseconds >= 100_000 else 2}f}"
