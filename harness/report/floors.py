"""The least time that any kernel could take, per shape, where we have a figure."""

from harness.gpus import GPUS, Rates
from harness.problems.base import Floor, Problem

__all__ = ["Floor", "floor_of"]


def floor_of(problem: Problem, device: str) -> Floor | None:
    rates = next((gpu.rates for name, gpu in GPUS.items() if name in device), None)
    return problem.floors.get(device) or (_at_published_rates(problem, rates) if rates else None)


def _at_published_rates(problem: Problem, rates: Rates) -> Floor | None:
    times_s = [
        max(work.bytes_moved / rates.bytes_per_s, work.operations / rates.fp4_operations_per_s)
        for work in filter(None, map(problem.work, problem.benchmarks))
    ]
    method = (
        f"the bytes at the published {rates.bytes_per_s / 1e12:g} TB/s, or the FP4 work at the "
        f"published {rates.fp4_operations_per_s / 1e15:g} PFLOP/s if that is longer. It leaves "
        "out the launch and the timer, so no kernel can reach it"
    )
    return Floor([time * 1e9 for time in times_s], "computed", method) if times_s else None
