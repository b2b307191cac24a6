"""How `check` and `eval` show an evaluation."""

from collections import Counter, defaultdict

import typer
from rich.text import Text

from harness.api.evaluating import EvaluationResult
from harness.cases import format_spec, shape_of
from harness.cli.case_display import show_printed
from harness.cli.hosts import print_host_uses
from harness.cli.output import (
    microseconds,
    print_finding,
    print_json,
    print_prose,
    print_table,
    stderr,
    stdout,
    styled,
)
from harness.cli.speed import print_advice, print_breakdown
from harness.evaluate.records import CaseResult, Evaluation
from harness.findings import FailKind, Finding, Verdict, fail_kind, verdict_of
from harness.gpus import nearest_gpu
from harness.problems.base import Problem
from harness.targets import Target
from harness.trace import Launch

_FIGURES = {
    "amd": ["VGPRs", "spills", "LDS KiB", "waves /SIMD"],
    "nvidia": ["regs", "spills", "shared KiB", "blocks /SM"],
}
_UNITS = {"amd": "CUs", "nvidia": "SMs"}
_KINDS = {
    FailKind.WRONG: "It is wrong here, not just unlucky.",
    FailKind.LUCK: "It is right only by luck: the board may pass it, but nothing promises that.",
}


def conclude(evaluation: EvaluationResult, as_json: bool, ran: bool) -> typer.Exit:
    target = evaluation.target
    (stderr if as_json else stdout).print(f"{target.path}  sha256 {target.sha256}")
    if not ran:  # `eval` has shown it case by case.
        for text in dict.fromkeys(result.printed for result in evaluation.cases if result.printed):
            show_printed(text)
    if as_json:
        print_json(evaluation.to_json())
    elif not evaluation.cases:
        _print_findings(evaluation)
        stdout.print(Text.assemble("verdict ", styled(evaluation.verdict), ": nothing was run"))
    else:
        if not ran:
            _print_kernels(target, evaluation)
            print_advice(evaluation)
        _print_findings(evaluation)
        if ran:
            _print_cases(evaluation)
            _print_host_bound(evaluation)
            print_breakdown(evaluation)
            _print_reuse(evaluation)
        _print_verdict(target, evaluation, ran)
    print_host_uses(evaluation.hosts)
    return typer.Exit(evaluation.verdict.exit_status)


def _print_findings(evaluation: Evaluation) -> None:
    for finding in evaluation.findings:
        print_finding(finding)
    places: dict[Finding, list[str]] = defaultdict(list)
    for result in evaluation.cases:
        for finding in result.findings:
            places[finding].append(result.spec)
    for finding, specs in places.items():
        everywhere = len(specs) == len(evaluation.cases) > 1
        print_finding(finding, "every case" if everywhere else ", ".join(f"({s})" for s in specs))


def _print_cases(evaluation: EvaluationResult) -> None:
    timed = any(result.timing for result in evaluation.cases)
    has_tolerance = any(result.tolerance_used is not None for result in evaluation.cases)
    headers = ["#", "case", "verdict", "wrong", *["tolerance used"] * has_tolerance]
    headers += ["mean µs", "error", "best", "kernels µs", "host µs"] if timed else []
    rows = []
    for result in evaluation.cases:
        wrong = "-" if result.total is None else f"{result.mismatched:,}/{result.total:,}"
        number = str(evaluation.target.problem.number_of(result.case) or "-")
        row: list[str | Text] = [number, _label(result), _verdict_of(result), wrong]
        row += [_share(result.tolerance_used)] * has_tolerance
        if timing := result.timing:
            figures = timing.mean_ns, timing.error_ns, timing.best_ns, timing.gpu_ns
            row += ["-" if x is None else microseconds(x) for x in (*figures, timing.launch_ns)]
        elif timed:
            row += ["-"] * 5
        rows.append([*row, _what_ran(result)])
    print_table([*headers, "ran"], rows)


def _share(share: float | None) -> str:
    if share is None:
        return "-"
    if 0 < share < 0.001:
        return "<0.1%"
    if share >= 1000:
        return "over 999×"
    return f"{share:.3g}×" if share > 1 else f"{share:.{1 if 0 < share < 0.1 else 0}%}"


def _verdict_of(result: CaseResult) -> Text:
    kind = fail_kind(result.findings)
    return Text.assemble(styled(result.verdict), f" ({kind})" if kind else "")


def _print_host_bound(evaluation: Evaluation) -> None:
    for result in evaluation.cases:
        if (timing := result.timing) and timing.gpu_ns is not None and timing.is_host_bound:
            kernels, whole, host = map(
                microseconds, (timing.gpu_ns, timing.mean_ns, timing.launch_ns)
            )
            print_prose(
                f"The host limits ({_label(result)}): its kernels take {kernels} µs of the {whole} "
                f"µs that the board counts. The call spends {host} µs on the host."
            )


