"""With no GPU, copies between the host and the GPU, and host code that does not wait for them.

A `non_blocking` copy to or from pinned memory is in flight until the host has waited for it, and
so is a kernel's use of such memory. What torch then does to that memory on the host is seen
directly. What numpy or ctypes does is not, so there the effect must show: a changed source, or a
wrong result when the copy arrives as late as it may.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness import trace
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.streams import Clash, Use, Work
from harness.findings import Finding, Place
from harness.offtarget import compat, launch
from harness.offtarget.callers import running_place
from harness.offtarget.compat import DisableTorchDispatch, DisableTorchFunction, TensorBase
from harness.offtarget.torch import alignment, host_tensors, streams
from harness.offtarget.torch.host_tensors import is_in_host_memory, is_pinned, tensors_in

_ALIASED = "aliased_outside_torch"


@dataclass(eq=False)
class _Copy:
    """A copy in flight. It keeps its host tensor alive, as torch's allocator does."""

    tensor: Tensor
    arrives: bool
    """It writes the tensor, where the other kind reads it."""
    before: Tensor
    """What the tensor held when the copy began."""
    place: Place | None
    withheld: Tensor | None = None

    def watch_aliases(self) -> None:
        """Make the host's reads through an alias suspect, and in the order `LATE` stale."""
        if not self.arrives or self.withheld is not None:
            return
        finding = self._fault(host_writes=False)
        trace.current.suspects.append(trace.Suspect(finding, f"copy {self.place}", atomic=False))
        if launch.alternative().order is trace.Order.LATE:
            with _unseen():
                self.withheld = self.tensor.clone()
                self.tensor.copy_(self.before)

    def settle(self) -> None:
        """Let the copy take effect, since the host has waited or the GPU needs the memory."""
        if self not in _copies:
            return
        _copies.remove(self)
        with _unseen():
            if self.withheld is not None:
                self.tensor.copy_(self.withheld)
            elif not self.arrives and not _bytes_of(self.tensor).equal(_bytes_of(self.before)):
                _report(self._fault(host_writes=True))

    def _fault(self, host_writes: bool) -> Finding:
        work = Work("a copy", self.place, [use := _use_of(self.tensor, self.arrives)])
        clash = Clash(_use_of(self.tensor, host_writes), work, use)
        return clash.finding("numpy or a pointer on the host", None)


_copies: list[_Copy] = []


@contextmanager
def copying(target: Tensor, source: Tensor, non_blocking: bool) -> Iterator[None]:
    """Surround a `copy_` of which one side is on the host, and the other on the GPU."""
    arrives = is_in_host_memory(target)
    on_host, on_gpu = (target, source) if arrives else (source, target)
    copy = None
    if is_pinned(on_host) and _is_direct(on_host, on_gpu, arrives):
        copy = _start(on_host, arrives)
    elif arrives:  # It goes through pageable memory, for which CUDA waits.
        streams.wait("copy_")
        host_uses(target, writes=True)
    else:
        host_uses(source, writes=False)
    yield
    if not non_blocking and on_gpu.numel():
        streams.wait("copy_")
    elif copy and _ALIASED in host_tensors.notes_of(on_host):
        copy.watch_aliases()


def _is_direct(on_host: Tensor, on_gpu: Tensor, arrives: bool) -> bool:
    """Whether the GPU reaches the host's tensor itself. Otherwise torch makes a temporary one."""
    if not on_host.numel() or on_host.numel() != on_gpu.numel():
        return False
    order = sorted(range(on_host.dim()), key=on_host.stride, reverse=True)
    is_laid_out_alike = (
        on_host.stride() == on_gpu.stride() and on_host.permute(order).is_contiguous()
    )
    return (on_host.is_contiguous() or is_laid_out_alike) and (
        arrives or on_host.dtype == on_gpu.dtype
    )


def _start(tensor: Tensor, arrives: bool) -> _Copy:
    place = running_place()
    with _unseen():
        copy = _Copy(tensor.detach(), arrives, tensor, place)
        _enqueue(Work("a copy", place, [_use_of(tensor, arrives)], copy.settle))
        copy.before = tensor.detach().clone()  # only now has any earlier copy arrived
    _copies.append(copy)
    return copy


@contextmanager
def launching(kernel: str, arguments: dict[str, Any], written: set[str]) -> Iterator[None]:
    """Surround a kernel, whose pinned arguments stay in flight. It may add to `written`."""
    pinned = {name: x for name, x in arguments.items() if is_pinned(x) and x.numel()}
    for tensor in pinned.values():
        for copy in _copies_of(tensor):
            copy.settle()
    yield
    if pinned:
        uses = [_use_of(tensor, name in written) for name, tensor in pinned.items()]
        # Until then they are kept alive, so that no other tensor gets their addresses.
        _enqueue(Work(kernel, running_place(), uses, settle=lambda: pinned))


def _enqueue(work: Work) -> None:
    if clash := DEVICE.timeline.enqueue(work, streams.current().on_device):
        _report(clash.finding(f"{work.name} on another stream", work.place))


def operator_uses(operator: Any, args: tuple, kwargs: dict) -> None:
    """Check an operator's operands in pinned memory, which the host itself reads or writes."""
    name = operator.overloadpacket.__name__
    needs_values = not (operator.is_view or name.endswith("_like") or name.startswith("new_"))
    if not needs_values or name == "is_pinned" or not streams.has_work_in_flight():
        return
    written = compat.written_by(operator)
    for parameter, value in compat.arguments_of(operator, args, kwargs).items():
        for tensor in tensors_in(value):
            host_uses(tensor, parameter in written)


def host_uses(tensor: Tensor, writes: bool) -> None:
    """Report it if host code may not yet read, or write, this tensor."""
    if not (is_pinned(tensor) and streams.has_work_in_flight() and tensor.numel()):
        return
    if clash := DEVICE.timeline.host_uses(_use_of(tensor, writes)):
        _report(clash.finding("host code", running_place()))


def alias(tensor: Tensor) -> None:
    """Note that code outside torch can reach this tensor's memory from now on."""
    if is_pinned(tensor):
        host_tensors.notes_of(tensor)[_ALIASED] = True
        for copy in _copies_of(tensor):
            copy.watch_aliases()


def _copies_of(tensor: Tensor) -> list[_Copy]:
    with _unseen():
        return [x for x in _copies if compat.storage_id(x.tensor) == compat.storage_id(tensor)]


def _use_of(tensor: Tensor, writes: bool) -> Use:
    alignment.align(tensor)  # It must not move while it is in flight.
    with _unseen():
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        name = f"a pinned {trace.describe_tensor(tensor)} tensor"
        size = (last + 1) * tensor.element_size()
        return Use(TensorBase.data_ptr(tensor), size, writes, name, size == tensor.nbytes)


def _report(finding: Finding) -> None:
    # Code that was not run here may have held the wait.
    if not launch.was_skipped():
        trace.report(finding)


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.contiguous().reshape(-1).view(torch.uint8)


@contextmanager
def _unseen() -> Iterator[None]:
    with DisableTorchFunction(), DisableTorchDispatch(), torch.inference_mode():
        yield
