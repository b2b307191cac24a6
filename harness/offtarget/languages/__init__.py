"""Kernel languages that are optional extras. Each is patched only if a submission imports it."""

import shlex
import sys
import traceback

import torch

from harness.offtarget import compat
from harness.offtarget.languages import cute, helion

EXTRAS = {"helion": "helion==1.4.0", "cutlass": "nvidia-cutlass-dsl==4.5.2"}
"""What to install for each module, as in the extras `helion` and `cute` of pyproject.toml."""


def install() -> None:
    compat.on_import("helion", helion.patch)
    compat.on_import("cutlass.base_dsl.env_manager", cute.set_arch)
    compat.on_import("cutlass", cute.patch)


def _broken_extra(error: BaseException) -> str | None:
    """Return the extra whose own import raised the error, as one for another torch does."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") in EXTRAS:
            return frame.f_globals["__name__"]
    return None


def install_advice(error: BaseException) -> str:
    """Return the sentence that follows a failed import, if it is of one of the extras."""
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    module = _broken_extra(error) or missing
    if module not in EXTRAS:
        return ""
    # Naming torch keeps pip from replacing the CUDA packages that it needs.
    wanted = [EXTRAS[module], f"torch=={torch.__version__.partition('+')[0]}"]
    return f"Install it with: {shlex.join([sys.executable, '-m', 'pip', 'install', *wanted])}"
