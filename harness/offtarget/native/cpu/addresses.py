"""Learn of each tensor whose address a submission takes, to pass it to a library."""

from functools import wraps

import torch

from harness.offtarget.callers import sees_the_board
from harness.offtarget.compat import DisableTorchFunction, TensorBase, modes_are_on
from harness.offtarget.native.cpu import memory


def install() -> None:
    @wraps(TensorBase.data_ptr)
    def data_ptr(tensor: torch.Tensor) -> int:
        # Each mode calls this again, so it is left to the last.
        if not modes_are_on() and sees_the_board():
            memory.note(tensor)
        return TensorBase.data_ptr(tensor)

    def storage_data_ptr(storage: torch.UntypedStorage) -> int:
        if sees_the_board():
            with DisableTorchFunction():
                memory.note(torch.tensor([], dtype=torch.uint8).set_(storage))
        return storage_address(storage)

    storage_address = torch.UntypedStorage.data_ptr
    torch.Tensor.data_ptr = data_ptr  # type: ignore[method-assign,assignment]
    torch.UntypedStorage.data_ptr = storage_data_ptr  # type: ignore[method-assign,assignment]
