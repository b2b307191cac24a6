"""Keep a database's URL out of error messages, which quote what they could not use.

The URL may hold a password. Where it belongs, `harness.tuning.storage` never shows it.
"""

import re
from collections.abc import Iterable, Iterator

from harness.errors import UsageError

_OPTION = "--storage"
_TAKE_NO_VALUE = ("--json",)
_NOT_OF_GIT = "".join(f"(?<!{scheme})" for scheme in ("http", "https", "ssh", "git", "file"))
# Any scheme but those that git clones, a login that lost its scheme's colon, or libpq's own form.
_URL = re.compile(rf"{_NOT_OF_GIT}://|(?<!:)//[^/\s]*:\S*@|\bpassword=", re.IGNORECASE)


def refuse_database_urls(values: Iterable[object]) -> None:
    """Raise a `UsageError` that quotes nothing if one of the values looks like such a URL."""
    if any(_URL.search(str(value)) for value in values):
        raise UsageError(
            "an argument looks like a database URL. It is not shown, as it may hold a password. "
            f"Give it as `kettle tune TARGET {_OPTION} URL`, and a value to every other option."
        )


def outside_storage(arguments: list[str]) -> Iterator[str]:
    """The arguments of a command line, except the value of `--storage`."""
    option = None  # the one whose value comes next
    for argument in arguments:
        if option != _OPTION and (option or not argument.startswith(f"{_OPTION}=")):
            yield argument
        is_open = argument.startswith("--") and "=" not in argument
        option = argument if is_open and not option and argument not in _TAKE_NO_VALUE else None
