"""Let Dynamo work with no GPU. It sees tensors on `cuda`, and nothing of Kettle's own code."""

from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from harness.findings import Place
from harness.offtarget import compat
from harness.offtarget.callers import Caller, claim, owner_of
from harness.offtarget.inductor import backend
from harness.offtarget.torch.properties import Properties
from harness.offtarget.torch.tracing import tracing


@cache
def install() -> None:
    # It keeps its first answer, and modules have imported it by name.
    compat.has_triton.cache_clear()
    with patch.object(compat.CudaInterface, "is_available", lambda: True):
        compat.has_triton()
    # There Dynamo works out what the traced code asks, such as `torch.cuda.is_available()`.
    claim(Path(torch.__file__).parent / "_dynamo/variables", Caller.LIBRARY)
    compat.constant_types.add(Properties)
    compat.replace("convert_frame", _converting(compat.convert_frame))
    # Kettle's modes are off the stack while a frame is traced, and on it when the frame runs.
    compat.replace("guard_modes", lambda _builder, _guard: None)
    backend.install()


def _converting(convert: Callable) -> Callable:
    @wraps(convert)
    def convert_for_the_board(self: Any, frame: Any, *args: Any) -> Any:
        if frame.f_globals.get("__name__", "").startswith("harness."):
            skip = compat.FrameAction.SKIP
            return compat.ConvertFrameReturn(compat.FrameExecStrategy(skip, skip))
        with tracing():
            return convert(self, frame, *args)

    return convert_for_the_board


def place_of_break(error: Exception) -> Place | None:
    """Return the line at which a trace ended. None if one of Kettle's stand-ins is to blame."""
    frames = getattr(error, "real_stack", None) or ()
    is_ours = any(owner_of(frame.filename) in (None, Caller.KETTLE) for frame in frames)
    own = [frame for frame in frames if owner_of(frame.filename) is not Caller.TORCH]
    if is_ours or not own or "harness." in str(error):
        return None
    return Place(own[-1].filename, own[-1].lineno)
