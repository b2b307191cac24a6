"""Sees the kernels that a submission launches through `cuda.bindings.driver`.

NVRTC needs no GPU, so a cubin is built for real everywhere. Where this machine cannot load it,
stand-ins take the place of the module and its functions. On a CPU the thread engine then runs the
kernel's PTX, if it has all of its instructions.
"""

import ctypes
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch

from harness import trace
from harness.emulate.threads.tensor_maps import Tiling
from harness.errors import shortlist
from harness.findings import Code, Finding, Severity
from harness.offtarget import compat, devices, launch
from harness.offtarget.native import driver_graphs
from harness.offtarget.native.cubin_figures import cubin_findings, read_cubin
from harness.offtarget.native.driver_queries import queries
from harness.offtarget.native.runtime import kernels, tensor_maps
from harness.offtarget.native.runtime.answers import as_the_runtime
from harness.offtarget.native.runtime.images import LoadedImage
from harness.offtarget.native.runtime.kernels import HostKernel, Shape
from harness.offtarget.native.runtime.launching import set_attribute, with_attributes
from harness.offtarget.native.runtime.signatures import Refused

NEEDS_CARD = Code(
    "cuda-needs-card",
    Severity.UNCHECKED,
    "The submission's CUDA code needs an NVIDIA GPU that this machine does not have.",
    "Evaluate it on the GPU that it was written for. `kettle check` compiles it anywhere.",
)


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
    on_cpu: HostKernel | None = None
    gap: Finding | None = None
    """Why it cannot run, if this machine's driver has not loaded it."""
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
        self._modules: dict[int, tuple[Any, LoadedImage | None]] = {}
        self._kernels: dict[int, _Kernel] = {}
        self._has_driver = devices.local_vendor() == "nvidia"
        if not self._has_driver:
            for name in filter(re.compile("cu[A-Z]").match, self._real):
                if not isinstance(self._real[name], type):
                    setattr(driver, name, _refusing(name))
            vars(driver).update(
                {name: self._answering(query) for name, query in queries(driver).items()},
                cuTensorMapEncodeTiled=partial(self._encode_tiled, driver.CUtensorMap),
                cuModuleUnload=lambda _module: (self._results.CUDA_SUCCESS,),
                **driver_graphs.calls(driver),
            )
        vars(driver).update(
            cuModuleLoadData=self._load,
            cuModuleGetFunction=self._get_function,
            cuFuncSetAttribute=self._set_attribute,
            cuLaunchKernel=self._launch,
            cuLaunchKernelEx=self._launch_with_config,
        )

    def _answering(self, query: Callable[..., tuple]) -> Callable[..., tuple]:
        def answer(*args: Any, **kwargs: Any) -> tuple:
            try:
                return self._results.CUDA_SUCCESS, *query(*args, **kwargs)
            except NotImplementedError as gap:
                _refusing(str(gap))()

        return answer

    def _encode_tiled(self, new_map: type, *arguments: Any) -> tuple[Any, Any]:
        type, rank, address, *arrays = arguments[:7]
        sizes, strides, box, steps = (tuple(map(int, array or ()))[: int(rank)] for array in arrays)
        arrays = [sizes, strides[: len(sizes) - 1], box, steps]
        tiling, made = Tiling(int(type), int(address), *arrays, *map(int, arguments[7:])), new_map()

        def write() -> None:
            ctypes.memmove(made.getPtr(), encoded := tensor_maps.encode(tiling), len(encoded))

        (status,) = self._status_of(write)
        return status, None if status else made

    def _load(self, image: Any) -> tuple[Any, Any]:
        module: Any = None
        status = self._results.CUDA_ERROR_NO_BINARY_FOR_GPU
        if self._has_driver:
            status, module = self._real["cuModuleLoadData"](image)
        if status == self._results.CUDA_ERROR_NO_BINARY_FOR_GPU and not self._is_target_card():
            status, module = self._results.CUDA_SUCCESS, _StandIn()
        if not status:
            image = image if isinstance(image, int) else bytes(image)
            loaded = (
                LoadedImage.of(image) if devices.on_cpu() and isinstance(image, bytes) else None
            )
            self._modules[int(module)] = (loaded.cubin if loaded else image), loaded
        return status, module

    def _get_function(self, module: Any, name: bytes) -> tuple[Any, Any]:
        image, loaded = self._modules.get(int(module), (None, None))
        kernel = _Kernel(image, name.decode())
        if not isinstance(module, _StandIn):
            status, function = self._real["cuModuleGetFunction"](module, name)
        elif _is_cubin(image) and b"\0.text.%s\0" % name not in image:
            status, function = self._results.CUDA_ERROR_NOT_FOUND, None
        else:
            status, function = self._results.CUDA_SUCCESS, _StandIn()
            unknown = loaded.module.unknown_opcodes(kernel.name) if loaded else []
            kernel.gap = _why_not_run(unknown)
            kernel.on_cpu = loaded.kernel(kernel.name) if loaded and not unknown else None
        if not status:
            self._kernels[int(function)] = kernel
        return status, function

    def _set_attribute(self, function: Any, attribute: Any, value: int) -> tuple[Any]:
        if not isinstance(function, _StandIn):
            return self._real["cuFuncSetAttribute"](function, attribute, value)
        if not (kernel := self._kernels[int(function)].on_cpu):
            return (self._results.CUDA_SUCCESS,)
        return self._status_of(partial(set_attribute, kernel, int(attribute), value))

    def _launch(self, function: Any, *arguments: Any) -> tuple[Any]:
        shared_bytes, stream, parameters, _ = arguments[6:]
        shape = Shape(arguments[:3], arguments[3:6], shared_bytes)
        on_card = partial(self._real["cuLaunchKernel"], function, *arguments)
        return self._start(function, shape, [], parameters, stream, on_card)

    def _launch_with_config(
        self, config: Any, function: Any, parameters: Any, extra: Any
    ) -> tuple[Any]:
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        on_card = partial(self._real["cuLaunchKernelEx"], config, function, parameters, extra)
        shape = Shape(grid, block, config.sharedMemBytes)
        attributes = [attribute.getPtr() for attribute in config.attrs or []]
        return self._start(function, shape, attributes, parameters, config.hStream, on_card)

    def _start(
        self,
        function: Any,
        shape: Shape,
        attributes: list[int],
        parameters: Any,
        stream: Any,
        on_card: Callable[[], tuple[Any]],
    ) -> tuple[Any]:
        kernel = self._kernels.get(int(function), _Kernel(None, "unknown"))
        if on_cpu := kernel.on_cpu:
            trace.report(*cubin_findings(kernel.name, on_cpu.figures, devices.target()))
            return self._status_of(
                lambda: kernels.start(
                    on_cpu,
                    with_attributes(shape, on_cpu, attributes),
                    _values_of(parameters, on_cpu),
                    int(stream or 0),
                )
            )
        results: list[tuple[Any]] = []
        launch.start(
            lambda: launch.Request(_describe(kernel, shape, parameters)),
            on_card=None if kernel.gap else lambda: results.append(on_card()),
            gap=kernel.gap,
        )
        return results[0] if results else (self._results.CUDA_SUCCESS,)

    def _status_of(self, call: Callable[[], object]) -> tuple[Any]:
        """Return what the driver would for a call that the thread engine answers."""
        try:
            with as_the_runtime():
                call()
        except Refused as refused:
            trace.current.refusals.append(refused.finding)
            return (self._results(refused.status),)
        return (self._results.CUDA_SUCCESS,)

    def _is_target_card(self) -> bool:
        """Whether this is the card that the file names, so that its cubins must load."""
        if not self._has_driver:
            return False
        return devices.target().arch == "sm_{}{}".format(*torch.cuda.get_device_capability())


