"""Triton's compile errors, retold with the submission's own file and line and the likely cause."""

import re
from pathlib import Path
from typing import Any

from triton.compiler.errors import CompilationError
from triton.runtime.jit import JITFunction

from harness.emulate.tiles.lines import definition_of, is_library, is_own
from harness.findings import Place

_DIAGNOSTIC = re.compile(r"^(?:(.+?):(\d+):\d+: )?error: (.+)", re.MULTILINE)
_ASSERTION = re.compile(r"(\w+\.\w+):\d+: .*Assertion `(.*)' failed")
_K_TILE = re.compile(r"(BLOCK|TILE)(_SIZE)?_K|BK", re.IGNORECASE)
_SHAPE_ERROR = re.compile(r"reshape|arange|Shape element|must be a tensor of shape")


def explain(
    error: BaseException, function: JITFunction, arguments: dict[str, Any], diagnostics: str = ""
) -> tuple[Place, str]:
    """Return the line and the cause. `diagnostics` is what the compiler's later stages printed."""
    where, cause = definition_of(function), f"{type(error).__name__}: {error}"
    if isinstance(error, CompilationError):
        where, cause = _front_end_error(error, function)
    elif found := _DIAGNOSTIC.search(diagnostics):
        file, line, cause = found.groups()
        if file and file.endswith(".py") and not is_library(file):
            where = Place(Path(file).name, int(line))
        if assertion := _ASSERTION.search(diagnostics):
            cause = f"Triton's compiler failed its own check in {assertion[1]}: {assertion[2]}"
    cause = " ".join(cause.split())[:400].rstrip(".")
    return where, f"{cause}.{_likely_cause(cause, function, arguments)}"


def _front_end_error(error: BaseException, kernel: JITFunction) -> tuple[Place, str]:
    """Return the place and the cause. Each helper adds a link to the chain, with no path."""
    where, cause = definition_of(kernel), ""
    functions = {kernel.src: kernel}
    link: BaseException | None = error
    while isinstance(link, CompilationError):
        if function := functions.get(link.src):
            functions |= _helpers_of(function)
            if is_own(function):
                first = definition_of(function)
                where = Place(first.file, first.line + getattr(link.node, "lineno", 1) - 1)
        cause = str(link.error_message or cause or type(link).__name__)
        link = link.__cause__
    return where, cause


def _helpers_of(function: JITFunction) -> dict[str, JITFunction]:
    scope = function.get_capture_scope().values()
    return {value.src: value for value in scope if isinstance(value, JITFunction)}


def _likely_cause(cause: str, function: JITFunction, arguments: dict[str, Any]) -> str:
    if "Cache modifier" in cause:
        return " A load takes .ca, .cg or .cv; a store takes .wb, .cg, .cs or .wt."
    if "ScaledUpcast" in cause:
        return " A dot_scaled tile this small needs matrix_instr_nonkdim=16."
    if _SHAPE_ERROR.search(cause) and "dot_scaled" in function.src:
        for name, value in arguments.items():
            if _K_TILE.fullmatch(name) and isinstance(value, int) and value < 256:
                return (
                    f" {name} is {value}: shuffled scales come in tiles of 8 groups of 32,"
                    " so reading them needs a K tile of at least 256."
                )
    return ""
