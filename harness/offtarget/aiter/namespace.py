"""Modules that have exactly aiter's names, whether or not the stand-in covers them.

Importing or looking up a name is never reported. Using an uncovered one is, before its error is
raised, so catching the error hides nothing.
"""

import sys
from functools import cache, partial
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from torch import Tensor

from harness.aiter_facts import names
from harness.offtarget.aiter.calls import report_uncovered, uncovered
from harness.offtarget.callers import Caller, who_asks

_hidden: dict[str, set[str]] = {}
"""By module, the names that only the stand-in's version of it has."""


class Placeholder:
    """A function, class or kernel that aiter has and the stand-in does not."""

    def __init__(self, module: str, name: str) -> None:
        vars(self).update(__module__=module, __name__=name, __qualname__=name)

    def __repr__(self) -> str:
        return f"{self.__module__}.{self.__name__}"

    def __getattr__(self, name: str) -> Any:
        # torch and `inspect` probe whatever they meet. Triton does so only if a kernel uses it.
        if who_asks() in (Caller.TORCH, Caller.PYTHON, Caller.KETTLE):
            raise AttributeError(name)
        self._use()

    def _use(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        uncovered(Placeholder.__repr__(self))

    __call__ = __getitem__ = __setattr__ = __mro_entries__ = __instancecheck__ = _use


class _ValuePlaceholder(Placeholder):
    """A constant or a table, so that even testing or printing it is a use."""

    __hash__ = Placeholder.__hash__


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or")
for _method in (
    *("bool", "int", "index", "float", "str", "format", "fspath", "len", "iter", "contains"),
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "setitem", "delitem", *_ARITHMETIC),
    *(f"r{operation}" for operation in _ARITHMETIC),
):
    setattr(_ValuePlaceholder, f"__{_method}__", Placeholder._use)


class Module(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        hidden = _hidden.get(super().__getattribute__("__name__"), ())
        if name in hidden and (name == "__all__" or who_asks() is not Caller.KETTLE):
            raise AttributeError(name)
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        if listed := names.find(self.__name__):
            if name == "__all__":
                return list(listed.starred)
            if name in listed.defined:
                return _placeholder(self.__name__, name, listed.defined[name])
            if name in listed.imported:
                return _imported(*listed.imported[name])
            if _is_attribute(child := f"{self.__name__}.{name}"):
                return import_module(child)
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        # aiter's own code reads this name and nothing here does, so the patch would be lost.
        is_lost = name not in vars(self) and name in (names.find(self.__name__) or ())
        if is_lost and not isinstance(value, Module):  # importing a submodule sets it
            report_uncovered(f"a patch of {self.__name__}.{name}")
        _hidden.get(self.__name__, set()).discard(name)
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        listed = names.find(self.__name__)
        own = vars(self).keys() - _hidden.get(self.__name__, set())
        return list(own.union(listed.defined, listed.imported) if listed else own)

    def __deepcopy__(self, _memo: object) -> "Module":
        """Triton copies each global of a kernel that is not a plain module."""
        return self


class Operators(ModuleType):
    """`torch.ops.aiter`, where each module registers its operators as it is imported."""

    def __getattr__(self, name: str) -> Any:
        if not (owner := _operator_owners().get(name)):
            raise AttributeError(f"'_OpNamespace' 'aiter' object has no attribute '{name}'")
        function = getattr(import_module(owner), name)
        # An operator whose function does not start with a tensor has one more parameter.
        if not isinstance(function, FunctionType) or _first_annotation(function) is not Tensor:
            return _placeholder(self.__name__, name, "operators")
        operator: Any = partial(function)
        operator.default = operator
        return operator

    def __dir__(self) -> list[str]:
        return list(_operator_owners())


def hide_own_names(module: ModuleType) -> None:
    """Keep a submission from finding what the stand-in's file has and aiter's does not."""
    if listed := names.find(module.__name__):
        _hidden[module.__name__] = {
            name
            for name in vars(module)
            if name not in listed
            and not names.find(f"{module.__name__}.{name}")
            and (name == "__all__" or not name.startswith("__"))
        }


@cache
def _placeholder(module: str, name: str, kind: names.Kind) -> Placeholder:
    return (_ValuePlaceholder if kind == "values" else Placeholder)(module, name)


def _imported(source: str, name: str) -> Any:
    try:
        module = __import__(source, fromlist=[name or "__name__"])
        return getattr(module, name) if name else module
    except (ModuleNotFoundError, AttributeError):
        if names.find(source):
            raise
        return _placeholder(source, name, "functions")  # only the board has FlyDSL, for one


def _is_attribute(submodule: str) -> bool:
    """Whether the board has this submodule with no `import` of it by the submission."""
    listed = names.find(submodule)
    return listed is not None and (listed.moved_to is not None or submodule in _loaded())


def _operator_owners() -> dict[str, str]:
    return {
        name: owner
        for owner, module in _loaded().items()
        for name, kind in module.defined.items()
        if kind == "operators"
    }


def _first_annotation(function: FunctionType) -> object:
    return next(iter(function.__annotations__.values()), None)


def _loaded() -> dict[str, names.Module]:
    return names.imported_with(name for name in list(sys.modules) if name.startswith("aiter"))
