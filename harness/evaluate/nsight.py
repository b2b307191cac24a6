"""Read a report of Nsight Compute, from the tables that `ncu --import` prints."""

import csv
import re
from dataclasses import dataclass, field

_METRICS = {
    "time_ns": "gpu__time_duration.sum",
    "dram": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "memory": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "compute": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "tensor": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "l2_hits": "lts__t_sector_hit_rate.pct",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "registers": "launch__registers_per_thread",
    "waves": "launch__waves_per_multiprocessor",
}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_BOTTLENECK = "SOLBottleneck"


@dataclass(frozen=True)
class Hint:
    """What one of Nsight Compute's rules says."""

    rule: str
    text: str
    gain: float | None
    """The percentage of the kernel's time that it expects to save, at most."""


@dataclass
class KernelProfile:
    name: str
    figures: dict[str, float]
    """`time_ns`, `registers` and `waves`, and the others as percentages of their peaks."""
    stalls: dict[str, float]
    """Each cause's share of the warps' time, the largest first."""
    hints: list[Hint] = field(default_factory=list)
    """What limits the kernel, then the remedies by their gain."""


def read_kernels(raw_page: str, details_page: str) -> list[KernelProfile]:
    """Return each launch, given two pages as CSV in base units."""
    kernels = {row["ID"]: _kernel(row) for row in _rows(raw_page) if row["ID"]}
    for row in _rows(details_page):
        rule, is_whole = row.get("Rule Name"), row.get("Estimated Speedup Type") == "global"
        if rule == _BOTTLENECK or (rule and row["Rule Type"] != "INF"):
            gain = _number(row["Estimated Speedup"]) if is_whole else None
            kernels[row["ID"]].hints.append(Hint(rule, row["Rule Description"], gain))
    for kernel in kernels.values():
        kernel.hints.sort(key=lambda hint: (hint.rule != _BOTTLENECK, -(hint.gain or 0)))
    return list(kernels.values())


def _rows(page: str) -> csv.DictReader:
    return csv.DictReader(line for line in page.splitlines() if not line.startswith("=="))


def _kernel(row: dict[str, str]) -> KernelProfile:
    figures = {name: _number(row.get(metric)) for name, metric in _METRICS.items()}
    stalls = {found[1]: _number(row[key]) or 0 for key in row if (found := _STALL.fullmatch(key))}
    whole = sum(stalls.values()) or 1
    return KernelProfile(
        row["Kernel Name"],
        {name: value for name, value in figures.items() if value is not None},
        {name: x / whole for name, x in sorted(stalls.items(), key=lambda pair: -pair[1]) if x},
    )


def _number(text: str | None) -> float | None:
    is_number = text and re.fullmatch(r"[\d,]+(\.\d+)?", text)
    return float(text.replace(",", "")) if text and is_number else None
