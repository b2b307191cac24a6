"""How `check` shows what limits each kernel, and `eval` where the time went."""

import re
from collections import defaultdict

from harness.api.evaluating import EvaluationResult
from harness.cases import format_spec, shape_of
from harness.cli.output import Cell, microseconds, print_prose, print_table, stdout
from harness.speed.advice import Advice, Limit

_MOST_KERNELS = 4


def print_advice(evaluation: EvaluationResult) -> None:
    """Print each remedy once, above the shapes that call for it."""
    groups: dict[tuple[str, Limit], list[tuple[str, Advice]]] = defaultdict(list)
    for result in evaluation.cases:
        for advice in evaluation.advice(result):
            groups[advice.kernel, advice.limit].append((format_spec(shape_of(result.case)), advice))
    for (kernel, limit), found in groups.items():
        by_remedy: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for shape, advice in dict.fromkeys(found):
            by_remedy[advice.remedy][advice.evidence].append(shape)
        for remedy, places in by_remedy.items():
            print_prose(f"slow [{limit}] {kernel}: {remedy}")
            for evidence, shapes in places.items():
                more = f" and {len(shapes) - 1} more" * (len(shapes) > 1)
                stdout.print(f"    {evidence} ({shapes[0]}){more}")


def print_breakdown(evaluation: EvaluationResult) -> None:
    rows: list[list[Cell]] = []
    methods = {}
    for result in evaluation.cases:
        floor = evaluation.floor(result)
        shares = result.breakdown.shares if result.breakdown else {}
        if not result.timing or not (floor or shares):
            continue
        distance = ["-", "-"]
        if floor:
            least_ns, methods[floor.method] = floor.times_ns[0], floor.kind
            distance = [microseconds(least_ns), f"{result.timing.mean_ns / least_ns:.1f}"]
        rows.append([format_spec(shape_of(result.case)), *distance, _share_lines(shares)])
    if rows:
        print_table(["case", "floor µs", "× floor", "share of the kernels' time"], rows)
    for method, kind in methods.items():
        print_prose(f"Floor, {kind}: {method}.")


def _share_lines(shares: dict[str, float]) -> list[str]:
    ranked = sorted(shares.items(), key=lambda pair: -pair[1])
    lines = [f"{share:.0%} {short_kernel_name(name)}" for name, share in ranked[:_MOST_KERNELS]]
    if rest := ranked[_MOST_KERNELS:]:
        lines.append(f"{sum(share for _, share in rest):.0%} in {len(rest)} more")
    return lines or ["-"]


def short_kernel_name(name: str) -> str:
    """Cut a C++ kernel's signature down to its name."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    return re.split(r"(?<=\w)[<(]", name)[0].rpartition("::")[2][:60]
