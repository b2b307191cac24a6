"""The private names of Triton that the engine uses, and what differs between its versions."""

import triton
from triton._C.libtriton import ir
from triton.compiler.code_generator import CodeGenerator, _apply_to_tuple_values
from triton.language.core import _normalize_tuple, _unwrap_if_constexpr

__all__ = ["ir"]

apply_binary_method = CodeGenerator._apply_binary_method
apply_to_tuple_values = _apply_to_tuple_values
binary_methods = CodeGenerator._method_name_for_bin_op
boolean_methods = CodeGenerator._method_name_for_bool_op
normalize_tuple = _normalize_tuple
unwrap_if_constexpr = _unwrap_if_constexpr

RETURNS_CONSTANTS = not triton.__version__.startswith("3.6.")
"""Whether a number that a helper returns stays a constant."""
