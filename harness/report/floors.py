"""The least time that any kernel could take, per shape, where we have a figure."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.cases import Case
from harness.problems.base import Problem


@dataclass(frozen=True)
class Floor:
    times_ns: list[float]
    """One for each of the problem's benchmarks."""
    kind: str
    method: str


_H100 = "NVIDIA H100 80GB HBM3"
_H100_FLOORS = {
    "amd-mxfp4-mm": Floor(
        [4580, 7820, 4640, 4500, 7780, 5520],
        "measured",
        "one kernel that only reads the quantised B, on an H100 80GB with a cold cache",
    ),
    "amd-moe-mxfp4": Floor(
        [99e3, 247e3, 251e3, 62e3, 64e3, 127e3, 509e3],
        "computed",
        "the active experts' weights at 3.0 TB/s, or the bf16 work at 798 TFLOP/s if longer",
    ),
}

_MI355X_BYTES_PER_NS = 8e3
_MI355X_FP4_FLOP_PER_NS = 10e6
_MI355X_METHOD = (
    "the bytes at the published 8 TB/s, or the FP4 work at the published 10 PFLOP/s if that is "
    "longer. It leaves out the launch and the timer, so no kernel can reach it"
)
_MXFP4_BYTES = 1 / 2 + 1 / 32


def floor_of(problem: Problem, device: str) -> Floor | None:
    if device == _H100:
        return _H100_FLOORS.get(problem.name)
    if "MI355X" in device and problem.name in _WORK:
        times = [
            max(size / _MI355X_BYTES_PER_NS, flop / _MI355X_FP4_FLOP_PER_NS)
            for size, flop in map(_WORK[problem.name], problem.benchmarks)
        ]
        return Floor(times, "computed", _MI355X_METHOD)
    return None


def _gemm_work(case: Case) -> tuple[float, float]:
    m, n, k = case["m"], case["n"], case["k"]
    return 2 * m * k + n * k * _MXFP4_BYTES + 2 * m * n, 2 * m * n * k


def _moe_work(case: Case) -> tuple[float, float]:
    tokens, routed, shared = case["bs"], case["nroutedexperts"], case["nsharedexperts"]
    chosen = case["nexpertspertoken"]
    # The expected number of experts that get a token, under uniform routing.
    active = routed * (1 - (1 - chosen / routed) ** tokens) + shared
    weights = 3 * case["dhidden"] * case["dexpert"]
    size = active * weights * _MXFP4_BYTES + 4 * tokens * case["dhidden"]
    return size, 2 * tokens * (chosen + shared) * weights


# Bytes moved and floating-point operations.
_WORK: dict[str, Callable[[Case], tuple[float, float]]] = {
    "amd-mxfp4-mm": _gemm_work,
    "amd-moe-mxfp4": _moe_work,
}
