"""`python -m benchmarks.race`: submissions against a baseline, a floor and a peer, in one run."""

import secrets
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.measure import PEER, Lane, Race, line_up, run_race
from harness.cases import format_spec, shape_of
from harness.cli.options import TARGET_HELP, JsonOption, ProblemOption
from harness.cli.output import microseconds, print_finding, print_json, print_table, stderr, stdout
from harness.errors import UsageError
from harness.evaluate.session import CallFailed, Session
from harness.findings import Verdict, worst
from harness.problems import known_problems
from harness.starter.new_variant import TUNED_STARTERS, create_variant
from harness.targets import Target, resolve_target, variant_target
from harness.workspace import Workspace

DEFAULT_TARGETS = ["h100", "moe-h100"]
NO_GPU = "the race needs an NVIDIA GPU, and this machine has none. Nothing was timed."


def command(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="TARGET...", help=TARGET_HELP)
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=0, max=100, help="Also check every shape on this many fresh seeds.")
    ] = 0,
    rounds: Annotated[int, typer.Option(min=3, max=1000, help="Samples of each time.")] = 60,
    peer: Annotated[bool, typer.Option(help="Race Humming too, if it is installed.")] = True,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Race submissions against the baseline, the floor and Humming.

    The default is h100, moe-h100, and Kettle's starter for each board of `kettle boards add`.
    """
    first_seed = secrets.randbelow(2**31)
    workspace = Workspace()
    chosen = [resolve_target(name, workspace, problem) for name in dict.fromkeys(names or ())]
    groups = _by_problem(chosen or default_targets(workspace))
    with ThreadPoolExecutor(len(groups)) as pool, ExitStack() as stack:
        sessions = [stack.enter_context(_session_for(targets)) for targets in groups]
        if sessions[0].machine.kind != "nvidia":
            raise _unchecked(NO_GPU, as_json)
        # The builds run side by side, and all of them end before anything is timed.
        stderr.print("importing and building")
        races = list(pool.map(partial(line_up, with_peer=peer), sessions, groups))
        for session, race in zip(sessions, races, strict=True):
            run_race(session, race, rounds, range(first_seed, first_seed + seeds), stderr.print)
            session.close()  # the next race needs its memory
            with redirect_stdout(sys.stderr if as_json else sys.stdout):
                show(race, rounds)
    verdict = worst(race.verdict for race in races)
    if as_json:
        summaries = [summary(race) for race in races]
        print_json({"verdict": verdict, "fresh_seeds": seeds, "races": summaries})
    else:
        checked = f", with every shape checked on {seeds} fresh seeds" if seeds else ""
        stdout.print(f"verdict: {verdict}{checked}")
    raise typer.Exit(verdict.exit_status)


def default_targets(workspace: Workspace) -> list[Target]:
    targets = [resolve_target(name, workspace) for name in DEFAULT_TARGETS]
    boards = [
        board
        for board in known_problems(workspace)
        if (TUNED_STARTERS / f"{board.name}.py.j2").is_file()
    ]
    if not boards:
        stderr.print("After `kettle boards add`, this also races the boards' starters.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Workspace(Path(folder))
        for board in boards:
            starter = create_variant(board, scratch, gpu="H100").variant
            targets.append(variant_target(starter, scratch))
    return targets


def _by_problem(targets: Sequence[Target]) -> list[list[Target]]:
    groups = defaultdict(list)
    for target in targets:
        groups[target.problem.address].append(target)
    return list(groups.values())


def _session_for(targets: Sequence[Target]) -> Session:
    # Triton's AMD launch options are accepted only when the session is for the board's GPU.
    return Session(targets[0].problem, min(targets, key=lambda target: target.local_only).gpu)


def _unchecked(reason: str, as_json: bool) -> typer.Exit:
    if as_json:
        print_json({"verdict": Verdict.UNCHECKED, "reason": reason, "races": []})
    else:
        stdout.print(f"unchecked: {reason}")
    return typer.Exit(Verdict.UNCHECKED.exit_status)


def summary(race: Race) -> dict[str, Any]:
    def lane_summary(lane: Lane) -> dict[str, Any]:
        return {
            "name": lane.name,
            "verdict": lane.verdict,
            "findings": [asdict(finding) for finding in lane.findings],
            "computed": not lane.paths,
            "times_ns": lane.times_ns,
            "geomean_ns": lane.geomean_ns,
            "over_baseline": race.ratio(lane, "baseline"),
            "over_floor": race.ratio(lane, "floor"),
            f"over_{PEER}": race.ratio(lane, PEER),
        }

    return {
        "problem": race.problem,
        "device": race.device,
        "peer": race.peer_note,
        "cases": [format_spec(case) for case in race.cases],
        "submissions": [lane_summary(lane) for lane in race.submissions],
        "yardsticks": [lane_summary(lane) for lane in race.yardsticks.values()],
    }


def show(race: Race, rounds: int) -> None:
    def time(nanoseconds: float | None) -> str:
        return microseconds(nanoseconds) if nanoseconds else "-"

    def ratio(lane: Lane, yardstick: str) -> str:
        value = race.ratio(lane, yardstick)
        return f"{value:.3f}" if value else "-"

    shapes = [shape_of(case) for case in race.cases]
    keys = [key for key in shapes[0] if len({shape[key] for shape in shapes}) > 1]
    keys = keys or list(shapes[0])
    lanes = race.lanes
    rows = [
        [", ".join(str(shape[key]) for key in keys), *(time(lane.times_ns[row]) for lane in lanes)]
        for row, shape in enumerate(shapes)
    ]
    if len(shapes) > 1:
        rows.append(["geomean", *(time(lane.geomean_ns) for lane in lanes)])
    for yardstick in ("baseline", "floor", *race.yardsticks.keys() & {PEER}):
        rows.append([f"× {yardstick}", *(ratio(lane, yardstick) for lane in lanes)])
    stdout.print()
    stdout.print(f"{race.problem} on {race.device}: µs, median of {rounds}, cold cache")
    names = [lane.name if lane.paths else f"{lane.name} (computed)" for lane in lanes]
    print_table([", ".join(keys), *names], rows)
    if race.peer_note:
        stdout.print(f"peer: {race.peer_note}")
    for lane in lanes:
        for finding in lane.findings:
            print_finding(finding, lane.name)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(command)
    try:
        app()
    except (UsageError, OSError, CallFailed) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(Verdict.UNCHECKED.exit_status if isinstance(error, CallFailed) else 2)
