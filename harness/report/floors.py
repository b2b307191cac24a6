"""The least time that any kernel could take, per shape, where we have a figure."""

from harness.cases import Case, shape_of
from harness.gpus import BYTES_PER_S, GPUS, Rates
from harness.problems.base import Floor, Problem

__all__ = ["Floor", "floor_of", "floor_of_case"]


def floor_of(problem: Problem, device: str) -> Floor | None:
    rates = next((gpu.rates for name, gpu in GPUS.items() if name in device), None)
    return problem.floors.get(device) or (_at_published_rates(problem, rates) if rates else None)


def floor_of_case(problem: Problem, case: Case, device: str, tensor_bytes: int) -> Floor | None:
    """Return the floor of one case: the problem's own, or else that of moving its bytes once."""
    shapes = list(map(shape_of, problem.benchmarks))
    if (floor := floor_of(problem, device)) and shape_of(case) in shapes:
        return Floor([floor.times_ns[shapes.index(shape_of(case))]], floor.kind, floor.method)
    work, rate = problem.work(case), BYTES_PER_S.get(device)
    moved = work.bytes_moved if work else tensor_bytes
    if not rate or not moved:
        return None
    method = (
        f"moving {'the operands' if work else 'all inputs'} and the output once at the published "
        f"{rate / 1e12:g} TB/s. It leaves out arithmetic, the launch and the timer"
    )
    return Floor([moved / rate * 1e9], "computed", method)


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
