"""aiter compiles each native module on first use, and the job's clock runs meanwhile."""

from harness import trace
from harness.findings import Code, Severity
from harness.offtarget import launch

SLOW_BUILDS = Code(
    "aiter-build-time",
    Severity.WARNING,
    "The aiter modules that the submission touches take over a third of a job's 12 minutes to "
    "build. Such jobs finish, but have less time left for the queue.",
    "Keep all shapes on one family of kernels, such as CK or CKTile, and on one sorter.",
)
TOO_SLOW_BUILDS = Code(
    "aiter-build-timeout",
    Severity.ERROR,
    "The aiter modules that the submission touches take so long to build that a job finishes "
    "within its 12 minutes only by luck.",
    "Use one of CK's modules. Each layout of the weights needs its own, as does each stage that "
    "applies the routing weights.",
)

JOB_SECONDS = 720
WARNING_SECONDS = JOB_SECONDS // 3
"""A typical ranked MoE job already takes 454 s, with about 190 s of builds."""
OTHER_SECONDS = 240
"""Apart from their builds, the MoE benchmarks in the board's logs took 67 to 236 s."""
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
        trace.withdraw(TOO_SLOW_BUILDS)
        code = TOO_SLOW_BUILDS if total + OTHER_SECONDS > JOB_SECONDS else SLOW_BUILDS
        trace.report(
            code(
                f"aiter's JIT builds will take about {total} s of the job's {JOB_SECONDS} s "
                f"limit: {parts}."
            )
        )
