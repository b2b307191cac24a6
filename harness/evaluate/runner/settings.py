"""What a file sets for its whole process. A search runs many files in one, and the board one."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from harness.emulate.threads.device import DEVICE
from harness.offtarget.compat import default_device

_Setting = tuple[Callable[[], Any], Callable[[Any], object]]
"""How to read it, and how to write it."""
# An older flag of precision also sets the newer ones, so those come last.
_OF_BACKENDS = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    *("cuda.matmul.allow_fp16_accumulation", "cuda.matmul.allow_fp16_reduced_precision_reduction"),
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    *(
        f"{part}fp32_precision"
        for part in ("", "cuda.matmul.", "cudnn.", "cudnn.conv.", "cudnn.rnn.", "mkldnn.matmul.")
    ),
)
_LIBRARIES = ("preferred_blas_library", "preferred_linalg_library")
"""Reading these may start the GPU's runtime, which a file's variables must come before."""


class Settings:
    """Make it before any file runs."""

    def __init__(self) -> None:
        self._settings = _of_torch()
        self._first = [_value(read) for read, _ in self._settings]
        self._environment = dict(os.environ)
        self._source = b""

    def begin_file(self, path: Path) -> None:
        """Undo what the file before this one has set."""
        if self._source:
            self._undo()
        self._source = path.read_bytes()

    def describe(self) -> str:
        """Return a text that is equal for two files which have set the same."""
        return repr(([_value(read) for read, _ in self._settings], self._own_variables()))

    def _undo(self) -> None:
        for (read, write), first in zip(self._settings, self._first, strict=True):
            if _value(read) != first:
                write(first)
        for name in self._own_variables():
            os.environ.pop(name, None)
            os.environ.update({name: self._environment[name]} if name in self._environment else {})
        for name in _LIBRARIES:
            if name.encode() in self._source:
                with warnings.catch_warnings(action="ignore"):
                    getattr(torch.backends.cuda, name)("default")
        DEVICE.stream = DEVICE.timeline.default

    def _own_variables(self) -> dict[str, str | None]:
        """Return those that have changed and that the file names. A library sets its own once."""
        changed = sorted({name for name, _ in os.environ.items() ^ self._environment.items()})
        return {name: os.environ.get(name) for name in changed if os.fsencode(name) in self._source}


def _of_torch() -> list[_Setting]:
    cuda = torch.backends.cuda
    return [
        (torch.get_default_dtype, torch.set_default_dtype),
        (lambda: default_device.CURRENT_DEVICE, torch.set_default_device),
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        *(
            (getattr(cuda, f"{kind}_sdp_enabled"), getattr(cuda, f"enable_{kind}_sdp"))
            for kind in ("math", "flash", "mem_efficient", "cudnn")
        ),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        *map(_attribute, _OF_BACKENDS),
    ]


def _attribute(path: str) -> _Setting:
    holder, _, name = f"backends.{path}".rpartition(".")
    owner = attrgetter(holder)(torch)
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _value(read: Callable[[], Any]) -> Any:
    with suppress(RuntimeError):  # torch will not read an older flag that a newer one contradicts
        return read()
    return None
