"""torch's `load` and `load_inline`. torch writes the source files, and we build them."""

import inspect
import logging
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from harness import overtime, trace
from harness.code.tools import ToolFailed
from harness.offtarget import compat, devices, missed_paths
from harness.offtarget.callers import running_place
from harness.offtarget.native import card_build, libraries, on_card
from harness.offtarget.native.build import doubts, link
from harness.offtarget.native.build.errors import placed
from harness.offtarget.native.build.flags import is_relocatable, with_variables
from harness.offtarget.native.build.sources import read_unit
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.codes import BuildError, compile_error, not_run
from harness.offtarget.native.runtime import modules

_GPU_SUFFIXES = (".cu", ".cuh", ".hip")


def install() -> None:
    if not devices.is_on_target():
        compat.replace("compile_cuda_kernel", _refuse_nvrtc_wrapper)
        # On import torch would warn that this machine has no GPU.
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    if not (devices.is_on_target() and devices.local_vendor() == "amd"):
        compat.on_import("torch.utils.cpp_extension", _patch)


def _patch(torch_module: ModuleType) -> None:
    build_natively = compat.build_extension

    def build(*args: Any, **kwargs: Any) -> Any:
        request = inspect.signature(build_natively).bind(*args, **kwargs).arguments
        missed_paths.note_build()
        try:
            if devices.is_on_target():
                return _on_card(request, torch_module, lambda: build_natively(*args, **kwargs))
            return _off_target(request, _units(request, torch_module))
        except BuildError as error:
            trace.report(error.finding)
            raise

    compat.replace("build_extension", build)
    if not devices.is_on_target():
        is_amd = devices.target().vendor == "amd"
        vars(torch_module).update(
            {"ROCM_HOME": "/opt/rocm"} if is_amd else {"CUDA_HOME": "/usr/local/cuda"}
        )
        # Two workers may build extensions of one name at once.
        compat.replace("extension_folder", lambda *_args, **_kwargs: tempfile.mkdtemp())
        compat.replace("precompile_extension_header", lambda *_args, **_kwargs: None)
    else:
        compat.replace("extension_folder", _folder_of_this_runner)


def _folder_of_this_runner(name: str, *_args: Any, **_kwargs: Any) -> str:
    """In torch's own folder, two files that use one name would overwrite each other's source."""
    (folder := Path(tempfile.gettempdir(), "extensions", name)).mkdir(parents=True, exist_ok=True)
    return str(folder)


def _run_ninja(units: list[Unit], folder: str, verbose: bool, error_prefix: str) -> None:
    try:
        log = card_build.build(Path(folder), units)
    except ToolFailed as failure:
        raise RuntimeError(f"{error_prefix}: {failure}") from None
    sys.stdout.write(log if verbose else "")


def _off_target(request: dict[str, Any], units: list[Unit]) -> ModuleType | str:
    library = libraries.build_for_cpu(units)
    link.check_link_flags(link_flags := _words(request["extra_ldflags"]))
    doubts.report_calls(library, link_flags)
    if devices.target().vendor == "nvidia" and any(is_relocatable(x.flags) for x in units):
        place = running_place()
        reason = "with -rdc=true the extension does not load, as torch does not link device code"
        raise placed(compile_error(f"{place}: {reason}."), place)
    loaded = modules.load(library, request["name"] if request["is_python_module"] else None)
    if isinstance(loaded, ModuleType) and loaded.__spec__:
        loaded.__file__ = loaded.__spec__.origin
    libraries.extension_files.add(Path(loaded if isinstance(loaded, str) else str(loaded.__file__)))
    return loaded


