"""What a case needs of this machine, found without allocating it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from harness.offtarget import devices, launch
from harness.offtarget.compat import pytree
from harness.offtarget.torch import hollow


@dataclass(frozen=True)
class Demand:
    """What an evaluation of a case asks of this machine."""

    bytes_held: int
    """At its peak, over both workers."""
    operations: float = 0
    """Of one reference, where a CPU has to compute it."""


def estimate(reference: Callable[[], Any]) -> Demand:
    """Follow the generator and the reference, without their large tensors, to see what they need.

    A GPU needs no estimate: it refuses an allocation that does not fit, with no harm done.
    """
    if not devices.on_cpu():
        return Demand(0)
    result_bytes = 0
    # Whatever goes wrong here either comes of the unset tensors, or comes again in the real run.
    with hollow.skipping_large_work() as tally, launch.recording(), suppress(Exception):
        result_bytes = sum(x.nbytes for x in pytree.tree_leaves(reference()) if torch.is_tensor(x))
    # The runner holds two sets of inputs and the judge one, and a check has several temporaries.
    return Demand(3 * tally.peak_bytes + 10 * result_bytes, tally.operations)
