"""With no GPU every tensor is on the host. This knows where each would be on the board.

The mark is kept on a tensor's storage, so its views share it; a sparse tensor keeps its own. A
tensor that a library made may have no known place, and nothing is refused on its account.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch

from harness.offtarget import compat, devices
from harness.offtarget.callers import Caller, who_asks
from harness.offtarget.compat import (
    DisableTorchDispatch,
    DisableTorchFunction,
    has_storage,
    pytree,
    storage_id,
)

Place = Literal["host", "gpu"]

ADVICE = 'is on the host. Pass `device="cuda"` where it is made.'
_MARK, _PINNED = "place_on_the_board", "pinned_on_the_board"
_OVERWRITTEN = "overwritten_on_the_board"
_LEAVES = {torch.Tensor, torch.dtype, torch.device, int, float, bool, str, type(None)}


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Return the tensors in a value, however nested, that have memory of their own."""
    return list(filter(_has_storage, leaves_of(value)))


def with_a_place(value: Any) -> list[torch.Tensor]:
    """Return the tensors in a value that can be marked, which includes sparse ones."""
    return list(filter(_has_a_place, leaves_of(value)))


def leaves_of(value: Any) -> list[Any]:
    """Return what `pytree.tree_leaves` does. That is too slow to ask about every torch call."""
    kind = type(value)
    if kind in _LEAVES:
        return [value]
    if kind is tuple or kind is list or kind is dict:
        items = value.values() if kind is dict else value
        return [leaf for item in items for leaf in leaves_of(item)]
    return pytree.tree_leaves(value)


def mark(tensors: Any, place: Place | None) -> None:
    for tensor in with_a_place(tensors):
        notes_of(tensor)[_MARK] = place


def mark_new(tensors: Any, place: Place | None) -> None:
    """Mark those of the tensors that have no mark yet."""
    for tensor in with_a_place(tensors):
        notes_of(tensor).setdefault(_MARK, place)


def place_of(value: Any) -> Place | None:
    return notes_of(value).get(_MARK) if _has_a_place(value) else None


def is_on_host(value: Any) -> bool:
    if devices.on_cpu():
        return place_of(value) == "host"
    return isinstance(value, torch.Tensor) and value.is_cpu


def is_in_host_memory(value: Any) -> bool:
    """Whether it is on the host, even if pinned, which only puts it within reach of kernels."""
    return is_on_host(value) or is_pinned(value)


def is_pinned(value: Any) -> bool:
    return _has_storage(value) and _PINNED in notes_of(value)


def pin(tensor: torch.Tensor) -> None:
    """Mark a tensor as in the host's memory, and within the reach of kernels."""
    notes_of(tensor).update({_MARK: None, _PINNED: True})


def side_of(value: Any) -> Place | None:
    """Return where torch's operators on a tensor run. For a pinned one, that is the host."""
    return "host" if is_pinned(value) else place_of(value)


def common_place(operands: Iterable[torch.Tensor]) -> Place | None:
    """Return where an operation on these tensors runs."""
    places = set(map(side_of, operands))
    return "gpu" if "gpu" in places else "host" if places == {"host"} else None


def put(
    result: torch.Tensor, place: Place | None, operands: list[torch.Tensor], pins: bool = False
) -> torch.Tensor:
    """Mark a result that was asked for in `place`. A move that gave the same memory is copied."""
    if _has_storage(result) and storage_id(result) in map(storage_id, operands):
        if place != "gpu" if is_pinned(result) else place_of(result) in (place, None) and not pins:
            return result
        result = result.clone()
    mark(result, place)
    if pins and _has_storage(result):
        pin(result)
    return result


def mark_overwritten(storage: torch.UntypedStorage) -> None:
    vars(storage)[_OVERWRITTEN] = True


def refuse_overwritten(tensors: Iterable[torch.Tensor]) -> None:
    """Raise as torch does for an output of a compiled function's graph that has had its day."""
    if any(_OVERWRITTEN in notes_of(tensor) for tensor in tensors):
        raise RuntimeError(
            "Error: accessing tensor output of CUDAGraphs that has been overwritten by a subsequent"
            " run. Clone the output of the compiled function before the next one is called."
        )


def refuse(kernel: str, arguments: Iterable[tuple[str, Any]]) -> None:
    """Raise as a launch does that is given a host tensor. A real card does so by itself."""
    for name, value in arguments:
        refuse_overwritten(tensors_in([value] * isinstance(value, torch.Tensor)))
        if place_of(value) == "host" and value.numel():  # an empty placeholder is a null pointer
            raise ValueError(f"{kernel} cannot reach its argument {name}, which {ADVICE}")


def install() -> None:
    """Mark what comes from numpy, a buffer or DLPack, which no mode of torch's sees being made."""

    def marking(make: Any) -> Any:
        def made_on_host(*args: Any, **kwargs: Any) -> torch.Tensor:
            tensor = make(*args, **kwargs)
            if who_asks() in (Caller.SUBMISSION, Caller.PROBLEM):
                mark(tensor, "host")
            return tensor

        return made_on_host

    torch.from_numpy, torch.frombuffer = marking(torch.from_numpy), marking(torch.frombuffer)

    def of_unknown_place(*args: Any, **kwargs: Any) -> torch.Tensor:
        mark(tensor := from_capsule(*args, **kwargs), None)
        return tensor

    from_capsule = compat.from_capsule
    compat.replace("from_capsule", of_unknown_place)


def notes_of(tensor: torch.Tensor) -> dict[str, Any]:
    """Return the marks that a tensor shares with its views."""
    with DisableTorchFunction():
        return vars(tensor.untyped_storage() if tensor.layout == torch.strided else tensor)


@contextmanager
def unseen() -> Iterator[None]:
    """For torch calls of Kettle's own, which neither a mode nor autograd is to see."""
    with DisableTorchFunction(), DisableTorchDispatch(), torch.inference_mode():
        yield


def _has_a_place(value: Any) -> bool:
    return _has_storage(value) or _is_sparse(value)


def _is_sparse(value: Any) -> bool:
    if type(value) is not torch.Tensor:
        return False
    with DisableTorchFunction():
        return value.layout != torch.strided


def _has_storage(value: Any) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    with DisableTorchFunction():
        return value.layout == torch.strided and not value.is_meta and has_storage(value)
