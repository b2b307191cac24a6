"""Makes `import aiter` load the stand-in where AMD's library cannot run.

Every file under stand_in/ is the aiter module of the same path. Any other module or name
is reported as unchecked before its error is raised, so catching the error hides nothing.
"""

import re
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from harness.findings import Finding
from harness.offtarget import devices
from harness.offtarget.aiter.calls import UNCOVERED, report_uncovered
from harness.offtarget.callers import Caller, who_asks

_PARENT = Path(__file__).parent
_FOLDER = "stand_in"


def install() -> None:
    if is_stand_in() and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        # The real library also registers its functions as torch operators.
        torch.ops.aiter = _Module("torch.ops.aiter")  # type: ignore[attr-defined]


def is_stand_in() -> bool:
    if _FINDER in sys.meta_path or devices.local_vendor() != "amd":
        return True
    spec = find_spec("aiter")
    folders = (spec and spec.submodule_search_locations) or ()
    # PyPI's `aiter` is an unrelated package about async iterators.
    return not any(Path(folder, "jit", "core.py").exists() for folder in folders)


def gap_behind(error: BaseException, submission: Path, description: str) -> Finding | None:
    """Return a finding if a missing name may be one that a star import of aiter gives."""
    star_import = re.search(rb"from aiter[\w.]* import \*", submission.read_bytes())
    if isinstance(error, NameError) and star_import and is_stand_in():
        doubt = "It may be a name of aiter's that the stand-in does not cover."
        return UNCOVERED(f"{description}. {doubt}")
    return None


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # torch, `inspect` and `pickle` look names up in every module, whatever the submission does.
        if who_asks() not in (Caller.TORCH, Caller.PYTHON) and not _is_known(self, name):
            report_uncovered(f"{self.__name__}.{name}")
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        # The real library may read a name that nothing here does, so the patch would be lost.
        if name not in vars(self) and not _is_known(self, name):
            report_uncovered(f"{self.__name__}.{name}")
        super().__setattr__(name, value)


def _is_known(module: ModuleType, name: str) -> bool:
    """Python's own attributes, and submodules that are covered but not imported yet."""
    if name.startswith("__") and name.endswith("__"):
        return True
    return PathFinder.find_spec(name, vars(module).get("__path__", [])) is not None


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, *rest = name.split(".")
        if top != "aiter":
            return None
        stem = _PARENT.joinpath(_FOLDER, *rest)
        for source in (stem / "__init__.py", stem.with_suffix(".py")):
            if source.exists():
                loader = _Loader(name, str(source))
                spec = ModuleSpec(name, loader, origin=str(source), is_package=stem.is_dir())
                spec.has_location = True
                if spec.submodule_search_locations is not None:
                    spec.submodule_search_locations.append(str(stem))
                return spec
        report_uncovered(name)
        return None


_FINDER = _Finder()
