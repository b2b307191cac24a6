"""Tensors as an extension's C++ sees them: on `cuda:0`, though their memory is the CPU's."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from harness import overtime
from harness.emulate.checks.garbage import POISON
from harness.offtarget import compat, launch
from harness.offtarget.compat import DisableTorchFunction, pytree
from harness.offtarget.native.runtime import host_memory, kernels
from harness.offtarget.torch import allocator, host_tensors
from harness.offtarget.torch.operators import AsOnGpu

_GPU = torch.device("cuda", 0)


class _OnGpu(torch.Tensor):
    """Shares a tensor's memory. C++ asks Python for its device."""

    plain: torch.Tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _run_operator(func, args, kwargs or {})


class _Operators(compat.dispatch_mode()):  # type: ignore[misc]
    """Sees the operators that have no tensor to go by, such as `torch::empty`."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _run_operator(func, args, kwargs or {})


def with_gpu_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of an extension."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        compat.use_idle_device_guard()
        with DisableTorchFunction():
            args, kwargs = pytree.tree_map_only(torch.Tensor, _as_seen, (args, kwargs))
            host_memory.guard()
            with _Operators():
                result = function(*args, **kwargs)
            return pytree.tree_map_only(_OnGpu, _plain, result)

    return call


def _as_seen(tensor: torch.Tensor) -> torch.Tensor:
    host_memory.note(tensor)
    if host_tensors.is_on_host(tensor):
        return tensor
    seen = compat.make_subclass(_OnGpu, tensor, False, dispatch_device=True)
    seen.plain = tensor
    return seen


def _plain(tensor: _OnGpu) -> torch.Tensor:
    return tensor.plain


def _run_operator(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    func = inspect.unwrap(func)  # torch finds an extension's operator where we put its wrapper
    operands = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    on_gpu = {id(x.plain): x for x in operands if isinstance(x, _OnGpu)}
    if func is torch.ops.prim.device.default:
        return _GPU if on_gpu else torch.device("cpu")
    if func is torch.ops.aten.lift.default:  # See from_blob.cpp.
        return _as_seen(host_memory.view_like(args[0]))
    with _Operators():
        # In inference mode torch leaves `to` and its like whole, with a device among the arguments.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.namespace != "aten":
            return func.redispatch(compat.DispatchKeySet(compat.DispatchKey.CUDA), *args, **kwargs)
    name = func.overloadpacket.__name__
    device, is_pinned = kwargs.get("device"), kwargs.get("pin_memory")
    is_for_gpu = device.type == "cuda" if device else bool(on_gpu)
    is_pinned = is_pinned or name == "_pin_memory"
    kwargs = kwargs | ({"device": torch.device("cpu")} if device else {})
    kwargs = kwargs | ({"pin_memory": False} if kwargs.get("pin_memory") else {})
    args, kwargs = pytree.tree_map_only(_OnGpu, _plain, (args, kwargs))
    if name == "record_stream":
        allocator.record_stream(*args)
        return None
    if name == "is_pinned":
        return host_tensors.is_pinned(args[0])
    with DisableTorchFunction():
        with overtime.excused(0), AsOnGpu("gpu" if is_for_gpu else "host"):
            if name == "_to_copy" and is_for_gpu != bool(on_gpu):
                result = _moved(args[0], kwargs, is_for_gpu)
            else:
                result = args[0].clone() if name == "_pin_memory" else func(*args, **kwargs)
        if on_gpu and not (is_for_gpu and isinstance(result, torch.Tensor | tuple)):
            kernels.note_read_back()

        def placed(tensor: torch.Tensor) -> torch.Tensor:
            if any(tensor is operand for operand in operands):
                return tensor
            if id(tensor) in on_gpu:
                return _resized(on_gpu[id(tensor)])
            if "empty" in name and launch.is_watched():
                tensor.untyped_storage().fill_(POISON)  # type: ignore[attr-defined]
            if is_pinned:
                host_tensors.pin(tensor)
            elif not (func.is_view or host_tensors.is_pinned(tensor)):
                host_tensors.mark(tensor, "gpu" if is_for_gpu else "host")
            host_memory.note(tensor)
            return _as_seen(tensor) if is_for_gpu else tensor

        result = pytree.tree_map_only(torch.Tensor, placed, result)
    host_memory.guard()
    return result


def _moved(source: torch.Tensor, options: dict[str, Any], is_for_gpu: bool) -> torch.Tensor:
    """Move a tensor as torch does, with a `copy_` into a new one."""
    non_blocking = options.pop("non_blocking", False)
    target = torch.ops.aten.empty_like(source, **options)
    host_tensors.mark(target, "gpu" if is_for_gpu else "host")
    if non_blocking and not is_for_gpu:
        host_tensors.pin(target)
    elif is_for_gpu:
        allocator.note_new([target])
    return target.copy_(source, non_blocking)


def _resized(seen: _OnGpu) -> _OnGpu:
    """Return the operand of an operator that works in place, which may have changed its shape."""
    plain = seen.plain
    if (seen.shape, seen.stride()) != (plain.shape, plain.stride()):
        host_memory.note(plain)
        with compat.DisableTorchDispatch():
            seen.as_strided_(plain.shape, plain.stride(), plain.storage_offset())
    return seen
