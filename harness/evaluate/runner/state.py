"""What a submission keeps from one call to the next, as far as its globals lead to it."""

import builtins
import gc
import random
import threading
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import CellType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from harness.evaluate.records import State
from harness.evaluate.runner.inputs import checksum
from harness.offtarget.compat import storage_id
from harness.offtarget.torch.host_tensors import tensors_in

_HOLDERS = (
    *(list, tuple, set, frozenset, deque, SimpleNamespace, threading.local),
    *(CellType, MethodType, partial, staticmethod, classmethod, torch.nn.Module),
)
_SMALLEST_ADDRESS = 1 << 32


def state_of(module: ModuleType, inputs: Any, generation: int) -> State:
    """Digest each global's variables, and the memory of its tensors.

    An input that the file holds counts by `generation`, which changes when the inputs do.
    """
    state, seen = State({}, {}), {id(vars(module))}
    given = set(map(storage_id, tensors_in(inputs)))
    for name, root in list(vars(module).items()):
        leaves = [] if name.startswith("__") else list(_leaves(root, module.__name__, seen))
        state.variables[name] = hash(tuple(map(_variable, leaves)))
        if tensors := tensors_in([leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]):
            contents = (generation if storage_id(x) in given else checksum(x) for x in tensors)
            state.memory[name] = hash(tuple(contents))
    return state


def kept_tensors(module: ModuleType, inputs: Any) -> list[torch.Tensor]:
    """Return the tensors that the file's globals lead to, but for its inputs."""
    roots = [root for name, root in vars(module).items() if not name.startswith("__")]
    leaves = _leaves(roots, module.__name__, {id(vars(module))})
    tensors = tensors_in([leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
    given = set(map(storage_id, tensors_in(inputs)))
    return [tensor for tensor in tensors if storage_id(tensor) not in given]


def _leaves(root: Any, module_name: str, seen: set[int]) -> Iterator[Any]:
    """Walk through containers and the file's own objects. A library's objects are leaves."""
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if not (isinstance(value, (dict, *_HOLDERS)) or _is_own(value, module_name)):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            waiting += [*value, *value.values()] if isinstance(value, dict) else _parts_of(value)


def _is_own(value: Any, module_name: str) -> bool:
    # A function, a class and a `functools.cache` name the module that defined them.
    is_code = isinstance(value, type) or type(value).__module__ in ("builtins", "functools")
    if isinstance(value, ModuleType) or not (is_code and callable(value)):
        return type(value).__module__ == module_name
    return getattr(value, "__module__", None) == module_name


def _parts_of(value: Any) -> list[Any]:
    return [part for part in gc.get_referents(value) if part is not vars(builtins)]


def _variable(value: Any) -> Any:
    """Return what to compare of a leaf. Addresses differ from call to call, and mean nothing."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, Iterator | random.Random):
        return random.SystemRandom().random()  # it may have moved on, and will not say
    if isinstance(value, int) and value >= _SMALLEST_ADDRESS:
        return "an address"
    return repr(value) if isinstance(value, int | float | str | bytes | np.generic) else type(value)
