"""A case is the arguments of a problem's input generator, written `m: 4; n: 64; seed: 1`."""

import re
from typing import Any

from harness.errors import UsageError

Case = dict[str, Any]

_FIELD = re.compile(r"\s*([A-Za-z_]\w*):\s*(?:([+-]?[0-9]{1,100})|([A-Za-z_]\w*))\s*")


def parse_spec(spec: str) -> Case:
    case: Case = {}
    for field in spec.split(";"):
        match = _FIELD.fullmatch(field)
        if not match:
            raise UsageError(
                f"cannot read {field.strip()!r} in the case {spec!r}. "
                "Write `key: value` fields joined by `;`, each value an integer or a word."
            )
        key, number, word = match.groups()
        case[key] = int(number) if number else {"true": True, "false": False}.get(word, word)
    return case


def format_spec(case: Case) -> str:
    return "; ".join(
        f"{key}: {str(value).lower() if isinstance(value, bool) else value}"
        for key, value in case.items()
    )


def shape_of(case: Case) -> Case:
    """The case without its seed."""
    return {key: value for key, value in case.items() if key != "seed"}
