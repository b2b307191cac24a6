"""How the stand-in tells the runner what it was asked to do."""

from collections.abc import Mapping
from typing import Any, NoReturn

import torch

from harness import trace
from harness.emulate.threads.device import DEVICE
from harness.findings import Code, Severity
from harness.offtarget.launch import NotCovered, Request, runs_kernels, start
from harness.offtarget.torch import host_tensors

UNCOVERED = Code(
    "aiter-uncovered",
    Severity.UNCHECKED,
    "The submission uses a part of aiter that the stand-in does not cover.",
    "Use a part that docs/aiter.md lists, or evaluate on an MI355X that has aiter.",
)
UNKNOWN_ROW = Code(
    "aiter-tuning-unknown",
    Severity.WARNING,
    "aiter may have a tuned kernel for this shape that the stand-in does not carry. "
    "The kernel shown is aiter's untuned choice.",
    "Pin the kernel if the choice matters. The leaderboard's own shapes are all carried.",
)


def launch(
    name: str,
    arguments: Mapping[str, Any],
    grid: tuple[int, ...] | None = None,
    is_real: bool = False,
) -> bool:
    """Record one of aiter's kernels, and say whether to compute its result.

    Wrappers record nothing themselves, so two routes to one kernel compare as the same.
    """
    if DEVICE.capture:
        uncovered("its calls in a graph")
    host_tensors.refuse(name, arguments.items())
    described = {key: _describe(value) for key, value in arguments.items()}
    request = Request(trace.Launch("aiter", name, described, grid))
    # The caller does the work, so there is nothing to run here.
    start(lambda: request, on_card=_nothing if is_real else None, emulate=_nothing)
    return runs_kernels()


def _nothing() -> None:
    pass


def _describe(value: Any) -> trace.Argument:
    if isinstance(value, torch.Tensor):
        return trace.TensorType.of(value)
    return value if type(value) in (bool, int, float) else str(value)


def report_uncovered(what: str) -> None:
    trace.report(UNCOVERED(f"The aiter stand-in does not cover {what}."))


def uncovered(what: str) -> NoReturn:
    """Stop at something that aiter can do and the stand-in cannot."""
    report_uncovered(what)
    raise NotCovered(f"the aiter stand-in does not cover {what}")


def report_unknown_row(table: str, n: int, k: int) -> None:
    trace.report(UNKNOWN_ROW(f"The stand-in does not carry aiter's {table} rows for n={n}, k={k}."))
