"""A hash of all that an interpreted launch can depend on."""

import contextlib
import hashlib
import io
import re
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
from triton.compiler import make_backend
from triton.runtime import cache as triton_cache
from triton.runtime import interpreter as tritons_interpreter

import harness
from harness import trace
from harness.emulate.checks import garbage
from harness.emulate.tiles import Interpreter
from harness.emulate.tiles.internals import ir
from harness.emulate.tiles.memo.values import Describer, Unkeyed
from harness.emulate.tiles.regions import Regions, Span
from harness.files import content_hash
from harness.trace import Order

MOST_BYTES = 256 << 20
"""Of one launch's tensors."""
_NOT_REPEATABLE = re.compile(r"tt\.(print|ptr_to_int|int_to_ptr)\b|ptr<!tt\.ptr")
"""Printing, and all that lets an address, which differs from run to run, meet the data."""


def _hash_of_sources(folder: Path) -> str:
    return _hash([content_hash(file.read_bytes()) for file in sorted(folder.rglob("*.py"))])


def _hash(description: Any) -> str:
    return content_hash(repr(description).encode())


# Read on import, so that it is the code which runs even if the files are edited later.
_KETTLE = _hash_of_sources(Path(harness.__file__).parent)
_front_ends: WeakKeyDictionary[Interpreter, str | None] = WeakKeyDictionary()


@dataclass
class Key:
    digest: str
    places: str
    """A hash of where the code stands in its files. Only findings depend on that."""
    spans: list[Span]
    contents: list[str]
    """A hash of each span before the launch."""

    def changed_spans(self) -> list[int]:
        now = _contents(self.spans)
        return [index for index, before in enumerate(self.contents) if before != now[index]]


def key_of(interpreter: Interpreter, grid: tuple[int, ...], values: tuple, order: Order) -> Key:
    """Return the key of a launch that is about to run, or raise `Unkeyed`."""
    regions = Regions(interpreter.watchlist.leaves_views)
    source, describer = interpreter.kernel.src, Describer(interpreter.source_of, regions)
    if source.fn.is_gluon():
        raise Unkeyed
    kinds = [source.signature[name] for name in source.fn.arg_names]
    code = describer.constant(source.fn), list(map(describer.argument, kinds, values))
    spans = list(dict.fromkeys(region.span for region in regions))
    if sum(span.size for span in spans) > MOST_BYTES:
        raise Unkeyed
    files = {one.file for one in describer.sources}
    barriers_in_triton = sorted(str(x) for x in interpreter.barrier_lines if x.file not in files)
    aliasing = [(spans.index(region.span), region.lead) for region in regions]
    kernel = _front_end(interpreter), code, barriers_in_triton
    contents = _contents(spans)
    return Key(
        _hash((_software(), _conditions(interpreter, order), kernel, grid, aliasing, contents)),
        _hash(
            (
                [(x.file, x.lines_before) for x in describer.sources],
                sorted(map(str, interpreter.live_lines)),
            )
        ),
        spans,
        contents,
    )


def _contents(spans: list[Span]) -> list[str]:
    return [hashlib.sha256(span.data.data).hexdigest() for span in spans]


@cache
def _software() -> str:
    # numpy's account of itself names its BLAS and the CPU's features, which decide how sums round.
    numpy = np.__version__, np.show_config(mode="dicts")
    builder = Path(tritons_interpreter.__file__).read_text()
    libraries = torch.__version__, triton.__version__, triton_cache.triton_key(), builder, numpy
    return _hash((_KETTLE, sys.version, libraries))


def _conditions(interpreter: Interpreter, order: Order) -> Any:
    """Describe how the interpreter is set to run."""
    watchlist, metadata = interpreter.watchlist, interpreter.kernel.metadata
    keeps_subnormals = bool(np.array([1], np.uint32).view(np.float32) * np.float32(1) > 0)
    return (
        interpreter.gpu.name,
        interpreter.options,
        (metadata.target, metadata.num_warps > 1, interpreter.resident_programs),
        (order, order is Order.INTERLEAVED and trace.current.seed, garbage.byte()),
        (sorted(watchlist.writes), watchlist.synchronises, watchlist.leaves_views),
        (keeps_subnormals, triton.knobs.language.fp32_default),
    )


def _front_end(interpreter: Interpreter) -> str:
    """Return a hash of the kernel's first IR, which also shows a patch of Triton's own functions.

    It is made afresh, since Triton's cache does not know of such patches.
    """
    if interpreter not in _front_ends:
        _front_ends[interpreter] = None
        with contextlib.suppress(Exception):  # the launch then runs as if there were no memo
            text = _first_ir(interpreter)
            _front_ends[interpreter] = None if _NOT_REPEATABLE.search(text) else _hash(text)
    if not (digest := _front_ends[interpreter]):
        raise Unkeyed
    return digest


def _first_ir(interpreter: Interpreter) -> str:
    kernel, options = interpreter.kernel, interpreter.options
    backend, context = make_backend(kernel.metadata.target), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        module = kernel.src.make_ir(kernel.metadata.target, options, functions, modules, context)
    return str(module.str_nodebug())
