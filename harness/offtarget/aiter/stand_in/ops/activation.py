"""The activation that follows a split stage 1."""

from torch import Tensor

from harness.moe.arithmetic import gated
from harness.offtarget.aiter.builds import note_build
from harness.offtarget.aiter.calls import launch


def silu_and_mul(out: Tensor, input: Tensor) -> None:
    note_build("module_activation")
    if launch("silu_and_mul", {"input": input}):
        out.copy_(gated(input.view(-1, input.shape[-1]).float()).view(out.shape))
