"""Whether calls after the second could go another way, found without waiting for their kernels."""

import gc
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

_CONTAINERS = (dict, list, tuple, deque, SimpleNamespace)


def keeps_tensors(module: ModuleType) -> bool:
    """Whether the module's globals lead to a tensor, through containers and its own objects."""
    waiting, seen = [vars(module)], set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, torch.Tensor):
            return True
        is_own = getattr(value, "__module__", None) == module.__name__
        if id(value) not in seen and (is_own or isinstance(value, _CONTAINERS)):
            seen.add(id(value))
            waiting += gc.get_referents(value)
    return False


def in_a_copy(function: Callable[[], Any], limit_s: int) -> Any:
    """Call it in a fork, so that it leaves no state behind. None if the fork dies or hangs."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (copy := os.fork()) == 0:
        try:
            signal.alarm(limit_s)
            torch.set_num_threads(1)  # the pool's threads are not copied
            silence = os.open(os.devnull, os.O_WRONLY)
            os.dup2(silence, 1)
            os.dup2(silence, 2)
            sender.send(function())
        finally:
            os._exit(0)
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return None
    finally:
        receiver.close()
        os.waitpid(copy, 0)
