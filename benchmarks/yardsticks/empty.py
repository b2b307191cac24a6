"""A kernel that does nothing: what the timer reads for any launch."""

from typing import Any

import triton


@triton.jit
def nothing():  # type: ignore[no-untyped-def]
    pass


def custom_kernel(data: Any) -> None:
    nothing[(1,)]()
