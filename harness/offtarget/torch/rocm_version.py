"""`torch.version` tells a submission that it is on ROCm, so it takes the board's branch."""

from types import ModuleType
from typing import Any

import torch

from harness.offtarget.callers import Caller, who_asks

_ON_THE_BOARD = {"hip": "7.1.0", "cuda": None}


class _Version(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name in _ON_THE_BOARD and who_asks() is Caller.SUBMISSION:
            return _ON_THE_BOARD[name]
        return super().__getattribute__(name)


def install() -> None:
    torch.version.__class__ = _Version
