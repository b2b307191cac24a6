"""CUDA graphs: work that is put together once, by a capture or by hand, and launched many times."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

from harness.emulate.threads.leases import Tenant
from harness.emulate.threads.streams import Event, Stream, Timeline, Work
from harness.findings import Finding


@dataclass(frozen=True)
class Copy:
    """The parameters of a node that copies. Each end is an address, or a tensor that has one."""

    to: Any
    source: Any
    bytes: int


@dataclass
class Step:
    """What a node does."""

    task: Callable[[], object]
    """Does the work, and puts it on the device's current stream."""
    holds: Sequence[AbstractContextManager] = ()
    """Each stands for a tensor whose address the task has, and is entered around it."""
    parameters: Any = None
    """What host code can read back from the node: a `Copy`, or a launch of its own kernel."""

    def run(self) -> None:
        with ExitStack() as stack:
            for hold in self.holds:
                stack.enter_context(hold)
            self.task()


@dataclass(eq=False)
class Node:
    step: Step
    after: list["Node"] = field(default_factory=list)


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    pool: list[Any] = field(default_factory=list)
    """The storages that torch allocated during its capture."""
    tenant: Tenant = field(default_factory=lambda: Tenant([]))
    missed: list[Finding] = field(default_factory=list)
    """Work that went to another stream during its capture, and so ran only then."""

    def add(self, step: Step, after: Sequence[Node]) -> Node:
        self.nodes.append(node := Node(step, list(after)))
        return node


class Executable:
    """A graph as it was when it was instantiated."""

    def __init__(self, graph: Graph) -> None:
        """Raises `graphlib.CycleError` if nodes wait for each other."""
        self.graph, self._last_launch = graph, Event()
        self._after = {node: list(node.after) for node in graph.nodes}
        numbers = {node: number for number, node in enumerate(graph.nodes)}
        # As they were added, if that will do: a capture's memory is freed in that order.
        is_sorted = all(numbers[x] < numbers[node] for node in graph.nodes for x in node.after)
        order = graph.nodes if is_sorted else TopologicalSorter(self._after).static_order()
        self.steps = {node: node.step for node in order}

    def take_steps_of(self, other: "Executable") -> bool:
        """Do the other's work from now on, if it has the same edges. Return whether it has."""
        if is_alike := self._edges() == other._edges():
            self.steps = dict(zip(self.steps, other.steps.values(), strict=True))
        return is_alike

    def _edges(self) -> list[set[int]]:
        numbers = {node: number for number, node in enumerate(self.steps)}
        return [{numbers[earlier] for earlier in self._after[node]} for node in self.steps]

    def launch(
        self, timeline: Timeline, stream: Stream, run: Callable[[Step, Stream], object]
    ) -> None:
        """Run each node. Branches get streams of their own, so only the edges order them."""
        timeline.make_wait(stream, self._last_launch)
        timeline.record(start := Event(), stream)
        ends: dict[Node, Event] = {}
        tips: dict[Node | None, Stream] = {None: stream}
        for node, step in self.steps.items():
            before: Sequence[Node | None] = self._after[node] or [None]
            free = [one for one in before if one in tips]
            tips[node] = own = tips.pop(free[0]) if free else Stream(follows_default=False)
            for one in before:
                timeline.make_wait(own, ends[one] if one else start)
            run(step, own)
            timeline.record(ends.setdefault(node, Event()), own)
        for last in filter(None, tips):
            timeline.make_wait(stream, ends[last])
        timeline.enqueue(Work("a graph", None, ()), stream)  # for streams that follow it unasked
        timeline.record(self._last_launch, stream)
