"""C++ names, out of their symbols."""

import ctypes
import re
from functools import cache

from harness.code.tools import run_tool

_LONGEST = 60
_LONGEST_FOR_LIBSTDCXX = 1024
"""It gives up on a longer symbol, such as that of a CUTLASS GEMM."""


@cache
def demangled(symbol: str) -> str:
    """Return the C++ declaration, without the namespaces that nvcc makes up for one file."""
    text = _demangle(symbol) if symbol.startswith("_Z") else symbol
    return re.sub(r"_INTERNAL_\w+::|\(anonymous namespace\)::", "", text)


def qualified_name(symbol: str) -> str:
    """Return the name with its namespaces and template arguments."""
    text, depth = demangled(symbol).removeprefix("void "), 0
    for index, character in enumerate(text):
        depth += (character == "<") - (character == ">")
        if character == "(" and not depth:
            return text[:index]
    return text


def short_name(symbol: str) -> str:
    name = qualified_name(symbol)
    return name if len(name) <= _LONGEST else name.partition("<")[0].rpartition(":")[2]


def _demangle(symbol: str) -> str:
    if len(symbol) > _LONGEST_FOR_LIBSTDCXX:
        return run_tool("c++filt", "--no-recurse-limit", symbol).strip()
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()
