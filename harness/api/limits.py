"""The ranges of numeric options, checked for scripts as the command line checks them."""

import math

from harness.errors import UsageError


def require_count(name: str, value: int | None, least: int = 1, most: float = math.inf) -> None:
    """Refuse a value that is given and is no whole number in the range."""
    if value is not None and not (isinstance(value, int) and least <= value <= most):
        span = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise UsageError(f"{name} must be a whole number {span}, not {value!r}.")


def require_timeout(seconds: float | None) -> None:
    """Refuse a timeout that is given and is not from a millisecond to a day."""
    if seconds is not None and not (isinstance(seconds, int | float) and 0.001 <= seconds <= 86400):
        raise UsageError(f"timeout must be from 0.001 to 86400 seconds, not {seconds!r}.")
