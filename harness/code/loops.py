"""Find the loops of a control-flow graph, whose first node is its entry."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reverse_postorder(successors: Mapping[Node, Sequence[Node]]) -> list[Node]:
    """Return the nodes that can be reached, each after all that lead to it but by a loop."""
    entries = list(successors)[:1]
    finished, seen, path = [], set(entries), [(node, iter(successors[node])) for node in entries]
    while path:
        following = next((node for node in path[-1][1] if node not in seen), None)
        if following is None:
            finished.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(successors[following])))
    return finished[::-1]


def natural_loops(successors: Mapping[Node, Sequence[Node]]) -> dict[Node, set[Node]]:
    """Return the nodes of each loop by its head, with those of the loops inside it."""
    order = {node: index for index, node in enumerate(reverse_postorder(successors))}
    predecessors: dict[Node, list[Node]] = {node: [] for node in order}
    for node in order:
        for following in successors[node]:
            predecessors[following].append(node)
    loops = {}
    for head, sources in predecessors.items():
        if pending := [node for node in sources if order[node] >= order[head]]:
            body = loops[head] = {head}
            while pending:
                node = pending.pop()
                if node not in body and order[node] > order[head]:
                    body.add(node)
                    pending += predecessors[node]
    return loops
