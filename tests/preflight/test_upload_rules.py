import pytest

from harness.findings import Verdict, verdict_of
from harness.preflight import guard
from harness.preflight.banned_word import find_banned_word
from harness.preflight.directives import check_directives, read_directives
from harness.preflight.size import MAX_BYTES
from harness.preflight.upload import check_file

BOARD = "amd-mxfp4-mm"
HEADER = f"#!POPCORN leaderboard {BOARD}\n#!POPCORN gpu MI355X\n"
BODY = "def custom_kernel(data):\n    return data[0] @ data[1].T\n"
BUFFER_IN_A_DICT = """\
import torch
_cache = {}
def custom_kernel(data):
    key = data[0].shape
    if key not in _cache:
        _cache[key] = torch.empty(key)
    torch.mm(data[0], data[1], out=_cache[key])
    return _cache[key]
"""
BUFFER_FROM_A_FUNCTION = """\
import functools
import torch
@functools.cache
def buffer(shape):
    return torch.empty(shape)
def custom_kernel(data):
    out = buffer(data[0].shape)
    torch.mm(data[0], data[1], out=out)
    return out
"""


def check(source, name="v1.py"):
    return check_file(name, source.encode() if isinstance(source, str) else source, BOARD)


@pytest.mark.parametrize(
    "source",
    [HEADER + BODY, (HEADER + "# Café\n" + BODY).replace("\n", "\r\n"), BUFFER_FROM_A_FUNCTION],
)
def test_a_good_file_has_no_findings(source):
    assert check(source, "my kernel é.py") == []


@pytest.mark.parametrize(
    ("source", "name", "code", "words"),
    [
        ("", "v1.py", "file-size", "empty"),
        ("#" * (MAX_BYTES + 1), "v1.py", "file-size", "1,000,001 bytes"),
        (b"x = 1\n# caf\xe9\n", "v1.py", "file-encoding", "v1.py:2: the byte 0xe9"),
        (BODY.encode("utf-16"), "v1.py", "file-encoding", "UTF-16"),
        (BODY, "v1.PY", "file-name", "lower case"),
        (BODY, "455.py", "file-name", "profanity"),
        (HEADER + "# As UpStream does.\n" + BODY, "v1.py", "banned-word", "v1.py:3: 'UpStream'"),
        (HEADER + "def f(:\n", "v1.py", "syntax-error", "v1.py:3"),
        ("x = 1\nreturn x\n", "v1.py", "syntax-error", "v1.py:2"),
        ("x = 1\0\n", "v1.py", "syntax-error", "null bytes"),
        (BUFFER_IN_A_DICT, "v1.py", "kernelguard-refuses", "functools.cache"),
        ("\ufeff" + BODY + "import sys\nsys.argv[1] == 'test'\n", "v1.py", "kernelguard-refuses",
         "EVALUATOR_MODE_BRANCH"),
        # Version 0.3.2 accepts this one; the server's 0.3.1 does not.
        (BODY + "# torch.cuda.synchronize = lambda: None\n", "v1.py", "kernelguard-refuses",
         "even from comments"),
    ],
    ids=lambda value: ascii(value)[:20],
)  # fmt: skip
def test_each_refusal_names_its_cause(source, name, code, words):
    findings = check(source, name)
    assert {finding.code for finding in findings} == {code}
    assert words in findings[0].message
    assert verdict_of(findings) == Verdict.FAIL


def test_a_file_at_the_size_limit_is_not_too_large(monkeypatch):
    monkeypatch.setattr("harness.preflight.upload.check_guard", lambda text, name: [])
    assert check("#" * MAX_BYTES) == []


def test_a_guard_that_does_not_finish_is_not_a_pass(monkeypatch):
    monkeypatch.setattr(guard, "TIME_LIMIT_S", 0.001)
    assert verdict_of(check(BODY)) == Verdict.UNCHECKED


def test_a_flood_of_the_banned_word_is_counted_not_listed():
    findings = check("# stream\n" * 500)
    assert len(findings) == 11
    assert "490 more lines" in findings[-1].message


def test_banned_word_lines_are_an_editors():
    text = "a\x0cb\r\nStream-K\rstre am\n\u017ftream\nx.cuda_stream"
    assert list(find_banned_word(text)) == [(2, "Stream"), (5, "cuda_stream")]


def test_directives_are_read_from_the_opening_comments_only():
    text = "#!/usr/bin/env python\r\n//!POPCORN LeaderBoard a\r\n#!POPCORN GPUS H100 L4\r\n"
    assert read_directives(text) == {"leaderboard": "a", "gpu": "H100"}
    assert read_directives("\n" + text) == {}


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("#!POPCORN\n", "directive-refused", "no value"),
        ("#!POPCORN gpu\n", "directive-refused", "no value"),
        ("#!POPCORN leaderbord x\n", "directive-refused", "Did you mean 'leaderboard'"),
        (HEADER + "#!POPCORN gpus H100\n", "directive-refused", ":3: the server refuses a second"),
        ("#!POPCORN leaderboard AMD-mxfp4-mm\n", "directive-refused", "'AMD-mxfp4-mm'"),
        ("\ufeff" + HEADER, "directive-unread", "byte order mark"),
        ("# Mine.\n\n" + HEADER, "directive-unread", "a blank line on line 2"),
        ('"""Mine."""\n' + HEADER, "directive-unread", "docstring on line 1"),
        ("# !POPCORN gpu MI355X\n", "directive-unread", "exactly"),
        ("#!popcorn gpu MI355X\n", "directive-unread", "exactly"),
        ("  #!POPCORN gpu MI355X\n", "directive-unread", "exactly"),
    ],
)
def test_each_bad_directive_names_its_cause(text, code, words):
    findings = list(check_directives(text, "v1.py", BOARD))
    assert {finding.code for finding in findings} == {code}
    assert words in findings[0].message
