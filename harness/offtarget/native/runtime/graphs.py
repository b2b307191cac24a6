"""The runtime's calls that capture, build, change and launch graphs."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from graphlib import CycleError
from typing import Any, TypeVar

from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.graphs import Copy, Executable, Graph, Node, Step
from harness.emulate.threads.program import Unmodelled
from harness.emulate.threads.streams import Stream
from harness.offtarget import devices, work
from harness.offtarget.native import codes
from harness.offtarget.native.runtime import copies, copy_nodes, kernels
from harness.offtarget.native.runtime.kernels import Shape
from harness.offtarget.native.runtime.launching import KernelCalls
from harness.offtarget.native.runtime.signatures import Int, Refused, Status, read, write

T = TypeVar("T")
_RELAXED = 2
_KERNEL_PARAMETERS = "Q7I2Q"
"""`cudaKernelNodeParams`: the kernel, grid, block, shared memory, arguments and `extra`."""
_MEMSET_PARAMETERS = "2Q2I2Q"
_KERNEL_NODE, _COPY_NODE = 0, 1
_OTHER_TOPOLOGY = 2


class GraphCalls:
    def __init__(self, kernel_calls: KernelCalls) -> None:
        self._kernels = kernel_calls
        self._handed_out: dict[Node, list] = {}
        """The copies of a node's arguments that host code was last given."""

    def on_stream_begin_capture(self, stream: int, mode: Int) -> None:
        DEVICE.captures.begin(DEVICE.stream_at(stream), is_relaxed=mode == _RELAXED)

    def on_stream_end_capture(self, stream: int, out: int) -> None:
        write("Q", out, 0)
        write("Q", out, DEVICE.handle_of(DEVICE.captures.end(DEVICE.stream_at(stream))))

    def on_stream_is_capturing(self, stream: int, out: int) -> None:
        capture = DEVICE.captures.of(DEVICE.stream_at(stream))
        write("i", out, 1 + bool(capture.spoilt_by) if capture else 0)

    def on_graph_create(self, out: int) -> None:
        write("Q", out, DEVICE.handle_of(Graph()))

    def on_graph_destroy(self, handle: int) -> None:
        DEVICE.forget(handle)

    on_graph_exec_destroy = on_graph_destroy

    def on_graph_instantiate(self, out: int, graph: int) -> None:
        write("Q", out, DEVICE.handle_of(_instantiated(graph)))

    on_graph_instantiate_with_flags = on_graph_instantiate

    def on_graph_upload(self, executable: int) -> None:
        _found(executable, Executable)

    def on_graph_launch(self, executable: int, stream: int) -> None:
        if DEVICE.captures.of(queue := DEVICE.stream_at(stream)):
            raise Unmodelled("a graph's launch within a capture")
        work.replay(_found(executable, Executable), queue)

    def on_graph_exec_update(self, executable: int, graph: int, outcome: int) -> None:
        is_done = _found(executable, Executable).take_steps_of(_instantiated(graph))
        write("i", outcome, 0 if is_done else _OTHER_TOPOLOGY)
        if not is_done:
            reason = "a graph is updated from one that has other nodes or edges"
            raise Refused(Status.GRAPH_UPDATE_WAS_NOT_PERFORMED, codes.bad_call(reason))

    def on_graph_add_empty_node(self, out: int, graph: int, after: int, count: int) -> None:
        _add(out, graph, after, count, Step(lambda: None))

    def on_graph_add_kernel_node(
        self, out: int, graph: int, after: int, count: int, parameters: int
    ) -> None:
        _add(out, graph, after, count, self._kernel_step(parameters))

    def on_graph_add_memcpy_node1_d(
        self,
        out: int,
        graph: int,
        after: int,
        count: int,
        to: int,
        source: int,
        size: int,
        kind: Int,
    ) -> None:
        _add(out, graph, after, count, _step_of(partial(copies.copy, to, source, size, kind)))

    def on_graph_add_memset_node(
        self, out: int, graph: int, after: int, count: int, parameters: int
    ) -> None:
        address, _, value, element, width, height = read(_MEMSET_PARAMETERS, parameters)
        if height != 1 or (element > 1 and value):
            raise Unmodelled("a memset node of rows or of wide elements")
        fill = partial(copies.MemoryCalls().on_memset_async, address, value, element * width)
        _add(out, graph, after, count, _step_of(fill))

    def on_graph_add_child_graph_node(
        self, out: int, graph: int, after: int, count: int, child: int
    ) -> None:
        copy = _instantiated(child)
        _add(out, graph, after, count, Step(lambda: work.replay(copy, DEVICE.stream)))

    def on_graph_add_dependencies(
        self, graph: int, earlier: int, later: int, kinds: int, count: int
    ) -> None:
        if devices.target().vendor == "amd" or (kinds and any(read(f"{count}Q", kinds))):
            raise Unmodelled("such edges of a graph")
        ends = (_nodes_at(nodes, count, _found(graph, Graph)) for nodes in (earlier, later))
        for first, second in zip(*ends, strict=True):
            second.after.append(first)

    def on_graph_get_nodes(self, graph: int, out: int, count: int) -> None:
        nodes = _found(graph, Graph).nodes[: read("Q", count)[0] if out else None]
        if out:
            write(f"{len(nodes)}Q", out, *map(DEVICE.handle_of, nodes))
        write("Q", count, len(nodes))

    def on_graph_node_get_type(self, node: int, out: int) -> None:
        is_copy = isinstance(_parameters_of(_found(node, Node).step), Copy)
        write("i", out, _COPY_NODE if is_copy else _KERNEL_NODE)

    def on_graph_kernel_node_get_params(self, handle: int, out: int) -> None:
        kernel, shape, values = _launch_of((node := _found(handle, Node)).step)
        buffers = [ctypes.create_string_buffer(value, len(value)) for value in values]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        self._handed_out[node] = [*buffers, pointers]
        sizes = *shape.grid, *shape.block, shape.dynamic_shared
        stub = self._kernels.stub_of(kernel)
        write(_KERNEL_PARAMETERS, out, stub, *sizes, ctypes.addressof(pointers), 0)

    def on_graph_kernel_node_set_params(self, handle: int, parameters: int) -> None:
        node = _found(handle, Node)
        node.step = self._kernel_step(parameters, node.step)

    def on_graph_exec_kernel_node_set_params(
        self, executable: int, node: int, parameters: int
    ) -> None:
        _change(executable, node, self._kernel_step(parameters, _found(node, Node).step))

    def on_graph_exec_memcpy_node_set_params1_d(
        self, executable: int, node: int, to: int, source: int, size: int, kind: Int
    ) -> None:
        old = _found(node, Node).step.parameters
        _require(not old or isinstance(old, Copy), "a kernel's node is taken for a copy's")
        _require(size, "a node is changed to a copy of no bytes")
        _change(executable, node, _step_of(partial(copies.copy, to, source, size, kind)))

    def on_graph_read_drivers_copy(self, node: int, out: int) -> None:
        copy = _parameters_of(_found(node, Node).step)
        _require(isinstance(copy, Copy), "a kernel's node is taken for a copy's")
        copy_nodes.describe(copy, out)

    def on_graph_exec_set_drivers_copy(self, executable: int, node: int, parameters: int) -> None:
        to, source, size = copy_nodes.described_at(parameters)
        self.on_graph_exec_memcpy_node_set_params1_d(
            executable, node, to, source, size, copies.ON_DEVICE
        )

    def _kernel_step(self, parameters: int, old: Step | None = None) -> Step:
        """Return a launch. It keeps the attributes of the one that it replaces."""
        stub, *sizes, shared, arguments, extra = read(_KERNEL_PARAMETERS, parameters)
        if extra or devices.target().vendor == "amd":
            raise Unmodelled("such a kernel node")
        kernel, grid, block = self._kernels.kernel_at(stub), tuple(sizes[:3]), tuple(sizes[3:])
        shape = _launch_of(old)[1] if old else Shape(grid, block, shared)
        shape = replace(shape, grid=grid, block=block, dynamic_shared=shared)
        return _step_of(partial(kernels.start, kernel, shape, kernel.values_at(arguments)))


