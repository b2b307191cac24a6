"""The one reader of PTX."""

from harness.code.ptx.module import Function, Module
from harness.code.ptx.statements import Instruction, Variable

__all__ = ["Function", "Instruction", "Module", "Variable"]
