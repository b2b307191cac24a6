"""torch's own wrapper of NVRTC with no GPU: the real compiler, and then the thread engine."""

import ctypes
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any
from unittest.mock import patch

from harness import overtime
from harness.offtarget import compat
from harness.offtarget.callers import passes_calls_on
from harness.offtarget.native import nvrtc
from harness.offtarget.native.build import tools
from harness.offtarget.native.runtime import images

_DRIVER = "libcuda.so.1"


def install() -> None:
    passes_calls_on(__file__)
    compat.replace("compile_cuda_kernel", _compile_kernel)


def _compile_kernel(
    kernel_source: str,
    kernel_name: str,
    compute_capability: str | None = None,
    cuda_include_dirs: list[str] | None = None,
    nvcc_options: list[str] | None = None,
) -> Any:
    wrapper = compat.nvrtc_wrapper
    passes_calls_on(wrapper.__file__)  # It asks for the GPU on the submission's behalf.
    compat.replace("cuda_driver_library", lambda: ctypes.CDLL(_DRIVER))
    folders = [*(cuda_include_dirs or []), *map(str, tools.cuda_library_headers())]
    options = [*(nvcc_options or []), nvrtc.LINE_INFO]
    try:
        with overtime.compiling(), _giving_ptx(wrapper):
            ptx, symbol = wrapper._nvrtc_compile(
                kernel_source, kernel_name, compute_capability, folders, options
            )
    except RuntimeError as error:
        nvrtc.doubt_if_older(str(error).encode())
        raise
    images.remember(ptx, ptx, nvrtc.lines_of(f"{kernel_name}.cu", kernel_source))
    return wrapper._cuda_load_module(ptx, [symbol])[symbol]


def _giving_ptx(wrapper: ModuleType) -> AbstractContextManager:
    """Have torch take PTX from NVRTC. Its later versions ask for the cubin."""
    library = wrapper._get_gpu_rtc_library()
    library.nvrtcGetCUBINSize, library.nvrtcGetCUBIN = library.nvrtcGetPTXSize, library.nvrtcGetPTX
    return patch.object(wrapper, "_get_gpu_rtc_library", lambda: library)
