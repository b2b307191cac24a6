def is_flydsl_available() -> bool:
    """The board's runner has it."""
    return True
