"""Take from this machine's Triton what the board's older one lacks, so that using it fails here.

The lists come from comparing the releases' public names and their front ends.
"""

import pkgutil
import traceback
from collections.abc import Callable
from typing import Any

import triton
from triton.backends.nvidia import compiler as nvidia
from triton.compiler.code_generator import CodeGenerator
from triton.language.semantic import TritonSemantic
from triton.runtime import cache

from harness.offtarget import compat

_ADDED: dict[str, dict[str, tuple[str, ...]]] = {
    "3.7": {"triton.language": ("squeeze", "unsqueeze", "to_tensor")},
    "3.8": {
        "triton": ("aggregate",),
        "triton.language": ("aggregate_replace", "expect_zero"),
        "triton.language.extra.hip": ("num_threads", "num_warps", "smid"),
        "triton.language.target_info": ("is_hip_gfx1250",),
    },
}
_CHECKS_ADDED = {"verify_scaled_shape": "3.6"}
"""Functions of the front end that refuse what the release before took. The compiler now relies on
them, so they cannot be taken away."""
_LEAST_K = 16


def install(boards: str) -> None:
    """`boards` is the release that the board has, such as `3.6`."""
    local = compat.release_of(triton.__version__)
    newer = [x for x in _ADDED if _numbers(boards) < _numbers(x) <= _numbers(local)]
    for release in newer:
        for module, names in _ADDED[release].items():
            for name in names:
                delattr(pkgutil.resolve_name(module), name)
    if "3.8" in newer:
        _undo_front_end_of_3_8()
    if newer:  # What compiled for another board, or outside Kettle, proves nothing for this one.
        own_key = cache.triton_key
        cache.triton_key = lambda: f"{own_key()} without {newer}"


def lacks_the_check(boards: str, error: BaseException) -> bool:
    """Whether a compile error comes from a check that the board's release does not make."""
    while isinstance(error, triton.CompilationError) and error.__context__:
        error = error.__context__
    names = (frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(_numbers(boards) < _numbers(_CHECKS_ADDED[x]) for x in names if x in _CHECKS_ADDED)


def _numbers(release: str) -> list[int]:
    return list(map(int, release.split(".")))


def _undo_front_end_of_3_8() -> None:
    load_modifier, divide, dot = compat.load_modifier, TritonSemantic.fdiv, TritonSemantic.dot
    least_sizes = nvidia.min_dot_size

    def load_modifier_but_cs(semantic: TritonSemantic, modifier: str) -> Any:
        if modifier == ".cs":
            raise ValueError("Cache modifier .cs not supported")
        return load_modifier(semantic, modifier)

    def dot_into_fp32(semantic: TritonSemantic, *args: Any) -> Any:
        *others, out_dtype = args
        return dot(semantic, *others, out_dtype or triton.language.float32)

    def with_least_k(target: Any) -> Callable[..., tuple[int, ...]]:
        sizes_for = least_sizes(target)
        return lambda *types: tuple(map(max, sizes_for(*types), (1, 1, _LEAST_K)))

    compat.replace("load_modifier", load_modifier_but_cs)
    # `ieee_rounding` had no effect.
    TritonSemantic.fdiv = lambda semantic, a, b, _ieee_rounding: divide(semantic, a, b, False)
    TritonSemantic.dot = dot_into_fp32
    nvidia.min_dot_size = with_least_k
    del CodeGenerator.visit_NamedExpr
