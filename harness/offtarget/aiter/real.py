"""AMD's own aiter, on a ROCm machine. This has run only against the fake in the tests."""

import re
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from harness.offtarget import devices, launch
from harness.offtarget.aiter import build_lock, calls, install_folder
from harness.offtarget.aiter.redirect import private_path, redirect

_CARDS = Path("/sys/class/kfd/kfd/topology/nodes")
_OUTPUTS = ("out", "output", "y")


def can_run() -> bool:
    """Whether aiter is here, with the board's kind of card. On an MI300 its fp4 code raises."""
    if devices.local_vendor() != "amd":
        return False
    return _local_archs() == {devices.target().arch} and _package() is not None


@cache
def install() -> None:
    """Give this worker its own configs, safe build locks and a record of native launches."""
    package = _package()
    assert package
    for name in install_folder.CONFIG_FOLDERS:
        private = install_folder.package() / name
        shutil.copytree(package / name, private)
        redirect(package / name, private)
        redirect(install_folder.ON_THE_BOARD / "aiter" / name, private)
    redirect(install_folder.MERGED_TABLES, install_folder.root() / "merged")
    sys.modules["file_baton"] = build_lock  # aiter imports its lock by this bare name
    sys.meta_path.insert(0, _CoreFinder(package / "jit" / "core.py"))


def _local_archs() -> set[str]:
    """Read from the driver, since the GPU's runtime must first see a submission's env flags."""
    text = "\n".join(file.read_text() for file in _CARDS.glob("*/properties"))
    versions = map(int, re.findall(r"gfx_target_version ([1-9]\d*)", text))
    return {f"gfx{one // 10000}{one // 100 % 100:x}{one % 100:x}" for one in versions}


def _package() -> Path | None:
    spec = find_spec("aiter")
    folders = map(Path, (spec and spec.submodule_search_locations) or ())
    # PyPI's `aiter` is an unrelated package about async iterators.
    return next((folder for folder in folders if (folder / "jit" / "core.py").exists()), None)


class _CoreFinder(MetaPathFinder):
    def __init__(self, file: Path) -> None:
        self._file = str(file)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "aiter.jit.core":
            return None
        spec = ModuleSpec(name, _CoreLoader(name, self._file), origin=self._file)
        spec.has_location = True
        return spec


class _CoreLoader(SourceFileLoader):
    def exec_module(self, core: Any) -> None:
        """Wrap `get_module`, through which every call reaches one of aiter's native modules."""
        super().exec_module(core)
        get_module, merge = core.get_module, core.AITER_CONFIG.update_config_files

        @wraps(get_module)
        def watched(name: str) -> ModuleType:
            return _Recorded(get_module(name)) if launch.is_watched() else get_module(name)

        core.get_module = watched
        # A build passes a merged table's path to another process, which has no redirection.
        core.AITER_CONFIG.update_config_files = lambda *args: private_path(merge(*args))


class _Recorded(ModuleType):
    def __init__(self, native: ModuleType) -> None:
        super().__init__(native.__name__)
        self._native = native

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._native, name)
        return _recording(name, found) if callable(found) and not isinstance(found, type) else found


def _recording(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # pybind11 gives a function's signature only as the first line of its docstring.
    parameters, _, returns = (function.__doc__ or "").partition("\n")[0].rpartition(" -> ")
    keys = re.findall(r"(\w+): ", parameters)

    @wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        arguments = {keys[i] if i < len(keys) else str(i): one for i, one in enumerate(args)}
        arguments |= kwargs
        is_launch = any(map(torch.is_tensor, arguments.values()))
        if not is_launch or calls.launch(name, arguments, is_real=True):
            return function(*args, **kwargs)
        if returns == "None":
            return None
        outputs = [one for key, one in arguments.items() if key.lower() in _OUTPUTS]
        # Only running it tells what a function that makes its own result returns.
        return outputs[0] if outputs and outputs[0] is not None else function(*args, **kwargs)

    return recorded
