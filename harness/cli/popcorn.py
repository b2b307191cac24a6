"""`eval.py MODE CASES`, as the leaderboard's runner calls it; otherwise `kettle eval`."""

import os
import sys
from pathlib import Path

from harness import cli
from harness.cases import Case, shape_of
from harness.cli.output import stderr
from harness.errors import UsageError
from harness.evaluate.protocol import BAD_CASES_FILE, MODES, NO_RESULT_PIPE, read_cases, run_stage
from harness.evaluate.session import Session
from harness.problems import built_in_problems
from harness.problems.base import Problem
from harness.targets import gpu_of

SUBMISSION = Path("submission.py")


def main() -> None:
    arguments = sys.argv[1:]
    if "POPCORN_FD" in os.environ or (arguments and arguments[0] in MODES):
        sys.exit(_speak_protocol(arguments))
    cli.main(["eval", *arguments])


def _speak_protocol(arguments: list[str]) -> int:
    descriptor, seed = os.environ.get("POPCORN_FD", ""), os.environ.get("POPCORN_SEED")
    if not descriptor.isdecimal():
        return _refuse(NO_RESULT_PIPE, "POPCORN_FD must be the descriptor that takes the results.")
    if len(arguments) < 2 or arguments[0] not in MODES:
        return _refuse(2, f"usage: eval.py {'|'.join(MODES)} CASES_FILE")
    if seed and not seed.isdecimal():
        return _refuse(2, "POPCORN_SEED must be a whole number.")
    if not SUBMISSION.is_file():
        return _refuse(2, f"there is no {SUBMISSION} in the current folder.")
    try:
        lines = read_cases(Path(arguments[1]), int(seed) if seed else None)
        problem = _problem_of(lines[0][1])
        cases = [(spec, problem.checked_case(case)) for spec, case in lines]
    except (OSError, ValueError, UsageError) as error:
        return _refuse(BAD_CASES_FILE, str(error))

    source = SUBMISSION.read_bytes()
    try:
        gpu = gpu_of(source.decode("utf-8-sig", "replace"), problem, SUBMISSION)
    except UsageError as error:
        return _refuse(2, str(error))
    with (
        os.fdopen(int(descriptor), "w", errors="replace") as pipe,
        Session(problem, gpu) as session,
    ):

        def log(key: str, value: object) -> None:
            print(f"{key}: " + "\\n".join(str(value).splitlines()), file=pipe, flush=True)

        return run_stage(session, session.snapshot(source), arguments[0], cases, log)


def _problem_of(case: Case) -> Problem:
    for problem in built_in_problems().values():
        if set(problem.shape_keys) == set(shape_of(case)):
            return problem
    raise UsageError(f"no built-in problem has the case keys {', '.join(case)}.")


def _refuse(status: int, reason: str) -> int:
    stderr.print(f"error: {reason}")
    return status
