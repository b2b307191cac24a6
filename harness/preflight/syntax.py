"""Whether the runner's Python can parse a file. It may be older or newer than this one."""

import json
import subprocess
import sys
import warnings

from harness.findings import Code, Finding, Place, Severity

SYNTAX = Code(
    "syntax-error",
    Severity.ERROR,
    "The Python of the board's runner cannot parse the file.",
    "Correct the line named.",
)
NEWER_SYNTAX = Code(
    "newer-syntax",
    Severity.UNCHECKED,
    "The file uses syntax that the board's Python has and this one lacks, so it cannot run here.",
    "Run Kettle with the board's Python, or rewrite the line named.",
)

Version = tuple[int, int]
LOCAL: Version = sys.version_info[:2]


def check_syntax(name: str, source: bytes, runner: Version) -> Finding | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        place = Place(name, error.lineno) if error.lineno else None
        if runner > LOCAL and _errors(source, LOCAL) and not _errors(source, runner):
            versions = f"Python {_dotted(runner)}, but this is Python {_dotted(LOCAL)}"
            return NEWER_SYNTAX(f"{place or name} is valid in the board's {versions}.", place)
        return SYNTAX(f"{place or name}: SyntaxError: {error.msg}", place)
    except (ValueError, RecursionError, MemoryError) as error:
        # Null bytes, or nesting deeper than the parser's stack.
        return SYNTAX(f"{name}: Python cannot parse it: {str(error) or 'it is nested too deeply'}")
    if runner < LOCAL and (errors := _errors(source, runner)):
        place = Place(name, errors[0]["location"]["row"])
        return SYNTAX(f"{place}: {errors[0]['message']}.", place)
    return None


def _errors(source: bytes, version: Version) -> list[dict]:
    """Return the syntax errors in any version of Python, by ruff's parser."""
    ruff = [sys.executable, "-P", "-m", "ruff", "check", "--isolated", "--no-cache", "-"]
    # ruff reports syntax errors whatever is selected. This rule cannot match standard input.
    options = ["--select=E902", "--output-format=json", "--target-version=py{}{}".format(*version)]
    return json.loads(
        subprocess.run(ruff + options, input=source, capture_output=True).stdout or "[]"
    )


def _dotted(version: Version) -> str:
    return "{}.{}".format(*version)
