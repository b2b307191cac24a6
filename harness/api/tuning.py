"""`tune`: search a variant's knobs on GPUs, or write candidates for the board to time."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any, Self

from harness.api.adopting import adopt
from harness.api.limits import require_count, require_timeout
from harness.cases import format_spec, shape_of
from harness.database_urls import refuse_database_urls
from harness.durations import parse_duration
from harness.errors import UsageError
from harness.evaluate.evaluation import failed_before_renting
from harness.evaluate.hosts.base import Host, HostLost, HostUse, uses_of
from harness.evaluate.hosts.choosing import opened_hosts
from harness.findings import Finding, fail_kind, verdict_of
from harness.results.comparison import Comparison
from harness.tuning.batch import SIZE, write_batch
from harness.tuning.budget import DEFAULT_S, Budget
from harness.tuning.naming import wanted_path
from harness.tuning.search import Search
from harness.tuning.space import spaces_of
from harness.tuning.stations import Arrivals, Site
from harness.tuning.storage import Database
from harness.tuning.study import Status
from harness.tuning.trials import StartFailed, faults_of
from harness.tuning.tunable_variant import TunableVariant
from harness.tuning.tune import Request, tune_on_gpu
from harness.variants import load_variant
from harness.workspace import Workspace

LARGEST_BATCH = 100
MOST_JOBS = 256
NOTHING_WRITTEN = 5
"""The exit status of a search that met no fault, and found nothing to write."""
_SPARE_S = 900
"""What a sandbox is given beyond the budget, for its start and for finals that overrun."""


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
    """The card, or for a batch the leaderboard's GPU."""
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
    hosts: list[HostUse] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return verdict_of(self.findings).exit_status or (0 if self.variants else NOTHING_WRITTEN)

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
        facts |= {"fail_kind": fail_kind(self.findings), "hosts": list(map(asdict, self.hosts))}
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
    on: str | Sequence[str] | None = None,
) -> TuneResult:
    """Search a variant's knobs shape by shape, and write what is faster as a new variant.

    A .py file is adopted first. With `batch`, or with no GPU, write untimed candidates to upload
    instead. `budget` is seconds, or text such as "5m". Setting `stop` from another thread ends the
    search with the best so far, and the same call resumes it. `on` may name several hosts.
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
    spaces_of(start, chosen)  # With nothing to search, no host is started.
    database = Database(folder, storage)
    with opened_hosts(on, folder, start.gpu, say, (stated_s or DEFAULT_S) + _SPARE_S) as hosts:
        if batch and hosts[1:]:
            raise UsageError("--batch times nothing, so it uses only one host.")
        limits = replace(limits, seconds=stated_s or math.inf)
        stem = folder.variants / start.name
        request = Request(start, chosen, folder, database, limits, stem, jobs, timeout, seed, say)
        try:
            result = _on_hosts(request, hosts, batch, path)
        except StartFailed as failure:
            say(f"{start.name} itself does not pass here, so there is nothing to start from.")
            result = TuneResult(start.gpu, findings=failure.findings)
        except HostLost as loss:
            result = TuneResult(start.gpu, findings=[loss.finding])
        return replace(result, hosts=uses_of(hosts))


def _on_hosts(
    request: Request, hosts: list[Host], batch: int | None, out: Path | None
) -> TuneResult:
    """Wait for the first host, and complete the request by whether that has a GPU."""
    start, budget = request.start, request.budget
    file = start.target([], request.out, "")
    if failed := failed_before_renting(file, hosts[0], list(request.cases[:1]), request.timeout):
        raise StartFailed([*failed.findings, *faults_of(failed.cases)])
    arrivals = Arrivals(hosts, start.problem, request.progress)
    site = arrivals.first(budget.interrupted)
    on_card = site.room.machine.kind != "cpu" and not batch
    if not on_card and start.gpu not in start.problem.gpus:
        raise UsageError(f"{start.name} is local-only, so it can be tuned only on its {start.gpu}.")
    size = batch or SIZE
    if budget.seconds == budget.trials == math.inf:
        # A batch ends by itself, and on a CPU its checks take most of its time.
        budget = replace(budget, seconds=DEFAULT_S * (1 if on_card else size))
    if site.host.is_remote:  # The wait for a machine is not taken out of the budget.
        budget = replace(budget, started=time.monotonic())
    out = out or request.out.with_name(f"{start.name}-{'tuned' if on_card else 'try'}.yaml")
    request = replace(request, budget=budget, out=out)
    return _search(request, site, arrivals) if on_card else _batch(request, size, site)


def _search(request: Request, first: Site, arrivals: Arrivals) -> TuneResult:
    tuned = tune_on_gpu(request, first, arrivals)
    return TuneResult(
        first.room.machine.device,
        variants=[tuned.path] if tuned.path else [],
        searches=list(map(SearchSummary.of, tuned.searches)),
        findings=tuned.faults,
        effort=Effort(tuned.tried, tuned.search_s, request.budget.elapsed_s),
        comparison=tuned.comparison,
    )


def _batch(request: Request, size: int, site: Site) -> TuneResult:
    start = request.start
    for shape in map(shape_of, request.cases):
        if shape not in map(shape_of, start.problem.ranked):
            request.progress(
                f"warning: the board does not time ({format_spec(shape)}), "
                "so an upload will say nothing about its candidates."
            )
    request.progress(f"Compiling and checking candidates for the board's {start.gpu} to time.")
    batch = write_batch(request, size, site)
    searches = list(map(SearchSummary.of, batch.searches))
    return TuneResult(start.gpu, batch.paths, searches, batch.findings, skipped=batch.skipped)
