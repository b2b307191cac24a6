"""Derive, from torch's database of operators, the dtypes that each takes only on a CPU.

The database lists whole functions, such as `einsum`. The operator to blame for a dtype is one that
such a function runs, and that no function runs which takes the dtype on a GPU too.
"""

import json
import warnings
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

from harness.offtarget import compat
from harness.offtarget.torch.refusals import GPU_DTYPES

# For bf16 and fp8, the database's answer depends on the card that it finds.
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16")
SAMPLES = 6


class _Operators(compat.dispatch_mode()):  # type: ignore[misc]
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.names: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
        if args and getattr(args[0], "dtype", None) == self.dtype and not is_view:
            self.names.add(operator.overloadpacket.__name__.removesuffix("_"))
        return operator(*args, **(kwargs or {}))


def operators_of(function: Any, dtype: torch.dtype) -> set[str]:
    seen = _Operators(dtype)
    with suppress(Exception):
        for sample in islice(function.sample_inputs("cpu", dtype, set_seed=False), SAMPLES):
            with seen:
                function(sample.input, *sample.args, **sample.kwargs)
    return seen.names


def table() -> dict[str, list[str]]:
    refused = defaultdict(list)
    for name in DTYPES:
        dtype = getattr(torch, name)
        ran: dict[bool, set[str]] = {True: set(), False: set()}
        for function in op_db:
            if function.supports_dtype(dtype, "cpu"):
                ran[function.supports_dtype(dtype, "cuda")] |= operators_of(function, dtype)
        for operator in ran[False] - ran[True]:
            refused[operator].append(name)
    return dict(sorted(refused.items()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = (f"  {json.dumps(name)}: {json.dumps(dtypes)}" for name, dtypes in table().items())
    GPU_DTYPES.write_text("{\n" + ",\n".join(rows) + "\n}\n")
