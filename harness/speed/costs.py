"""The figures of a call by which candidates are ranked."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.gpus import Gpu
from harness.speed.workload import Execution, Filling, execution_of, filling_of
from harness.trace import Launch


class Costs(NamedTuple):
    further_launches: float
    operand_mb: float
    """The tensors of the main kernel, without those that it hands on."""
    handed_on_mb: float
    """The tensors of the other kernels, such as split-K partials."""
    round_trips: float
    """To memory, one after another, over all the rounds of blocks on a compute unit."""
    kilo_instructions: float
    """On the busiest SIMD."""
    mega_scratch: float
    """Millions of scratch operations, over all warps."""

    @classmethod
    def of_kernels(
        cls,
        kernels: Sequence[tuple[Filling, Execution]],
        launches: int,
        operand_bytes: float,
        handed_on_bytes: float,
    ) -> "Costs":
        trips = instructions = scratch = 0.0
        for filling, execution in kernels:
            trips += execution.round_trips * filling.rounds
            instructions += execution.instructions * filling.warps_on_simd
            scratch += execution.scratch_operations * filling.blocks * filling.warps
        sizes = operand_bytes / 1e6, handed_on_bytes / 1e6
        return cls(launches - 1, *sizes, trips, instructions / 1e3, scratch / 1e6)


def costs_of(launches: Sequence[Launch], gpu: Gpu) -> Costs | None:
    """Return a call's costs, or None unless all its launches are compiled Triton kernels."""
    kernels = []
    for launch in launches:
        if launch.kind != "triton" or not (filling := filling_of(launch, gpu)):
            return None
        kernels.append((filling, execution_of(launch)))
    if not kernels:
        return None
    *others, main = sorted(launch.tensor_bytes for launch in launches)
    operands = main - max(others, default=0)
    return Costs.of_kernels(kernels, len(launches), operands, sum(others))
