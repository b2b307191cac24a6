"""The order in which the lanes of a warp should run, so that after a branch they meet again."""

from collections.abc import Collection, Mapping, Sequence

_STEPS_A_BLOCK = 1 << 20


class Ranks:
    """Ranks a function's blocks: each after all that lead to it, and a loop before its exits."""

    def __init__(self, successors: Mapping[str, Sequence[str]]) -> None:
        """The first key of `successors` is the function's entry."""
        order = {block: index for index, block in enumerate(_reverse_postorder(successors))}
        self._loops = _loops(successors, order)

        def nesting(block: str) -> list[int]:
            headers = [order[header] for header, body in self._loops.items() if block in body]
            return [*sorted(headers), order[block]]

        self._places = {block: index for index, block in enumerate(sorted(order, key=nesting))}

    def of(self, block: str, step: int) -> int:
        return self._places.get(block, 0) * _STEPS_A_BLOCK + step

    def gatherings(self, lockstep_blocks: Collection[str]) -> dict[str, int]:
        """Return a rank for the head of each loop that holds one of these blocks.

        It is the loop's last, so no lane starts another round while one is still in this round.
        """
        return {
            header: max(self.of(block, _STEPS_A_BLOCK - 1) for block in body)
            for header, body in self._loops.items()
            if not body.isdisjoint(lockstep_blocks)
        }


def _reverse_postorder(successors: Mapping[str, Sequence[str]]) -> list[str]:
    entry = next(iter(successors))
    finished, seen, path = [], {entry}, [(entry, iter(successors[entry]))]
    while path:
        following = next((block for block in path[-1][1] if block not in seen), None)
        if following is None:
            finished.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(successors[following])))
    return finished[::-1]


def _loops(
    successors: Mapping[str, Sequence[str]], order: Mapping[str, int]
) -> dict[str, set[str]]:
    """Return the blocks of each loop, by its head."""
    predecessors: dict[str, list[str]] = {block: [] for block in order}
    for block in order:
        for following in successors[block]:
            predecessors[following].append(block)
    loops = {}
    for header, sources in predecessors.items():
        pending = [block for block in sources if order[block] >= order[header]]
        if pending:
            body = loops[header] = {header}
            while pending:
                block = pending.pop()
                if block not in body and order[block] > order[header]:
                    body.add(block)
                    pending += predecessors[block]
    return loops
