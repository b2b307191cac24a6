"""An object that is launched like one of aiter's Triton kernels and computed in torch."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.errors import OutOfResources

from harness.findings import Code, Severity
from harness.gpus import GPUS
from harness.offtarget import compat
from harness.offtarget.aiter.calls import launch, uncovered
from harness.offtarget.aiter.memory import Pointer
from harness.offtarget.launch import refuse

WILL_NOT_COMPILE = Code(
    "aiter-config",
    Severity.ERROR,
    "One of aiter's Triton kernels does not compile with this config.",
    "Use power-of-two tiles. With shuffled B, the K tile must be at least 256 and divide each "
    "slice of K, and the N tile at least 32.",
)
TOO_LARGE = Code(
    "aiter-resources",
    Severity.ERROR,
    "One of aiter's Triton kernels needs more LDS or threads than one block may have.",
    "Use smaller tiles, fewer stages or at most 16 warps.",
)

Arguments = dict[str, Any]
GPU = GPUS["MI355X"]
_NAMES_OF_HEURISTICS = ("fn", "values", "arg_names", "run", "warmup")
_MOST_THREADS = 1024
_BACKEND = make_backend(GPUTarget("hip", GPU.arch, GPU.wave_size))


class CompilationError(RuntimeError):
    pass


class StandInKernel:
    """`body` gets the arguments by name, tensors as pointers, and a three-axis `grid`."""

    def __init__(
        self,
        name: str,
        parameters: Sequence[str],
        body: Callable[[Arguments], None],
        derived: Sequence[str] = (),
    ) -> None:
        self.__name__ = name
        self._signature = inspect.Signature(
            [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD) for key in parameters]
        )
        self._body = body
        self._derived = derived

    def __getattr__(self, name: str) -> Any:
        # A kernel with derived arguments is wrapped in `triton.heuristics`, which has few names.
        if name.startswith("_") or (self._derived and name not in _NAMES_OF_HEURISTICS):
            raise AttributeError(name)
        uncovered(f"{self.__name__}.{name}")

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: self._launch(grid, args, kwargs)

    def _launch(self, grid: Any, args: tuple[Any, ...], kwargs: Arguments) -> None:
        declared = {key: kwargs[key] for key in kwargs if key in self._signature.parameters}
        options = {key: kwargs[key] for key in kwargs.keys() - {*declared, *self._derived}}
        arguments = {**self._signature.bind(*args, **declared).arguments, **options}
        tensors = {key: value for key, value in arguments.items() if torch.is_tensor(value)}
        pointers = {key: self._pointer(key, tensor) for key, tensor in tensors.items()}
        axes = tuple(grid(arguments) if callable(grid) else grid)
        launch(self.__name__, arguments, axes)
        given = {**arguments, **pointers, "kernel": self.__name__, "grid": (*axes, 1, 1)[:3]}
        # Triton takes its options from keywords alone, even those that are parameters too.
        given["options"] = _parsed_options(given, kwargs)
        if unknown := sorted(options.keys() - vars(given["options"]).keys()):
            raise KeyError(f"{self.__name__} has no argument {unknown[0]}")
        require_room(given, given["options"].num_warps * GPU.wave_size, _MOST_THREADS, "threads")
        self._body(given)

    def _pointer(self, key: str, tensor: torch.Tensor) -> Pointer:
        """A submission may have taught Triton to take fp4 and e8m0 tensors as bytes."""
        try:
            is_bytes = compat.triton_type_of(tensor.dtype) == "u8"
        except KeyError:
            raise KeyError(
                f"Triton has no type for {key}, a {tensor.dtype} tensor: "
                "pass it as .view(torch.uint8)"
            ) from None
        return Pointer(self.__name__, key, tensor.view(torch.uint8) if is_bytes else tensor)


def _parsed_options(arguments: Arguments, keywords: Arguments) -> Any:
    try:
        return _BACKEND.parse_options(keywords)
    except (AssertionError, ValueError) as error:
        fail_to_compile(arguments, str(error))


def fail_to_compile(arguments: Arguments, reason: str) -> NoReturn:
    message = f"aiter's {arguments['kernel']} does not compile: {reason}."
    refuse(WILL_NOT_COMPILE(message), CompilationError(message))


def require_powers_of_two(arguments: Arguments, *keys: str) -> None:
    for key in keys:
        if arguments[key] < 1 or arguments[key].bit_count() != 1:
            fail_to_compile(arguments, f"{key} is {arguments[key]}, not a power of two")


def require_room(arguments: Arguments, needed: int, limit: int, unit: str) -> None:
    if needed > limit:
        amounts = f"{needed:,} {unit}, and a block on the {GPU.name} has {limit:,}"
        reason = TOO_LARGE(f"aiter's {arguments['kernel']} needs {amounts}.")
        refuse(reason, OutOfResources(needed, limit, unit))
