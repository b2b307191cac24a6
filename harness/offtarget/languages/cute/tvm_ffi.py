"""CuTe DSL's functions that are compiled with `--enable-tvm-ffi`, with no GPU."""

import ctypes
import os
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.languages.cute.tensors import as_seen
from harness.offtarget.torch import streams


def patch() -> None:
    # TVM FFI would spend a minute on building a quicker way to torch's tensors.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    compat.on_import("cutlass.cutlass_dsl.tvm_ffi_provider", _patch_provider)


def _patch_provider(provider: ModuleType) -> None:
    provider.TVMFFIJitCompiledFunctionBase._create_tvm_ffi_function = _function_in_engine
    for kind in (provider.TVMFFIJitCompiledFunction, provider.TVMFFIJitCompiledFunctionWithKwargs):
        kind.__call__ = _with_gpu_tensors(kind.__call__)


def _function_in_engine(compiled: Any) -> Any:
    """Call into the engine that has our runtime. The library would link the code anew."""
    if not (engine := compiled.engine):
        return None
    address = engine.raw_lookup(f"__tvm_ffi_{compiled.function_name}")
    packed = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 4)
    def call(*words: int) -> int:
        # The engine's entry points take the address of each argument, and of the result.
        cells = (ctypes.c_uint64 * 5)(*words)
        packed((ctypes.c_void_p * 5)(*(ctypes.addressof(cells) + 8 * at for at in range(5))))
        return ctypes.c_int(cells[4]).value

    entry, function = ctypes.cast(call, ctypes.c_void_p).value, import_module("tvm_ffi").Function
    return function.__from_extern_c__(entry, keep_alive_object=(engine, call))


def _with_gpu_tensors(call: Callable) -> Callable:
    tvm_ffi = import_module("tvm_ffi")

    def call_on_gpu(function: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = compat.pytree.tree_map_only(
            torch.Tensor, lambda x: tvm_ffi.from_dlpack(as_seen(x)), (args, kwargs)
        )
        with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda:0"), streams.current().cuda_stream):
            return call(function, *args, **kwargs)

    return call_on_gpu
