"""Describe, in plain data, all that a kernel can reach: its arguments, helpers and globals.

Only kinds of value that are known to be immutable, or that are hashed whole, have a description.
"""

import ast
import struct
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import torch
import triton.language as tl
from triton.runtime.jit import JITFunction, TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from harness.emulate.tiles.regions import Regions
from harness.emulate.tiles.source import Source

_TRUSTED = ("triton", "math", "builtins")
_ALIGNMENT = 64
"""Of torch's allocations on a CPU. The interpreter checks that of a descriptor's base."""


class Unkeyed(Exception):
    """The launch may depend on something that a key cannot hold."""


class Describer:
    """Collects the functions and the tensors that it meets."""

    def __init__(self, source_of: Callable[[JITFunction], Source], regions: Regions) -> None:
        self._source_of, self.regions = source_of, regions
        self.sources: list[Source] = []

    def argument(self, kind: str | tuple, value: Any) -> Any:
        """Describe an argument that the kernel's signature gives this type."""
        if isinstance(kind, tuple):
            if not isinstance(value, tuple) or len(value) != len(kind):
                raise Unkeyed
            return getattr(value, "_fields", None), list(map(self.argument, kind, value))
        if kind.startswith("tensordesc") and type(value) is TensorDescriptor:
            sizes = tuple(map(tuple, (value.shape, value.strides, value.block_shape)))
            return kind, self._tensor(value.base), self.constant((*sizes, value.padding))
        if kind.startswith("*"):
            return kind, self._tensor(value.base if type(value) is TensorWrapper else value)
        return kind, self.constant(value)

    def constant(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return repr(value)
        if kind is float:
            return struct.pack("d", value)
        if kind is tl.constexpr:
            return "constexpr", self.constant(value.value)
        if kind is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
            return getattr(value, "_fields", None), list(map(self.constant, value))
        if kind is tl.tuple:
            return str(value.type.fields), list(map(self.constant, value.values))
        if isinstance(value, tl.dtype | tl.PropagateNan):
            return kind.__name__, str(value)
        if callable(value) and _is_trusted(getattr(value, "__module__", None)):
            if name := getattr(value, "__qualname__", None):
                return value.__module__, name
        elif kind is JITFunction:
            return self._function(value)
        raise Unkeyed

    def _function(self, function: JITFunction) -> Any:
        source = self._source_of(function)
        if source in self.sources:
            return self.sources.index(source)
        self.sources.append(source)
        paths = [path for path in _paths_read_by(source.text) if path[0] in source.globals]
        return (
            source.text,
            sorted((statement.lineno, statement.col_offset) for statement in source.barriers),
            [self.constant(x.default) for x in function.params if x.has_default],
            [(path, self.constant(_resolve(path, source.globals))) for path in paths],
        )

    def _tensor(self, tensor: Any) -> Any:
        """Describe its layout. An address that comes as a number means nothing in another run."""
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.is_cpu:
            raise Unkeyed
        self.regions.admit("", tensor)
        lead, stored = tensor.storage_offset(), tensor.untyped_storage().nbytes()
        if (size := self.regions[-1].size) and lead * tensor.element_size() + size > stored:
            raise Unkeyed  # its storage has been freed or shrunk
        place = lead, stored, tensor.data_ptr() % _ALIGNMENT
        return str(tensor.dtype), tuple(tensor.shape), tensor.stride(), place


def _is_trusted(module: str | None) -> bool:
    return str(module).partition(".")[0] in _TRUSTED


def _resolve(path: tuple[str, ...], scope: dict[str, Any]) -> Any:
    """Follow a dotted name through Triton's modules. Any other module may change at any time."""
    value = scope[path[0]]
    for name in path[1:]:
        if isinstance(value, ModuleType) and _is_trusted(value.__name__):
            value = getattr(value, name, None)
    return value


@lru_cache(maxsize=256)
def _paths_read_by(text: str) -> list[tuple[str, ...]]:
    """Return the dotted names in a function's body, but for those of its own variables."""
    definition: Any = ast.parse(text).body[0]
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    own = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    own |= {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    holders = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    paths = set()
    for node in set(nodes) - holders:
        attributes: tuple[str, ...] = ()
        while isinstance(node, ast.Attribute):
            attributes, node = (node.attr, *attributes), node.value
        if isinstance(node, ast.Name) and node.id not in own:
            paths.add((node.id, *attributes))
    return sorted(paths)
