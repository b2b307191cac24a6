"""Parse Python from any thread."""

import ast
import gc
import threading
import warnings

# Python 3.11 counts the depth of all threads' trees in one variable, and raises `SystemError` if
# two are built at once. The filters of `warnings` are shared between threads too.
_PARSER = threading.RLock()


def parse_quietly(source: str | bytes) -> ast.Module:
    """Parse a module, with no warning about the odd escapes that C++ in a string has."""
    with _PARSER, warnings.catch_warnings(action="ignore"):
        was_collecting = gc.isenabled()
        gc.disable()  # Its passes over a growing tree would treble the time.
        try:
            return ast.parse(source)
        finally:
            if was_collecting:
                gc.enable()


def parse_expression(source: str) -> ast.expr:
    with _PARSER:
        return ast.parse(source, mode="eval").body
