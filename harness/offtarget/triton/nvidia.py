"""Make a kernel written for an AMD GPU mean the same when it is compiled for an NVIDIA card."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton.language as tl
from triton.backends.amd.compiler import HIPOptions
from triton.backends.nvidia.compiler import CUDABackend, CUDAOptions
from triton.compiler.code_generator import CodeGenerator
from triton.language.semantic import TritonSemantic
from triton.runtime.jit import JITFunction

from harness.emulate.tiles import assembly
from harness.files import content_hash
from harness.offtarget import compat

_AMD_OPTIONS = HIPOptions.__dataclass_fields__.keys() - CUDAOptions.__dataclass_fields__.keys()

_pack_args = compat.pack_args
_cast = TritonSemantic.cast
_dot = TritonSemantic.dot
_call_function = CodeGenerator.call_Function
_backend_hash = CUDABackend.hash


def install() -> None:
    compat.replace("pack_args", _drop_amd_options)
    TritonSemantic.cast = _cast_as_amd
    TritonSemantic.dot = _dot_as_amd
    for name in ("shl", "lshr", "ashr"):
        setattr(TritonSemantic, name, _shifting_as_amd(getattr(TritonSemantic, name)))
    CodeGenerator.call_Function = _emulate_assembly
    # The same source now gives other code than in plain Triton, so it needs its own cache key.
    patches = content_hash(Path(__file__).read_bytes() + Path(assembly.__file__).read_bytes())
    CUDABackend.hash = lambda backend: f"{_backend_hash(backend)}-{patches}"


def _for_nvidia(semantic: TritonSemantic) -> bool:
    return bool(semantic.builder.options.backend_name == "cuda")


def _drop_amd_options(
    function: JITFunction, backend: Any, kwargs: dict[str, Any], arguments: dict, *rest: Any
) -> Any:
    """Drop AMD's launch options. Triton calls this only to compile, so a launch pays nothing."""
    if isinstance(backend, CUDABackend):
        # The arguments are already bound, so a parameter named like an option keeps its value.
        kwargs = {name: value for name, value in kwargs.items() if name not in _AMD_OPTIONS}
    return _pack_args(function, backend, kwargs, arguments, *rest)


def _cast_as_amd(
    semantic: TritonSemantic, input: tl.tensor, dst_ty: tl.dtype, fp_downcast_rounding: Any = None
) -> tl.tensor:
    """Cast a float to 32 bits and drop the high ones, as AMD does. NVIDIA saturates at 16."""
    wanted = dst_ty.scalar
    narrow = wanted.is_int() and wanted.primitive_bitwidth in (8, 16)
    if narrow and input.dtype.is_standard_floating() and _for_nvidia(semantic):
        input = _cast(semantic, input, tl.uint32 if wanted.is_uint16() else tl.int32)
    return _cast(semantic, input, dst_ty, fp_downcast_rounding)


def _dot_as_amd(
    semantic: TritonSemantic,
    lhs: tl.tensor,
    rhs: tl.tensor,
    acc: tl.tensor | None,
    input_precision: str | None,
    max_num_imprecise_acc: int | None,
    out_dtype: tl.dtype,
) -> tl.tensor:
    """Multiply at full precision. NVIDIA's default is tf32, and fewer bits for fp8 sums."""
    if _for_nvidia(semantic):
        input_precision = "ieee" if input_precision == "tf32" else input_precision
        max_num_imprecise_acc = 0
    return _dot(semantic, lhs, rhs, acc, input_precision, max_num_imprecise_acc, out_dtype)


def _shifting_as_amd(shift: Callable[..., tl.tensor]) -> Callable[..., tl.tensor]:
    """Make a shift read only the low bits of its amount, as on AMD. NVIDIA clamps it."""

    def shift_as_amd(semantic: TritonSemantic, value: Any, amount: Any) -> tl.tensor:
        if isinstance(amount, tl.tensor) and _for_nvidia(semantic):
            value, amount = semantic.bitwise_op_type_checking_impl(value, amount)
            if amount.dtype.primitive_bitwidth >= 8:
                amount = semantic.and_(amount, max(16, amount.dtype.primitive_bitwidth) - 1)
        return shift(semantic, value, amount)

    return shift_as_amd


def _emulate_assembly(
    generator: CodeGenerator, node: Any, function: Any, args: list, kwargs: dict[str, Any]
) -> Any:
    if function is tl.inline_asm_elementwise and _for_nvidia(generator.semantic):
        return assembly.emulate(generator, args, kwargs)
    return _call_function(generator, node, function, args, kwargs)