def _on_card(request: dict[str, Any], torch_module: ModuleType, build: Callable[[], Any]) -> Any:
    units, arch = _units(request, torch_module), on_card.local_arch()
    error = on_card.compile_for_target(units)
    is_another_card = arch not in (None, devices.target().arch)
    if arch and any(unit.is_for_gpu for unit in units):
        flags = with_variables(_nvcc_flags(request, torch_module, arch), is_nvcc=True)
        gap = on_card.for_another_card(flags)
        if refusal := (error if gap or is_another_card else None) or gap:
            raise BuildError(refusal)
    compat.replace("run_ninja", partial(_run_ninja, units))
    try:
        with overtime.compiling():
            return build()
    except RuntimeError as failure:
        if error:
            raise BuildError(error) from failure
        # Code for the board's GPU may use instructions that this one lacks.
        if is_another_card and re.search(r"ptxas.*error|\.cu\(\d+\): error", str(failure)):
            reason = f"its kernels compile for the {devices.target().name} but not for {arch}"
            raise BuildError(on_card.needs_card(reason)) from failure
        raise


def _units(request: dict[str, Any], torch_module: ModuleType) -> list[Unit]:
    """Return the source files with the flags that torch gives them on the board."""
    gpu, files = devices.target(), [Path(source) for source in request["sources"]]
    is_amd, has_gpu_code = gpu.vendor == "amd", any(x.suffix in _GPU_SUFFIXES for x in files)
    common = [f"-DTORCH_EXTENSION_NAME={request['name']}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    common += [f"-I{folder}" for folder in request["extra_include_paths"] or []]
    host = [*common, "-std=c++17" if is_amd else "-std=c++20", *_words(request["extra_cflags"])]
    if is_amd:
        host += torch_module.COMMON_HIP_FLAGS
        device = [*host, "-DWITH_HIP", *torch_module.COMMON_HIPCC_FLAGS]
        device += ["-std=c++17", *_words(request["extra_cuda_cflags"])]
        if not any("offload-arch" in flag or "amdgpu-target" in flag for flag in device):
            listed = re.findall(r"[^; ]+", os.environ.get("PYTORCH_ROCM_ARCH", ""))
            device += [f"--offload-arch={arch}" for arch in listed]
    else:
        device = [*common, *_nvcc_flags(request, torch_module, gpu.arch)] if has_gpu_code else []
    doubts.report_unknown([*device, *_words(request["extra_ldflags"])])
    units = []
    for file in files:
        is_for_gpu = file.suffix in _GPU_SUFFIXES
        sys.audit("kettle.compile", file)  # of hipified source, `read_unit` sees only a copy
        source = _hipified(file) if is_amd and (has_gpu_code or request["with_cuda"]) else file
        units.append(read_unit(source, is_for_gpu, device if is_for_gpu else host, Path.cwd()))
    doubts.report_ptx_only(units)
    return units


def _nvcc_flags(request: dict[str, Any], torch_module: ModuleType, arch: str) -> list[str]:
    own = _words(request["extra_cuda_cflags"])
    # With no list, torch would ask this machine's card.
    is_listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "") not in ("", "native")
    chosen = (
        compat.cuda_arch_flags(own) if is_listed or "arch" in "".join(own) else [f"-arch={arch}"]
    )
    flags = [*torch_module.COMMON_NVCC_FLAGS, *chosen, *own]
    return flags if any(flag.startswith("-std=") for flag in own) else [*flags, "-std=c++20"]


def _words(flags: Sequence[str] | None) -> list[str]:
    """torch joins its flags into a shell's command line."""
    return shlex.split(" ".join(flags or []))


def _hipified(file: Path) -> Path:
    """Return the file as torch translates it for ROCm, with `cuda` names made `hip` ones."""
    from torch.utils.hipify.hipify_python import hipify

    folder, path = str(file.absolute().parent), str(file.absolute())
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        done = hipify(
            folder,
            output_directory=folder,
            includes=[path],
            extra_files=[path],
            is_pytorch_extension=True,
            hipify_extra_files_only=True,
        )
    return Path(done[path].hipified_path or path)


def _refuse_nvrtc_wrapper(*_args: Any, **_kwargs: Any) -> NoReturn:
    finding = not_run("torch's wrapper of NVRTC needs a GPU")
    trace.report(finding)
    raise BuildError(finding)
