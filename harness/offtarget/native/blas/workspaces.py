"""Whether a library's workspace is large enough. Only the real library knows how much it needs.

So a query gets a made-up size, which grows with the problem. A file that follows that answer would
follow the real one too.
"""

from collections import defaultdict
from collections.abc import Sequence

from harness import trace
from harness.emulate.threads.device import DEVICE
from harness.findings import Code, Severity
from harness.offtarget.callers import running_place
from harness.offtarget.native.blas.operands import Operand

NOT_SIZED = Code(
    "workspace-not-sized",
    Severity.UNCHECKED,
    "A library's workspace may be too small. How much it needs is known only on the GPU.",
    "Allocate the size that the library's query gives for this call, or for a larger one.",
)

_LEAST_ELEMENTS = 1031
_PADDING_BYTES = 512
_ROOMY_BYTES, _ROOMY_BYTES_A_MATRIX, _ROOMY_COPIES = 32 << 20, 2 << 20, 8
"""A buffer of a fixed size is taken to be enough if it has all of these."""

_answers: defaultdict[str, set[int]] = defaultdict(set)
"""The bytes that each routine's queries have given."""


def elements_for(sizes: Sequence[int]) -> int:
    return _LEAST_ELEMENTS + 2 * sum(sizes)


def answer(routine: str, sizes: Sequence[int], element_bytes: int) -> int:
    """Answer a query, with a count of elements."""
    _answers[routine].add((count := elements_for(sizes)) * element_bytes)
    return count


def usable_bytes(routine: str, needed: int, address: int, said: int, matrices: Operand) -> int:
    """Return how much of cuSOLVER's workspace to use, and report a doubt about its size.

    `said` is the size that the call gives. A size that cannot be right is left to fail as any
    other operand that ends past its tensor.
    """
    if not (home := DEVICE.memory.holding(address)):
        return said
    if home.bytes * matrices.dtype.itemsize == said:  # It has taken elements for bytes.
        return said
    room = home.address + home.bytes - address
    given = min(said, room)
    count, rows, columns = matrices.shape
    each = _ROOMY_BYTES_A_MATRIX + _ROOMY_COPIES * rows * columns * matrices.dtype.itemsize
    roomy = _ROOMY_BYTES + count * each
    enough = {x for answers in _answers.values() for x in answers if x >= needed}

    def follows_query(size: int) -> bool:
        return size >= roomy or any(not size % x or 0 < size - x < _PADDING_BYTES for x in enough)

    was_asked = max(_answers[routine], default=0) >= needed
    is_sized = was_asked and given >= needed and follows_query(home.bytes) and follows_query(said)
    if not (is_sized or given >= roomy):
        doubt(f"the workspace of {routine} is not sized by its `_bufferSize` for this problem")
    return given


def doubt(reason: str) -> None:
    if all(known.code != NOT_SIZED.name for known in trace.current.findings):
        place = running_place()
        trace.report(NOT_SIZED(f"{place}: {reason}.", place))
