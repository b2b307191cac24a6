"""What a case needs of this machine, found without allocating it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from harness.evaluate.process.machine import SET_ASIDE_BYTES
from harness.offtarget import devices, launch
from harness.offtarget.compat import pytree
from harness.offtarget.torch import hollow
from harness.problems.base import Draw, Problem


@dataclass(frozen=True)
class Demand:
    """What an evaluation of a case asks of this machine."""

    bytes_held: int
    """At its peak, over both workers."""
    operations: float = 0
    """Of one reference with its inputs, where a CPU has to compute it."""
    input_bytes: int = 0
    to_draw: "Demand | None" = None
    """What the inputs alone take to make, if that is known."""


def estimate(problem: Problem, draw: Draw) -> Demand:
    """Follow the generator and the reference, without their large tensors, to see what they need.

    A GPU needs no estimate: it refuses an allocation that does not fit, with no harm done.
    """
    if not devices.on_cpu():
        return Demand(0)
    inputs, result, to_draw = 0, 0, None
    # Whatever goes wrong here either comes of the unset tensors, or comes again in the real run.
    with hollow.skipping_large_work() as tally, launch.recording(), suppress(Exception):
        inputs = _bytes_in(data := draw())
        to_draw = Demand(max(inputs, tally.peak_bytes), tally.operations)
        result = _bytes_in(problem.result_outline(data)) * problem.results_held()
    runners = inputs if inputs < SET_ASIDE_BYTES else 0
    return Demand(tally.peak_bytes + result + runners, tally.operations, inputs, to_draw)


def _bytes_in(value: Any) -> int:
    return sum(x.nbytes for x in pytree.tree_leaves(value) if torch.is_tensor(x))
