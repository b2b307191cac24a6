"""Replaced by offtarget/missed_paths.py."""

from harness.offtarget.missed_paths import after_call, note_build

__all__ = ["after_call", "install", "note_build"]


def install() -> None:
    pass
