"""`torch.version` names the board's toolkit to a submission, so it takes the board's branch."""

from types import ModuleType
from typing import Any

import torch

from harness.offtarget import devices
from harness.offtarget.callers import is_direct_call

_ON_THE_BOARD = {"amd": {"hip": "7.1.0", "cuda": None}, "nvidia": {"hip": None, "cuda": "13.0"}}


class _Version(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name in ("hip", "cuda") and is_direct_call():
            return _ON_THE_BOARD[devices.target().vendor][name]
        return super().__getattribute__(name)


def install() -> None:
    torch.version.__class__ = _Version
