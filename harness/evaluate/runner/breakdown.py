"""Where the time of a call goes on a GPU, from torch's profiler."""

import statistics
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler import profile

from harness.evaluate.records import Breakdown
from harness.evaluate.runner.timing import flush_cache
from harness.offtarget.compat import pytree
from harness.problems.timers import Flush

_CALLS = 3


def break_down(call: Callable[[], Any], data: Any) -> Breakdown:
    """Profile a few calls with a cold cache, and take each kernel's median."""
    tensor_bytes = _bytes_of((data, call()))
    profiles = [_kernel_times(call) for _ in range(_CALLS)]
    medians = {name: statistics.median(one[name] for one in profiles) for name in profiles[-1]}
    return Breakdown({name: float(time) for name, time in medians.items() if time}, tensor_bytes)


def _kernel_times(call: Callable[[], Any]) -> Counter[str]:
    flush_cache(Flush.RANDOM)
    torch.cuda.synchronize()
    # `torch.profiler` wraps this, but first imports Inductor, which takes over a second.
    with profile(use_device="cuda", use_cpu=False, use_kineto=True) as profiler:
        call()
        torch.cuda.synchronize()
    times_ns: Counter[str] = Counter()
    for event in profiler.function_events:
        if event.device_type == DeviceType.CUDA and not event.is_user_annotation:
            times_ns[event.name] += round(event.time_range.elapsed_us() * 1000)
    return times_ns


def _bytes_of(tree: Any) -> int:
    """Count each tensor on the GPU once, though it be both an input and an output."""
    tensors = [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor) and x.is_cuda]
    return sum(
        {x.data_ptr(): min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors}.values()
    )
