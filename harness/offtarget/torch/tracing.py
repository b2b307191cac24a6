"""Let a compiler that traces torch code, such as Dynamo or Helion, see it as on the board."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from harness import overtime
from harness.offtarget import compat, devices
from harness.offtarget.callers import sees_the_board
from harness.offtarget.torch import host_tensors

_DEVICE = vars(compat.TensorBase)["device"].__get__


@contextmanager
def without_watchers() -> Iterator[None]:
    """Take Kettle's modes off torch's stack, since a tracer would compile them with the code."""
    modes = [compat.pop_mode() for _ in range(compat.mode_count())][::-1]
    others = [mode for mode in modes if not type(mode).__module__.startswith("harness.")]
    for mode in others:
        compat.push_mode(mode)
    try:
        yield
    finally:
        for _ in others:
            compat.pop_mode()
        for mode in modes:
            compat.push_mode(mode)


@contextmanager
def tracing() -> Iterator[None]:
    """For a block that only traces. With no GPU, the fake tensors of GPU tensors are on `cuda`."""
    converter = compat.FakeTensorConverter
    convert = converter.from_real_tensor

    def convert_to_gpu(self: Any, mode: Any, t: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # torch wraps a Python number in a tensor that has no mark.
        is_number = not (t.dim() or host_tensors.place_of(t)) or kwargs.get("make_constant")
        if t.device.type != "cpu" or host_tensors.is_in_host_memory(t) or is_number:
            return convert(self, mode, t, *args, **kwargs)
        describe = (describer := self.meta_converter.describer).describe_tensor

        def describe_on_gpu(*args: Any, **kwargs: Any) -> Any:
            return replace(describe(*args, **kwargs), device=torch.device("cuda", 0))

        with patch.object(describer, "describe_tensor", describe_on_gpu):
            return convert(self, mode, t, *args, **kwargs)

    has_triton = compat.has_triton
    if devices.on_cpu():
        converter.from_real_tensor = convert_to_gpu
        compat.replace("has_triton", lambda: True)  # or Dynamo would not know a Triton kernel
    try:
        with without_watchers(), overtime.compiling():
            yield
    finally:
        converter.from_real_tensor = convert
        compat.replace("has_triton", has_triton)


class AsIfOnGpu(TorchFunctionMode):
    """Tells a library where a real tensor would be, so that it makes its fake ones there."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_asked = func == _DEVICE and type(args[0]) in (torch.Tensor, torch.nn.Parameter)
        if is_asked and result.type == "cpu" and sees_the_board():
            return result if host_tensors.is_on_host(args[0]) else torch.device("cuda", 0)
        return result