def _print_reuse(evaluation: Evaluation) -> None:
    counts = [result.reused_launches for result in evaluation.cases if result.reused_launches]
    if counts:
        launches = "1 launch" if sum(counts) == 1 else f"{sum(counts):,} launches"
        print_prose(
            f"Reused the results of {launches} with the same code and inputs, in {len(counts)} of"
            f" {len(evaluation.cases)} cases. KETTLE_REUSE=0 runs them all."
        )


def _label(result: CaseResult) -> str:
    return format_spec(shape_of(result.case))


def _launch_name(launch: Launch) -> str:
    if launch.kind != "aiter":
        return launch.name
    chosen = launch.arguments.get("kernel")
    return f"aiter:{launch.name}" + (f"[{chosen}]" if chosen else "")


def _what_ran(result: CaseResult) -> str:
    names = Counter(map(_launch_name, result.launches))
    shown = [name if count == 1 else f"{name} ×{count}" for name, count in names.items()]
    if torch_names := list(dict.fromkeys(call.partition("(")[0] for call in result.torch_calls)):
        shown.append(f"torch:{'/'.join(torch_names[:4])}{'/...' if torch_names[4:] else ''}")
    return ", ".join(shown) or "-"


def _print_kernels(target: Target, evaluation: Evaluation) -> None:
    gpu = nearest_gpu(target.gpu)
    launches = [launch for result in evaluation.cases for launch in result.launches]
    builds = [launch.compiled for launch in launches if launch.compiled]
    headers = ["case", "verdict", "kernel" if launches else "calls"]
    headers += ["grid"] if any(launch.grid for launch in launches) else []
    headers += _FIGURES[gpu.vendor] if builds else []
    headers += ["FP4 MMA"] if any(build.fp4_matrix for build in builds) else []
    rows: list[list[str | Text]] = []
    for result in evaluation.cases:
        kernels = list(dict.fromkeys(tuple(_kernel_row(launch)) for launch in result.launches))
        for index, kernel in enumerate(kernels or [(_what_ran(result),)]):
            lead: list[str | Text] = [_label(result), _verdict_of(result)]
            rows.append([*(["", ""] if index else lead), *kernel])
    print_table(headers, rows)
    if builds:
        stdout.print(f"The {gpu.name} has {gpu.compute_units} {_UNITS[gpu.vendor]}.")
    if any(build.inlines_stand_in for build in builds):
        print_prose("* inlines a helper of the aiter stand-in, so the board's figures will differ")


def _kernel_row(launch: Launch) -> list[str]:
    grid = "×".join(map(str, launch.grid)) if launch.grid else "-"
    if not (compiled := launch.compiled):
        return [_launch_name(launch), grid]
    return [
        launch.name + ("*" if compiled.inlines_stand_in else ""),
        grid,
        str(compiled.registers),
        str(compiled.spills),
        f"{compiled.shared_bytes / 1024:.3g}",
        str(compiled.occupancy or "-"),
        "yes" if compiled.fp4_matrix else "no",
    ]


def _print_verdict(target: Target, evaluation: EvaluationResult, ran: bool) -> None:
    device = evaluation.machine.device if evaluation.machine else "this machine"
    if evaluation.hosts and not evaluation.machine:
        device = evaluation.hosts[0].label
    detail = f" on {device}" if ran else f" (compiled for {target.gpu}; no kernel was run)"
    if evaluation.geomean_ns is not None:
        detail += f", {_headline(target.problem, evaluation.cases, evaluation.geomean_ns)}"
    passed = sum(result.verdict == Verdict.PASS for result in evaluation.cases)
    summary = f": {passed} of {len(evaluation.cases)} cases pass{detail}"
    shares = [x.tolerance_used for x in evaluation.cases if x.tolerance_used is not None]
    if shares and evaluation.verdict == Verdict.PASS:
        summary += f". Its largest error used {_share(max(shares))} of the tolerance"
    if verdict_of(evaluation.findings) != Verdict.PASS:
        summary += ", but see the finding about the file above"
    elif ran and evaluation.verdict == Verdict.UNCHECKED and _tests_pass(target, evaluation):
        summary += "; the tests pass"
    if kind := evaluation.fail_kind:
        summary += f". {_KINDS[kind]}"
    print_prose(Text.assemble("verdict ", styled(evaluation.verdict), summary))


def _headline(problem: Problem, results: list[CaseResult], geomean_ns: float) -> str:
    """Give the board's own score if exactly its ranked cases were timed, else their geomean."""
    timed = [(result.case, result.timing.mean_ns) for result in results if result.timing]
    if problem.ranking == "geom" or [case for case, _ in timed] != problem.ranked:
        return f"geomean {microseconds(geomean_ns)} µs there"
    rule = "the last benchmark" if problem.ranking == "last" else "the mean"
    return f"score {microseconds(problem.score([time for _, time in timed]))} µs there ({rule})"


def _tests_pass(target: Target, evaluation: Evaluation) -> bool:
    tests = target.problem.tests
    first = evaluation.cases[: len(tests)]
    return bool(tests) and [one.case for one in first if one.verdict == Verdict.PASS] == tests