def _why_not_run(unknown_opcodes: list[str]) -> Finding:
    here = "a CPU" if devices.on_cpu() else torch.cuda.get_device_name()
    wanted = f"its kernels are for the {devices.target().name} ({devices.target().arch})"
    uses = f" They use {shortlist(unknown_opcodes)}." if unknown_opcodes else ""
    return NEEDS_CARD(f"{wanted}, and {here} cannot run them.{uses}")


def _is_cubin(image: Any) -> bool:
    return isinstance(image, bytes) and image.startswith(b"\x7fELF")


def _describe(kernel: _Kernel, shape: Shape, parameters: Any) -> trace.Launch:
    compiled = kernel.compiled(prod(shape.block), shape.dynamic_shared)
    if compiled:
        trace.report(*cubin_findings(kernel.name, compiled, devices.target()))
    elif kernel.gap or not launch.runs_kernels():
        trace.report(NEEDS_CARD(f"{kernel.name} is not in a cubin, so only a run can check it."))
    # Only the (values, types) form tells what the parameters are.
    typed = zip(*parameters, strict=True) if isinstance(parameters, tuple) else ()
    arguments: dict[str, trace.Argument] = {
        str(position): "pointer"
        if kind in (ctypes.c_void_p, None)
        else getattr(value, "real", str(value))
        for position, (value, kind) in enumerate(typed)
    }
    return trace.Launch(
        "cuda",
        kernel.name,
        arguments,
        shape.grid,
        compiled,
        block=shape.block,
        dynamic_shared=shape.dynamic_shared,
    )


def _values_of(parameters: Any, kernel: HostKernel) -> list[bytes]:
    """Return the bytes of each argument, from any of the forms that the bindings take."""
    if not isinstance(parameters, tuple):
        is_address = isinstance(parameters, int | ctypes.c_void_p) or parameters is None
        address = (
            getattr(parameters, "value", parameters)
            if is_address
            else np.frombuffer(parameters, np.uint8).ctypes.data
        )
        if not address and kernel.module.parameters(kernel.symbol):
            raise NotImplementedError("arguments in `extra`")
        return kernel.values_at(address or 0)
    sizes = [parameter.bytes for parameter in kernel.module.parameters(kernel.symbol)]
    values = []
    for value, kind, size in zip(*parameters, sizes, strict=False):
        if hasattr(value, "getPtr") and kind is not ctypes.c_void_p:
            values.append(ctypes.string_at(value.getPtr(), size))
        else:
            plain = int(value) if kind is ctypes.c_void_p and not isinstance(value, kind) else value
            values.append(bytes(plain if kind is None or isinstance(plain, kind) else kind(plain)))
    if [len(value) for value in values] != sizes:
        raise NotImplementedError("arguments of other sizes than the kernel's parameters")
    return values


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        finding = NEEDS_CARD(f"{name} needs an NVIDIA GPU, and this machine has none.")
        launch.abandon(finding)
        raise RuntimeError(finding.message)

    return refuse
