"""torch's C++ extensions build only on the vendor's own toolkit, so elsewhere they are named."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

import torch

from harness import trace
from harness.offtarget.native.codes import NOT_RUN

_MODULE = "torch.utils.cpp_extension"


def install() -> None:
    torch.cuda._compile_kernel = _refusal("torch.cuda._compile_kernel")
    # The module is slow to import, and few submissions want it.
    if _MODULE in sys.modules:
        _patch(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _Finder())


def _refusal(builder: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        message = (
            f"The kernels that {builder} builds did not run: they need a GPU and toolkit like "
            f"the {trace.mode.gpu}'s. Any result shown is that of a fallback."
        )
        trace.report(NOT_RUN(message))
        raise RuntimeError(message)

    return refuse


def _patch(module: ModuleType) -> None:
    for name in ("load", "load_inline"):
        setattr(module, name, _refusal(f"{_MODULE}.{name}"))


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _patch(module)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE or not (spec := PathFinder.find_spec(name, path)):
            return None
        spec.loader = _Loader(name, str(spec.origin))
        return spec
