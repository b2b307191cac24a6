"""torch's CUDA graphs with no GPU, and the boards that call a submission through one."""

from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any

import torch

from harness import trace
from harness.emulate.threads.captures import NOT_CAPTURED, CaptureError
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.graphs import Executable, Graph
from harness.emulate.threads.leases import Tenant
from harness.findings import Code, Severity
from harness.offtarget import launch, work
from harness.offtarget.callers import running_place, sees_the_board
from harness.offtarget.torch import first_uses, graph_memory, streams

AFTER_FAILED_CAPTURE = Code(
    "after-failed-capture",
    Severity.UNCHECKED,
    "The file goes on after a capture has failed, which can leave torch's own generator unusable.",
    "Do not capture what cannot be captured. The warning beside this one names the line.",
)
_BROKEN_GENERATOR = AFTER_FAILED_CAPTURE(
    "a capture failed. torch 2.11's default generator then raises, and the board draws from it."
)

_pools = count(1)
_tenants: defaultdict[Any, list[Tenant]] = defaultdict(list)
"""The graphs of each pool."""


class CudaGraph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self, keep_graph: bool = False) -> None:
        self._keeps_graph, self._pool = keep_graph, _new_pool()
        self.reset()

    def reset(self) -> None:
        self.on_device: Graph | None = None
        self._executable: Executable | None = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        if self._executable:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        if capture_error_mode not in ("global", "thread_local", "relaxed"):
            raise RuntimeError(f"Unknown capture error mode {capture_error_mode!r}.")
        self._pool = pool or self._pool
        capture = DEVICE.captures.begin(DEVICE.stream, is_relaxed=capture_error_mode == "relaxed")
        capture.graph.tenant = tenant = Tenant(_tenants[self._pool])
        tenant.pool.append(tenant)

    def capture_end(self) -> None:
        if capture := DEVICE.capture:
            graph_memory.give_back_dead(capture)
        self.on_device = DEVICE.captures.end(DEVICE.stream)
        if not self._keeps_graph:
            self.instantiate()

    def instantiate(self) -> None:
        if not self.on_device:
            raise RuntimeError("The graph has had no successful capture.")
        self._executable = Executable(self.on_device)

    def replay(self) -> None:
        if DEVICE.capture:
            raise RuntimeError("Cannot prepare for replay during capturing stage.")
        if not self._executable:
            self.instantiate()
        assert self._executable
        work.replay(self._executable, DEVICE.stream)

    def pool(self) -> Any:
        return self._pool

    def raw_cuda_graph(self) -> int:
        if not (self._keeps_graph and self.on_device):
            raise RuntimeError("raw_cuda_graph needs keep_graph=True, and a finished capture.")
        return DEVICE.handle_of(self.on_device)

    def raw_cuda_graph_exec(self) -> int:
        if not self._executable:
            raise RuntimeError("raw_cuda_graph_exec needs a graph that has been instantiated.")
        return DEVICE.handle_of(self._executable)

    def register_generator_state(self, generator: Any) -> None:
        """Do nothing: here every replay draws from its generators anyway."""

    def enable_debug_mode(self) -> None:
        self._keeps_graph = True


class Capturing:
    """Stands in for `torch.cuda.graph`."""

    default_capture_stream = streams.CudaStream()

    def __init__(
        self,
        cuda_graph: CudaGraph,
        pool: Any = None,
        stream: streams.CudaStream | None = None,
        capture_error_mode: str = "global",
        enable_annotations: bool = False,
    ) -> None:
        self.cuda_graph, self.capture_stream = cuda_graph, stream or self.default_capture_stream
        self._options = pool, capture_error_mode

    def __enter__(self) -> None:
        streams.synchronize()
        with self.capture_stream:
            self.cuda_graph.capture_begin(*self._options)
        self.capture_stream.__enter__()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.cuda_graph.capture_end()
        except CaptureError as failure:
            cause = error if isinstance(error, CaptureError) else failure
            place = running_place()
            doubt = _BROKEN_GENERATOR if first_uses.used.default_generator else None
            launch.refuse(NOT_CAPTURED(f"{place}: {cause}.", place), cause, doubt)
        finally:
            self.capture_stream.__exit__()


def install() -> None:
    vars(torch.cuda).update(
        CUDAGraph=CudaGraph,
        graph=Capturing,
        graph_pool_handle=_new_pool,
        is_current_stream_capturing=lambda: sees_the_board() and bool(DEVICE.capture),
    )
    vars(torch.cuda.graphs).update(
        CUDAGraph=CudaGraph, graph=Capturing, graph_pool_handle=_new_pool
    )


def replayed(call: Callable[[], Any]) -> Any:
    """Return a call's output as the boards do that capture it in a graph and replay that."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = call()
    if isinstance(graph, CudaGraph) and graph.on_device:
        # This replay may still find the work done. Those on the board's later inputs will not.
        trace.report(*graph.on_device.missed[:1])
    graph.replay()
    return output


def _new_pool() -> tuple[int, int]:
    return 0, next(_pools)
