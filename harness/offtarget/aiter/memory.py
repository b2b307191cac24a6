"""A tensor as a kernel sees it: an address and whatever strides the kernel assumes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness import mxfp4, trace
from harness.emulate.checks import garbage
from harness.emulate.checks.faults import FAR_READ, stray_code
from harness.findings import Code, Severity
from harness.offtarget.launch import runs_kernels

OUT_OF_BOUNDS = Code(
    "aiter-out-of-bounds",
    Severity.ERROR,
    "An aiter kernel would write outside a tensor.",
    "Check the tensor's shape, padding and layout.",
)
UNSETTLED_READ = Code(
    "aiter-read-unsettled",
    Severity.UNCHECKED,
    "An aiter kernel would compute from memory outside a tensor. That is harmless only if its "
    "output is thrown away, as in a warm-up, and only running it can tell.",
    "Run `kettle eval`. Check the tensor's padding and layout, and that the K tile divides K.",
)
STRAY_READ = Code(
    "aiter-stray-read",
    Severity.WARNING,
    "An aiter kernel reads a little way past the end of a tensor, and discards what it read.",
    "Choose an N tile that divides N.",
)


@dataclass(frozen=True)
class Pointer:
    kernel: str
    name: str
    tensor: Tensor

    def read(self, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
        """Return values that the kernel computes with. Past the allocation, they are garbage.

        The runner then finds out whether that garbage reaches the submission's result.
        """
        tensor = self.tensor
        if not (excess := self._excess_bytes(shape, strides)):
            return tensor.as_strided(shape, strides)
        code = stray_code(writing=False, bytes_outside=excess)
        is_settled = code is FAR_READ or runs_kernels()
        effect = "It computes with them."
        self._report(code if is_settled else UNSETTLED_READ, "reads", excess, effect)
        owned = tensor.as_strided((self._room(),), (1,)).view(torch.uint8)
        beyond = torch.from_numpy(garbage.values(excess, np.uint8)).to(owned.device)
        return torch.cat([owned, beyond]).view(tensor.dtype).as_strided(shape, strides)

    def touch(self, shape: Sequence[int], strides: Sequence[int]) -> None:
        """A read whose last rows are thrown away."""
        if not (excess := self._excess_bytes(shape, strides)):
            return
        if stray_code(writing=False, bytes_outside=excess) is FAR_READ:
            self._report(FAR_READ, "reads", excess, STRAY_READ.remedy)
        else:
            self._report(STRAY_READ, "reads", excess, "They do not reach the result.")

    def target(self, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
        """A view to write into. A write that would not fit lands in scratch memory."""
        if not (excess := self._excess_bytes(shape, strides)):
            return self.tensor.as_strided(shape, strides)
        self._report(OUT_OF_BOUNDS, "writes", excess, "That corrupts memory or faults.")
        return self.tensor.new_zeros(shape)

    def _room(self) -> int:
        """Elements from the pointer to the end of its allocation."""
        stored = self.tensor.untyped_storage().nbytes() // self.tensor.element_size()
        return stored - int(self.tensor.storage_offset())

    def _excess_bytes(self, shape: Sequence[int], strides: Sequence[int]) -> int:
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        return max(last + 1 - self._room(), 0) * self.tensor.element_size()

    def _report(self, code: Code, verb: str, excess: int, effect: str) -> None:
        where = f"past the end of {self.name} {list(self.tensor.shape)}"
        trace.report(code(f"aiter's {self.kernel} {verb} {excess:,} bytes {where}. {effect}"))


def as_bytes(tensor: Tensor) -> Tensor:
    """The same address as uint8, for a kernel that takes any dtype for raw memory."""
    start = int(tensor.storage_offset()) * tensor.element_size()
    shape = tensor.shape if tensor.element_size() == 1 else (tensor.nbytes,)
    view = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    strides = tensor.stride() if tensor.element_size() == 1 else (1,)
    return view.as_strided(shape, strides, start)


def shuffled_codes(pointer: Pointer, rows: int, k: int, strides: Sequence[int]) -> Tensor:
    """Plain codes [rows, k/2] from groups of 16 rows. `strides` steps a group, then a byte."""
    groups = pointer.read((-(-rows // 16), 16 * k // 2), strides)
    return mxfp4.unshuffle_weight(groups.reshape(-1, k // 2))[:rows]


def shuffled_scales(pointer: Pointer, rows: int, k: int, strides: Sequence[int]) -> Tensor:
    """Plain scales [rows, k/32] from groups of 32 rows. `strides` steps a group, then a byte."""
    columns = -(-k // mxfp4.GROUP)
    width = mxfp4.round_up(columns, 8)
    groups = pointer.read((-(-rows // 32), 32 * width), strides)
    return mxfp4.unshuffle_scales(groups.reshape(-1, width), rows, columns)
