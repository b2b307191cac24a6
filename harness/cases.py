"""A case is the arguments of a problem's input generator, written `m: 4; n: 64; seed: 1`."""

import math
import re
from typing import Any

from harness.errors import UsageError

Case = dict[str, Any]

_FIELD = re.compile(r"\s*([A-Za-z_]\w*)\s*:(.*)", re.S)
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_FRACTION = re.compile(r"[+-]?[0-9]{1,100}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_WORD = re.compile(r"[A-Za-z_]\w*")
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
_MADE_UP_SECRET = 1_234_567_891
"""The server draws its own below 2**31, so paired seeds are near 1e18."""
_LIST = re.compile(r"\[(.*)\]|\((.*)\)")


def parse_spec(spec: str) -> Case:
    """The case that `spec` writes out, in Kettle's spelling or the board's."""
    case: Case = {}
    for field in spec.split(";"):
        match = _FIELD.fullmatch(field)
        value = _value(match[2].strip()) if match else None
        if not match or value is None:
            raise UsageError(
                f"cannot read {field.strip()!r} in the case {spec!r}. Write `key: value` fields "
                "joined by `;`, each value a number, a word or a list such as [1, 2]."
            )
        case[match[1]] = value
    return case


def format_spec(case: Case) -> str:
    return "; ".join(f"{key}: {_text(value)}" for key, value in case.items())


def shape_of(case: Case) -> Case:
    """The case without its seed."""
    return {key: value for key, value in case.items() if key != "seed"}


def reseeded(case: Case, steps: int = 1, step: int = 13) -> Case:
    """Return the case with another seed. The boards' ranked stages add 13 before each call."""
    return {**case, "seed": case["seed"] + steps * step} if "seed" in case else case


def with_secret_seed(case: Case, secret: int = _MADE_UP_SECRET) -> Case:
    """Return the case with its seed paired with the server's, as in the secret run."""
    if not isinstance(seed := case.get("seed"), int):
        return case
    return {**case, "seed": seed + (seed + secret) * (seed + secret + 1) // 2}


def _value(text: str) -> Any:
    """The value of one field, or None if the text is none."""
    if not (listed := _LIST.fullmatch(text)):
        return _scalar(text)
    inside = (listed[1] or listed[2] or "").strip().removesuffix(",")
    # The board prints a list as Python does, with its words in quotes.
    items = [_scalar(item.strip().strip("'")) for item in inside.split(",")] if inside else []
    return None if None in items else items


def _scalar(text: str) -> int | float | str | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FRACTION.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _BOOLEANS.get(text, text) if _WORD.fullmatch(text) else None


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
