"""See a file switch between the buffers that it keeps, which its launches do not show."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness.offtarget.callers import passes_calls_on
from harness.offtarget.compat import DisableTorchFunction, storage_id
from harness.offtarget.torch.host_tensors import tensors_in

passes_calls_on(__file__)


class KeptMemory(TorchFunctionMode):
    """Notes which of a file's kept tensors a call uses. Enter it once for each call.

    A launch is seen too, since it asks each tensor for its address.
    """

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        # Holding them keeps a new tensor from taking the number of an old one.
        self._kept = {storage_id(tensor): tensor for tensor in tensors}
        self.uses: list[int] = []
        """For each call, a digest of the places that it used, in their order."""

    def __enter__(self) -> Any:
        self.uses.append(0)
        return super().__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with DisableTorchFunction():
            for tensor in tensors_in((args, kwargs)) if self._kept else ():
                if storage_id(tensor) in self._kept:
                    self.uses[-1] = hash((self.uses[-1], tensor.data_ptr()))
        return func(*args, **(kwargs or {}))
