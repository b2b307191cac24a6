"""Lengths of time, as users write and read them."""

import re

from harness.errors import UsageError


def parse_duration(text: str) -> float:
    found = re.fullmatch(r"(\d*\.?\d+) ?(s|m|min|h)?", text.strip())
    if not found or not float(found[1]):
        raise UsageError(f"'{text}' is not a time. Write it as 90, 90s, 5m or 1h.")
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600}.get(found[2], 1)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{round(seconds / 60, 1):g} min"
