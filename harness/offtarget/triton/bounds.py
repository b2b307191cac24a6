"""Names that have moved, until their last users follow."""

from harness.emulate.checks.garbage import values as garbage
from harness.offtarget.stray_reads import confirm_stray_reads

__all__ = ["confirm_stray_reads", "garbage"]
