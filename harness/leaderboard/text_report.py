"""The server's Markdown reports, as older popcorn-cli versions print them."""

import re

from harness.findings import Verdict
from harness.leaderboard.answer import BoardMode, Stage, read_case, stage_verdict
from harness.results.ledger import CaseRecord

HEADLINE = re.compile(r"\*\*(?P<gpu>\S++) on [^\s*]++(?P<secret> \(secret\))?[^*\n]*\*\*")

_STATUS_LINES: dict[BoardMode, re.Pattern[str]] = {
    "test": re.compile(r"> ([✅❌]) (Testing \w+|Running tests failed.*)"),
    "benchmark": re.compile(r"> ([✅❌]) (Benchmarking \w+|Running benchmarks failed.*)"),
    "leaderboard": re.compile(r"> ([✅❌]) (Leaderboard run \w+|Running leaderboard failed.*)"),
}
_SECTIONS: dict[BoardMode, str] = {
    "test": r"✅ Passed \d+/\d+ tests|Test log",
    "benchmark": "Benchmarks",
    "leaderboard": "Ranked Benchmark",
}
_SPEC = r"[A-Za-z_]\w*: [^;\n]+(?:; [A-Za-z_]\w*: [^;\n]+)*"
_NUMBER = r"\d{1,15}(?:\.\d+)?(?:e-\d+)?"
_UNITS = {"ns": 1.0, "µs": 1e3, "us": 1e3, "ms": 1e6}
_UNIT = "|".join(_UNITS)
_TIMED = re.compile(
    rf"(?P<spec>{_SPEC})\n *⏱ (?P<mean>{_NUMBER})(?: ± (?P<error>{_NUMBER}))? "
    rf"(?P<unit>{_UNIT})(?:\n *⚡ (?P<best>{_NUMBER}) (?P<best_unit>{_UNIT}) "
    rf"🐌 (?P<worst>{_NUMBER}) (?P<worst_unit>{_UNIT}))?"
)
_LONGEST_STDERR = 20_000
"""More than the server passes on."""
_CUT_OFF = re.compile(r"^.*\n *⏱ \u2013", re.M)
_ANY_STATUS = re.compile(
    r"(?:Testing|Benchmarking|Leaderboard run) (?:successful|failed)"
    r"|Running (?:tests|benchmarks|leaderboard) failed"
)
_FAILED = re.compile(r"❌ (?P<spec>.+) failed testing:\n")
# A benchmark's row starts with a cross, or is the line above a stopwatch.
_ROW_START = re.compile(r"^(?=❌ .+ failed testing:$|.*\n *⏱)", re.M)


class UnreadableLine(Exception):
    """A line that should hold a verdict or a time, and does not. Its argument is the line."""


def read_report(report: str) -> list[Stage]:
    """The stages of one job, public or secret. It raises rather than lose a verdict or a time."""
    headline = HEADLINE.match(report)
    if not headline:
        return []
    # The submission wrote what follows these headings, so nothing there is believed.
    trusted, *_ = re.split(r"\n## (?:Program|Compiler) std(?:out|err):\n", report, maxsplit=1)
    status_lines = trusted.partition("\n\n")[0].splitlines()
    for line in re.split(r"\n#+ ", trusted, maxsplit=1)[0].splitlines():
        is_read = line in status_lines and any(p.fullmatch(line) for p in _STATUS_LINES.values())
        if _ANY_STATUS.search(line) and not is_read:
            raise UnreadableLine(line)
    torch = re.search(r"^\* Torch: `(.+)`$", trusted, re.M)
    stages = []
    for mode, pattern in _STATUS_LINES.items():
        status = next(filter(None, map(pattern.fullmatch, status_lines)), None)
        if not status:
            continue
        section = re.search(rf"^## (?:{_SECTIONS[mode]}):\n```\n(.*?)```", trusted, re.M | re.S)
        if not section and (heading := re.search(rf"^\W*(?:{_SECTIONS[mode]}):$", trusted, re.M)):
            raise UnreadableLine(heading[0])
        log = section[1] if section else ""
        cases = _tests(log) if mode == "test" else _benchmarks(log)
        passed = status[1] == "✅"
        stage = Stage(
            mode=mode,
            gpu=headline["gpu"],
            verdict=stage_verdict(passed, cases),
            secret=bool(headline["secret"]),
            cases=cases,
            is_whole=not _CUT_OFF.search(log),
            errors=[] if passed else [status[2], *_crash(report, trusted)],
            stderr="" if passed else _stderr(report),
            versions={"torch": torch[1]} if torch else {},
        )
        stages.append(stage)
    timed = [stage for stage in stages if stage.mode != "test" and stage.verdict == Verdict.PASS]
    if timed and not headline["secret"] and not any(stage.cases for stage in timed):
        raise UnreadableLine(f"## {_SECTIONS[timed[0].mode]}:")
    return stages


def _tests(log: str) -> list[CaseRecord]:
    cases = []
    for row in re.split(r"^(?=[✅❌] )", log, flags=re.M)[1:]:
        spec, _, message = row[2:].partition("\n")
        if row[0] == "✅":
            cases.append(CaseRecord(case=read_case(spec), verdict=Verdict.PASS))
        else:
            cases.append(_failed(spec, message.removeprefix("> ")))
    return cases


def _benchmarks(log: str) -> list[CaseRecord]:
    """The timed and the failed cases. Those that a failure cut off are left out."""
    cases = []
    for row in _ROW_START.split(log):
        if failed := _FAILED.match(row):
            cases.append(_failed(failed["spec"], row[failed.end() :]))
        elif timed := _TIMED.fullmatch(row.strip()):
            cases.append(
                CaseRecord(
                    case=read_case(timed["spec"]),
                    verdict=Verdict.PASS,
                    mean_ns=_nanoseconds(timed["mean"], timed["unit"]),
                    error_ns=_nanoseconds(timed["error"], timed["unit"]),
                    best_ns=_nanoseconds(timed["best"], timed["best_unit"]),
                    worst_ns=_nanoseconds(timed["worst"], timed["worst_unit"]),
                )
            )
        elif row.strip() and not _CUT_OFF.fullmatch(row.strip()) and not row.startswith("❗"):
            raise UnreadableLine(" ".join(row.split()))
    return cases


def _failed(spec: str, message: str) -> CaseRecord:
    error = message.replace("\\n", "\n").strip()
    return CaseRecord(case=read_case(spec), verdict=Verdict.FAIL, errors=[error] if error else [])


def _nanoseconds(number: str | None, unit: str) -> float | None:
    return round(float(number) * _UNITS[unit], 6) if number else None


def _crash(report: str, trusted: str) -> list[str]:
    """How the evaluator ended, with the exception that it printed last."""
    ending = re.search(r"^(\*\*timed out\*\*|exited with error code) .*", trusted, re.M)
    if not ending:
        return []
    exceptions = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", _stderr(report), re.M)
    return [ending[0].replace("**", ""), *exceptions[-1:]]


def _stderr(report: str) -> str:
    text = report.partition("\n## Program stderr:\n")[2].partition("\n## Program stdout:\n")[0]
    return text.strip().removeprefix("```").removesuffix("```").strip("\n")[-_LONGEST_STDERR:]
