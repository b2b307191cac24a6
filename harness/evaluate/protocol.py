"""The leaderboard's own evaluator protocol: `key: value` lines for a file of cases."""

import base64
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.cases import Case, parse_spec, with_secret_seed
from harness.errors import UsageError
from harness.evaluate.codes import NOT_TIMED
from harness.evaluate.records import CaseResult, StopRule, Timing
from harness.evaluate.session import Session, measured
from harness.findings import Severity, Verdict, worst

MODES = ("test", "benchmark", "leaderboard", "profile")
NO_RESULT_PIPE, WRONG_RESULT, BAD_CASES_FILE = 111, 112, 113

_BENCHMARK = StopRule(max_runs=1000, budget_ns=50e9, wall_s=120, min_runs=3, error=0.001)
_RANKED = StopRule(max_runs=100, budget_ns=30e9, wall_s=120, min_runs=3, error=0.001)
_NO_TIME = replace(
    NOT_TIMED("the result is right, but no GPU ran it natively, so it has no time."),
    severity=Severity.UNCHECKED,
)

Log = Callable[[str, object], None]


def read_cases(path: Path, server_seed: int | None) -> list[tuple[str, Case]]:
    """Each line as it was written, with its case."""
    specs = path.read_text(encoding="utf-8-sig").splitlines()
    if not specs:
        raise UsageError(f"{path} holds no case.")
    cases = [parse_spec(spec) for spec in specs]
    if server_seed is not None:
        cases = [with_secret_seed(case, server_seed) for case in cases]
    return list(zip(specs, cases, strict=True))


def run_stage(
    session: Session, path: Path, mode: str, cases: list[tuple[str, Case]], log: Log
) -> int:
    """Log one stage and give its exit status."""
    group = "test" if mode == "test" else "benchmark"
    log(f"{group}-count", len(cases))
    verdicts = []
    for index, (spec, case) in enumerate(cases):
        log(f"{group}.{index}.spec", spec)
        result = session.verify(path, case, ranked=False)  # the caller gives the secret seed
        keys = _measure(session, path, mode, result) if result.verdict == Verdict.PASS else {}
        if result.verdict != Verdict.PASS:
            keys = {"status": result.verdict, "error": _reasons(result)}
        for key, value in keys.items():
            log(f"{group}.{index}.{key}", value)
        verdicts.append(result.verdict)
        if mode == "leaderboard" and result.verdict == Verdict.FAIL:
            break
    verdict = worst(verdicts)
    log("check", verdict)
    if verdict != Verdict.FAIL:
        return verdict.exit_status
    return 0 if mode == "leaderboard" else WRONG_RESULT


def _measure(session: Session, path: Path, mode: str, result: CaseResult) -> dict[str, object]:
    """Return the keys of a case that passed. If it has none, a new finding says why."""
    if mode == "test":
        message = {"message": f"Maximum error: {result.max_error}"}
        return {"status": "pass", **(message if result.max_error is not None else {})}

    def measure() -> dict[str, object]:
        if mode == "profile":
            table = session.profile(path, result.case)
            return {"report": base64.b64encode(table.encode(), b"+*").decode()}
        is_ranked = mode == "leaderboard"
        rule = _RANKED if is_ranked else _BENCHMARK
        return _statistics(session.time(path, result.case, rule, is_ranked))

    return measured(result, measure, _NO_TIME) or {}


def _statistics(timing: Timing) -> dict[str, object]:
    return {
        "runs": len(timing.samples_ns),
        "mean": timing.mean_ns,
        "std": timing.std_ns,
        "err": timing.error_ns,
        "best": timing.best_ns,
        "worst": max(timing.samples_ns),
    }


def _reasons(result: CaseResult) -> str:
    return "\n".join(finding.message for finding in result.findings)
