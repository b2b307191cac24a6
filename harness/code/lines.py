"""The source lines that compiled code names."""

from collections.abc import Callable

Line = tuple[str, int]
"""A source file, and a line's number in it."""

OwnFile = Callable[[str], str | None]
"""Gives the name of a user's file from the path that a compiler has, and None for a library's."""
