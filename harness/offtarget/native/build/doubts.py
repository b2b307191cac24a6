"""Report what a build asks of the board's machine that no compiler here can settle."""

import ctypes
import re
from collections.abc import Sequence

from harness import trace
from harness.code.tools import run_tool
from harness.findings import Code, Severity
from harness.offtarget import devices, work
from harness.offtarget.callers import running_place
from harness.offtarget.missed_paths import SOUGHT
from harness.offtarget.native.build.architectures import loaded_by, split_flags
from harness.offtarget.native.build.flags import normalised, unknown_on_board
from harness.offtarget.native.build.link import Library
from harness.offtarget.native.build.units import Unit, kernel_names
from harness.runners import image_of

PTX_ONLY = Code(
    "cuda-ptx-only",
    Severity.UNCHECKED,
    "A build has no binary for the submission's GPU, only PTX. The board's driver is older than "
    "its nvcc, so it may refuse that PTX and launch nothing.",
    "Build for the GPU itself, as with `-arch=sm_90` for an H100.",
)
UNKNOWN_TOOL = Code(
    "build-needs-unknown",
    Severity.UNCHECKED,
    "A build needs a library or a host compiler that it may not find on the board's runner.",
    "Do without it, or add the `-l` flag that the message names.",
)
_SOLVER_HANDLE = "_ZN2at4cuda28getCurrentCUDASolverDnHandleEv"
_TORCHS_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_READS = re.compile(r"^(f?open(64)?|opendir|glob)$|basic_(ifstream|filebuf)")


def report_unknown(flags: Sequence[str]) -> None:
    if what := unknown_on_board(normalised(flags, is_nvcc=devices.target().vendor == "nvidia")):
        place = running_place()
        trace.report(UNKNOWN_TOOL(f"{place}: the build needs {what}.", place))


def report_calls(library: Library, flags: Sequence[str]) -> None:
    """Report what the functions that a library calls leave open. `flags` are those of its link."""
    called, place = set(run_tool("nm", "-uj", *library.objects).split()), running_place()
    has_driver = "-lcuda" in normalised(flags, is_nvcc=True) or "libcuda." in " ".join(flags)
    if not has_driver and (calls := sorted(x for x in called if re.match("cu[A-Z]", x))):
        doubt = "so it loads only if something else has made the driver's symbols global"
        trace.report(UNKNOWN_TOOL(f"{place}: it calls {calls[0]} with no -lcuda, {doubt}.", place))
    has_solver = "torch_cuda_linalg" in " ".join(flags) or hasattr(
        ctypes.CDLL(None), _SOLVER_HANDLE
    )
    if _SOLVER_HANDLE in called and not has_solver:
        doubt = "torch's handle of cuSOLVER is in a library that it links only with"
        trace.report(UNKNOWN_TOOL(f"{place}: {doubt} -ltorch_cuda_linalg.", place))
    work.may_miss_records |= _TORCHS_ALLOCATOR in called
    # No hook sees C++ look for a file, or for a kernel that another library has loaded.
    loads_own = any(x.startswith("hipModuleLoad") for x in called)
    if "hipModuleLaunchKernel" in called and (any(map(_READS.search, called)) or not loads_own):
        binary = "its C++ launches a binary that it finds by itself, which only the board may have"
        trace.report(SOUGHT(f"{place}: {binary}.", place))


def report_ptx_only(units: Sequence[Unit]) -> None:
    if image_of(trace.mode.gpu).driver_takes_ptx or (gpu := devices.target()).vendor != "nvidia":
        return
    for unit in units:
        has_kernels = unit.is_for_gpu and (unit.uses_cub or kernel_names(unit.files.values()))
        loaded = loaded_by(gpu.arch, split_flags(unit.flags, gpu.arch)[0])
        if has_kernels and loaded and not loaded.binary:
            place = running_place()
            fits = f"only the PTX for sm_{loaded.source} fits the {gpu.name}"
            trace.report(PTX_ONLY(f"{place}: {fits}. Add `-arch={gpu.arch}`.", place))
