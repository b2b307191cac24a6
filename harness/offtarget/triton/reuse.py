"""Whether a compiled kernel that is launched directly still fits its arguments."""

from collections.abc import Iterator
from typing import Any

import torch
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from harness.findings import Code, Finding, Severity

REUSED_KERNEL = Code(
    "triton-reused-kernel",
    Severity.ERROR,
    "A compiled kernel is launched directly, with arguments that it was not specialised for.",
    "Keep one compiled kernel for each shape, or name the argument in `do_not_specialize`.",
)
IGNORED_CONSTANT = Code(
    "triton-ignored-constant",
    Severity.NOTE,
    "A compiled kernel is launched directly with another constexpr, and keeps its own.",
    "Keep one compiled kernel for each value.",
)

_ALIGNMENT = 16
_RANGES = {
    "i32": range(-(2**31), 2**31),
    "u32": range(2**32),
    "i64": range(-(2**63), 2**63),
    "u64": range(2**64),
}


def misfits(source: ASTSource, values: tuple) -> Iterator[Finding]:
    for index, (parameter, value) in enumerate(zip(source.fn.params, values, strict=True)):
        name, kernel = parameter.name, source.fn.__name__
        if parameter.is_constexpr:
            if type(value) is int and value != (kept := source.constants.get((index,), value)):
                yield IGNORED_CONSTANT(f"{kernel} is given {name}={value}, and keeps {kept}.")
            continue
        for given, built in _misfits(source, (index,), source.signature[name], value):
            yield REUSED_KERNEL(f"{kernel} is given {name}{given}, but was compiled for {built}.")


def _misfits(
    source: ASTSource, path: tuple[int, ...], kind: str | tuple, value: Any
) -> Iterator[tuple[str, str]]:
    """Yield what an argument is and what it should be. A tuple's items each have a path."""
    assumed = dict(source.attrs.get(path, []))
    if isinstance(kind, tuple):
        for index, item in enumerate(zip(kind, value, strict=True)):
            yield from _misfits(source, (*path, index), *item)
    elif kind == "constexpr":
        # Triton compiles a 1 or a None in.
        if isinstance(built := source.constants.get(path), int | None):
            if isinstance(value, torch.Tensor):
                yield " as a tensor", str(built)
            elif isinstance(value, int | float) and value != built:
                yield f"={value}", str(built)
    elif isinstance(value, torch.Tensor):
        yield from _tensor_misfits(value, kind, assumed)
    elif isinstance(value, int):
        if "tt.divisibility" in assumed and value % _ALIGNMENT:
            yield f"={value}", f"a multiple of {_ALIGNMENT}"
        # A wider number is cut short on its way in.
        if not kind.startswith("*") and kind in _RANGES and value not in _RANGES[kind]:
            yield f"={value}", f"an integer of {kind[1:]} bits"
    elif isinstance(value, float) and kind in _RANGES:
        yield f"={value}", "an integer"


def _tensor_misfits(
    tensor: torch.Tensor, kind: str, assumed: dict[str, int]
) -> Iterator[tuple[str, str]]:
    if "tt.divisibility" in assumed and (over := tensor.data_ptr() % _ALIGNMENT):
        yield f" at {over} bytes past a multiple of {_ALIGNMENT}", "an aligned address"
    if "tt.pointer_range" in assumed and tensor.untyped_storage().nbytes() >= 2**31:
        yield " in an allocation of 2 GiB or more", "32-bit offsets"
    # Bytes stand for any type, as they must for fp4.
    if kind.lstrip("*k") in ("u8", "i8") or tensor.dtype in (torch.uint8, torch.int8):
        return
    try:
        given = mangle_type(tensor)
    except KeyError:
        given = str(tensor.dtype)
    if given.lstrip("*k") != kind.lstrip("*k"):
        yield f" as {tensor.dtype}", kind
