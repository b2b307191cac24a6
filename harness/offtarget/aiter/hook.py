"""Makes `import aiter` load the stand-in where AMD's library cannot run.

Every file under stand_in/ is the aiter module of the same path. aiter's other modules are
imported too, and hold only the placeholders of `namespace`.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

import torch

from harness.aiter_facts import names
from harness.offtarget.aiter import install_folder, namespace, real
from harness.offtarget.aiter.calls import report_uncovered

STAND_IN = Path(__file__).with_name("stand_in")
_BUILT_MODULES = ("aiter.jit.module_", "aiter._version")
"""Installing aiter makes these, so its source does not say which of them the board has."""


def install() -> None:
    if not is_stand_in():
        real.install()
    elif _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        torch.ops.aiter = namespace.Operators("torch.ops.aiter")  # type: ignore[attr-defined]


def is_stand_in() -> bool:
    return _FINDER in sys.meta_path or not real.can_run()


def is_missing_on_the_board(module: str) -> bool:
    """Whether this is a module under `aiter` that the board's aiter lacks too."""
    is_unknown = module.startswith(_BUILT_MODULES) or names.find(module)
    return module.startswith("aiter.") and not is_unknown


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return namespace.Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "aiter":
            install_folder.fill()
        if Path(self.path).exists():
            super().exec_module(module)
        namespace.hide_own_names(module)


class _OldPathLoader(Loader):
    def __init__(self, moved_to: str) -> None:
        self._moved_to = moved_to

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._moved_to)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, *rest = name.split(".")
        if top != "aiter":
            return None
        listed = names.find(name)
        if listed and listed.moved_to:
            return ModuleSpec(name, _OldPathLoader(listed.moved_to))
        is_package = bool(listed and listed.is_package)
        file = Path(*rest, "__init__.py") if is_package else Path(*rest).with_suffix(".py")
        if not listed and not (STAND_IN / file).exists():
            if name.startswith(_BUILT_MODULES):
                report_uncovered(name)
            return None
        # What a submission writes beside a module must land in the private folder.
        origin = install_folder.package() / file
        spec = ModuleSpec(name, _Loader(name, str(STAND_IN / file)), origin=str(origin))
        spec.has_location = True
        spec.submodule_search_locations = [str(origin.parent)] if is_package else None
        return spec


_FINDER = _Finder()
