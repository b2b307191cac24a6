"""Doubt an extension whose build may outlast the time that the server gives it."""

from collections.abc import Sequence

from harness import runners, trace
from harness.findings import Code, Severity
from harness.offtarget.callers import module_being_imported, running_place
from harness.offtarget.native.build.units import DeviceCode

SLOW_BUILD = Code(
    "slow-build",
    Severity.UNCHECKED,
    "An extension takes longer to build here than the server's first run of a file may last. If "
    "that run is ended during the build, the next import waits for ever on torch's lock.",
    "Instantiate fewer templates, or spread the kernels over several source files.",
)


def report_if_slow(codes: Sequence[DeviceCode]) -> None:
    """Judge by the slowest file's device code. torch builds an extension's files side by side."""
    seconds = max((x.compile_s for x in codes if x.unit.is_of_an_extension), default=0)
    if seconds > runners.SCRIPT_LIMIT_S and module_being_imported():
        place, limit = running_place(), f"the server allows {runners.SCRIPT_LIMIT_S} s"
        trace.report(SLOW_BUILD(f"{place}: nvcc needs {seconds:.0f} s here, and {limit}.", place))
