"""The modules of aiter at commit f3be04a, and the names in each, from names.json.

There a module is keyed by its path under `aiter`, and lists the `functions` (classes too),
`operators` and `values` that it defines. Its `imports` go by source: `a` is the source's `a`,
`a=b` its `b`, and `a=` the source itself. `all` is its `__all__`, and `moved` marks an old path.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

Kind = Literal["functions", "operators", "values"]
_KINDS: tuple[Kind, ...] = ("functions", "operators", "values")


@dataclass(frozen=True)
class Module:
    is_package: bool
    defined: dict[str, Kind]
    imported: dict[str, tuple[str, str]]
    """Each name's module, and its name there. That is empty for the module itself."""
    sources: tuple[str, ...]
    """The modules that importing this one imports."""
    starred: tuple[str, ...]
    """The names that `import *` gives."""
    moved_to: str | None

    def __contains__(self, name: str) -> bool:
        return name in self.defined or name in self.imported


@cache
def find(name: str) -> Module | None:
    """Return the module of this full name, or None if the board cannot import it."""
    if (entry := _index().get(name)) is None:
        return None
    defined = {one: kind for kind in _KINDS for one in entry.get(kind, "").split()}
    imports = {_full(source): names for source, names in entry.get("imports", {}).items()}
    imported = {
        one.partition("=")[0]: (source, one.rpartition("=")[2])
        for source, names in imports.items()
        for one in names.split()
    }
    public = (one for one in (*defined, *imported) if not one.startswith("_"))
    starred = tuple(entry["all"].split() if "all" in entry else public)
    moved_to = _full(entry["moved"]) if "moved" in entry else None
    return Module("package" in entry, defined, imported, tuple(imports), starred, moved_to)


def imported_with(names: Iterable[str]) -> dict[str, Module]:
    """Return all of aiter's modules that are loaded once these are."""
    loaded: dict[str, Module] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in loaded and (module := find(name)):
            loaded[name] = module
            pending += [name.rpartition(".")[0], *module.sources]
    return loaded


@cache
def _index() -> dict[str, dict[str, Any]]:
    entries = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return {_full(name): entry for name, entry in entries.items()}


def _full(name: str) -> str:
    return f"aiter{name}".removesuffix(".") if name.startswith(".") else name
