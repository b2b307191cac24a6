"""aiter compiles each native module on first use, and the job's clock runs meanwhile."""

from harness import trace
from harness.findings import Code, Severity
from harness.offtarget import launch

SLOW_BUILDS = Code(
    "aiter-build-time",
    Severity.WARNING,
    "The aiter modules that the submission touches take so long to build that a ranked job "
    "may hit its 12-minute limit.",
    "Keep all shapes on one family of kernels, such as CK or CKTile, and on one sorter.",
)

JOB_SECONDS = 720
WARNING_SECONDS = JOB_SECONDS // 3
"""A typical ranked MoE job already takes 454 s, with about 190 s of builds."""
USUAL_SECONDS = 25
"""Modules other than CK's and CKTile's MoE kernels take 20 to 32 s on the runner."""

seconds_by_module = trace.job_state.setdefault("aiter builds", {})


def note_build(module: str, seconds: int = USUAL_SECONDS) -> None:
    """Call this wherever aiter would enter a native module. Each counts once a job."""
    seconds_by_module[module] = seconds
    total = sum(seconds_by_module.values())
    if total > WARNING_SECONDS and launch.is_watched():
        slowest_first = sorted(seconds_by_module.items(), key=lambda item: -item[1])
        parts = ", ".join(f"{name} {cost} s" for name, cost in slowest_first)
        trace.withdraw(SLOW_BUILDS)
        trace.report(
            SLOW_BUILDS(
                f"aiter's JIT builds will take about {total} s of the job's {JOB_SECONDS} s "
                f"limit: {parts}."
            )
        )
