"""Fill the page's template."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.cases import format_spec
from harness.errors import UsageError
from harness.findings import Verdict, worst
from harness.report.chart import score_chart
from harness.report.series import build_series
from harness.results.ledger import Run
from harness.variants.loading import Loader, variant_files
from harness.workspace import Workspace

MOST_ROWS = 200


@dataclass
class Lineage:
    name: str
    problem: str
    parent: str | None
    notes: str
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """The latest verdict of its latest source, by device and mode."""


def render_page(workspace: Workspace, runs: list[Run], skipped: list[str]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"us": _microseconds, "chart": score_chart, "spec": format_spec}
    # For a variant that has run, the ledger's parent and notes are those that earned the result.
    entries = [*_workspace_lineages(workspace), *_ledger_lineages(runs)]
    lineages = {(entry.problem, entry.name): entry for entry in entries}
    return environment.get_template("page.html.j2").render(
        all_series=build_series(runs),
        lineages=[lineages[key] for key in sorted(lineages)],
        run_count=len(runs),
        skipped=skipped,
        most_rows=MOST_ROWS,
        now=datetime.now(UTC),
    )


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


def _ledger_lineages(runs: list[Run]) -> list[Lineage]:
    latest = {(run.problem, run.target): run for run in runs}
    lineages = {
        key: Lineage(run.target, run.problem, run.parent, run.notes) for key, run in latest.items()
    }
    for run in runs:
        key = (run.problem, run.target)
        if run.sha256 == latest[key].sha256:
            verdicts, place = lineages[key].verdicts, f"{run.device} {run.mode}"
            # A secret stage follows its public twin, and both must pass.
            public = verdicts.get(place, Verdict.PASS) if run.secret else Verdict.PASS
            verdicts[place] = worst([public, run.verdict])
    return list(lineages.values())


def _microseconds(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return ""
    return f"{nanoseconds / 1000:.{1 if nanoseconds >= 100_000 else 2}f}"
