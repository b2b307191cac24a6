"""With no GPU every tensor is on the host. This knows those that would be there on the board too.

It follows only a tensor that the submission made with no `device`, and its views.
"""

from collections.abc import Iterable
from typing import Any

import torch

_MARK = "stays_on_host"
ADVICE = 'was made with no device, so it is on the host. Pass `device="cuda"` where it is made.'


def mark(tensor: Any, on_host: bool) -> None:
    if _has_storage(tensor):
        vars(tensor.untyped_storage())[_MARK] = on_host


def is_on_host(value: Any) -> bool:
    return _has_storage(value) and vars(value.untyped_storage()).get(_MARK, False)


def refuse(kernel: str, arguments: Iterable[tuple[str, Any]]) -> None:
    for name, value in arguments:
        if is_on_host(value) and value.numel():  # an empty placeholder is a null pointer
            raise ValueError(f"{kernel} cannot reach its argument {name}, which {ADVICE}")


def _has_storage(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout == torch.strided
