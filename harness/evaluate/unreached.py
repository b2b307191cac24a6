"""Say when a board's tests never launch the kernel that its ranked cases do.

Many entries use their fast kernel only on the ranked shapes, and torch on the tests.
"""

import re
from collections.abc import Iterable

from harness.errors import shortlist
from harness.evaluate.records import CaseResult
from harness.findings import Code, Finding, Severity, Verdict

TESTS_MISS_KERNEL = Code(
    "tests-miss-kernel",
    Severity.NOTE,
    "A ranked case launches a kernel that no test does, so the tests say nothing about it.",
    "Evaluate a ranked case too: leave out `--mode test`, or name one with `--case`.",
)

_NATIVE_KERNEL = re.compile(r"__global__|@cute\.kernel|\bGemmUniversalAdapter<")
_TRITON_FUNCTION = re.compile(r"@(?:triton|gluon)\.jit\b.*\s+def (\w+)")


def may_hold_others(source: bytes, tests: list[CaseResult]) -> bool:
    """Whether a file seems to have more kernels than ran. This only saves a needless trace."""
    text = source.decode(errors="replace")
    launched = [name for name in _TRITON_FUNCTION.findall(text) if re.search(rf"\b{name}\[", text)]
    return len(_NATIVE_KERNEL.findall(text)) + len(launched) > len(_kernels_of(tests))


def missed_by(tests: list[CaseResult], ranked: Iterable[CaseResult], ran: bool) -> list[Finding]:
    """Return a finding for the first ranked case that has a kernel of its own."""
    if any(test.verdict != Verdict.PASS for test in tests):
        return []  # Such a test may have stopped short of the kernel.
    for result in ranked:
        if missed := _kernels_of([result]) - _kernels_of(tests):
            names = shortlist(sorted(missed))
            lead = f"no test launches {names}, which the ranked case {result.spec} does"
            return [TESTS_MISS_KERNEL(f"{lead}.{'' if ran else ' That has not been run.'}")]
    return []


def _kernels_of(results: Iterable[CaseResult]) -> set[str]:
    """Return their names. The instances of one template count as one kernel."""
    launches = (launch for result in results for launch in result.launches if launch.compiled)
    return {launch.name.partition("<")[0].rpartition(":")[2] for launch in launches}
