"""An output's trip from the runner to the judge, in a file that can hold no code."""

from collections import namedtuple
from pathlib import Path
from typing import Any

import torch

from harness.offtarget import devices
from harness.offtarget.compat import pytree
from harness.offtarget.torch import host_tensors

_PLAIN = (bool, int, float, complex, str, type(None))
_WORTH_SHARING = 64 << 20
"""A tensor of this many bytes is saved with no copy."""


def save(output: Any, file: Path) -> None:
    file.unlink(missing_ok=True)  # what was loaded from it may still be mapped
    torch.save(_packed(output), file)


def load(file: Path) -> Any:
    return _unpacked(*torch.load(file, weights_only=True, mmap=True))


def save_for_user(value: Any, file: Path) -> None:
    """Write a value as it is, with its tensors on the CPU, so that any machine can load it."""
    torch.save(pytree.tree_map_only(torch.Tensor, _on_cpu, value), file)


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu()


def _is_all_of_its_storage(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and tensor.is_contiguous()
    return is_dense and _WORTH_SHARING <= tensor.nbytes == tensor.untyped_storage().nbytes()


def _packed(value: Any) -> tuple[str, Any]:
    """Return the kind of a value, and its contents as lists, tuples and plain tensors."""
    if isinstance(value, torch.Tensor):
        place = "host" if host_tensors.is_on_host(value) else "gpu"
        plain = value.detach().as_subclass(torch.Tensor)
        return place, plain if _is_all_of_its_storage(plain) else plain.clone()
    if fields := isinstance(value, tuple) and getattr(value, "__match_args__", None):
        return "fields", list(zip(fields, map(_packed, value), strict=False))
    if isinstance(value, tuple | list):
        return "list" if isinstance(value, list) else "tuple", list(map(_packed, value))
    if isinstance(value, dict):
        return "dict", [(_packed(key), _packed(item)) for key, item in value.items()]
    return ("plain", value) if type(value) in _PLAIN else ("object", type(value).__name__)


def _unpacked(kind: str, contents: Any) -> Any:
    match kind:
        case "host" | "gpu":
            if devices.on_cpu():
                host_tensors.mark(contents, "host" if kind == "host" else "gpu")
            return contents
        case "fields":
            named = namedtuple("Output", [name for name, _ in contents], rename=True)  # type: ignore[misc]
            return named(*(_unpacked(*item) for _, item in contents))
        case "list" | "tuple":
            return (list if kind == "list" else tuple)(_unpacked(*item) for item in contents)
        case "dict":
            return {_unpacked(*key): _unpacked(*item) for key, item in contents}
        case "object":
            return type(contents, (), {})()
    return contents
