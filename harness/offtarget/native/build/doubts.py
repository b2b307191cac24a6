"""Report what a build asks of the board's machine that no compiler here can settle."""

from collections.abc import Sequence

from harness import trace
from harness.findings import Code, Severity
from harness.offtarget import devices
from harness.offtarget.callers import running_place
from harness.offtarget.native.build.architectures import loaded_by, split_flags
from harness.offtarget.native.build.flags import normalised, unknown_on_board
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
    "A build names a library or a host compiler that the board's runner is not known to have.",
    "Leave the flag out.",
)


def report_unknown(flags: Sequence[str]) -> None:
    if what := unknown_on_board(normalised(flags, is_nvcc=devices.target().vendor == "nvidia")):
        place = running_place()
        trace.report(UNKNOWN_TOOL(f"{place}: the build needs {what}.", place))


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
