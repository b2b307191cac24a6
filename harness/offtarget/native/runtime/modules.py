"""Load a torch extension, so that its functions and operators see their tensors as a GPU's."""

import ctypes
import inspect
import re
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

import torch

from harness.files import content_hash
from harness.offtarget import compat
from harness.offtarget.native.build.link import Library
from harness.offtarget.native.codes import BuildError, not_run
from harness.offtarget.native.runtime import loading
from harness.offtarget.native.runtime.tensors import with_gpu_tensors

_NAMESPACE = re.compile(r"\bTORCH_LIBRARY(?:_FRAGMENT)?\s*\(\s*(\w+)")
_by_namespace: dict[str, tuple[Path, ModuleType | str]] = {}


def load(library: Library, name: str | None) -> ModuleType | str:
    """Return the Python module of this name. With no name, return the library's path."""
    namespaces = {x for unit in library.units for x in _NAMESPACE.findall(unit.text)}
    # torch ends the process if an operator's namespace is defined twice.
    for namespace in namespaces & set(_by_namespace):
        file, loaded = _by_namespace[namespace]
        if file != library.file:
            raise BuildError(
                not_run(f"another file in this process has defined torch.ops.{namespace}")
            )
        return loaded
    before = set(compat.operator_names())
    loaded = loading.load(library, lambda file: _import(name, file) if name else _open(file), True)
    _by_namespace.update(dict.fromkeys(namespaces, (library.file, loaded)))
    for operator in {x.partition(".")[0] for x in set(compat.operator_names()) - before}:
        _wrap_operator(*operator.split("::"))
    return loaded


def _import(name: str, file: str) -> ModuleType:
    # pybind11 keeps each module by its name, and would hand it out again for another file.
    unique = f"{content_hash(file.encode())}.{name}"
    loader = ExtensionFileLoader(unique, file)
    spec = ModuleSpec(unique, loader, origin=file)
    spec.has_location = True
    module = module_from_spec(spec)
    loader.exec_module(module)
    module.__name__ = name
    for attribute, value in list(vars(module).items()):
        if isinstance(value, type) and not attribute.startswith("__"):
            raise BuildError(not_run(f"it compiles, but its class {attribute} needs a GPU"))
        if inspect.isbuiltin(value):
            setattr(module, attribute, with_gpu_tensors(value))
    return module


def _open(file: str) -> str:
    ctypes.CDLL(file)
    return file


def _wrap_operator(namespace: str, name: str) -> None:
    operator = getattr(getattr(torch.ops, namespace), name)
    wrapped = with_gpu_tensors(operator)
    for overload in operator.overloads():
        setattr(wrapped, overload, with_gpu_tensors(getattr(operator, overload)))
    setattr(getattr(torch.ops, namespace), name, wrapped)