def _step_of(submit: Callable[[int], object]) -> Step:
    """Return the work that a call would put on the stream whose handle it is given."""
    handle = DEVICE.handle_of(stream := Stream(follows_default=False))
    with DEVICE.aside():
        capture = DEVICE.captures.begin(stream)
        submit(handle)
    DEVICE.forget(handle)
    return capture.graph.nodes[0].step


def _parameters_of(step: Step) -> Any:
    if not step.parameters:
        raise Unmodelled("a node that is neither a plain copy nor one of its own kernels")
    return step.parameters


def _launch_of(step: Step) -> tuple:
    launch = _parameters_of(step)
    _require(not isinstance(launch, Copy), "a copy's node is taken for a kernel's")
    return launch


def _add(out: int, handle: int, after: int, count: int, step: Step) -> None:
    graph = _found(handle, Graph)
    write("Q", out, DEVICE.handle_of(graph.add(step, _nodes_at(after, count, graph))))


def _change(executable: int, handle: int, step: Step) -> None:
    steps, node = _found(executable, Executable).steps, _found(handle, Node)
    _require(node in steps, "a node is changed in a graph that was instantiated without it")
    steps[node] = step


def _instantiated(graph: int) -> Executable:
    try:
        return Executable(_found(graph, Graph))
    except CycleError:
        raise Refused(Status.INVALID_ARGUMENT, codes.bad_call("a graph has a cycle")) from None


def _nodes_at(address: int, count: int, graph: Graph) -> list[Node]:
    nodes = [_found(handle, Node) for handle in read(f"{count}Q", address)] if count else []
    _require(set(nodes) <= set(graph.nodes), "a node is to wait for one of another graph")
    return nodes


def _found(handle: int, kind: type[T]) -> T:
    thing = DEVICE.find(handle, kind)
    _require(thing, "a graph or a node is used that was never made, or has been destroyed")
    assert thing
    return thing


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise Refused(Status.INVALID_ARGUMENT, codes.bad_call(reason))
