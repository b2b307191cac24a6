import re
from typing import Annotated

import typer

from harness.api.profiling import ProfileResult, profile
from harness.cases import format_spec
from harness.cli.hosts import print_host_uses
from harness.cli.options import JsonOption, OnOption, ProblemOption, TargetArgument, TimeoutOption
from harness.cli.output import (
    microseconds,
    print_finding,
    print_json,
    print_prose,
    print_table,
    stderr,
    stdout,
)
from harness.cli.speed import short_kernel_name
from harness.evaluate.nsight import KernelProfile

_SHARES = {
    "dram": "DRAM",
    "memory": "memory",
    "compute": "compute",
    "tensor": "tensor",
    "l2_hits": "L2 hits",
    "occupancy": "occupancy",
}
_MOST_HINTS, _MOST_STALLS = 4, 3
_WORTH_ADVICE = 0.1
"""The least share of the call's time for which a kernel's hints are printed."""
_LINK = re.compile(r" \(https?://\S+\)")


def command(
    name: TargetArgument,
    on: OnOption = None,
    case: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="A number or keys. By default, the last ranked case."),
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Only kernels whose names hold this.")
    ] = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one case under Nsight Compute, and show what limits each kernel."""
    result = profile(
        name, case=case, kernel=kernel, problem=problem, timeout=timeout, on=on, notify=stderr.print
    )
    if as_json:
        print_json(result.to_json())
    else:
        for finding in result.findings:
            print_finding(finding)
        _print_kernels(result)
    print_host_uses(result.hosts)
    raise typer.Exit(result.exit_status)


def _print_kernels(result: ProfileResult) -> None:
    if not (result.kernels and result.machine):
        stdout.print("Nothing was profiled.")
        return
    stdout.print(f"{format_spec(result.case)}, on {result.machine.device}")
    headers = ["kernel", "µs", *_SHARES.values(), "regs", "waves"]
    print_table(headers, map(_row, result.kernels))
    print_prose("Percentages are of the peak. These times leave out the launch, and are no score.")
    times = [one.figures.get("time_ns", 0) for one in result.kernels]
    pairs = sorted(zip(times, result.kernels, strict=True), key=lambda pair: -pair[0])
    advised: set[str] = set()
    for time, one in pairs:
        if one.name not in advised and (not advised or time >= _WORTH_ADVICE * sum(times)):
            advised.add(one.name)
            _print_advice(one)
    stdout.print()
    stdout.print(f"Wrote {result.report}, which Nsight Compute's window opens.")


def _print_advice(kernel: KernelProfile) -> None:
    stalls = [f"{share:.0%} {name.replace('_', ' ')}" for name, share in kernel.stalls.items()]
    waits = f" Its warps' time is {', '.join(stalls[:_MOST_STALLS])}." if stalls else ""
    stdout.print()
    print_prose(f"{short_kernel_name(kernel.name)}.{waits}")
    for hint in kernel.hints[:_MOST_HINTS]:
        gain = f" (up to {hint.gain:.0f}% less time)" if hint.gain else ""
        print_prose(f"  [{hint.rule}]{gain} {_LINK.sub('', hint.text)}")


def _row(kernel: KernelProfile) -> list[str]:
    def shown(name: str, form: str) -> str:
        return form.format(kernel.figures[name]) if name in kernel.figures else "-"

    return [
        short_kernel_name(kernel.name),
        microseconds(kernel.figures.get("time_ns", 0)),
        *(shown(name, "{:.0f}%") for name in _SHARES),
        shown("registers", "{:.0f}"),
        shown("waves", "{:.3g}"),
    ]
