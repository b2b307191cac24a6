"""List the work that a submission's own lines give to torch."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from harness.trace import describe_tensor

_TORCH_FOLDER = str(Path(torch.__file__).parent)


class TorchCalls(TorchFunctionMode):
    def __init__(self, submission: Path) -> None:
        super().__init__()
        self._submission = str(submission)
        self.calls: list[str] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if self._is_called_by_submission() and _did_work(name, result, args, kwargs or {}):
            arguments = ", ".join(_describe(leaf) for leaf in tree_leaves((args, kwargs or {})))
            self.calls.append(f"{name.strip('_')}({arguments})")
        return result

    def _is_called_by_submission(self) -> bool:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_filename.startswith(_TORCH_FOLDER):
            frame = frame.f_back
        return frame is not None and frame.f_code.co_filename == self._submission


def _did_work(name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Views and bare allocations launch nothing."""
    in_place = name.endswith("_") and not name.endswith("__")
    if in_place or name == "__setitem__" or name.startswith("__i") or "out" in kwargs:
        return True
    given = {_memory(leaf) for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)}
    made = {_memory(leaf) for leaf in tree_leaves(result) if torch.is_tensor(leaf)}
    return "empty" not in name and bool(made - given)


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return describe_tensor(value)
    plain = bool | int | float | str | slice | torch.dtype | torch.device
    return str(value) if value is None or isinstance(value, plain) else type(value).__name__
