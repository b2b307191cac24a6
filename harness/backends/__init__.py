"""Ways to solve a problem. Each module defines `BACKEND`, and none imports torch."""

from functools import cache

from harness.backends.base import Backend
from harness.plugins import discover


@cache
def all_backends() -> dict[str, Backend]:
    return {backend.name: backend for backend in discover(__name__, "BACKEND")}
