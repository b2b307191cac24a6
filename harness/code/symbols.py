"""C++ names, out of their symbols."""

import ctypes
import re
from functools import cache

_LONGEST = 60


@cache
def demangled(symbol: str) -> str:
    """Return the C++ declaration, without the namespaces that nvcc makes up for one file."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    text = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return re.sub(
        r"_INTERNAL_\w+::|\(anonymous namespace\)::", "", text.decode() if text else symbol
    )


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
