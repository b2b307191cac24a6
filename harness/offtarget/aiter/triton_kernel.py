"""An object that is launched like one of aiter's Triton kernels and computed in torch."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from harness import trace
from harness.findings import Code, Severity
from harness.offtarget.aiter.calls import launch, uncovered
from harness.offtarget.aiter.memory import Pointer

WILL_NOT_COMPILE = Code(
    "aiter-config",
    Severity.ERROR,
    "One of aiter's Triton kernels does not compile with this config.",
    "Use power-of-two tiles. With shuffled B, the K tile must be at least 256 and divide each "
    "slice of K, and the N tile at least 32.",
)

Arguments = dict[str, Any]
_LAUNCH_OPTIONS = {
    "num_warps",
    "num_stages",
    "num_ctas",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
    "schedule_hint",
    "enable_fp_fusion",
}
_UNKNOWN_TO_TRITON = (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)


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
        if name.startswith("_"):
            raise AttributeError(name)
        uncovered(f"{self.__name__}.{name}")

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: self._launch(grid, args, kwargs)

    def _launch(self, grid: Any, args: tuple[Any, ...], kwargs: Arguments) -> None:
        declared = {key: kwargs[key] for key in kwargs if key in self._signature.parameters}
        options = {key: kwargs[key] for key in kwargs.keys() - {*declared, *self._derived}}
        arguments = {**self._signature.bind(*args, **declared).arguments, **options}
        if unknown := sorted(options.keys() - _LAUNCH_OPTIONS):
            raise KeyError(f"{self.__name__} has no argument {unknown[0]}")
        tensors = {key: value for key, value in arguments.items() if torch.is_tensor(value)}
        for key, tensor in tensors.items():
            if tensor.dtype in _UNKNOWN_TO_TRITON:
                raise KeyError(
                    f"Triton has no type for {key}, a {tensor.dtype} tensor: "
                    "pass it as .view(torch.uint8)"
                )
        axes = tuple(grid(arguments) if callable(grid) else grid)
        launch(self.__name__, arguments, axes)
        pointers = {key: Pointer(self.__name__, key, tensor) for key, tensor in tensors.items()}
        self._body({**arguments, **pointers, "kernel": self.__name__, "grid": (*axes, 1, 1)[:3]})


def fail_to_compile(arguments: Arguments, reason: str) -> NoReturn:
    message = f"aiter's {arguments['kernel']} does not compile: {reason}."
    trace.report(WILL_NOT_COMPILE(message))
    raise CompilationError(message)


def require_powers_of_two(arguments: Arguments, *keys: str) -> None:
    for key in keys:
        if arguments[key] < 1 or arguments[key].bit_count() != 1:
            fail_to_compile(arguments, f"{key} is {arguments[key]}, not a power of two")
