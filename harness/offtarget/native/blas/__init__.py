"""cuBLAS, cuBLASLt and cuSOLVER with no GPU. Arguments are checked here, and torch does the sums.

A function `on_some_name` answers `cublasSomeName`. One called `typed_gemm` answers `cublasSgemm`
and `cublasDgemm`, and is given the type first. Each function's annotations are its C signature.
"""

import re
from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch

from harness.offtarget.native.blas import factors, handles, lt, matrices, vectors

# The sizes of a `_64` call are read as 32 bits, which is all that fits this machine's memory.
_SYMBOL = re.compile(r"(cublasLt|cublas|cusolverDn)([A-Z]\w*?)(?:_v2)?(?:_64)?")
_MODULES: dict[str, tuple[ModuleType, ...]] = {
    "cublas": (handles, matrices, vectors, factors),
    "cublasLt": (lt, handles),
    "cusolverDn": (factors, handles),
}
_LETTERS = {"S": torch.float32, "D": torch.float64, "H": torch.float16}


def function_for(symbol: str) -> Callable[..., int | None] | None:
    """Return what answers one of these libraries' calls, if anything does."""
    if not (parts := _SYMBOL.fullmatch(symbol)):
        return None
    library, name = parts.groups()
    name = re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
    if name.endswith("_buffer_size"):
        return factors.size_query(name.removesuffix("_buffer_size"))
    for module in _MODULES[library]:
        if function := getattr(module, f"on_{name}", None):
            return function
        function = getattr(module, f"typed_{name[1:]}", None)
        if function and (dtype := _LETTERS.get(name[0].upper())):
            return partial(function, dtype)
    return None
