"""Which tensors torch's caching allocator may put in the same memory.

It gives a freed tensor's memory to the next tensor of the same stream at once, without waiting for
the GPU. Graphs that share a pool get each other's freed memory for good.
"""

import math
from dataclasses import dataclass, field
from itertools import count

from harness.findings import Place

_SMALL_BYTES = 1 << 20
"""Tensors up to this size have segments of their own, and never share with larger ones."""
_PACKED_BYTES, _SEGMENT_BYTES, _ROUNDING_BYTES = 10 << 20, 20 << 20, 2 << 20
"""Tensors below the first size are cut from segments of the second. Others are rounded up."""

_clock = count(1)


def now() -> int:
    """Return a number that is larger than all before it."""
    return next(_clock)


@dataclass(eq=False)
class Tenant:
    """One graph's part in a pool."""

    pool: list["Tenant"]
    leases: list["Lease"] = field(default_factory=list)
    replayed_at: int = 0
    replayed_by: Place | None = None


@dataclass(eq=False)
class Lease:
    """The time for which one tensor has its memory."""

    name: str
    bytes: int
    stream: object
    """The one that was current when the tensor was made."""
    tenant: Tenant | None
    began: int = field(default_factory=now)
    ended: float = math.inf
    written_at: int = 0
    recorded: set[object] = field(default_factory=set)
    """The streams that `record_stream` has named. The allocator waits for these."""

    def end(self) -> None:
        self.ended = min(self.ended, now())

    def may_pass_to(self, heir: "Lease") -> bool:
        """Whether the other tensor may lie where this one did."""
        if self.ended > heir.began or self.stream is not heir.stream:
            return False
        if (self.bytes > _SMALL_BYTES) != (heir.bytes > _SMALL_BYTES):
            return False
        if not (self.tenant and heir.tenant):
            # Its memory may be part of any larger piece that earlier calls have left.
            return self.tenant is heir.tenant
        segment = _SEGMENT_BYTES if self.bytes < _PACKED_BYTES else self.bytes + _ROUNDING_BYTES
        is_held_back = self.tenant is heir.tenant and self.recorded
        return self.tenant.pool is heir.tenant.pool and heir.bytes <= segment and not is_held_back

    def overwriter(self) -> Tenant | None:
        """Return another graph of its pool that may have written here since this tensor was."""
        for other in self.tenant.pool if self.tenant else ():
            is_later = other is not self.tenant and other.replayed_at > self.written_at > 0
            if is_later and any(x.may_pass_to(self) or self.may_pass_to(x) for x in other.leases):
                return other
        return None
