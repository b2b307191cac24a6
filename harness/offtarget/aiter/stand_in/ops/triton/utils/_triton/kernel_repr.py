"""Names for a Triton kernel's builds, which a submission's copy of an aiter kernel asks for."""

import re
from collections.abc import Callable, Sequence
from typing import Any


def make_kernel_repr(base_name: str, config_keys: Sequence[str]) -> Callable[[Any], str]:
    """Return the `repr` of `triton.jit`. A name changes no result, so ours need not be aiter's."""

    def name_of(specialization: Any) -> str:
        settings = (f"{key}_{specialization.constants.get(key)}" for key in config_keys)
        return re.sub(r"\W", "_", "_".join([base_name, *settings]))

    return name_of
