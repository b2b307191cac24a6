from contextlib import closing
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.text import Text

from harness.cli.board_runs import print_runs, run_as_json
from harness.cli.options import TARGET_HELP, JsonOption, ProblemOption
from harness.cli.output import print_finding, print_json, print_quoted, stderr, stdout, styled
from harness.errors import UsageError, suggest
from harness.findings import Finding, Verdict, worst
from harness.leaderboard.answer import MODES
from harness.leaderboard.client import Client
from harness.leaderboard.profiles import Profile
from harness.leaderboard.submit import Profiler, SubmitResult, Submitter, require_uploadable
from harness.targets import Target, resolve_target
from harness.workspace import Workspace

_MODES = (*MODES, "profile")


def command(
    names: Annotated[list[str], typer.Argument(metavar="TARGET...", help=TARGET_HELP)],
    mode: Annotated[str, typer.Option(metavar="|".join(_MODES), help="What the board should run.")],
    problem: ProblemOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait out a rate limit.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Skip the check, and ignore earlier results.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check, upload, wait for the leaderboard's answer and record it."""
    if mode not in _MODES:
        raise UsageError(f"unknown mode '{mode}'. {suggest(mode, _MODES)}")
    workspace = Workspace()
    targets = [resolve_target(name, workspace, problem) for name in dict.fromkeys(names)]
    for target in targets:
        require_uploadable(target)
    results = []
    with closing(Client()) as client:
        submitter = (
            Submitter(client, workspace, mode, stderr.print, force, wait)
            if mode in MODES
            else Profiler(client, stderr.print, force, wait)
        )
        for target in targets:
            (stderr if as_json else stdout).print(f"{target.path}  sha256 {target.sha256}")
            results.append(submitter.submit(target))
            if not as_json:
                _print(target, results[-1])
    verdict = worst(result.verdict for result in results)
    if as_json:
        print_json({"verdict": verdict, "submissions": list(map(_as_json, targets, results))})
    raise typer.Exit(verdict.exit_status)


def _findings(result: SubmitResult) -> list[Finding]:
    if not result.check:
        return []
    of_cases = [finding for case in result.check.cases for finding in case.findings]
    return list(dict.fromkeys(result.check.findings + of_cases))


def _print(target: Target, result: SubmitResult) -> None:
    for finding in _findings(result):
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


def _as_json(target: Target, result: SubmitResult) -> dict[str, Any]:
    profile = result.profile
    return {
        "target": target.name,
        "path": str(target.path),
        "sha256": target.sha256,
        "status": result.status,
        "verdict": result.verdict,
        "message": result.message,
        "findings": [finding.to_json(target.path) for finding in _findings(result)],
        "runs": [run_as_json(run, target.problem) for run in result.runs],
        "profile": profile and {**asdict(profile), "folder": str(profile.folder)},
    }
