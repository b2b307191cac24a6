"""Run a Triton kernel's compiled PTX on the thread engine, where the interpreter cannot follow."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from triton.compiler import CompiledKernel

from harness import trace
from harness.code.lines import Line
from harness.emulate.threads.launches import KernelCall
from harness.emulate.threads.program import Unmodelled
from harness.emulate.threads.ptx.program import PtxModule
from harness.emulate.threads.tensor_maps import Tiling
from harness.emulate.tiles import lines
from harness.emulate.tiles.arithmetic import library_function
from harness.findings import Place
from harness.offtarget.native.runtime import host_memory, kernels, tensor_maps

_BEYOND_TILES = re.compile(r'tt\.elementwise_inline_asm "(?!griddepcontrol)|tt\.map_elementwise')
_LIBRARY_CALL = re.compile(r'tt\.extern_elementwise .*symbol = "(\w+)"')
_DRIVERS_TYPES = {8: 10, 9: 8, 10: 9}
"""The driver numbers these types of a tensor map's elements otherwise than PTX does."""
_FLOATS = {"fp16": "e", "fp32": "f", "f32": "f", "fp64": "d"}


def is_for_threads(kernel: CompiledKernel) -> bool:
    """Whether it is for an NVIDIA GPU, and has something that the interpreter lacks."""
    if kernel.metadata.target.backend != "cuda":
        return False
    if trace.mode.needs_exact_bits or kernel.src.fn.is_gluon():
        return True
    code = kernel.asm["ttir"]
    has_functions = all(map(library_function, _LIBRARY_CALL.findall(code)))
    # An address from the host, as in a grouped GEMM, may lie in a tensor that is no argument.
    takes_addresses = "tt.int_to_ptr" in code and "tt.ptr_to_int" not in code
    return bool(_BEYOND_TILES.search(code)) or takes_addresses or not has_functions


@dataclass(frozen=True)
class _TritonLines:
    """The `SourceMap` of Python. Code that has no line is laid at the kernel's definition."""

    definition: Place

    def own_file(self, path: str) -> str | None:
        return None if lines.is_library(path) else Path(path).name

    def place(self, line: Line | None) -> Place:
        return Place(*line) if line else self.definition


class ThreadKernel:
    """Does the work of Triton's launcher for one compiled kernel."""

    def __init__(self, kernel: CompiledKernel) -> None:
        self._kernel = kernel
        sources = _TritonLines(lines.definition_of(kernel.src.fn))
        self._module = PtxModule(kernel.asm["ptx"], sources)

    def launch(self, described: trace.Launch, values: Sequence[Any], scratch: Any) -> None:
        metadata = self._kernel.metadata
        described = replace(
            described,
            block=(metadata.num_warps * metadata.target.warp_size, 1, 1),
            dynamic_shared=metadata.shared,
            cluster=(metadata.num_ctas, 1, 1),
        )
        call = KernelCall(self._module, metadata.name, described, self._packed(values, scratch))
        kernels.emulate(replace(call, overlaps_last=metadata.launch_pdl))

    def _packed(self, values: Sequence[Any], scratch: Any) -> list[bytes]:
        """Return each parameter's bytes. The last two are the scratch, and the profiler's."""
        kinds = tuple(self._kernel.src.signature.values())
        maps = iter(getattr(self._kernel.metadata, "tensordesc_meta", None) or ())
        flat = [*_flattened(kinds, tuple(values), maps), _address_of(scratch), 0]
        parameters = self._module.parameters(self._kernel.metadata.name)
        return [
            x if isinstance(x, bytes) else (x % 256**one.bytes).to_bytes(one.bytes, "little")
            for x, one in zip(flat, parameters, strict=True)
        ]


def _flattened(kind: str | tuple, value: Any, maps: Iterator[dict]) -> Iterator[int | bytes]:
    """Yield the parameters that an argument of this type becomes."""
    if isinstance(kind, tuple):
        for item in zip(kind, value, strict=True):
            yield from _flattened(*item, maps)
    elif kind.startswith("tensordesc"):
        sizes = (*value.shape, *value.strides)
        if layout := next(maps, None):
            yield from (_tensor_map(value, layout), *sizes)
        else:  # Without TMA, the kernel works from a pointer.
            yield from (_address_of(value.base), *sizes, value.padding == "nan", *sizes)
    elif kind.startswith("*"):
        yield _address_of(value)
    elif kind == "bf16":
        yield _float_bytes(value, "f")[2:]
    elif kind in _FLOATS:
        yield _float_bytes(value, _FLOATS[kind])
    elif kind != "constexpr":
        yield int(value)


def _float_bytes(value: float, letter: str) -> bytes:
    with np.errstate(over="ignore"):
        return np.array(value, letter).tobytes()


def _address_of(pointer: Any) -> int:
    if pointer is None or isinstance(pointer, int):
        return pointer or 0
    tensor = pointer if isinstance(pointer, torch.Tensor) else getattr(pointer, "base", None)
    if isinstance(tensor, torch.Tensor):
        host_memory.note(tensor)
    return pointer.data_ptr()


def _tensor_map(descriptor: Any, layout: dict[str, Any]) -> bytes:
    if getattr(descriptor, "round_f32_to_tf32", False) or layout.get("is_im2col"):
        raise Unmodelled("a descriptor that rounds to TF32, or is for im2col")
    sizes = [*descriptor.shape[:-1], descriptor.shape[-1] * (1 + layout["fp4_padded"])]
    strides = [stride * layout["elem_size"] for stride in descriptor.strides[:-1]]
    tiling = Tiling(
        _DRIVERS_TYPES.get(layout["elem_type"], layout["elem_type"]),
        _address_of(descriptor.base),
        sizes=sizes[::-1],
        strides=strides[::-1],
        box=layout["block_size"][::-1],
        steps=(1,) * len(sizes),
        swizzle=layout["swizzle"],
        fill=int(descriptor.padding == "nan"),
    )
    return tensor_maps.encode(tiling)
