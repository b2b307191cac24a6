"""Sees the kernels that a submission launches through `cuda.bindings.driver`.

NVRTC needs no GPU, so a cubin is built for real everywhere. Where this machine cannot load it,
stand-ins take the place of the module and its functions, and launches are recorded but not run.
"""

import ctypes
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from types import ModuleType
from typing import Any, NoReturn

import torch

from harness import trace
from harness.findings import Code, Finding, Severity
from harness.offtarget import compat, devices, launch
from harness.offtarget.native.cubin_figures import cubin_findings, read_cubin

NEEDS_CARD = Code(
    "cuda-needs-card",
    Severity.UNCHECKED,
    "The submission's CUDA code needs an NVIDIA GPU that this machine does not have.",
    "Evaluate it on the GPU that it was written for. `kettle check` compiles it anywhere.",
)

_Sizes = tuple[int, ...]


def install() -> None:
    compat.on_import("cuda.bindings.driver", _Hooks)


class _StandIn:
    """The handle of a module or a function that the driver never saw."""

    _numbers = itertools.count(-1, -1)

    def __init__(self) -> None:
        self._number = next(self._numbers)

    def __int__(self) -> int:
        return self._number


@dataclass
class _Kernel:
    image: Any
    name: str = ""
    figures: dict[tuple[int, int], trace.Compiled] = field(default_factory=dict)

    def compiled(self, threads: int, shared_bytes: int) -> trace.Compiled | None:
        if not _is_cubin(self.image):
            return None
        if (threads, shared_bytes) not in self.figures:
            self.figures[threads, shared_bytes] = read_cubin(
                self.image, self.name, threads, shared_bytes, devices.target()
            )
        return self.figures[threads, shared_bytes]


class _Hooks:
    def __init__(self, driver: ModuleType) -> None:
        self._real = dict(vars(driver))
        self._results = driver.CUresult
        self._kernels: dict[int, _Kernel] = {}
        self._has_driver = devices.local_vendor() == "nvidia"
        if not self._has_driver:
            for name in filter(re.compile("cu[A-Z]").match, self._real):
                if not isinstance(self._real[name], type):
                    setattr(driver, name, _refusing(name))
        vars(driver).update(
            cuModuleLoadData=self._load,
            cuModuleGetFunction=self._get_function,
            cuFuncSetAttribute=self._set_attribute,
            cuLaunchKernel=self._launch,
            cuLaunchKernelEx=self._launch_with_config,
        )

    def _load(self, image: Any) -> tuple[Any, Any]:
        module: Any = None
        status = self._results.CUDA_ERROR_NO_BINARY_FOR_GPU
        if self._has_driver:
            status, module = self._real["cuModuleLoadData"](image)
        if status == self._results.CUDA_ERROR_NO_BINARY_FOR_GPU and not self._is_target_card():
            status, module = self._results.CUDA_SUCCESS, _StandIn()
        if not status:
            self._kernels[int(module)] = _Kernel(image)
        return status, module

    def _get_function(self, module: Any, name: bytes) -> tuple[Any, Any]:
        image = self._kernels.get(int(module), _Kernel(None)).image
        if not isinstance(module, _StandIn):
            status, function = self._real["cuModuleGetFunction"](module, name)
        elif _is_cubin(image) and b"\0.text.%s\0" % name not in image:
            status, function = self._results.CUDA_ERROR_NOT_FOUND, None
        else:
            status, function = self._results.CUDA_SUCCESS, _StandIn()
        if not status:
            self._kernels[int(function)] = _Kernel(image, name.decode())
        return status, function

    def _set_attribute(self, function: Any, *arguments: Any) -> tuple[Any]:
        if isinstance(function, _StandIn):
            return (self._results.CUDA_SUCCESS,)
        return self._real["cuFuncSetAttribute"](function, *arguments)

    def _launch(self, function: Any, *arguments: Any) -> tuple[Any]:
        grid, block, (shared_bytes, _, parameters, _) = arguments[:3], arguments[3:6], arguments[6:]
        if self._admit(function, grid, block, shared_bytes, parameters):
            return self._real["cuLaunchKernel"](function, *arguments)
        return (self._results.CUDA_SUCCESS,)

    def _launch_with_config(
        self, config: Any, function: Any, parameters: Any, extra: Any
    ) -> tuple[Any]:
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        if self._admit(function, grid, block, config.sharedMemBytes, parameters):
            return self._real["cuLaunchKernelEx"](config, function, parameters, extra)
        return (self._results.CUDA_SUCCESS,)

    def _admit(self, function: Any, *details: Any) -> bool:
        engine = _why_not_run() if isinstance(function, _StandIn) else launch.Engine.CARD
        return launch.admit(lambda: self._describe(function, *details), engine)

    def _describe(
        self, function: Any, grid: _Sizes, block: _Sizes, shared_bytes: int, parameters: Any
    ) -> trace.Launch:
        kernel = self._kernels.get(int(function), _Kernel(None, "unknown"))
        compiled = kernel.compiled(prod(block), shared_bytes)
        described = {"block": str(block), **_describe(parameters)}
        if compiled:
            trace.report(*cubin_findings(kernel.name, compiled, devices.target()))
        elif isinstance(function, _StandIn) or not launch.runs_kernels():
            trace.report(
                NEEDS_CARD(f"{kernel.name} is not in a cubin, so only a run can check it.")
            )
        return trace.Launch("cuda", kernel.name, described, grid, compiled)

    def _is_target_card(self) -> bool:
        """Whether this is the card that the file names, so that its cubins must load."""
        if not self._has_driver:
            return False
        return devices.target().arch == "sm_{}{}".format(*torch.cuda.get_device_capability())


def _why_not_run() -> Finding:
    here = "a CPU" if devices.on_cpu() else torch.cuda.get_device_name()
    wanted = f"its kernels are for the {devices.target().name} ({devices.target().arch})"
    return NEEDS_CARD(f"{wanted}, and {here} cannot run them.")


def _is_cubin(image: Any) -> bool:
    return isinstance(image, bytes) and image.startswith(b"\x7fELF")


def _describe(parameters: Any) -> dict[str, str]:
    """Describe a launch's parameters. Only the (values, types) form tells what they are."""
    if not isinstance(parameters, tuple):
        return {}
    return {
        str(position): "pointer" if kind in (ctypes.c_void_p, None) else str(value)
        for position, (value, kind) in enumerate(zip(*parameters, strict=True))
    }


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        finding = NEEDS_CARD(f"{name} needs an NVIDIA GPU, and this machine has none.")
        launch.abandon(finding)
        raise RuntimeError(finding.message)

    return refuse
