"""torch's deterministic mode: its switch, and the operators that a GPU then refuses to run."""

import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.callers import running_place
from harness.offtarget.compat import arguments_of

_ALWAYS = {
    *("adaptive_max_pool2d_backward", "_adaptive_avg_pool2d_backward"),
    *("_adaptive_avg_pool3d_backward", "avg_pool3d_backward", "_ctc_loss_backward"),
    *("fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
    *("grid_sampler_2d_backward", "grid_sampler_3d_backward", "index_reduce", "put"),
    *("reflection_pad1d_backward", "reflection_pad3d_backward"),
    *("upsample_linear1d_backward", "upsample_bicubic2d_backward"),
}
_SOMETIMES: dict[str, Callable[[dict[str, Any]], bool]] = {
    "bincount": lambda given: given.get("weights") is not None,
    "histc": lambda given: given["self"].is_floating_point(),
    "median": lambda given: "dim" in given,
    "nanmedian": lambda given: "dim" in given,
    "nll_loss2d_forward": lambda given: given["reduction"] != 0,
    "scatter": lambda given: given.get("reduce") == "multiply" and "src" in given,
    "scatter_reduce": lambda given: given["reduce"] == "prod",
}
"""By name, a test of the call's arguments."""


def spare_the_compiler() -> None:
    """Let a board's reference use the switch without importing Inductor, which takes a second."""
    real = torch.use_deterministic_algorithms
    asked: list = []

    def switch(mode: bool, *, warn_only: bool = False) -> None:
        if running_place():  # The submission's time must be what it is on the board.
            return real(mode, warn_only=warn_only)
        asked[:] = [mode]
        return compat.set_deterministic(mode, warn_only=warn_only)

    def catch_up(config: ModuleType) -> None:
        torch.use_deterministic_algorithms = real
        for mode in asked:
            config.deterministic = mode  # type: ignore[attr-defined]

    torch.use_deterministic_algorithms = switch
    compat.on_import(compat.PRIVATE_NAMES["inductor_settings"], catch_up)


def refuse(operator: Any, args: tuple, kwargs: dict) -> None:
    """Raise, or only warn if torch is set to, as a GPU's kernel of this operator does."""
    if not torch.are_deterministic_algorithms_enabled():
        return
    name = operator.overloadpacket.__name__.removesuffix("_")
    if name in _ALWAYS or (
        name in _SOMETIMES and _SOMETIMES[name](arguments_of(operator, args, kwargs))
    ):
        message = (
            f"{name} does not have a deterministic implementation on a GPU, but"
            " torch.use_deterministic_algorithms(True) is set"
        )
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=1)
