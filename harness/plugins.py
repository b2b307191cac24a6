"""Problems and backends are found by their module, so adding one edits no list."""

import pkgutil
from importlib import import_module
from typing import Any


def discover(package: str, attribute: str) -> list[Any]:
    """The value of `attribute` in each module of `package` that defines it."""
    names = [found.name for found in pkgutil.iter_modules(import_module(package).__path__)]
    modules = [import_module(f"{package}.{name}") for name in names]
    return [getattr(module, attribute) for module in modules if hasattr(module, attribute)]
