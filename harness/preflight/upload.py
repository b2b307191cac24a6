"""The rules by which the leaderboard refuses a file before it runs any of it."""

import codecs
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from better_profanity import profanity

from harness.errors import Location
from harness.findings import Code, Finding, Severity
from harness.preflight.banned_word import BANNED_WORD, find_banned_word
from harness.preflight.directives import check_directives
from harness.preflight.guard import check_guard
from harness.preflight.size import FILE_SIZE, past_the_servers_limit
from harness.preflight.syntax import LOCAL, Version, check_syntax

FILE_ENCODING = Code(
    "file-encoding", Severity.ERROR, "The file is not valid UTF-8.", "Save it as UTF-8."
)
FILE_NAME = Code(
    "file-name",
    Severity.ERROR,
    "The file's name does not end in `.py`, or the server's profanity filter matches it.",
    "Rename the file. The filter reads digits as letters, so some numbers match.",
)
BANNED = Code(
    "banned-word",
    Severity.ERROR,
    "The file holds the word `stream`, in any letter case, if only in a comment or a longer word.",
    "Reword comments and names. Launch on the default stream: the board forbids any other.",
)

_MOST_OF_A_KIND = 10


def check_file(name: str, source: bytes, board: str, python: Version = LOCAL) -> list[Finding]:
    findings = list(_check_name(name))
    if not source:
        return [*findings, FILE_SIZE(f"{name} is empty. It must define `custom_kernel`.")]
    if excess := past_the_servers_limit(name, source):
        return [*findings, excess]
    try:
        text = source.decode()
    except UnicodeDecodeError as error:
        return [*findings, _encoding_finding(name, source, error.start)]
    findings += islice(check_directives(text, name, board), _MOST_OF_A_KIND)
    findings += _check_banned_word(name, text)
    findings += filter(None, [check_syntax(name, source, python)])
    # A byte order mark would stop the guard's parser and so hide the file from most rules.
    return findings + check_guard(text.removeprefix("\ufeff"), name)


def _check_name(name: str) -> Iterator[Finding]:
    if not name.endswith(".py"):  # The server takes C++ files too, but only for a board in C++.
        yield FILE_NAME(f"{name} must end in `.py`, in lower case. Rename it.")
    if profanity.contains_profanity(name):
        yield FILE_NAME(
            f"the server's profanity filter, which also reads digits as letters, matches {name}. "
            "Rename it."
        )


def _encoding_finding(name: str, source: bytes, offset: int) -> Finding:
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return FILE_ENCODING(f"{name} is UTF-16. Save it as UTF-8.")
    where = Location(Path(name), source.count(b"\n", 0, offset) + 1)
    cause = f"the byte 0x{source[offset]:02x} is not UTF-8. Save the file as UTF-8."
    return where.finding(FILE_ENCODING, cause)


def _check_banned_word(name: str, text: str) -> Iterator[Finding]:
    places = list(find_banned_word(text))
    for line, word in places[:_MOST_OF_A_KIND]:
        yield Location(Path(name), line).finding(
            BANNED,
            f"'{word}' holds the banned word '{BANNED_WORD}', which the server refuses even in a "
            "comment. Reword it; if it is an API, use the default stream instead.",
        )
    if rest := places[_MOST_OF_A_KIND:]:
        where = Location(Path(name), rest[0][0])
        yield where.finding(BANNED, f"the banned word is on {len(rest)} more lines from here.")
