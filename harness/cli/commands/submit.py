from typing import Annotated

import typer
from rich.text import Text

from harness.api.submitting import MODES, submit
from harness.cli.board_runs import print_runs
from harness.cli.options import TARGET_HELP, JsonOption, ProblemOption
from harness.cli.output import print_finding, print_json, print_quoted, stderr, stdout, styled
from harness.findings import Verdict
from harness.leaderboard.profiles import Profile
from harness.leaderboard.submit import Outcome
from harness.targets import Target


def command(
    names: Annotated[list[str], typer.Argument(metavar="TARGET...", help=TARGET_HELP)],
    mode: Annotated[str, typer.Option(metavar="|".join(MODES), help="What the board should run.")],
    problem: ProblemOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait out a rate limit.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Skip the check, and ignore earlier results.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check, upload, wait for the leaderboard's answer and record it."""
    console = stderr if as_json else stdout
    result = submit(
        *names,
        mode=mode,
        problem=problem,
        wait=wait,
        force=force,
        progress=stderr.print,
        on_start=lambda target: console.print(f"{target.path}  sha256 {target.sha256}"),
        on_outcome=None if as_json else _print,
    )
    if as_json:
        print_json(result.to_json())
    raise typer.Exit(result.exit_status)


def _print(target: Target, result: Outcome) -> None:
    for finding in result.findings:
        print_finding(finding)
    print_runs(result.runs)
    if result.profile:
        _print_profile(result.profile)
    # The board checks nothing in a profile, so that is no `pass`.
    is_profiled = result.profile and result.verdict == Verdict.PASS
    word = "profiled" if is_profiled else result.verdict
    stdout.print(Text.assemble(styled(word), f": {target.name}: {result.message}"))


def _print_profile(profile: Profile) -> None:
    for case in profile.cases:
        stdout.print(case.spec + (f", by {case.profiler}" if case.profiler else ""))
        for text in filter(None, (case.report, case.error)):
            print_quoted(text)
        for name in filter(None, (case.report_file, case.trace_file)):
            stdout.print(f"  saved {profile.folder / name}")
        if case.download_url:
            stdout.print(f"  the board also has the trace at {case.download_url}")
