"""With no GPU, copies between the host and the GPU, and host code that does not wait for them.

A `non_blocking` copy to or from pinned memory is in flight until the host has waited for it, and
so is a kernel's use of such memory. What torch then does to that memory on the host is seen
directly. What numpy or ctypes does is not, so there the effect must show: a changed source, or a
wrong result when the copy arrives as late as it may.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from harness import trace
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.streams import Clash, Use, Work
from harness.findings import Finding, Place
from harness.offtarget import compat, launch, work
from harness.offtarget.callers import running_place
from harness.offtarget.torch import alignment, host_tensors, poison, streams, uses
from harness.offtarget.torch.host_tensors import is_in_host_memory, is_pinned, tensors_in, unseen

_ALIASED = "aliased_outside_torch"
_MOST_COMPARED_BYTES = 4 << 20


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
            with unseen():
                self.withheld = self.tensor.clone()
                self.tensor.copy_(self.before)

    def settle(self) -> None:
        """Let the copy take effect, since the host has waited or the GPU needs the memory."""
        if self not in _copies:
            return
        _copies.remove(self)
        with unseen():
            if self.withheld is not None:
                self.tensor.copy_(self.withheld)
            elif not self.arrives and not _bytes_of(self.tensor).equal(_bytes_of(self.before)):
                _report(self._fault(host_writes=True))

    def _fault(self, host_writes: bool) -> Finding:
        copy = Work("a copy", self.place, [use := _use_of(self.tensor, self.arrives)])
        clash = Clash(_use_of(self.tensor, host_writes), copy, use)
        return clash.finding("numpy or a pointer on the host", None)


_copies: list[_Copy] = []


@contextmanager
def copying(target: Tensor, source: Tensor, non_blocking: bool) -> Iterator[None]:
    """Surround a `copy_` of which one side is on the host, and the other on the GPU."""
    arrives = is_in_host_memory(target)
    on_host, on_gpu = (target, source) if arrives else (source, target)
    copy, used = None, uses.TensorUses()
    used.add(on_gpu, writes=not arrives)
    if _goes_straight(target, source):
        copy = _start(on_host, arrives, used)
    else:
        work.enqueue("a copy", used)
        if arrives:  # It goes through pageable memory, for which CUDA waits.
            streams.wait("copy_")
        host_uses(on_host, writes=arrives)
    yield
    if not non_blocking and on_gpu.numel():
        streams.wait("copy_")
    elif copy and _ALIASED in host_tensors.notes_of(on_host):
        copy.watch_aliases()


def allow_copy(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    """Raise if a graph is being captured, and cannot hold this copy to or from the host."""
    if not (is_pinned(target) or is_pinned(source)):
        refuse_pageable_copy()
    if not (non_blocking and _goes_straight(target, source)):
        DEVICE.captures.allow_wait("copy_", DEVICE.stream)


def refuse_pageable_copy() -> None:
    if DEVICE.capture:
        raise RuntimeError(
            "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU"
            " tensor is pinned."
        )


def _goes_straight(target: Tensor, source: Tensor) -> bool:
    """Whether the GPU reaches the host's tensor itself. Otherwise torch makes a temporary one."""
    arrives = is_in_host_memory(target)
    on_host, on_gpu = (target, source) if arrives else (source, target)
    if not (is_pinned(on_host) and on_host.numel()) or on_host.numel() != on_gpu.numel():
        return False
    order = sorted(range(on_host.dim()), key=on_host.stride, reverse=True)
    is_laid_out_alike = (
        on_host.stride() == on_gpu.stride() and on_host.permute(order).is_contiguous()
    )
    return (on_host.is_contiguous() or is_laid_out_alike) and (
        arrives or on_host.dtype == on_gpu.dtype
    )


def _start(tensor: Tensor, arrives: bool, used: uses.TensorUses) -> _Copy:
    used.add(tensor, writes=arrives)
    with unseen():
        copy = _Copy(tensor.detach(), arrives, tensor, work.place_of_task())
        work.enqueue("a copy", used, [_use_of(tensor, arrives)], copy.settle)
        copy.before = tensor.detach().clone()  # only now has any earlier copy arrived
    _copies.append(copy)
    return copy


@contextmanager
def launching(kernel: str, arguments: dict[str, Any], written: set[str]) -> Iterator[None]:
    """Surround a kernel, whose arguments stay in flight. It may add to `written`."""
    pinned = {name: x for name, x in arguments.items() if is_pinned(x) and x.numel()}
    for tensor in pinned.values():
        for copy in _copies_of(tensor):
            copy.settle()
    tensors = [
        (name, x) for name, y in arguments.items() for x in tensors_in(getattr(y, "base", y))
    ]
    unset = {name for name, x in tensors if _is_small_and_unset(x)}
    yield
    used = uses.TensorUses()
    for name, tensor in tensors:
        # Which elements it uses is known only of a new tensor that it has filled.
        is_whole = name in unset and not poison.unset_bytes(tensor).all(1).any()
        used.add(tensor, name in written, is_whole)
    in_hosts_reach = [_use_of(tensor, name in written) for name, tensor in pinned.items()]
    # Until then they are kept alive, so that no other tensor gets their addresses.
    work.enqueue(kernel, used, in_hosts_reach, settle=lambda: pinned)


def _is_small_and_unset(tensor: Tensor) -> bool:
    if not 0 < tensor.nbytes <= _MOST_COMPARED_BYTES or not tensor.data_ptr():
        return False
    first = tensor[(0,) * tensor.dim()]
    return bool(poison.unset_bytes(first).all() and poison.unset_bytes(tensor).all())


def operator_uses(operator: Any, args: tuple, kwargs: dict) -> None:
    """Check an operator's operands in pinned memory, which the host itself reads or writes."""
    if not (any(DEVICE.timeline.in_flight()) and uses.reads_operands(operator)):
        return
    written = compat.written_by(operator)
    for parameter, value in compat.arguments_of(operator, args, kwargs).items():
        for tensor in tensors_in(value):
            host_uses(tensor, parameter in written)


def host_uses(tensor: Tensor, writes: bool) -> None:
    """Report it if host code may not yet read, or write, this tensor."""
    if not (is_pinned(tensor) and tensor.numel()):
        return
    if clash := DEVICE.timeline.host_uses(_use_of(tensor, writes)):
        _report(clash.finding("host code", running_place()))


def shown(tensor: Tensor) -> None:
    """Note that the host takes a tensor's values out of torch, from wherever they are."""
    host_uses(tensor, writes=False)
    if host_tensors.place_of(tensor) == "gpu" and tensors_in(tensor):
        used = uses.TensorUses()
        used.add(tensor, writes=False)
        work.enqueue("a copy to the host", used)


def alias(tensor: Tensor) -> None:
    """Note that code outside torch can reach this tensor's memory from now on."""
    if is_pinned(tensor):
        host_tensors.notes_of(tensor)[_ALIASED] = True
        for copy in _copies_of(tensor):
            copy.watch_aliases()


def _copies_of(tensor: Tensor) -> list[_Copy]:
    with unseen():
        return [x for x in _copies if compat.storage_id(x.tensor) == compat.storage_id(tensor)]


def _use_of(tensor: Tensor, writes: bool) -> Use:
    alignment.align(tensor)  # It must not move while it is in flight.
    used = uses.TensorUses()
    used.add(tensor, writes)
    (use,) = used
    return replace(use, name=use.name.replace("a ", "a pinned ", 1))


def _report(finding: Finding) -> None:
    # Code that was not run here may have held the wait.
    if not launch.was_skipped():
        trace.report(finding)


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.contiguous().reshape(-1).view(torch.uint8)
