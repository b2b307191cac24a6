import math
import shlex
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cases import Case, format_spec, shape_of
from harness.cli.comparisons import comparison_json, print_comparison
from harness.cli.evaluation import chosen_cases
from harness.cli.ledger_options import OutOption, print_skipped
from harness.cli.options import CaseOption, JsonOption, TimeoutOption
from harness.cli.output import print_finding, print_json, print_table, printable, stderr, stdout
from harness.errors import UsageError
from harness.evaluate.live import local_machine
from harness.findings import Finding, verdict_of
from harness.problems.base import Problem
from harness.results.ledger import ranked_cases
from harness.tuning.batch import SIZE, Batch, write_batch
from harness.tuning.budget import DEFAULT_S, Budget, parse_duration
from harness.tuning.naming import wanted_path
from harness.tuning.search import Search
from harness.tuning.storage import Database
from harness.tuning.study import Status
from harness.tuning.trials import StartFailed
from harness.tuning.tunable_variant import TunableVariant
from harness.tuning.tune import Request, Tuned, tune_on_gpu
from harness.variants import load_variant
from harness.workspace import Workspace


def command(
    name: Annotated[str, typer.Argument(metavar="TARGET", help="A variant's name or a YAML path.")],
    duration: Annotated[
        str | None,
        typer.Option(
            "--budget",
            metavar="TIME",
            help="Such as 90s, 5m or 1h, finals included. 5m unless --trials is given.",
        ),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Stop when each shape's search has this many.")
    ] = None,
    batch: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100,
            help=f"Write this many variants to upload, and time none. {SIZE} if there is no GPU.",
        ),
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A database that several machines share the search in."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=256, help="Compile workers.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the proposals.")] = None,
    out: OutOption = None,
    specs: CaseOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search a variant's knobs shape by shape, and write what is faster as a new variant.

    Ctrl-C keeps the best so far, and the same command resumes.
    """
    seconds = parse_duration(duration) if duration else math.inf if trials else DEFAULT_S
    budget = Budget(seconds, trials or math.inf)
    if Path(name).suffix.lower() == ".py":
        raise UsageError(
            f"{name} has no knobs. Make it the `template` of a variant, and tune that."
        )
    workspace = Workspace()
    start = load_variant(name, workspace)
    cases = chosen_cases(start.problem, specs) or ranked_cases(start.problem)
    chosen_out = wanted_path(out, workspace) if out is not None else None
    database = Database(workspace, storage)
    machine = None if batch else local_machine(start.problem)
    card = machine if machine and machine.kind != "cpu" else None
    if not card and start.local_only:
        raise UsageError(f"{start.name} is local-only, so it can be tuned only on its {start.gpu}.")
    path = chosen_out or workspace.variants / f"{start.name}-{'tuned' if card else 'try'}.yaml"
    request = Request(
        TunableVariant(start, workspace),
        cases,
        workspace,
        database,
        budget,
        path,
        jobs,
        timeout,
        seed,
        stderr.print,
    )
    try:
        with _stopping_on_ctrl_c(budget):
            if card:
                raise _conclude_search(tune_on_gpu(request, card), card.device, budget, as_json)
            _warn_of_untimed(cases, start.problem)
            stderr.print(f"Compiling candidates for the leaderboard's {start.gpu} to time.")
            _show_batch(write_batch(request, batch or SIZE), start.gpu, as_json)
    except StartFailed as failure:
        stderr.print(f"{start.name} itself does not pass here, so there is nothing to start from.")
        raise _conclude({"variants": []}, failure.findings, as_json) from None


def _warn_of_untimed(cases: list[Case], problem: Problem) -> None:
    for shape in map(shape_of, cases):
        if shape not in map(shape_of, problem.benchmarks):
            stderr.print(
                f"warning: the board does not time ({format_spec(shape)}), "
                "so an upload will say nothing about its candidates."
            )


@contextmanager
def _stopping_on_ctrl_c(budget: Budget) -> Iterator[None]:
    def stop(*_: object) -> None:
        budget.interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stderr.print("Stopping with the best so far. Ctrl-C again quits; the trials are stored.")

    before = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _conclude_search(tuned: Tuned, device: str, budget: Budget, as_json: bool) -> typer.Exit:
    per_minute = 60 * tuned.tried / tuned.search_s
    if not as_json:
        _print_searches(tuned.searches)
        stdout.print(
            f"{tuned.tried} candidates in {tuned.search_s:.0f} s, {per_minute:.0f} a minute; "
            f"{budget.elapsed_s:.0f} s with the finals."
        )
        if tuned.comparison:
            print_comparison(tuned.comparison, f"interleaved on {device}")
        if tuned.path:
            stdout.print(f"Wrote {tuned.path}, which pins only what was faster beyond noise.")
        elif not tuned.faults:
            stdout.print("No candidate was faster beyond noise, so no variant was written.")
    facts = {
        "device": device,
        "variants": [str(tuned.path)] if tuned.path else [],
        "searches": list(map(_search_json, tuned.searches)),
        "candidates": tuned.tried,
        "candidates_per_minute": per_minute,
        "elapsed_s": budget.elapsed_s,
        "comparison": tuned.comparison and comparison_json(tuned.comparison),
    }
    return _conclude(facts, tuned.faults, as_json)


def _show_batch(batch: Batch, gpu: str, as_json: bool) -> None:
    print_skipped(batch.skipped)
    if as_json:
        searches = list(map(_search_json, batch.searches))
        paths = list(map(str, batch.paths))
        print_json({"device": gpu, "variants": paths, "searches": searches, "findings": []})
        return
    _print_searches(batch.searches)
    results = sum(len(search.reported) for search in batch.searches)
    stdout.print(f"Leaderboard results that steered the search: {results}.")
    for search in batch.searches:
        if search.exhausted:
            stdout.print(f"{search.space.label} has no candidates left.")
    for path in batch.paths:
        stdout.print(f"Wrote {path}")
    if batch.paths:
        upload = shlex.join(["kettle", "submit", *map(str, batch.paths), "--mode", "benchmark"])
        stdout.print(f"They are compiled but not run. Next: {upload} --wait")
    elif not all(search.exhausted for search in batch.searches):
        stdout.print("The budget ended before every shape had a candidate. Nothing was written.")


def _conclude(facts: dict[str, Any], findings: list[Finding], as_json: bool) -> typer.Exit:
    if as_json:
        print_json({**facts, "findings": list(map(asdict, findings))})
    else:
        for finding in findings:
            print_finding(finding)
    return typer.Exit(verdict_of(findings).exit_status)


def _counts(search: Search) -> Counter[Status]:
    return Counter(result.status for result in search.study.finished.values())


def _first_fault(search: Search) -> str | None:
    return next((result.reason for result in search.study.finished.values() if result.reason), None)


def _search_json(search: Search) -> dict[str, Any]:
    return {
        "spec": search.space.label,
        "trials": _counts(search),
        "exhausted": search.exhausted,
        "first_fault": _first_fault(search),
    }


def _print_searches(searches: list[Search]) -> None:
    counts = [_counts(search) for search in searches]
    statuses = [status for status in Status if any(status in count for count in counts)]
    rows = zip(searches, counts, strict=True)
    print_table(
        ["shape", *statuses],
        ([search.space.label, *(str(count[s]) for s in statuses)] for search, count in rows),
    )
    if fault := next(filter(None, map(_first_fault, searches)), None):
        stdout.print(f"The first candidate to be dropped: {printable(fault)}")
