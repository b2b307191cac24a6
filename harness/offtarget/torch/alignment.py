"""Give a tensor the alignment that a GPU's allocator does, before anyone learns its address.

torch aligns a CPU's tensors to 64 bytes, and has a setting only for large ones. Nothing but an
address shows the difference, so a small tensor is moved when that is first asked for.
"""

import torch

from harness.offtarget.compat import (
    DisableTorchDispatch,
    DisableTorchFunction,
    StorageBase,
    has_storage,
)

_GPU_ALIGNMENT = 512
_CPU_ALIGNMENT = 64
_LARGE_BYTES = 2 << 20
"""From this size on, `THP_MEM_ALLOC_ENABLE` in a worker's environment has torch align to pages."""
_MOST_MOVES = 1000


def align(tensor: torch.Tensor) -> None:
    """Move a tensor's storage to a multiple of 512 bytes. Its views and its values go with it."""
    with DisableTorchFunction(), DisableTorchDispatch():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not has_storage(tensor):
            return
        storage = tensor.untyped_storage()
        # What numpy shares, or another library owns, cannot be resized.
        if not (tensor.is_cpu and storage.resizable() and storage.nbytes() < _LARGE_BYTES):
            return
        spacers: list[torch.Tensor] = []
        while StorageBase.data_ptr(storage) % _GPU_ALIGNMENT and len(spacers) < _MOST_MOVES:
            # Each resize allocates anew. Spacers of changing sizes make it land somewhere else.
            extra = len(spacers) * _CPU_ALIGNMENT % _GPU_ALIGNMENT
            spacers.append(torch.ops.aten.empty([storage.nbytes() + extra], dtype=torch.uint8))
            StorageBase.resize_(storage, storage.nbytes())
