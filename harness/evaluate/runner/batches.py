"""Some boards make a batch of calls before they check any output, so each must have its own."""

from collections import deque
from typing import Any

from harness.offtarget.compat import storage_id
from harness.offtarget.torch.host_tensors import tensors_in
from harness.problems.rules import Rules


class Batch:
    """Holds on to the last outputs, as the board does, so that no new tensor can land on one."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._held: deque[list[Any]] = deque()
        self._generation: int | None = None

    def overwrites_earlier(self, output: Any, data: Any, generation: int) -> bool:
        """Whether the output lies where one for other inputs of the batch does."""
        if self._rules.batch == 1 or generation == self._generation:
            return False
        self._generation, inputs = generation, tensors_in(data)
        given = set(map(storage_id, inputs))
        own = [x for x in tensors_in(output) if x.numel() and storage_id(x) not in given]
        taken = {x.data_ptr() for earlier in self._held for x in earlier}
        self._held.append(own)
        size = self._rules.batch_size(sum(x.nbytes for x in inputs))
        if len(self._held) + 1 > size:
            self._held.popleft()
        return any(x.data_ptr() in taken for x in own)
