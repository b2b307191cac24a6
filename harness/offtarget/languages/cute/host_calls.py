"""The CUDA runtime as CuTe DSL's compiled host code calls it, with no GPU."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from importlib import import_module
from typing import Any

from harness import overtime, trace
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.program import Unmodelled
from harness.offtarget import devices
from harness.offtarget.native.cubin_figures import cubin_findings
from harness.offtarget.native.driver_queries import device_attribute
from harness.offtarget.native.runtime import kernels
from harness.offtarget.native.runtime.images import LoadedImage
from harness.offtarget.native.runtime.kernels import HostKernel
from harness.offtarget.native.runtime.launching import read_configuration, set_attribute
from harness.offtarget.native.runtime.library import Runtime
from harness.offtarget.native.runtime.signatures import Int, read, read_text, write

_STATIC_SHARED = 1
"""CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES"""
_names: dict[str, str] = {}
"""The name of each kernel's Python function, by its symbol."""


class _CuteRuntime(Runtime):
    """It knows a kernel by a handle, where C++ knows one by its stub."""

    def __init__(self) -> None:
        super().__init__({}, is_torchs=False)

    def on_library_load_data(self, out: int, image: int) -> None:
        header, size = read("6xHQ", image)
        if not (loaded := LoadedImage.of(ctypes.string_at(image, header + size))):
            raise Unmodelled("CuTe DSL code that was compiled elsewhere")
        write("Q", out, DEVICE.handle_of(loaded))

    def on_library_get_kernel(self, out: int, library: int, name: int) -> None:
        if loaded := DEVICE.find(library, LoadedImage):
            symbol = read_text(name)
            with overtime.compiling():
                kernel = replace(loaded.kernel(symbol), own_name=_names.get(symbol, ""))
            write("Q", out, DEVICE.handle_of(kernel))

    def on_device_get_attribute(self, out: int, attribute: Int) -> None:
        write("i", out, device_attribute(attribute))

    def on_kernel_get_attribute(self, out: int, attribute: Int, handle: int) -> None:
        if attribute != _STATIC_SHARED:
            raise Unmodelled(f"the function attribute {attribute}")
        write("i", out, _kernel_at(handle).figures.shared_bytes)

    def on_func_set_attribute(self, handle: int, attribute: Int, value: Int) -> None:
        set_attribute(_kernel_at(handle), attribute, value)

    on_kernel_set_attribute_for_device = on_func_set_attribute

    def on_occupancy_max_active_blocks_per_multiprocessor(
        self, out: int, handle: int, threads: Int, shared: int
    ) -> None:
        write("i", out, _kernel_at(handle).occupancy(threads, shared))

    def on_launch_kernel_ex(self, configuration: int, handle: int, arguments: int) -> None:
        kernel = _kernel_at(handle)
        trace.report(*cubin_findings(kernel.name, kernel.figures, devices.target()))
        shape, stream = read_configuration(configuration, kernel)
        kernels.start(kernel, shape, kernel.values_at(arguments), stream)


def _kernel_at(handle: int) -> HostKernel:
    if not (kernel := DEVICE.find(handle, HostKernel)):
        raise Unmodelled("a kernel that did not load")
    return kernel


@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
def _load_once(library: int, initialise: int, load: int) -> int:
    """Do for a function of TVM FFI what Python does for any other: load its kernels."""
    if read("Q", library)[0]:
        return 0
    step = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    return step(initialise)(library, 0) or step(load)(library, 0)


_runtime = _CuteRuntime()
_HELPERS = {
    "cuda_dialect_init_library_once": _load_once,
    "cuda_dialect_get_error_name": _runtime.function("cudaGetErrorName"),
}


def patch() -> None:
    compiler = import_module("cutlass.base_dsl.compiler").Compiler
    compiler.jit = _connecting(compiler.jit)
    launcher = import_module("cutlass.cutlass_dsl.cutlass").KernelLauncher
    launcher.launch = _naming(launcher.launch)
    executor = import_module("cutlass.cutlass_dsl.cuda_jit_executor")
    executor.CudaDialectJitCompiledFunction.num_devices = 1
    executor.CudaDialectJitModule.unload = lambda _self: None


def _connecting(jit: Callable) -> Callable:
    def jit_against_ours(compiler: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        # With a destructor, the engine would link at once. There is nothing to unload.
        for operation in list(module.body.operations):
            if operation.operation.name == "llvm.mlir.global_dtors":
                operation.erase()
        engine = jit(compiler, module, *args, **kwargs)
        functions = (x for x in module.body.operations if x.operation.name == "llvm.func")
        for name in (x.attributes["sym_name"].value for x in functions):
            if answer := _runtime.function(name) if name.startswith("_cu") else _HELPERS.get(name):
                engine.raw_register_runtime(name, ctypes.cast(answer, ctypes.c_void_p))
        return engine

    return jit_against_ours


def _naming(trace_launch: Callable) -> Callable:
    @wraps(trace_launch)
    def trace_and_name(launcher: Any, *args: Any, **kwargs: Any) -> Any:
        result = trace_launch(launcher, *args, **kwargs)
        for symbol in launcher.dsl.kernel_info:  # The others got theirs at earlier launches.
            _names.setdefault(symbol, launcher.funcBody.__name__)
        return result

    return trace_and_name
