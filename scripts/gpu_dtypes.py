"""Find, for each of torch's operators, the dtypes that it takes only on a CPU.

torch's database of operators says so for the usual dtypes. It lists whole functions, such as
`einsum`. The operator to blame for a dtype is one that such a function runs, and that no function
runs which takes the dtype on a GPU too.

The other dtypes have to be tried on a GPU, with the database's samples. On a machine with none,
the table keeps what it has for them.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

from harness.offtarget import compat
from harness.offtarget.compat import pytree
from harness.offtarget.torch.refusals import GPU_DTYPES

LISTED = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16")
TRIED = {
    **dict.fromkeys(("uint16", "uint32", "uint64"), ("int16", "float16")),
    **dict.fromkeys(("bfloat16", "float8_e4m3fn", "float8_e5m2"), ("float16",)),
}
"""Each with the listed dtypes whose samples are converted to it."""
SAMPLES = 6
Calls = dict[Any, tuple[tuple, dict]]
"""By overload of an operator, the arguments of one call."""


class _Operators(compat.dispatch_mode()):  # type: ignore[misc]
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.calls: Calls = {}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
        if args and getattr(args[0], "dtype", None) == self.dtype and not is_view:
            _keep_larger(self.calls, {operator: (args, kwargs or {})})
        return operator(*args, **(kwargs or {}))


def _keep_larger(kept: Calls, calls: Calls) -> None:
    """Prefer a call with several values, since one with a single value may need no kernel."""
    for operator, call in calls.items():
        if operator not in kept or kept[operator][0][0].numel() < 2:
            kept[operator] = call


def calls_of(function: Any, dtype: torch.dtype) -> Calls:
    seen = _Operators(dtype)
    with suppress(Exception):
        for sample in islice(function.sample_inputs("cpu", dtype, set_seed=False), SAMPLES):
            with seen:
                function(sample.input, *sample.args, **sample.kwargs)
    return seen.calls


def name_of(operator: Any) -> str:
    return str(operator.overloadpacket.__name__).removesuffix("_")


def listed_as_lacking(dtype: torch.dtype, samples: Calls) -> set[str]:
    """Return the operators that the database blames, and add their calls to `samples`."""
    ran: dict[bool, set[str]] = {True: set(), False: set()}
    for function in op_db:
        if function.supports_dtype(dtype, "cpu"):
            calls = calls_of(function, dtype)
            ran[function.supports_dtype(dtype, "cuda")] |= set(map(name_of, calls))
            _keep_larger(samples, calls)
    return ran[False] - ran[True]


def found_lacking(dtype: torch.dtype, samples: Calls) -> Iterator[str]:
    """Yield the operators that run on the CPU, and have no kernel for the dtype on this GPU."""
    for operator, call in samples.items():
        runs_on_cpu = not _error_of(operator, call, dtype, "cpu")
        if runs_on_cpu and "not implemented for" in _error_of(operator, call, dtype, "cuda"):
            yield name_of(operator)


def _error_of(operator: Any, call: tuple[tuple, dict], dtype: torch.dtype, device: str) -> str:
    def converted(x: torch.Tensor) -> torch.Tensor:
        return x.to(dtype if x.dtype == call[0][0].dtype else x.dtype, copy=True).to(device)

    try:
        args, kwargs = pytree.tree_map_only(torch.Tensor, converted, call)
        operator(*args, **kwargs)
    except Exception as error:
        return repr(error)
    return ""


def table() -> dict[str, list[str]]:
    samples: dict[str, Calls] = defaultdict(dict)
    lacking = {name: listed_as_lacking(getattr(torch, name), samples[name]) for name in LISTED}
    known = json.loads(GPU_DTYPES.read_text())
    for name, sources in TRIED.items():
        if torch.cuda.is_available():
            calls = {key: call for one in sources[::-1] for key, call in samples[one].items()}
            lacking[name] = set(found_lacking(getattr(torch, name), calls))
        else:
            lacking[name] = {operator for operator, dtypes in known.items() if name in dtypes}
    operators = sorted(set().union(*lacking.values()))
    return {one: [name for name in lacking if one in lacking[name]] for one in operators}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = (f"  {json.dumps(name)}: {json.dumps(dtypes)}" for name, dtypes in table().items())
    GPU_DTYPES.write_text("{\n" + ",\n".join(rows) + "\n}\n")
