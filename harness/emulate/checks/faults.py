"""Faults that a kernel can have in any language."""

from dataclasses import dataclass

from harness.findings import Code, Finding, Place, Severity
from harness.gpus import KIB

RACE = Code(
    "race",
    Severity.ERROR,
    "The result depends on the order in which a kernel's programs, blocks or threads run.",
    "Give each address one writer, use an atomic, order the two accesses with a barrier or a"
    " release and an acquire, or split the kernel in two.",
    by_luck=True,
)
DEADLOCK = Code(
    "deadlock",
    Severity.ERROR,
    "A kernel waits for something that may never happen.",
    "Wait only for work that has already started, or launch no more than the GPU holds at once.",
)
STRAY_WRITE = Code(
    "write-outside-tensor",
    Severity.ERROR,
    "A kernel writes outside the tensor that its pointer came from.",
    "Mask the store, or use tiles that divide the shape.",
    by_luck=True,
)
STRAY_READ = Code(
    "read-outside-tensor",
    Severity.WARNING,
    "A kernel reads a little way outside a tensor, and discards what it read.",
    "Mask the load, or wrap its indices into range.",
)
STRAY_READ_USED = Code(
    "read-outside-tensor-used",
    Severity.ERROR,
    "The result depends on memory outside a tensor.",
    "Mask the load and give it an `other`, or use tiles that divide the shape.",
    by_luck=True,
)
FAR_READ = Code(
    "read-far-outside-tensor",
    Severity.ERROR,
    "A kernel reads so far outside a tensor that a GPU can fault, even if the value is discarded.",
    "Mask the load, or wrap its indices into range.",
    by_luck=True,
)
UNSET_READ = Code(
    "read-unset",
    Severity.WARNING,
    "A kernel reads memory that nothing has set, or a lane that is not there, and discards it.",
    "Set the memory first, or leave the read out.",
)
UNSET_READ_USED = Code(
    "read-unset-used",
    Severity.ERROR,
    "The result depends on memory that nothing has set, or on a lane that is not there.",
    "Set the memory first, and let all lanes of a mask come to the shuffle.",
    by_luck=True,
)
GRID_TOO_LARGE = Code(
    "grid-too-large",
    Severity.ERROR,
    "A launch's grid is past the GPU's limit.",
    "Put the long axis first, or give each program or block more work.",
)

IF_USED = {STRAY_READ.name: STRAY_READ_USED, UNSET_READ.name: UNSET_READ_USED}
"""What a read of garbage becomes if it reaches the result."""
FAR_BYTES = 1024 * KIB
"""torch maps memory in pieces of 2 MiB or more, so a read this far out often leaves its piece."""


def stray_code(writing: bool, bytes_outside: int) -> Code:
    """Return the finding for an access outside a tensor, this far from its whole allocation."""
    if writing:
        return STRAY_WRITE
    return FAR_READ if bytes_outside >= FAR_BYTES else STRAY_READ


@dataclass(frozen=True)
class Party:
    """One side of a race, such as `Party(place, "program (0, 1)", "stores to")`."""

    where: Place
    who: str
    verb: str


def race(kernel: str, place: str, first: Party, second: Party, why: str) -> Finding:
    """Return the finding for two accesses to `place`. `why` says what fails to order them."""
    return RACE(
        f"{second.where}: in {kernel}, {second.who} {second.verb} {place}, which {first.who}"
        f" {first.verb} at {first.where}. {why}",
        second.where,
        first.where,
    )
