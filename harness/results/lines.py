"""A run as one line of JSON, in ledger format 1.

A line is the run's summary, the length of its details (`skip`), the details, and that length again
(`end`). Listing runs jumps from one summary to the next, so raw samples cost it nothing, and
finding `end` in its place shows that the line is whole.
"""

import codecs
import json
from dataclasses import asdict, fields
from datetime import datetime
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from harness.results.runs import Run, StoredPolicy, Summary

FORMAT = 1
DAMAGED = "the line is torn or damaged"

_START = b'{"format":%d,' % FORMAT
_SUMMED_UP = [key.name for key in fields(Summary)]
_SUMMARY = TypeAdapter(Summary).validator
_RUN = TypeAdapter(Run).validator
_POLICY = TypeAdapter[StoredPolicy | None](StoredPolicy | None).validator


def line_of(run: Run) -> bytes:
    details = members({key: value for key, value in asdict(run).items() if key not in _SUMMED_UP})
    return b'%s,"skip":%d,%s,"end":%d}' % (head_of(run), len(details), details, len(details))


def head_of(run: Run) -> bytes:
    return b"{" + members({"format": FORMAT} | {key: getattr(run, key) for key in _SUMMED_UP})


def members(values: dict[str, Any]) -> bytes:
    """A JSON object without its braces."""
    text = json.dumps(values, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    # A file's name or a crash's message may hold bytes that are not text.
    return text[1:-1].encode(errors="replace")


def parse_head(head: bytes) -> Summary:
    summary = _SUMMARY.validate_json(head + b"}")
    datetime.fromisoformat(summary.time)
    return summary


def parse(line: bytes) -> Run:
    """The line's run, or a `ValueError` that says why it cannot be read."""
    line = line.removeprefix(codecs.BOM_UTF8)
    try:
        # pydantic's parser refuses deep nesting, on which Python's own overflows the stack.
        version = FORMAT if line.startswith(_START) else int(from_json(line)["format"])
        if version == FORMAT:
            run = _RUN.validate_json(line)
            datetime.fromisoformat(run.time)
            return run
    except (ValueError, KeyError, TypeError, OverflowError):
        raise ValueError(DAMAGED) from None
    raise ValueError(f"the line has format {version}; this Kettle reads {FORMAT}. Upgrade it")


def parse_lean(line: bytes) -> Run:
    """The line's run without its raw samples. Equal policies are parsed once, and shared.

    Those two are nine tenths of a line. Quotes in strings are escaped, so a search finds them.
    """
    head, *cases = line.split(b',"policy":')
    kept, policies = [head], []
    try:
        for case in cases:
            times = case.index(b',"mean_ns":')
            samples = case.index(b',"samples_ns":[', times)
            policies.append(_policy(case[:times]))
            kept += case[times:samples], case[case.index(b"]", samples) + 1 :]
        run = parse(b"".join(kept))
        for record, policy in zip(run.cases, policies, strict=True):
            object.__setattr__(record, "policy", policy)
    except ValueError:  # Another tool has rewritten the line, or a knob has one of those names.
        run = parse(line)
        for record in run.cases:
            record.samples_ns.clear()
    return run


@lru_cache(maxsize=4096)
def _policy(text: bytes) -> StoredPolicy | None:
    return _POLICY.validate_json(text)
