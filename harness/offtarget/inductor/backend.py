"""Have Inductor write its code for the board's GPU, and run that code with no GPU."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any

import torch

from harness import trace
from harness.emulate.threads.device import DEVICE
from harness.offtarget import compat, devices, launch
from harness.offtarget.inductor import graph_outputs, kernels
from harness.offtarget.inductor.codes import NOT_TUNED, TORCH_COMPILE, why_not_compiled

_WITHOUT_A_GPU = {
    "compile_threads": 1,
    # These time kernels, or run them, while they compile. None of them changes a result.
    "shape_padding": False,
    "joint_graph_constant_folding": False,
    "benchmark_fusion": False,
    "max_autotune_gemm_backends": "ATEN",
    "max_autotune_conv_backends": "ATEN",
    "triton.autotune_at_compile_time": False,
    "cpp_wrapper": False,
    # Those caches would hold kernels that have no binary.
    "fx_graph_cache": False,
    "autotune_local_cache": False,
}


def install() -> None:
    compat.replace("compile_graph", _compiling(compat.compile_graph))
    compat.replace("empty_on_gpu", _empty_on_gpu)
    compat.replace("device_guard", lambda _index: nullcontext())
    kernels.install()
    graph_outputs.install()


def _empty_on_gpu(size: tuple, stride: tuple, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _compiling(compile_graph: Callable) -> Callable:
    @wraps(compile_graph)
    def compile_for_the_board(self: Any, graph: Any, inputs: list, **options: Any) -> Callable:
        DEVICE.captures.allow_unsafe_call("torch.compile to compile")
        given, self.config = self.config, self.config | _WITHOUT_A_GPU
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            # Outputs that await a backward pass are not overwritten.
            self.config["triton.cudagraphs"] = False
        plain = graph.forward  # Inductor may change the graph.
        try:
            with torch.no_grad():  # autograd needs the driver, and no board runs a backward pass
                compiled = compile_graph(self, graph, inputs, **options)
        except (compat.RestartAnalysis, compat.SkipFrame):
            raise
        except Exception as error:
            finding = TORCH_COMPILE(
                f"Inductor could not write a graph for the {devices.requested_name()} here"
                f" ({why_not_compiled(error)}), so it ran uncompiled."
            )
            return _after(lambda: launch.substitute(finding), plain)
        finally:
            self.config = given
        if given.get("max_autotune"):
            note = NOT_TUNED("nothing was timed for `max-autotune`, so each product was cuBLAS's.")
            return _after(lambda: trace.report(note), compiled)
        return compiled

    return compile_for_the_board


def _after(first: Callable[[], None], function: Callable) -> Callable:
    def call(*args: Any) -> Any:
        first()
        return function(*args)

    return call
