"""Entries in a hand-written file's per-shape tables that none of the board's cases reaches."""

import ast
from itertools import permutations
from pathlib import Path

from harness.errors import Location, shortlist
from harness.findings import Code, Finding, Severity
from harness.parsing import parse_quietly
from harness.preflight.size import MAX_BYTES
from harness.problems.base import Problem

ENTRY_UNREACHED = Code(
    "entry-unreached",
    Severity.WARNING,
    "A dictionary keyed by the board's shapes has a key that is no test or benchmark shape.",
    "Correct the key if it is mistyped: the shape that it was meant for gets the default.",
)
_LONGEST_KEY = 4


def unreached_entries(name: str, source: bytes, problem: Problem) -> list[Finding]:
    if len(source) > MAX_BYTES:  # A local-only file may be this large, and parsing takes gigabytes.
        return []
    try:
        tree = parse_quietly(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []  # the upload rules report it
    tables = [_keys_of(node) for node in ast.walk(tree) if isinstance(node, ast.Dict)]
    return [finding for table in tables if table for finding in _unreached(name, table, problem)]


def _keys_of(table: ast.Dict) -> dict[tuple, int]:
    """The table's keys that are tuples of constants, each with its line."""
    return {
        ast.literal_eval(key): key.lineno
        for key in table.keys
        if isinstance(key, ast.Tuple) and all(isinstance(item, ast.Constant) for item in key.elts)
    }


def _unreached(name: str, lines: dict[tuple, int], problem: Problem) -> list[Finding]:
    """A warning about the table's keys that are no listed shape, if it is keyed by shape.

    It counts as keyed by shape if some order of the case's keys explains half of it.
    """
    length, shape_keys = len(next(iter(lines))), problem.shape_keys
    if not len(shape_keys) / 2 <= length <= min(len(shape_keys), _LONGEST_KEY):
        return []

    def missed_by(order: tuple[str, ...]) -> list[tuple]:
        listed = [tuple(case.get(key) for key in order) for case in problem.cases]
        return [key for key in lines if key not in listed]

    order = min(permutations(shape_keys, length), key=lambda order: len(missed_by(order)))
    missed = missed_by(order)
    if not 0 < len(missed) <= len(lines) / 2:
        return []
    return [
        Location(Path(name), lines[missed[0]]).finding(
            ENTRY_UNREACHED,
            f"no test or benchmark has ({', '.join(order)}) = "
            f"{shortlist(list(map(str, missed)), ' or ')}.",
        )
    ]
