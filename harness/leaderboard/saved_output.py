"""Find the leaderboard's answer in a file of popcorn-cli output."""

import codecs
import json
import re
import textwrap
from pathlib import Path
from typing import cast

from harness.errors import UsageError
from harness.files import content_hash
from harness.findings import Verdict
from harness.leaderboard.answer import (
    MODES,
    BoardAnswer,
    BoardMode,
    Stage,
    plain_text,
    with_plain_spaces,
)
from harness.leaderboard.submissions import Job, Submission, answer_of, missing_stages
from harness.leaderboard.text_report import HEADLINE, UnreadableLine, read_report

MAX_BYTES = 10_000_000

_HEADER = re.compile(
    r"^Submitting to leaderboard: (?P<board>\S+)\nGPU: (?P<gpu>\S+)\nMode: (?P<mode>\S+)\n"
    r"File: (?P<file>.+)",
    re.M,
)
_PROGRAM_OUTPUT = re.compile(r"^STD(?:OUT|ERR)(?: \(Run \d+\))?:$", re.M)
_REPORT_START = re.compile(rf'^\[?(?="{HEADLINE.pattern})', re.M)
# Reports are JSON strings with their line breaks restored, so a quote inside one is escaped.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_REPORTS = re.compile(rf"{_STRING}(?:, ?{_STRING})*+", re.S)
_JSON_START = re.compile(r'^\{(?=\s*"(?!status"))', re.M)
_JSON_CODE = re.compile(rf'"code"\s*:\s*({_STRING})')
_ERROR = re.compile(r"^Application error: (.*)", re.M)
_JOB_ERROR = re.compile(r"Submission (\d+) (failed|timed_out|hacked): (.*)")
_LISTING = re.compile(
    r"Submission #(?P<id>\d+)\n=+\nLeaderboard: +(?P<board>\S+).*\nFile: +(?P<file>.+)\n.*\n"
    r"Submitted: +(?P<time>.+)\nStatus: +(?P<status>\w+)(?:\n\nRuns:(?P<runs>(?:\n  - .*)*))?"
)
_LISTED_CODE = re.compile(r"\n\nCode:\n-+\n(.+)", re.S)
_LISTED_RUN = re.compile(r"- (\S+) on (\S+): (\w+) \(score: ([^)]+)\)( \[secret\])?")


def read_saved_output(path: Path) -> BoardAnswer:
    exact_text = _read_text(path)
    text = _as_printed(exact_text)
    if listing := _LISTING.match(text.lstrip()):
        answer = _from_json(path, _listing_as_json(listing), None)
        if code := _LISTED_CODE.match(listing.string, listing.end()):
            answer.shown_code = code[1]
        return answer
    # Up to here, only popcorn-cli has written. After it, the submission may have.
    program_output = _PROGRAM_OUTPUT.search(text)
    own_text = text[: program_output.start()] if program_output else text
    starts = [found.end() for found in _REPORT_START.finditer(text)]
    own_starts = [start for start in starts if start < len(own_text)]
    first_report = _REPORTS.match(text, own_starts[0]) if own_starts else None
    if first_report:
        own_text = own_text[: first_report.start()] + own_text[first_report.end() :]
    headers = list(_HEADER.finditer(own_text))
    if len(headers) > 1 or len(own_starts) > 1:
        raise UsageError(f"{path} holds the output of several uploads. Save each in its own file.")
    header = headers[0] if headers else None

    if own_starts or (starts and _is_final(text, starts[-1])):
        answer = _from_reports(path, text, (own_starts or starts)[-1], header)
        if len(starts) > 1:
            answer.remarks.append("ignored a second report, inside the submission's own output")
        return answer
    if start := _JSON_START.search(own_text):
        try:
            value = json.JSONDecoder().raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            raise UsageError(f"{path}: its JSON is cut short or damaged.") from None
        answer = _from_json(path, value, header)
        if answer.code and (exact := _JSON_CODE.search(exact_text)):
            answer.code = json.loads(exact[1], strict=False).encode(errors="replace").decode()
        return answer
    if error := _ERROR.search(own_text):
        return _from_error(error[1], header)
    if header or program_output:
        raise UsageError(f"{path} ends before the leaderboard's answer.")
    raise UsageError(f"{path} is not the output of `popcorn-cli submit` or `submissions show`.")


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} has more than {MAX_BYTES:,} bytes, so it is not one report.")
    # PowerShell's `>` writes UTF-16.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _as_printed(text: str) -> str:
    """The text as popcorn-cli printed it, before a terminal, a browser or a chat changed it."""
    text = textwrap.dedent(with_plain_spaces(plain_text(text)))
    return re.sub(r"^[ \t]*(?=[⏱⚡])", " ", text.replace("\u03bcs", "µs"), flags=re.M)


