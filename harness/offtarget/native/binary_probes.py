"""Replaced by offtarget/missed_paths.py."""


def install() -> None:
    pass


def after_call(submission: object) -> None:
    pass
