"""The order in which the lanes of a warp should run, so that after a branch they meet again."""

from collections.abc import Mapping, Sequence

from harness.code.loops import natural_loops, reverse_postorder

_STEPS_A_BLOCK = 1 << 20


class Ranks:
    """Ranks a function's blocks: each after all that lead to it, and a loop before its exits."""

    def __init__(self, successors: Mapping[str, Sequence[str]]) -> None:
        """The first key of `successors` is the function's entry."""
        order = {block: index for index, block in enumerate(reverse_postorder(successors))}
        self.loops = natural_loops(successors)

        def nesting(block: str) -> list[int]:
            heads = [order[head] for head, body in self.loops.items() if block in body]
            return [*sorted(heads), order[block]]

        self._places = {block: index for index, block in enumerate(sorted(order, key=nesting))}

    def place_of(self, block: str) -> int:
        return self._places.get(block, 0)

    def of(self, block: str, step: int) -> int:
        return self.place_of(block) * _STEPS_A_BLOCK + step

    def after_loop(self, head: str) -> int:
        """Return a rank above all of a loop's, at which lanes can gather for its next round."""
        return max(self.of(block, _STEPS_A_BLOCK - 1) for block in self.loops[head])
