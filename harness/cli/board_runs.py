"""The leaderboard's runs, as `submit`, `import` and `history` show them."""

from rich.text import Text

from harness.cases import format_spec
from harness.cli.output import microseconds, print_quoted, print_table, stdout, styled
from harness.results.ledger import Run


def print_runs(runs: list[Run]) -> None:
    for run in runs:
        title = f"{'secret ' if run.secret else ''}{run.mode} on {run.device}: "
        score = f", score {microseconds(run.score_ns)} µs" if run.score_ns else ""
        stdout.print(Text.assemble(title, styled(run.verdict), score))
        _print_times_and_errors(run)
        if run.stderr:
            stdout.print(f"`kettle history {run.id[:8]}` shows the whole error.")


def print_whole_run(run: Run) -> None:
    if run.notes:
        print_quoted(run.notes)
    _print_times_and_errors(run)
    if run.stderr:
        stdout.print("The evaluator's stderr:")
        print_quoted(run.stderr)


def _print_times_and_errors(run: Run) -> None:
    rows = [
        [format_spec(case.case)]
        + [
            "" if time is None else microseconds(time)
            for time in (case.mean_ns, case.error_ns, case.best_ns, case.worst_ns)
        ]
        for case in run.cases
        if case.mean_ns
    ]
    if rows:
        print_table(["case", "mean µs", "±", "best", "worst"], rows)
    errors = run.errors + [
        f"{format_spec(case.case)}: {error}" for case in run.cases for error in case.errors
    ]
    for error in errors:
        print_quoted(error)