def _is_final(text: str, start: int) -> bool:
    """Whether the report at `start` is the real one, which follows all the submission's output."""
    reports = _REPORTS.match(text, start)
    end = reports.end() if reports else start
    return not (_PROGRAM_OUTPUT.search(text, end) or _ERROR.search(text, end))


def _mode(header: re.Match[str] | None) -> BoardMode | None:
    mode = header["mode"].lower() if header else None
    return cast(BoardMode, mode) if mode in MODES else None


def _from_reports(path: Path, text: str, start: int, header: re.Match[str] | None) -> BoardAnswer:
    found = _REPORTS.match(text, start)
    damaged = UsageError(f"{path}: the report is cut short or damaged.")
    if not found or text.startswith(",", found.end()):
        raise damaged
    try:
        escaped = found[0].replace("\n", "\\n")
        reports = [plain_text(report) for report in json.loads(f"[{escaped}]", strict=False)]
    except ValueError:
        raise damaged from None
    try:
        stages = [stage for report in reports for stage in read_report(report)]
    except UnreadableLine as error:
        raise _unreadable(path, str(error), found[0]) from None
    is_ranked = len(reports) > 1 or any(stage.mode == "leaderboard" for stage in stages)
    mode = "leaderboard" if is_ranked else _mode(header)
    headline = HEADLINE.match(reports[0])
    status_lines = "\n".join(report.partition("\n\n")[0] for report in reports)
    reasons = re.findall(r"^> (?!✅|Workflow|Downloading)(.*)", status_lines, re.M)
    if mode and headline:
        missing = missing_stages(stages, mode, headline["gpu"], Job(error="; ".join(reasons)))
        # A file with one report says nothing about the secret job.
        stages += [stage for stage in missing if not stage.secret or len(reports) > 1]
    return BoardAnswer(
        identity=content_hash("".join(reports).encode(errors="replace")),
        board=header["board"] if header else None,
        file_name=header["file"] if header else None,
        time=None,
        stages=stages,
        remarks=[] if stages else ["it holds no test or benchmark result", *reasons],
    )


def _unreadable(path: Path, line: str, reports: str) -> UsageError:
    place = f"{path}: the report's verdicts and times cannot be read, at {line[:80]!r}."
    if re.search("[✅❌]", reports):
        return UsageError(f"{place} It was changed or cut after popcorn-cli printed it.")
    return UsageError(
        f"{place} Its symbols were garbled by a console or an editor whose encoding is not UTF-8. "
        "Save it with popcorn-cli's own `--output FILE`."
    )


def _from_json(path: Path, value: object, header: re.Match[str] | None) -> BoardAnswer:
    try:
        submission = Submission.model_validate(value)
    except ValueError:
        raise UsageError(f"{path}: its JSON does not describe a submission.") from None
    if not submission.done and not (submission.job and submission.job.has_ended):
        raise UsageError(f"{path}: submission {submission.id} had not finished. Save it again.")
    answer = answer_of(submission, _mode(header), header["gpu"] if header else None)
    for stage in answer.stages:
        is_timed = stage.mode != "test" and stage.verdict == Verdict.PASS and stage.cases
        if is_timed and not (stage.is_whole and all(case.mean_ns for case in stage.cases)):
            raise UsageError(f"{path}: the times of its {stage.mode} stage cannot all be read.")
    if not answer.stages:
        answer.remarks.append("the board gave no result for it")
    return answer


def _listing_as_json(listing: re.Match[str]) -> dict[str, object]:
    runs = [
        {
            "mode": mode,
            "runner": gpu,
            "passed": status == "passed",
            "score": None if score == "-" else score,
            "secret": bool(secret),
        }
        for mode, gpu, status, score, secret in _LISTED_RUN.findall(listing["runs"] or "")
    ]
    return {
        "id": listing["id"],
        "leaderboard": listing["board"],
        "file_name": listing["file"],
        "submission_time": listing["time"],
        "done": listing["status"] == "done",
        "runs": runs,
    }


def _from_error(message: str, header: re.Match[str] | None) -> BoardAnswer:
    job, mode = _JOB_ERROR.match(message), _mode(header)
    if not (job and mode and header):
        return BoardAnswer("", None, None, None, [], remarks=[f"it holds no result: {message}"])
    number, status, reason = job.groups()
    if "validation failed" in reason:
        secret = reason.startswith("secret")
        stages = [Stage(mode, header["gpu"], Verdict.FAIL, secret, errors=[reason])]
    else:
        stages = missing_stages([], mode, header["gpu"], Job(status=status, error=reason))
    board = header["board"]
    return BoardAnswer(f"{board} {number}", board, header["file"], None, stages, int(number))
