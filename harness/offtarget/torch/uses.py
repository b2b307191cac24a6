"""Which memory an operator or a kernel uses, going by its tensors."""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from harness.emulate.threads.leases import Lease
from harness.emulate.threads.streams import Use
from harness.offtarget import compat
from harness.offtarget.compat import DisableTorchFunction, StorageBase
from harness.offtarget.torch import allocator
from harness.offtarget.torch.host_tensors import tensors_in
from harness.trace import TensorType

_ONLY_LOOKS = {
    *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_pinned", "is_same_size"),
    *("is_set_to", "record_stream", "_has_compatible_shallow_copy_type"),
}
_PICKS_ELEMENTS = ("index", "_index", "gather", "take", "put", "embedding", "scatter", "masked_")
"""These use a part of their first operand, which the values of another choose."""


class TensorUses:
    """Keeps no tensor alive. One that is gone drops out, since another may get its address."""

    def __init__(self) -> None:
        self._noted: list[tuple] = []
        self.leases: dict[Lease, bool] = {}

    def add(self, tensor: Tensor, writes: bool, is_whole: bool = True) -> None:
        with DisableTorchFunction():
            layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
            storage = tensor.untyped_storage()
        self._noted.append((weakref.ref(storage), *layout, writes, is_whole))
        if lease := allocator.lease_of(storage):
            self.leases[lease] = writes or self.leases.get(lease, False)

    def __iter__(self) -> Iterator[Use]:
        for reference, dtype, shape, strides, offset, writes, is_whole in self._noted:
            if (storage := reference()) is None or not (storage.nbytes() and shape.numel()):
                continue
            size = dtype.itemsize
            axes = *zip(shape, (step * size for step in strides), strict=True), (size, 1)
            name = f"a {TensorType(str(dtype).removeprefix('torch.'), tuple(shape))} tensor"
            use = Use.strided(StorageBase.data_ptr(storage) + offset * size, axes, writes, name)
            yield use if is_whole else replace(use, is_whole=False)


@cache
def does_work(operator: Any) -> bool:
    """False for a view, an allocation, or an operator whose own code calls others."""
    name = operator.overloadpacket.__name__
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    is_free = is_view or "empty" in name or name in _ONLY_LOOKS
    return operator.namespace == "aten" and not is_free


def reads_operands(operator: Any) -> bool:
    """False if it only takes their shapes."""
    name = operator.overloadpacket.__name__
    return does_work(operator) and not (name.endswith("_like") or name.startswith("new_"))


def of_operator(operator: Any, args: tuple, kwargs: dict, result: Any) -> TensorUses:
    uses, written = TensorUses(), compat.written_by(operator)
    picks = operator.overloadpacket.__name__.startswith(_PICKS_ELEMENTS)
    arguments = compat.arguments_of(operator, args, kwargs) if reads_operands(operator) else {}
    for position, (parameter, value) in enumerate(arguments.items()):
        for tensor in tensors_in(value):
            uses.add(tensor, parameter in written, is_whole=position > 0 or not picks)
    for tensor in tensors_in(result) if not written else ():
        uses.add(tensor, writes=True)
    return uses
