"""With no GPU every tensor is on the host. This knows where each would be on the board.

It follows the inputs and what the submission's own lines make. Other tensors have no known
place, and nothing is refused on their account.
"""

from collections.abc import Iterable
from typing import Any, Literal

import torch

from harness.offtarget.compat import pytree

Place = Literal["host", "gpu"]

ADVICE = 'is on the host. Pass `device="cuda"` where it is made.'
_MARK = "place_on_the_board"
_NEVER_MIX = frozenset(
    "add sub rsub mul div truediv matmul mm bmm addmm linear einsum pow maximum minimum where "  # noqa: SIM905
    "eq ne lt le gt ge and or xor cat stack gather index_select take embedding bucketize "
    "searchsorted".split()
)


def mark(tensors: Any, place: Place | None) -> None:
    for tensor in filter(_has_storage, pytree.tree_leaves(tensors)):
        vars(tensor.untyped_storage())[_MARK] = place


def place_of(value: Any) -> Place | None:
    return vars(value.untyped_storage()).get(_MARK) if _has_storage(value) else None


def is_on_host(value: Any) -> bool:
    return place_of(value) == "host"


def moved(source: torch.Tensor, result: torch.Tensor, place: Place) -> torch.Tensor:
    """A move between host and GPU makes a copy, where here it may give the same tensor."""
    if result is source:
        if place_of(source) in (place, None):
            return result
        result = result.clone()
    mark(result, place)
    return result


def follow(name: str, arguments: Any, result: Any) -> None:
    """Give an operation's new tensors the place of its operands, or refuse it as torch would."""
    operands = list(filter(_has_storage, pytree.tree_leaves(arguments)))
    # A host scalar mixes with anything.
    places = [place_of(x) for x in operands if x.dim() or len(operands) == 1 or not is_on_host(x)]
    if {"host", "gpu"} <= set(places):
        looks_up_on_host = name == "__getitem__" and places[0] == "host"
        if looks_up_on_host or name.strip("_") in _NEVER_MIX:
            raise RuntimeError(f"one tensor of {name} is on the GPU, but another {ADVICE}")
    elif len(set(places)) == 1:
        mark([made for made in pytree.tree_leaves(result) if place_of(made) is None], places[0])


def refuse(kernel: str, arguments: Iterable[tuple[str, Any]]) -> None:
    for name, value in arguments:
        if is_on_host(value) and value.numel():  # an empty placeholder is a null pointer
            raise ValueError(f"{kernel} cannot reach its argument {name}, which {ADVICE}")


def _has_storage(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout == torch.strided
