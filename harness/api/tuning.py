"""`tune`: search a variant's knobs on this GPU, or write candidates for the board to time."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any, Self

from harness.api.adopting import adopt
from harness.api.limits import require_count, require_timeout
from harness.cases import format_spec, shape_of
from harness.database_urls import refuse_database_urls
from harness.durations import parse_duration
from harness.errors import UsageError
from harness.evaluate.live import local_machine
from harness.evaluate.records import Machine
from harness.findings import Finding, verdict_of
from harness.results.comparison import Comparison
from harness.tuning.batch import SIZE, write_batch
from harness.tuning.budget import DEFAULT_S, Budget
from harness.tuning.naming import wanted_path
from harness.tuning.search import Search
from harness.tuning.storage import Database
from harness.tuning.study import Status
from harness.tuning.trials import StartFailed
from harness.tuning.tunable_variant import TunableVariant
from harness.tuning.tune import Request, tune_on_gpu
from harness.variants import load_variant
from harness.workspace import Workspace

LARGEST_BATCH = 100
MOST_JOBS = 256


@dataclass(frozen=True)
class SearchSummary:
    """Where the search of one shape, or of all shapes together, now stands."""

    spec: str
    trials: Counter[Status]
    exhausted: bool
    first_fault: str | None
    """Why the first candidate to be dropped was dropped."""
    board_results: int
    """How many points have a result from the leaderboard to steer by."""

    @classmethod
    def of(cls, search: Search) -> Self:
        results = search.study.finished.values()
        trials = Counter(result.status for result in results)
        fault = next((result.reason for result in results if result.reason), None)
        return cls(search.space.label, trials, search.exhausted, fault, len(search.reported))

    def to_json(self) -> dict[str, Any]:
        return {
            "spec": self.spec,
            "trials": dict(self.trials),
            "exhausted": self.exhausted,
            "first_fault": self.first_fault,
        }


@dataclass(frozen=True)
class Effort:
    """What this call tried on a GPU, and in what time."""

    candidates: int
    search_s: float
    elapsed_s: float
    """The time of the search and the finals together."""

    @property
    def candidates_per_minute(self) -> float:
        return 60 * self.candidates / self.search_s


@dataclass(frozen=True)
class TuneResult:
    device: str
    """The local card, or for a batch the leaderboard's GPU."""
    variants: list[Path] = field(default_factory=list)
    """The files that were written."""
    searches: list[SearchSummary] = field(default_factory=list)
    """One for each shape. Empty if the start does not pass."""
    findings: list[Finding] = field(default_factory=list)
    """What kept the start, the merged winners or a batch's variants from passing."""
    effort: Effort | None = None
    """The figures of a search on a GPU. A batch has none."""
    comparison: Comparison | None = None
    """The merged winners against the start, if there were any."""
    skipped: list[str] = field(default_factory=list)
    """Lines of the ledger that could not be read."""

    @property
    def exit_status(self) -> int:
        return verdict_of(self.findings).exit_status

    def to_json(self) -> dict[str, Any]:
        """The object that `kettle tune --json` prints."""
        facts: dict[str, Any] = {"variants": list(map(str, self.variants))}
        if self.searches:
            searches = [search.to_json() for search in self.searches]
            facts = {"device": self.device, **facts, "searches": searches}
        if self.effort:
            facts |= {
                "candidates": self.effort.candidates,
                "candidates_per_minute": self.effort.candidates_per_minute,
                "elapsed_s": self.effort.elapsed_s,
                "comparison": self.comparison and self.comparison.to_json(),
            }
        return {**facts, "findings": [found.to_json() for found in self.findings]}


def tune(
    target: str | Path,
    *,
    cases: Sequence[str] | None = None,
    problem: str | Path | None = None,
    budget: str | float | None = None,
    trials: int | None = None,
    batch: int | None = None,
    storage: str | None = None,
    jobs: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    progress: Callable[[str], None] | None = None,
    stop: Event | None = None,
) -> TuneResult:
    """Search a variant's knobs shape by shape, and write what is faster as a new variant.

    A .py file is adopted first. With `batch`, or with no GPU, write untimed candidates to upload
    instead. `budget` is seconds, or text such as "5m". Setting `stop` from another thread ends the
    search with the best so far, and the same call resumes it.
    """
    refuse_database_urls([target, out, budget, cases])
    require_count("trials", trials)
    require_count("batch", batch, most=LARGEST_BATCH)
    require_count("jobs", jobs, most=MOST_JOBS)
    require_timeout(timeout)
    limits = Budget(trials=trials or math.inf, interrupted=stop or Event())
    stated_s = None if budget in (None, "") else parse_duration(str(budget))
    folder, say = Workspace.at(workspace), progress or (lambda text: None)
    path = None if out is None else wanted_path(str(out), folder)
    if Path(target).suffix.lower() == ".py":
        adopted = adopt(target, problem=problem, timeout=timeout, workspace=folder.root)
        say(f"{target} is adopted as {adopted.variant}, which lists its knobs.")
        target = adopted.variant
    elif problem is not None:
        raise UsageError(f"{target} is a variant, which names its problem. Leave out --problem.")
    start = TunableVariant(load_variant(str(target), folder), folder)
    chosen = start.problem.chosen_cases(cases)
    chosen = chosen or start.problem.ranked
    database = Database(folder, storage)
    machine = local_machine(start.problem)
    has_gpu = machine.kind != "cpu"
    card = machine if has_gpu and not batch else None
    if not card and start.gpu not in start.problem.gpus:
        raise UsageError(f"{start.name} is local-only, so it can be tuned only on its {start.gpu}.")
    size = batch or SIZE
    # A batch ends by itself, and on a CPU its checks take most of its time.
    default_s = math.inf if trials else DEFAULT_S if card else DEFAULT_S * size
    limits = replace(limits, seconds=stated_s or default_s)
    path = path or folder.variants / f"{start.name}-{'tuned' if card else 'try'}.yaml"
    request = Request(start, chosen, folder, database, limits, path, jobs, timeout, seed, say)
    try:
        return _search(request, card) if card else _batch(request, size, has_gpu)
    except StartFailed as failure:
        say(f"{start.name} itself does not pass here, so there is nothing to start from.")
        return TuneResult(card.device if card else start.gpu, findings=failure.findings)


def _search(request: Request, card: Machine) -> TuneResult:
    tuned = tune_on_gpu(request, card)
    return TuneResult(
        card.device,
        variants=[tuned.path] if tuned.path else [],
        searches=list(map(SearchSummary.of, tuned.searches)),
        findings=tuned.faults,
        effort=Effort(tuned.tried, tuned.search_s, request.budget.elapsed_s),
        comparison=tuned.comparison,
    )


def _batch(request: Request, size: int, has_gpu: bool) -> TuneResult:
    start = request.start
    for shape in map(shape_of, request.cases):
        if shape not in map(shape_of, start.problem.ranked):
            request.progress(
                f"warning: the board does not time ({format_spec(shape)}), "
                "so an upload will say nothing about its candidates."
            )
    request.progress(f"Compiling and checking candidates for the board's {start.gpu} to time.")
    batch = write_batch(request, size, has_gpu)
    searches = list(map(SearchSummary.of, batch.searches))
    return TuneResult(start.gpu, batch.paths, searches, batch.findings, skipped=batch.skipped)
