"""Report what a build asks of the board's machine that no compiler here can settle."""

import re
from collections.abc import Sequence

from harness import trace
from harness.code.tools import run_tool
from harness.findings import Code, Severity
from harness.offtarget import devices
from harness.offtarget.callers import running_place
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


def report_unknown(flags: Sequence[str]) -> None:
    if what := unknown_on_board(normalised(flags, is_nvcc=devices.target().vendor == "nvidia")):
        place = running_place()
        trace.report(UNKNOWN_TOOL(f"{place}: the build needs {what}.", place))


def report_unlinked_driver(library: Library, flags: Sequence[str]) -> None:
    """Report a call of CUDA's driver in a library that is not linked against it."""
    if "-lcuda" in normalised(flags, is_nvcc=True) or any("libcuda." in flag for flag in flags):
        return
    if calls := re.findall(r"^cu[A-Z]\w+", run_tool("nm", "-uj", *library.objects), re.MULTILINE):
        place = running_place()
        doubt = "so it loads only if something else has made the driver's symbols global"
        trace.report(UNKNOWN_TOOL(f"{place}: it calls {calls[0]} with no -lcuda, {doubt}.", place))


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
